#pragma once

#include "ir/IR.h"

namespace unweave::ir::flag {

/// Both operands of this surrogate are the same number, but for rounding and for infinities.
constexpr Set Restated = Spare4;

}  // namespace unweave::ir::flag

namespace unweave::autodiff {

struct Restatement {
  ir::Op* surrogate;
  ir::Value* maximum;
};

/// Gives each sum that is rescaled on one side of a comparison a surrogate that has no branch, and names the maximum.
std::vector<Restatement> restateRescalings(const ir::Region& kernel);

}  // namespace unweave::autodiff
