// Integers and addresses in a normal form, in which `(y + 1) * w + x` and `y * w + x + w` are the same.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "ir/IR.h"

namespace unweave::analysis {

/// A polynomial in the numbered atoms of one Indices. Its factors wrap at 64 bits.
class IndexExpr {
 public:
  using Monomial = std::vector<unsigned>;  ///< Sorted.

  IndexExpr(int64_t constant = 0) { add({}, constant); }
  IndexExpr(const Monomial& monomial, int64_t factor) { add(monomial, factor); }
  static IndexExpr atom(unsigned number) { return {{number}, 1}; }

  const std::map<Monomial, int64_t>& terms() const { return terms_; }
  std::set<unsigned> atoms() const;
  int64_t factorOf(const Monomial& monomial) const;
  std::optional<int64_t> asConstant() const;
  /// What multiplies the atom, in the terms that have it.
  IndexExpr slope(unsigned number) const;
  /// With its factors wrapped into a type.
  IndexExpr modulo(ir::Type type) const;

  IndexExpr operator+(const IndexExpr& other) const;
  IndexExpr operator-(const IndexExpr& other) const { return *this + other * -1; }
  IndexExpr operator*(const IndexExpr& other) const;
  auto operator<=>(const IndexExpr&) const = default;

 private:
  void add(const Monomial& monomial, uint64_t factor);

  std::map<Monomial, int64_t> terms_;
};

/// What an expression does not look into: a value, such as a load or a quotient, read as signed; or the number of a
/// loop's iteration.
struct Atom {
  ir::Value* value = nullptr;
  ir::Op* loop = nullptr;

  explicit operator bool() const { return value || loop; }
  auto operator<=>(const Atom&) const = default;
};

/// A term of an affine expression: factor * sizes * digit. Without a digit it is fixed.
struct Term {
  int64_t factor = 1;
  ir::Values sizes;
  Atom digit;
};

/// Finds the expressions of values, by opening up sums, products and casts. The values must outlive it.
class Indices {
 public:
  /// What to do about a value that is widened, and so may have wrapped before.
  enum class Wrapping : uint8_t {
    Avoided,  ///< It is an atom, unless `nsw` rules that out. An expression equals its value modulo the value's type.
    Listed,   ///< It is opened. An expression equals its value modulo 2^32, and exactly if none of stepsOf() wraps.
    Ignored,  ///< Even bytes are opened. An expression is only a guess.
  };
  using Predicate = std::function<bool(const ir::Value*)>;

  struct Options {
    Wrapping wrapping = Wrapping::Avoided;
    ir::Values first;    ///< These are the first atoms, in order.
    Predicate isClosed;  ///< Further integers that are atoms wherever they stand inside an expression.
    /// If given, expressions are affine: a product is opened only if one of its factors is a size. An induction that
    /// steps by a size is opened too, but an integer one only by open().
    Predicate isSize;
  };

  struct Form {
    IndexExpr expr;
    bool isExact = true;  ///< By `nsw`, also when the value is sign-extended to 64 bits.
  };

  explicit Indices(Options options);

  const IndexExpr& of(ir::Value* value) { return entryOf(value).form.expr; }
  /// Looks into the value even if it is closed, and keeps no reference to it. Nothing if it can only be an atom.
  std::optional<Form> open(const ir::Value* value);
  /// The results and inductions that open() looks into.
  ir::Values stepsOf(ir::Value* value);
  Atom atom(unsigned number) const { return atoms_[number]; }

  /// The pointer from which the other terms of an address count bytes.
  ir::Value* baseOf(ir::Value* address);
  /// Those other terms, or all the terms of an integer. Expressions must be affine.
  std::vector<Term> termsOf(const IndexExpr& expr) const;
  /// The same of a value, which is opened even if it is closed.
  std::vector<Term> termsOf(ir::Value* value);

 private:
  struct Entry {
    Form form;
    bool isOpened = false;
  };

  const Entry& entryOf(ir::Value* value);
  bool isIndex(const ir::Value* value) const;
  std::optional<Form> ofOperation(const ir::Op& op);
  std::optional<Form> ofInduction(const ir::Value* value);
  IndexExpr signExtended(ir::Value* value);
  IndexExpr exprOf(Atom atom);

  Options options_;
  std::vector<Atom> atoms_;
  std::map<Atom, unsigned> numbers_;
  std::unordered_map<const ir::Value*, Entry> entries_;
  unsigned depth_ = 0;
};

/// A quotient or a remainder. Shifts and masks count, with their power of two.
struct Division {
  ir::Value* dividend;
  ir::Value* divisor;
  bool isRemainder;
};
std::optional<Division> divisionOf(const ir::Value* value);

/// An address as a pointer and a constant number of bytes, which wraps.
struct Displaced {
  ir::Value* base;
  int64_t offset = 0;
  bool operator==(const Displaced&) const = default;
};
/// Takes off the last `ptr_add`s, as far as their indices are constants. It is cheap enough for the simplifier.
Displaced splitAddress(const ir::Op& access);

}  // namespace unweave::analysis
