#pragma once

#include "analysis/index/IndexExpr.h"
#include "ir/Builder.h"

namespace unweave::rewrite {

/// Computes an expression in one type. Its atoms must be integer values that are visible there.
inline ir::Value* emitIndex(const ir::Builder& at, const analysis::IndexExpr& expr, const analysis::Indices& indices,
                            ir::Type type) {
  ir::Value* sum = at.zero(type);
  for (const auto& [atoms, factor] : expr.terms()) {
    ir::Value* term = at.integer(type, factor);
    for (unsigned atom : atoms)
      term = at.emit(ir::Opcode::Mul, {term, at.resize(indices.atom(atom).value, type, true)});
    sum = sum->is(0) ? term : at.emit(ir::Opcode::Add, {sum, term});
  }
  return sum;
}

}  // namespace unweave::rewrite
