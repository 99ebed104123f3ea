// Floats as formulas, in which `(x - m) * s` and `fma(x, s, -m * s)` are the same.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/Builder.h"

namespace unweave::autodiff {

/// A polynomial in values of the IR, its symbols, which may have negative powers. Two terms cancel if they agree as far
/// as their constants were written, so that `1.442695f * ln 2` is 1.
class Polynomial {
 public:
  using Monomial = std::map<ir::Value*, int>;

  Polynomial(double constant = 0);
  static Polynomial symbol(ir::Value* value);

  /// Opens sums, products, quotients and casts to a wider type. `closed` may give the formula of a value instead.
  using Closed = std::function<std::optional<Polynomial>(ir::Value*)>;
  static Polynomial of(ir::Value* value, const Closed& closed);
  /// Opens no sums, so the result has at most one term.
  static Polynomial ofProduct(ir::Value* value);

  bool isZero() const { return terms_.empty(); }
  ir::Values symbols() const;
  /// What multiplies just this power of a symbol.
  Polynomial coefficient(ir::Value* symbol, int power) const;
  /// Nothing unless it has exactly one term.
  std::optional<Polynomial> inverse() const;

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator-(const Polynomial& other) const { return *this + other * -1; }
  Polynomial operator*(const Polynomial& other) const;
  bool operator==(const Polynomial& other) const { return (*this - other).isZero(); }

  /// Its symbols, or what `rename` makes of them, must be visible there.
  ir::Value* emit(const ir::Builder& at, ir::Type type, const std::function<ir::Value*(ir::Value*)>& rename = {}) const;

 private:
  class Expander;

  void add(const Monomial& monomial, double factor);

  std::map<Monomial, double> terms_;
  double slack_;  ///< The relative error that its factors may have.
};

/// Whether an operation casts a float to a type that holds it exactly.
bool widens(const ir::Op& op);

/// Whether a value may be used at a place.
bool isVisible(const ir::Value* value, const ir::Op& place);

/// Casts between any two types of float.
ir::Value* convertedFloat(const ir::Builder& at, ir::Value* number, ir::Type type);

}  // namespace unweave::autodiff
