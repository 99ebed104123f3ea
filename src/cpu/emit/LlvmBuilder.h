// One LLVM function under construction, behind an interface that is quick to compile and short to write with.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ir/IR.h"

namespace llvm {
class Module;
class Value;
}  // namespace llvm

namespace unweave::cpu {

class LlvmBuilder;

template <class T>
concept Number = std::is_arithmetic_v<T>;

/// A scalar or a vector in the generated code. Where the two meet, the scalar is broadcast. A pointer is an I64, and
/// each lane of a vector of Bool has 32 bits that are all the same.
struct Term {
  LlvmBuilder* code = nullptr;
  llvm::Value* value = nullptr;
  ir::Type type = ir::Type::Bool;
  unsigned lanes = 0;  ///< 0 for a scalar.

  explicit operator bool() const { return value != nullptr; }
  bool isVector() const { return lanes != 0; }
  /// Whether it is a constant with every bit set.
  bool isAllOnes() const;
  /// The lanes of a vector of integers, or nothing unless it is a constant.
  std::vector<int> constantLanes() const;
  /// How much memory it takes.
  unsigned bytes() const;

  /// A scalar constant of the same type.
  Term like(Number auto number) const;
  Term cast(ir::Opcode opcode, ir::Type to) const;
  /// Extends or truncates an integer as needed.
  Term resize(ir::Type to, bool isSigned) const;
  /// The bits of a vector, as one with elements of another width.
  Term reinterpret(ir::Type to) const;
  /// A vector stays as it is.
  Term broadcast(unsigned count) const;
  Term lane(unsigned index) const;
  /// Lane i is lane `sources[i]` of this, or zero where that is negative.
  Term permute(std::span<const int> sources) const;
  /// `count` lanes, of which lane i is lane `first + i * step` of this.
  Term slice(unsigned first, unsigned count, unsigned step = 1) const;
  /// Of a vector of Bool: an I32 with a bit for each lane.
  Term toBits() const;
};

void broadcastTogether(std::span<Term> terms);
/// What LLVM means by an integer, float or comparing operation, which may be poison or trap where the IR's does not.
Term apply(ir::Opcode opcode, std::vector<Term> operands);
Term select(Term condition, Term ifTrue, Term ifFalse);
Term equal(Term a, Term b);
Term trailingZeros(Term nonZero);
/// Of scalars, or of vectors of one length.
Term concatenate(const std::vector<Term>& parts);

#define UNWEAVE_TERM_OPERATOR(symbol, onFloats, onIntegers)                                \
  inline Term operator symbol(Term a, Term b) {                                            \
    return apply(isFloat(a.type) ? ir::Opcode::onFloats : ir::Opcode::onIntegers, {a, b}); \
  }                                                                                        \
  Term operator symbol(Term a, Number auto b) { return a symbol a.like(b); }               \
  Term operator symbol(Number auto a, Term b) { return b.like(a) symbol b; }

UNWEAVE_TERM_OPERATOR(+, FAdd, Add)
UNWEAVE_TERM_OPERATOR(-, FSub, Sub)
UNWEAVE_TERM_OPERATOR(*, FMul, Mul)
UNWEAVE_TERM_OPERATOR(/, FDiv, SDiv)
UNWEAVE_TERM_OPERATOR(<<, Shl, Shl)
UNWEAVE_TERM_OPERATOR(>>, AShr, AShr)
UNWEAVE_TERM_OPERATOR(<, FLt, SLt)
UNWEAVE_TERM_OPERATOR(<=, FLe, SLe)
UNWEAVE_TERM_OPERATOR(&, And, And)
UNWEAVE_TERM_OPERATOR(|, Or, Or)
UNWEAVE_TERM_OPERATOR(^, Xor, Xor)
#undef UNWEAVE_TERM_OPERATOR

Term operator>(Term a, Number auto b) { return b < a; }
inline Term operator~(Term a) { return apply(ir::Opcode::Not, {a}); }
inline Term isZero(Term a) { return equal(a, a.like(0)); }
inline Term isNonZero(Term a) { return apply(isFloat(a.type) ? ir::Opcode::FNe : ir::Opcode::Ne, {a, a.like(0)}); }

/// A term that can be assigned to. It ends up in registers.
class Variable {
 public:
  explicit Variable(Term initial);
  Term get() const;
  void set(Term term) const;

 private:
  Term slot_;
};

enum class Odds : uint8_t { Even, Likely, Unlikely };

/// The function takes one I64 and returns an I32.
class LlvmBuilder {
 public:
  static constexpr const char* kFunctionName = "kernel";

  LlvmBuilder();
  ~LlvmBuilder();

  llvm::Module& module() const;
  Term argument();

  Term constant(ir::Type type, ir::Bits bits);
  Term i32(int64_t value) { return constant(ir::Type::I32, value); }
  Term i64(int64_t value) { return constant(ir::Type::I64, value); }
  /// 0, step, 2 * step...
  Term ramp(ir::Type type, unsigned lanes, int64_t step = 1);
  /// Calls a function without side effects, whose result has the type of its first argument.
  Term callPure(const char* symbol, const std::vector<Term>& arguments);
  /// Calls a function of this process that takes and returns 64-bit integers or pointers.
  Term call(Term function, const std::vector<Term>& arguments);

  /// The address of new memory in the function's stack frame.
  Term stackMemory(unsigned bytes);
  Term load(ir::Type type, Term address, unsigned lanes = 0);
  /// Of a scalar that nothing changes while the function runs.
  Term loadConstant(ir::Type type, Term address);
  void store(Term address, Term term);
  /// Past the cache. The address is a multiple of `alignment`.
  void storeNonTemporal(Term address, Term vector, unsigned alignment);
  /// Lanes outside the mask read as zero.
  Term maskedLoad(ir::Type type, Term address, Term mask);
  void maskedStore(Term address, Term term, Term mask);
  Term gather(ir::Type type, Term base, Term offsets, Term mask);
  void prefetch(Term address);
  void zeroMemory(Term address, uint64_t bytes);

  /// An atomic operation of the IR on one scalar. It returns the old value.
  Term atomic(ir::Opcode opcode, Term address, const std::vector<Term>& operands);
  /// The same, for memory that no other thread touches. It adds vectors too.
  Term update(ir::Opcode opcode, Term address, const std::vector<Term>& operands);
  void fence();
  /// Keeps the compiler from moving accesses, and costs nothing at run time.
  void compilerFence();

  using Body = std::function<void()>;
  void ifThen(Term condition, const Body& body, Odds odds = Odds::Even);
  /// The branches both return a term, or both return none.
  Term choose(Term condition, const std::function<Term()>& ifTrue, const std::function<Term()>& ifFalse,
              Odds odds = Odds::Even);
  void ifElse(Term condition, const Body& ifTrue, const Body& ifFalse, Odds odds = Odds::Even);
  /// Runs the body until it returns false.
  void repeat(const std::function<Term()>& body);
  /// Whatever is emitted next is unreachable.
  void leave(Term result);
  /// Ends the function.
  void finish(Term result);

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

Term Term::like(Number auto number) const {
  return code->constant(
      type, isFloat(type) ? ir::floatBits(static_cast<double>(number), type) : static_cast<int64_t>(number));
}

}  // namespace unweave::cpu
