#pragma once

#include "ir/Builder.h"

namespace unweave::autodiff::stencil {

/// One of the coordinates through which alone a kernel sees its thread. The threads of a launch fill a box of them.
struct Axis {
  /// Global is blockIdx * blockDim + threadIdx, where the kernel uses those in no other way.
  enum class Kind : uint8_t { Global, Thread, Block };

  /// A value of the kernel that is the coordinate plus a constant.
  struct Use {
    ir::Value* value;
    int64_t offset;
  };

  Kind kind;
  unsigned dimension;
  std::vector<Use> uses;
  /// If the kernel has a constant in place of blockDim, the coordinate is right only for blocks of that size.
  std::optional<int64_t> blockSize;

  std::string name() const;
  /// An i32, in a kernel.
  ir::Value* emitCoordinate(const ir::Builder& at) const;
  /// The number of values that it takes, as an i64, in front of the launch.
  ir::Value* emitExtent(ir::Op& launch) const;
};

/// Of a simplified launch.
std::vector<Axis> axesOf(const ir::Op& launch);

}  // namespace unweave::autodiff::stencil
