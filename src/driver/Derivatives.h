// Runs derivatives: gives them their shadows, keeps what a pullback needs, and hands back the results.
#pragma once

#include "driver/Selection.h"

namespace unweave::driver {

/// Memory from the pool that stands in for a buffer.
struct Scratch {
  /// Uninitialised. Its address is as well aligned as the buffer's and no better, since a kernel may branch on that.
  static Scratch like(const runtime::Device& device, const runtime::Buffer& buffer);
  static Scratch zeroed(const runtime::Device& device, const runtime::Buffer& like);
  static Scratch copyOf(const runtime::Device& device, const runtime::Buffer& buffer);

  std::shared_ptr<const void> owner;
  runtime::Buffer buffer;
};

/// Makes the addresses in the copies of globals lead to the other copies. The keys are indices of the call's arguments.
void relocate(const Call& call, const std::map<unsigned, Scratch>& copies);

Record jvp(const Call& call, const Record& tangents, const Launcher& launcher);

/// A call that has run, with all that its gradients need.
class ForwardRun {
 public:
  /// Differentiates first, so that nothing runs unless the gradient can.
  ForwardRun(Call call, const VjpOptions& options, const Launcher& launcher);

  const Call& call() const { return call_; }
  Record pullback(const Record& cotangents, const Launcher& launcher) const;

 private:
  void takeSnapshots(bool copy);
  void record(const Launcher& launcher);

  Call call_;
  Selection inputs_;
  autodiff::Request request_;
  const ReversePrograms& programs_;
  uint64_t memoryBudget_;
  std::map<unsigned, Scratch> snapshots_;
  std::optional<Scratch> log_;
};

/// Shows `launcher` the launches of the entry or of a derivative, and runs none. Returns the host functions.
std::vector<const ir::Function*> rehearse(const Call& call, ListingOptions::Mode mode, const std::optional<Names>& wrt,
                                          const Launcher& launcher);

}  // namespace unweave::driver
