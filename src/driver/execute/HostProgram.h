#pragma once

#include <span>

#include "driver/compile/LaunchSite.h"
#include "driver/execute/HostMemory.h"

namespace unweave::driver {

/// A finished host function, in a form that is quick to step through. Several threads may run it at once.
class HostProgram {
 public:
  explicit HostProgram(FunctionPtr function, const KernelCache& kernels = {});
  ~HostProgram();

  const ir::Function& function() const { return *function_; }

  /// Takes an argument for each parameter. What it allocates is freed however it ends.
  void run(std::span<const runtime::Argument> arguments, const runtime::Device& device, const Launcher& launcher) const;
  /// Shows `launcher` each launch site once, reached or not, and touches no memory. Of two versions of one launch it
  /// shows that which the arguments select.
  void visitLaunchSites(std::span<const runtime::Argument> arguments, const Launcher& launcher) const;

 private:
  struct Step;
  struct Block;
  class Translator;
  class Walker;
  class Runner;
  class LaunchSiteVisitor;

  FunctionPtr function_;
  std::vector<Slot> initialSlots_;
  std::unique_ptr<Block> body_;
};

}  // namespace unweave::driver
