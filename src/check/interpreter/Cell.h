#pragma once

#include <span>

#include "ir/IR.h"

namespace unweave::check {

/// The array that an address was computed from; 0 if that is not known.
using Origin = uint32_t;

/// Why a value is undefined, as a number that an Observer made up; 0 if it is defined.
using Taint = uint32_t;

/// One thread's value, with what the interpreter remembers about it.
struct Cell {
  ir::Bits bits = 0;
  Origin origin = 0;
  Taint taint = 0;
};

/// ir::evaluate, passing on origins and taints.
Cell evaluate(const ir::Op& op, std::span<const Cell> operands);

}  // namespace unweave::check
