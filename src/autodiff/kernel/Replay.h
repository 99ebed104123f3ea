#pragma once

#include <unordered_set>

#include "autodiff/kernel/RestoreTiles.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff {

/// A backward kernel starts by running the forward one again. This works out how little of its effect is needed.
class Replay {
 public:
  Replay(ir::Op& launch, const analysis::PointsTo& pointsTo, bool undoesStores = false);

  /// Whether the load would give the same value in the mirror of `unit`, a region around it.
  bool isRepeatable(const ir::Op& load, const ir::Region& unit) const {
    return repeatable_.contains(&load) || restoreTiles_->restores(load, unit);
  }
  void addRepeatable(const std::vector<const ir::Op*>& loads) { repeatable_.insert(loads.begin(), loads.end()); }
  RestoreTiles& restoreTiles() { return *restoreTiles_; }

  /// Deletes the forward kernel's messages and the writes that it never reads, and sends its other writes to copies of
  /// the buffers. Call it last, since it deletes operations that the sweep is made from.
  void confineEffects();

 private:
  ir::Op& launch_;
  std::vector<ir::Op*> needless_;
  /// With the part that the kernel reaches, if that is worth working out.
  std::vector<std::pair<ir::Value*, std::optional<rewrite::Span>>> written_;
  std::unordered_set<const ir::Op*> repeatable_;
  std::optional<RestoreTiles> restoreTiles_;
};

}  // namespace unweave::autodiff
