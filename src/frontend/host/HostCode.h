#pragma once

#include <set>

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// A host function on its way from Clang to our IR.
struct HostCode {
  enum class Status : uint8_t { None, ZeroOnSuccess, TrueOnSuccess };

  Program program;
  std::string name;
  /// What its result means.
  Status status = Status::None;
  /// The parameters of each kernel, by the stub that stands for it on the host.
  std::map<const llvm::Function*, std::vector<SourceType>> kernels;
  /// These stand for __device__ and __constant__ variables.
  std::set<const llvm::GlobalVariable*> deviceVariables;
  /// These would get their values from code that runs before main.
  std::set<const llvm::GlobalVariable*> computedVariables;
};

}  // namespace unweave::frontend
