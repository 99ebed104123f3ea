#pragma once

#include "autodiff/host/PrimalProgram.h"
#include "autodiff/host/Rerun.h"
#include "autodiff/residuals/SavedValues.h"

namespace unweave::autodiff {

/// The sweep of one launch of a host program. The launch is made a function of its own, whose buffers are distinct,
/// and differentiated as a kernel is. If the host's pointers may or may not lead to one object there are two versions.
class LaunchGradient {
 public:
  LaunchGradient(const ir::Op& launch, const PrimalProgram& program, const LaunchPass& finish, SavedValues& saved);

  const Objects& reads() const { return reads_; }

  struct Setting {
    const Rerun& rerun;
    const ObjectMemory& memory;
    const Locations& primals;  ///< As they were before the launch.
    const Locations& shadows;
    /// Gives the f64 to which the adjoint of a scalar is added.
    std::function<ir::Value*(const ir::Value*)> sumFor;
  };
  void emit(const ir::Builder& at, const Setting& setting) const;

 private:
  /// What each primal parameter stands for, by its index. The function takes derivatives of them too, the extent of
  /// each buffer, and the launch's residuals.
  struct Version {
    std::map<unsigned, ir::Value*> scalars;
    std::map<unsigned, ObjectOffset> buffers;
    std::unique_ptr<ir::Function> backward;
  };
  class Extractor;

  void emit(const ir::Builder& at, const Version& version, const Setting& setting) const;

  Version apart_;
  std::optional<Version> general_;
  std::vector<std::pair<ObjectOffset, ObjectOffset>> mustDiffer_;  ///< For `apart_` to be right.
  Objects reads_;
};

}  // namespace unweave::autodiff
