#pragma once

#include "analysis/memory/PointsTo.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

/// Lets the sweep of a loop over tiles load from them again, by filling them once more at the start of each iteration.
/// That serves where a tile is all that the loop would have to tape.
class RefillTiles {
 public:
  RefillTiles(const ir::Region& kernel, const analysis::PointsTo& pointsTo);

  /// Whether the load gives the same value anywhere in the mirror of `unit`, a region around it.
  bool restores(const ir::Op& load, const ir::Region& unit) const;
  /// Fills the tiles that `turn` loads from. It is the complete mirror of the loop's iteration with that number.
  void emit(const ir::Op& loop, const ir::Region& turn, ir::Value* iteration);
  /// Call once the sweep is complete. Gives the replay arrays of its own, which go if it needs nothing from them.
  void finish() const;

 private:
  struct Tile {
    ir::Value* array;
    const ir::Op* loop;
    std::vector<ir::Op*> accesses;
    bool isRefilled = false;
  };

  const Tile* tileOf(const ir::Op& access) const;
  bool needsNoTape(ir::Op& loop, const ir::Region& kernel, const analysis::PointsTo& pointsTo) const;

  std::vector<Tile> tiles_;
};

}  // namespace unweave::autodiff
