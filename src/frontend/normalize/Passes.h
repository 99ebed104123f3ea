// LLVM is asked only for what keeps the program as it was written. instcombine would pack floats into integers, and
// threading jumps would move the points where threads meet again.
#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// Runs LLVM's passes on one function.
class Passes {
 public:
  explicit Passes(llvm::Function& function);
  ~Passes();

  void run(std::string_view pipeline);
  /// Turns variables into values.
  void promote();
  /// The same, and removes the branches that decide nothing.
  void simplify();
  /// Leaves no switch, and only natural loops, which are rotated where they can be and unrolled where that pays.
  void shapeControl();

 private:
  struct Analyses;

  llvm::Function& function_;
  std::unique_ptr<Analyses> analyses_;
};

/// Tells LLVM what the table of operations knows about the builtins.
void describeBuiltins(llvm::Module& module);

}  // namespace unweave::frontend
