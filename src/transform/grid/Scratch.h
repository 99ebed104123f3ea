#pragma once

#include "ir/Builder.h"

namespace unweave::transform::grid {

/// Global memory that lasts from before a launch until after it.
class Scratch {
 public:
  explicit Scratch(ir::Op& launch);

  /// Builds host code that comes before every later allocation.
  ir::Builder host() const { return ir::Builder(launch_); }
  /// How many the grid has, as an i64.
  ir::Value* blocks() const { return blocks_; }
  ir::Value* threads() const { return threads_; }

  ir::Value* allocate(std::string name, ir::Value* count, int64_t stride) const;

 private:
  ir::Op& launch_;
  ir::Value* blocks_;
  ir::Value* threads_;
};

/// The number of the thread in the whole grid, as an i64.
ir::Value* rankInGrid(const ir::Builder& at);

/// For values that are carried. It keeps each as its `storedType`.
void storeAny(const ir::Builder& at, ir::Value* address, ir::Value* value);

}  // namespace unweave::transform::grid
