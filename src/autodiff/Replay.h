#pragma once

#include <unordered_set>

#include "analysis/Ownership.h"

namespace unweave::autodiff {

/// A backward kernel starts by running the forward one again. This works out how little of its effect is needed.
class Replay {
 public:
  Replay(ir::Op& launch, const analysis::Origins& origins);

  /// Whether the load would still give the same value once the replay has ended.
  bool isRepeatable(const ir::Op& load) const { return repeatable_.contains(&load); }

  /// Deletes the forward kernel's messages and the writes that it never reads, and sends its other writes to copies of
  /// the buffers. Call it last, since it deletes operations that the sweep is made from.
  void confineEffects();

 private:
  ir::Op& launch_;
  std::vector<ir::Op*> needless_;
  /// With the part that the kernel reaches, if that is worth working out.
  std::vector<std::pair<ir::Value*, std::optional<analysis::Span>>> written_;
  std::unordered_set<const ir::Op*> repeatable_;
};

}  // namespace unweave::autodiff
