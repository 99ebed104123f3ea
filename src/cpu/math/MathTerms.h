// What formulas are written with, beside the operators of Term. Nothing is contracted or reordered.
#pragma once

#include "cpu/emit/LlvmBuilder.h"

namespace unweave::cpu {

inline bool isSingle(Term x) { return bitWidth(x.type) == 32; }
inline Term toSingle(Term x) { return x.cast(ir::Opcode::FloatCast, ir::Type::F32); }
inline Term toDouble(Term x) { return x.cast(ir::Opcode::FloatCast, ir::Type::F64); }

/// A float as an integer of the same width, and back.
inline Term bitsOf(Term x) { return x.cast(ir::Opcode::Bitcast, isSingle(x) ? ir::Type::I32 : ir::Type::I64); }
inline Term fromBits(Term x) { return x.cast(ir::Opcode::Bitcast, isSingle(x) ? ir::Type::F32 : ir::Type::F64); }

inline Term operator-(Term x) { return apply(ir::Opcode::FNeg, {x}); }
inline Term abs(Term x) { return apply(ir::Opcode::FAbs, {x}); }
inline Term sqrt(Term x) { return apply(ir::Opcode::Sqrt, {x}); }
inline Term rint(Term x) { return apply(ir::Opcode::Rint, {x}); }
inline Term copysign(Term size, Term sign) { return apply(ir::Opcode::CopySign, {size, sign}); }

inline Term fma(Term a, Term b, Term c) { return apply(ir::Opcode::Fma, {a, b, c}); }
inline Term fma(Term a, double b, Term c) { return fma(a, a.like(b), c); }
inline Term fma(Term a, Term b, double c) { return fma(a, b, a.like(c)); }
inline Term fma(Term a, double b, double c) { return fma(a, a.like(b), a.like(c)); }
inline Term equal(Term a, double b) { return equal(a, a.like(b)); }
inline Term select(Term condition, double ifTrue, Term ifFalse) {
  return select(condition, ifFalse.like(ifTrue), ifFalse);
}

/// These leave a NaN as it is, and are one instruction for each bound.
inline Term atMost(Term x, double high) { return select(high < x, high, x); }
inline Term clamp(Term x, double low, double high) { return atMost(select(x < low, low, x), high); }

}  // namespace unweave::cpu
