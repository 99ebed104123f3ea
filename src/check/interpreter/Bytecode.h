#pragma once

#include <vector>

#include "ir/IR.h"

namespace unweave::check {

/// The number of a register.
using Slot = uint32_t;

struct Body;

struct Instruction {
  const ir::Op* op = nullptr;
  std::vector<Slot> operands;
  std::vector<Slot> results;
  std::vector<Body> bodies;
  bool isEvaluable = false;
  /// It, or something nested in it, is run by several threads together: a barrier, a collective or a declaration.
  bool isCollective = false;
  bool holdsBarrier = false;
};

struct Body {
  std::vector<Slot> arguments;
  std::vector<Slot> nextArguments;  ///< Where a loop gathers what it yields, since that may be its own arguments.
  std::vector<Instruction> instructions;
  std::vector<Slot> yielded;
  /// Of a loop's arguments, those that can change what it does. A count of its iterations may well not.
  std::vector<size_t> steering;
  bool holdsBarrier = false;
};

/// A kernel whose values have been given registers. It points into the kernel, which must outlive it.
struct Bytecode {
  explicit Bytecode(const ir::Function& kernel);

  const ir::Function* kernel;
  std::vector<ir::Bits> literals;  ///< The contents of the first registers.
  Body body;
  size_t registerCount = 0;
  bool hasSpinWait = false;
};

}  // namespace unweave::check
