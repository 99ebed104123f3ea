#pragma once

#include "ir/IR.h"

namespace unweave::autodiff {

struct Restatement {
  ir::Op* surrogate;
  ir::Value* maximum;
};

/// Gives each sum that is rescaled on one side of a comparison a surrogate that has no branch, and names the maximum.
std::vector<Restatement> restateRescalings(const ir::Region& kernel);

}  // namespace unweave::autodiff
