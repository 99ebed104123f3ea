#pragma once

#include "autodiff/tiles/Stages.h"

namespace unweave::autodiff::tiles {

/// How the additions that one stretch makes to a shared shadow are to be gathered.
struct Gather {
  /// Cells whose sums are computed by one piece of code. They lie multiples of `step` apart.
  struct Sum {
    int64_t least, greatest;
    const analysis::TileAccess* take = nullptr;  ///< It gets the sums. Without one, a loop adds them to the shadow.
    bool replacesTake = false;                   ///< Whether nothing else is added to its cells.
  };

  const analysis::Tile& shadow;
  unsigned stretch;
  analysis::TileAccesses additions;
  int64_t step;
  std::vector<Stage> stages;
  std::vector<Sum> sums;

  /// Whether the tap may lead from a point of the stage to one of the cells.
  bool reaches(const Stage& stage, const Tap& tap, const Sum& sum) const;
  /// The first and the last point that the sums look at. Those that the stage lacks are padding, and hold zero.
  std::pair<int64_t, int64_t> extentOf(const Stage& stage) const;
  int64_t countOf(std::pair<int64_t, int64_t> extent) const { return (extent.second - extent.first) / step + 1; }
};

/// Replaces the additions. Afterwards nothing that `tiles` says holds any more.
void emitGather(const Gather& gather, const Factors& factors, const analysis::Tiles& tiles);

}  // namespace unweave::autodiff::tiles
