// A replay cannot find again what depended on scheduling, so the forward run writes that to a log.
#pragma once

#include <unordered_map>

#include "autodiff/Nondeterminism.h"
#include "autodiff/residuals/Residuals.h"

namespace unweave::autodiff {

/// The operations of a function whose results must be logged.
std::vector<ir::Op*> unrepeatableOps(const ir::Function& function, const Nondeterminism& nondeterminism);

/// Adds the log as the first residual, and writes the results to it.
Demand recordResults(ir::Function& function, std::vector<Residual>& residuals);

/// The host's loads of numbers, each with what the log says that it gave.
using RecalledLoads = std::unordered_map<const ir::Op*, ir::Value*>;

/// Adds the log as a parameter, and takes the results from it. The loads that it returns keep their uses, since a
/// derivative may flow through them.
RecalledLoads recallResults(ir::Function& function);

}  // namespace unweave::autodiff
