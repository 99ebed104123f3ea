#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/IR.h"

namespace unweave::analysis {

/// A kernel cut at its barriers, and at the branches and loops that hold one. The threads of a block go from stretch to
/// stretch together. An interval between barriers is the stretches on a path that passes none, maybe round a loop.
class Stretches {
 public:
  struct Edge {
    unsigned stretch;
    bool passesBarrier;
  };
  struct Stretch {
    const ir::Region* region;
    std::vector<ir::Op*> ops;
    ir::Op* end = nullptr;  ///< What follows them: a barrier, an operation that holds one, or the yield.
    std::vector<Edge> next, previous;
  };
  using Set = std::vector<bool>;

  explicit Stretches(const ir::Function& kernel);

  /// They are numbered in the order in which they are written.
  unsigned size() const { return stretches_.size(); }
  const Stretch& operator[](unsigned number) const { return stretches_[number]; }
  unsigned of(const ir::Op& op) const { return numbers_.at(&stepOf(op)); }
  /// The operation of a stretch that is or holds `op`.
  const ir::Op& stepOf(const ir::Op& op) const;
  /// Whether the region is made of stretches, and not part of one.
  bool isCut(const ir::Region& region) const { return cut_.contains(&region); }

  /// The stretches that lead to this one, or that it leads to, with no barrier on the way.
  Set leadingTo(unsigned stretch) const { return reach(stretch, &Stretch::previous, false); }
  Set ledToBy(unsigned stretch) const { return reach(stretch, &Stretch::next, false); }
  /// Both of those, and the stretch itself: where other threads may be while one is there.
  Set concurrentWith(unsigned stretch) const;
  /// What may run from the last start of `first` to the end of `last`.
  Set between(unsigned first, unsigned last) const;

 private:
  unsigned open(const ir::Region& region);
  void link(unsigned from, unsigned to, bool passesBarrier = false);
  unsigned cut(const ir::Region& region, unsigned current);
  Set reach(unsigned from, std::vector<Edge> Stretch::* edges, bool passesBarriers, unsigned stop = ~0U) const;

  std::vector<Stretch> stretches_;
  std::unordered_map<const ir::Op*, unsigned> numbers_;
  std::unordered_set<const ir::Region*> cut_;
};

}  // namespace unweave::analysis
