// Runs derivatives: gives them their shadows, keeps what a pullback needs, and hands back the results.
#pragma once

#include <mutex>

#include "driver/execute/ShadowBuffers.h"

namespace unweave::driver {

/// Makes the addresses in the copies of globals lead to the other copies. The keys are indices of the call's arguments.
void relocate(const Call& call, const std::map<unsigned, Scratch>& copies);

Record jvp(const Call& call, const Record& tangents, const Launcher& launcher);
/// The tangents of the outputs' tangents: the second derivative along two directions.
Record jvpOfJvp(const Call& call, const Record& first, const Record& second, const Launcher& launcher);
/// The gradient of cotangents . jvp, which by the symmetry of the Hessian is the tangent of the gradient.
Record hvp(Call call, const Record& cotangents, const Record& tangents, VjpOptions options, const Launcher& launcher);

/// A call that has run, with all that its gradients need.
class ForwardRun {
 public:
  /// If they are unwanted the entry runs only to record its log. Then the caller must keep every argument as it is.
  enum class Outputs : uint8_t { Wanted, Unwanted };
  /// Memory that a gradient may be put in, by the index of its buffer.
  using Destinations = std::map<unsigned, std::byte*>;

  /// Differentiates first, so that nothing runs unless the gradient can. With `tangents`, what is run and
  /// differentiated is the forward-mode derivative.
  ForwardRun(Call call, const VjpOptions& options, const Launcher& launcher, const std::optional<Seeds>& tangents = {},
             Outputs outputs = Outputs::Wanted);
  ForwardRun(const ForwardRun&) = delete;
  ForwardRun& operator=(const ForwardRun&) = delete;

  const Call& call() const { return call_; }
  Record pullback(const Record& cotangents, const Launcher& launcher, const Destinations& destinations = {}) const;

 private:
  const Specialization& switchToTangents(const Seeds& tangents);
  bool isBuffer(unsigned index) const;
  bool isWritten(unsigned index) const;
  void takeSnapshot(unsigned index);
  void takeSnapshots(bool copy);
  void record(const Launcher& launcher);
  void startBackward(const Launcher& launcher);
  std::vector<runtime::Argument> argumentsAsTheyWere() const;
  void runBackward(std::vector<runtime::Argument> arguments, const runtime::Device& device,
                   const Launcher& launcher) const;
  Record computeGradients(const Record& cotangents, const Launcher& launcher, const Destinations& destinations) const;

  Call call_;
  Selection inputs_;
  autodiff::Request request_;
  Shadows run_;                             ///< The arguments of what was run.
  std::map<unsigned, unsigned> tangentOf_;  ///< Where among them the tangent of each output is, if they have those.
  const ReversePrograms* programs_ = nullptr;
  uint64_t memoryBudget_;
  std::map<unsigned, Scratch> snapshots_;
  std::optional<Scratch> log_;
  /// The backward function with its checkpoints, if it ran in the entry's place. The first pullback takes it.
  mutable std::unique_ptr<HostProgram::Paused> paused_;
  mutable std::mutex pausedMutex_;
};

/// Shows `launcher` the launches of the entry or of a derivative, and runs none. Returns the host functions.
std::vector<const ir::Function*> visitLaunchSites(const Call& call, ListingOptions::Mode mode,
                                                  const std::optional<Names>& wrt, const Launcher& launcher);

}  // namespace unweave::driver
