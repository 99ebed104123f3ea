#pragma once

#include "tools/gradcheck/FlatFunction.h"
#include "unweave/Gradcheck.h"

namespace unweave::tools::gradcheck {

/// Carries what a user's function throws, untouched, past the translation of our own errors.
struct ForeignException {
  std::exception_ptr thrown;
};

/// A hand-written backward pass, with the meaning of each of its parameters worked out from the name.
class Backward {
 public:
  /// The call and the audit must outlive it.
  Backward(const driver::Call& call, const Audit& audit);

  /// The inputs for whose gradients it has parameters; nothing if it has none, and so returns them.
  std::optional<Names> inputs() const;
  /// Whether it has a parameter for the gradient or the cotangent of a variable.
  bool takesDerivativeOf(const Variable& variable) const;

  struct Seeds {
    const Numbers& cotangent;
    const Numbers& gradient;  ///< What the buffers for the gradients hold beforehand.
  };
  struct Result {
    Numbers gradient;
    std::vector<unsigned> returned;  ///< The indices of the inputs whose gradients were not written to an argument.
  };
  /// Runs the entry at a point, and then the backward pass.
  Result run(const FlatFunction& entry, const Numbers& point, const Seeds& seeds) const;
  /// The hazards of such a run, if the backward pass is an entry.
  std::vector<Finding> check(const FlatFunction& entry, const Numbers& point, const Seeds& seeds,
                             bool showsProgress) const;

 private:
  enum class Role : uint8_t { Given, Final, Initial, Derivative };
  struct Binding {
    std::string name;
    Role role;
    const driver::Parameter* source = nullptr;  ///< Of the entry; null if the value is given.
  };

  Binding bind(const std::string& name) const;
  Record argumentsFor(const FlatFunction& entry, const Numbers& point, const Seeds& seeds) const;
  Value derivativeFor(const FlatFunction& entry, const driver::Parameter& leaf, const Seeds& seeds) const;
  Record call(const Record& arguments) const;

  const driver::Call& call_;
  const Audit& audit_;
  std::vector<Binding> bindings_;
};

}  // namespace unweave::tools::gradcheck
