#pragma once

#include <functional>
#include <unordered_set>

#include "analysis/memory/Effects.h"
#include "check/hazards/Findings.h"
#include "check/hazards/Heap.h"
#include "check/interpreter/Bytecode.h"

namespace unweave::check {

/// What the checks of all the launches of one run share.
struct Inspection {
  /// Whether to report the first operation that makes a NaN or an infinity which reaches global memory.
  bool seeksNonFinite = false;
  /// Is told, after each block, how many of its launch are done and how many there are.
  std::function<void(uint64_t done, uint64_t total)> onProgress;
  Findings findings;
  Heap heap;
};

/// Looks for hazards in the launches of a kernel, which must outlive it. A divergent barrier can be seen only before
/// barriers are made uniform.
class KernelChecker {
 public:
  explicit KernelChecker(const ir::Function& kernel);

  /// Runs a launch as the interpreter does, writing its buffers. A bad access is skipped. An undefined value is a
  /// finding only if something comes to depend on it.
  void check(const runtime::LaunchRecord& launch, Inspection& inspection) const;

 private:
  Bytecode bytecode_;
  std::vector<analysis::BufferEffects> effects_;
  std::unordered_set<const ir::Value*> guesses_;
};

}  // namespace unweave::check
