// What Entry::gradcheck takes and gives. docs/gradcheck.md says what is compared with what.
#pragma once

#include <functional>
#include <map>

#include "unweave/Entry.h"

namespace unweave {

/// A hand-written backward pass.
struct BackwardFunction {
  Names parameters;
  /// Is given an argument for each parameter. It writes gradients to those, or returns them by the names of the inputs.
  std::function<Record(const Record& arguments)> call;
};

/// A backward pass to compare with unweave's own. Its parameters get their arguments by name: `x` is the entry's
/// argument as the run left it, and `old_x` as it was before. `d_x`, `dx`, `grad_x` or `x_grad` is the cotangent of an
/// output, or the buffer for the gradient of an input.
struct Audit {
  std::variant<Entry, BackwardFunction> backward;
  /// For parameters that are called otherwise: the name that each stands for, or else its value.
  std::map<std::string, std::string> names;
  Record values;
  /// Whether it must add to the gradients that it is given, or must overwrite them. By default it may do either.
  std::optional<bool> accumulates;
};

struct GradcheckOptions {
  /// As in VjpOptions. In an audit, the default is the inputs for whose gradients the backward pass has parameters.
  std::optional<Names> wrt;
  std::optional<Audit> audit;
  /// Of the random directions and cotangents.
  uint64_t seed = 0;
  /// The relative error allowed to what runs in the entry's own precision. By default it follows from that precision.
  std::optional<double> tolerance;
  /// Whether to look for races and other faults first, and to stop at any.
  bool check = true;
  /// As in CheckOptions.
  bool showsProgress = false;
};

struct Mismatch {
  std::string element;  ///< Such as "d_x[3, 17]".
  double got = 0;
  double expected = 0;
};

/// One derivative by one input, against one reference.
struct Comparison {
  std::string input;
  std::string derivative;  ///< "forward", "reverse", or "backward" for a hand-written one.
  std::string precision;   ///< In which it ran, such as "float32".
  std::string reference;   ///< Such as "central differences".
  size_t agreed = 0;       ///< Elements that agree and are not zero.
  size_t kinks = 0;        ///< Elements for which the reference has no one value.
  size_t errors = 0;
  std::vector<Mismatch> worst;  ///< A few of the errors, the largest first.
  std::string writes;           ///< Of a hand-written backward pass: "adds", "overwrites", "mixed" or "returns".

  /// "ok", "failed", "zero" if both sides are, or "inconclusive" if all else was a kink.
  std::string verdict() const;
};

struct GradcheckReport {
  std::string precision;  ///< Of the central differences.
  std::string note;       ///< Why that is not "float64", if it is not.
  std::vector<Finding> findings;
  std::vector<Comparison> comparisons;
  /// In an audit, the outputs whose cotangents the backward pass does not take, or takes and does not use.
  Names ignored;

  /// Whether there is a finding or an error.
  bool failed() const;
  /// Whether it has not failed, nothing is inconclusive, and something other than zero was confirmed.
  bool ok() const;
  std::string table() const;
};

}  // namespace unweave
