#pragma once

#include <set>

#include "analysis/control/Uniformity.h"
#include "autodiff/Activity.h"
#include "autodiff/raise/Section.h"

namespace unweave::autodiff::raising {

/// What can be raised in one launch, with one shape of block.
struct Plan {
  std::vector<Section> sections;  ///< Last first.
  /// The stores to shared memory that derivatives still pass through.
  std::set<const ir::Op*> activeStores;
};

struct SearchContext {
  const Activity& activity;
  const analysis::Uniformity& uniformity;
  /// Takes every extremum, whatever its ties, and whoever else uses its steps.
  bool isProvisional;
  const Plan* similar = nullptr;  ///< For another shape. Where there is a choice, this one's is taken.
};

/// Nothing if that takes too long.
std::optional<Plan> findSections(const Trace& trace, const SearchContext& context);

}  // namespace unweave::autodiff::raising
