// Integers and addresses in a normal form, in which `(y + 1) * w + x` and `y * w + x + w` are the same.
#pragma once

#include <map>
#include <unordered_map>

#include "ir/IR.h"

namespace unweave::autodiff::stencil {

/// In numbered unknowns. Its factors wrap at 64 bits.
class Polynomial {
 public:
  using Monomial = std::vector<unsigned>;  ///< Sorted.

  Polynomial(int64_t constant = 0) { add({}, constant); }
  static Polynomial unknown(unsigned number);

  const std::map<Monomial, int64_t>& terms() const { return terms_; }
  int64_t factorOf(const Monomial& monomial) const;
  std::optional<int64_t> asConstant() const;
  /// What multiplies the unknown, in the terms that have it.
  Polynomial slope(unsigned number) const;

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const { return *this + other * -1; }
  Polynomial operator*(const Polynomial& other) const;
  auto operator<=>(const Polynomial&) const = default;

 private:
  void add(const Monomial& monomial, uint64_t factor);

  std::map<Monomial, int64_t> terms_;
};

/// Equal to its value modulo the range of the value's type.
struct Form {
  Polynomial polynomial;
  bool isExact = true;  ///< Also when the value is sign-extended to 64 bits.
};

/// Opens up sums, products and casts. Any other value is an unknown, and must outlive this.
class Forms {
 public:
  /// With `Ignored`, a form is only a guess.
  enum class Wrapping : uint8_t { Respected, Ignored };

  /// The `closed` values are never opened, and are the first unknowns, in order.
  explicit Forms(const ir::Values& closed = {}, Wrapping wrapping = Wrapping::Respected);

  const Form& of(const ir::Value* value);
  /// The form of the result, unless that is an unknown. Keeps no reference to the operation.
  std::optional<Form> open(const ir::Op& op);

 private:
  std::optional<Form> combine(const ir::Op& op);
  Polynomial unknownFor(const ir::Value* value);
  Polynomial signExtended(const ir::Value* value);

  Wrapping wrapping_;
  std::unordered_map<const ir::Value*, unsigned> unknowns_;
  std::unordered_map<const ir::Value*, Form> forms_;
};

}  // namespace unweave::autodiff::stencil
