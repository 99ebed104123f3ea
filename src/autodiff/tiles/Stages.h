#pragma once

#include "autodiff/tiles/Factors.h"

namespace unweave::autodiff::tiles {

/// A point's adjoint goes to the cell `distance` after it, times `multiple` and then each of the factors in turn.
struct Tap {
  int64_t distance;
  int multiple;  ///< A power of two, of either sign.
  std::vector<Factors::Id> factors;

  auto operator<=>(const Tap&) const = default;
};

/// Adjoints that are all scattered by the same taps, no two from one point.
struct Stage {
  struct Source {
    ir::Value* adjoint;
    const analysis::TileAccess* point;  ///< The addition that has the tap at distance 0.
    int multiple = 1;                   ///< What all the taps had in common, which is applied first.
  };

  std::vector<Tap> taps;  ///< Sorted.
  std::vector<Source> sources;
  int64_t least, greatest;  ///< Of the points.
};

/// Takes the terms of additions apart into taps. No addition may touch a cell twice. The points of a stage lie
/// multiples of `step` apart.
std::vector<Stage> stagesOf(const analysis::TileAccesses& additions, int64_t step, Factors& factors);

}  // namespace unweave::autodiff::tiles
