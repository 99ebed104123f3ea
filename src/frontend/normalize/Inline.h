#pragma once

#include <map>

#include "frontend/normalize/LlvmProgram.h"

namespace llvm {
class CallBase;
}

namespace unweave::frontend {

/// Inlines every call into a program's root. Refuses recursion, and code that would grow past the limit.
class Inliner {
 public:
  explicit Inliner(Program& program) : program_(program) {}

  /// Inlines the calls whose callee is known, and those that they bring along.
  void inlineDirectCalls();

  /// Returns whether calls are left to inline. If simplification has revealed no callee, first turns each indirect call
  /// into a chain of comparisons with the functions that it may call, which ends in a failure.
  bool resolveIndirectCalls();

 private:
  /// The instructions of the callee with its direct calls inlined.
  size_t measure(const llvm::CallBase& call);
  void refuseIfTooLarge(size_t instructions, const llvm::CallBase& call) const;
  [[noreturn]] void refuseRecursion(const llvm::CallBase& call, const llvm::Function& callee) const;

  Program& program_;
  /// Zero while a function is being measured.
  std::map<const llvm::Function*, size_t> sizes_;
  unsigned rounds_ = 0;
};

}  // namespace unweave::frontend
