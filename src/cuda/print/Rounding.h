#pragma once

#include <unordered_set>

#include "analysis/memory/PointsTo.h"

namespace unweave::cuda {

/// The sums and differences that must be written as __fadd_rn and the like, lest nvcc fuse them with a product that the
/// IR rounds first. A replay has to round as the forward run did, or it could take another branch.
std::unordered_set<const ir::Op*> sumsToKeepApart(const ir::Function& kernel, const analysis::PointsTo& pointsTo);

}  // namespace unweave::cuda
