#pragma once

#include <unordered_map>

#include "analysis/memory/PointsTo.h"
#include "autodiff/tiles/RefillTiles.h"

namespace unweave::autodiff {

/// Lets the sweep load from a tile of shared memory again, although a later store overwrites it, by undoing each store
/// on the way back. A tile is stored once for many loads, so that takes far less tape than keeping what they gave.
class RestoreTiles {
 public:
  /// `overwritten` are the loads that are not repeatable by themselves. The replay leaves out what is `needless`.
  RestoreTiles(const ir::Region& kernel, const analysis::PointsTo& pointsTo, const std::vector<ir::Op*>& overwritten,
               const std::vector<ir::Op*>& needless);

  /// Whether the load gives the same value anywhere in the mirror of `unit`, a region around it.
  bool restores(const ir::Op& load, const ir::Region& unit) const;

  bool covers(const ir::Op& store) const { return undone_.contains(&store); }
  /// Has the replay keep what a covered store overwrites, and puts that back at `at`.
  void emit(ir::Op& store, const ir::Builder& at);
  /// Where that serves, a loop's tiles are filled again instead.
  RefillTiles& refills() { return refills_; }

  /// Call once the sweep is complete. Takes back what was emitted for arrays that it never loads from. Returns the
  /// others, which must be given contents before their first store.
  std::vector<ir::Op*> finish();

 private:
  struct Change {
    ir::Op *store, *exchange, *restoration;
  };
  struct Tile {
    ir::Value* array;
    std::vector<ir::Op*> stores;
    std::vector<Change> changes;
  };

  const ir::Region& kernel_;
  RefillTiles refills_;
  std::vector<Tile> tiles_;
  /// The tile of each load that is restored, and of each store that is undone.
  std::unordered_map<const ir::Op*, size_t> restored_, undone_;
};

}  // namespace unweave::autodiff
