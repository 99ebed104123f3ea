// Runs derivatives: gives them their shadows, and keeps what a pullback needs. All goes by the indices of a call's
// arguments; arguments/Selection.h translates from and to names.
#pragma once

#include <mutex>

#include "driver/execute/Residuals.h"

namespace unweave::driver {

/// Makes the addresses in the copies of globals lead to the other copies. The keys are indices of the call's arguments.
void relocate(const Call& call, const std::map<unsigned, Scratch>& copies);

/// Each gives a new buffer for every output.
Shadows jvp(const Call& call, const Shadows& tangents, const Launcher& launcher);
/// The tangents of the outputs' tangents: the second derivative along two directions.
Shadows jvpOfJvp(const Call& call, const Shadows& first, const Shadows& second, const Launcher& launcher);

struct GradientOptions {
  autodiff::Parameters inputs;          ///< As indicesOf gives them.
  std::optional<int64_t> memoryBudget;  ///< As in VjpOptions.
  bool copy = false;                    ///< As in VjpOptions.
  /// Otherwise the entry runs only to record its log, and the caller must keep every argument as it is.
  bool wantsOutputs = true;
  /// Without `wantsOutputs`: those that an earlier run has left, for the request that keepingRequest gives.
  std::optional<Residuals> residuals;
};

/// The gradient of cotangents . jvp, which by the symmetry of the Hessian is the tangent of the gradient. It is
/// computed on `device`, where the cotangents are ready.
Shadows hvp(const Call& call, Shadows cotangents, const Shadows& tangents, const GradientOptions& options,
            const runtime::Device& device, const Launcher& launcher);

/// A call that has run, with all that its gradients need.
class ForwardRun {
 public:
  /// Memory that a gradient may be put in, by the index of its buffer.
  using Destinations = std::map<unsigned, std::byte*>;

  /// Differentiates first, so that nothing runs unless the gradient can. With `tangents`, what is run and
  /// differentiated is the forward-mode derivative, and the cotangents are those of the outputs' tangents.
  ForwardRun(Call call, const GradientOptions& options, const Launcher& launcher, const Shadows* tangents = nullptr);
  ForwardRun(const ForwardRun&) = delete;
  ForwardRun& operator=(const ForwardRun&) = delete;

  const Call& call() const { return call_; }
  /// Gives a gradient for every input. It is computed on `device`, where the cotangents are ready.
  Shadows pullback(Shadows cotangents, const runtime::Device& device, const Launcher& launcher,
                   const Destinations& destinations = {}) const;

 private:
  const Specialization& switchToTangents(const Shadows& tangents);
  bool isBuffer(unsigned index) const;
  bool isWritten(unsigned index) const;
  bool isGlobal(unsigned index) const;
  void keepArguments(bool copy);
  void keepOutputs(bool copy);
  void runForward(const Specialization& function, const Launcher& launcher);
  void runWithUnboundedLog(size_t guess, const Launcher& launcher);
  void runKeeping(const Launcher& launcher) const;
  std::vector<Scratch> takeResiduals() const;
  std::vector<runtime::Argument> argumentsAsTheyWere() const;
  Shadows startingShadows(const HostProgram& backward, const Shadows& cotangents, const runtime::Device& device,
                          const Destinations& destinations) const;

  Call call_;
  autodiff::Request request_;
  std::vector<runtime::Argument> primals_;  ///< The arguments of what was run.
  Shadows tangents_;                        ///< Keeps alive those that are not the call's.
  std::map<unsigned, unsigned> tangentOf_;  ///< Where among them the tangent of each output is, if they have those.
  const ReversePrograms* programs_ = nullptr;
  uint64_t memoryBudget_;
  std::map<unsigned, Scratch> copies_;  ///< Of the arguments that the backward program reads, and that may change.
  /// By number. The first pullback takes those that it may overwrite.
  mutable std::vector<Scratch> residuals_;
  mutable std::mutex residualsMutex_;
};

/// Shows `launcher` the launches of the entry or of a derivative, and runs none. Returns the host functions.
std::vector<const ir::Function*> visitLaunchSites(const Call& call, ListingOptions::Mode mode,
                                                  const std::optional<Names>& wrt, const Launcher& launcher);

}  // namespace unweave::driver
