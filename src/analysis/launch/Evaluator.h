#pragma once

#include "analysis/index/Interval.h"
#include "analysis/launch/IndexSlice.h"

namespace unweave::analysis {

/// Some of a launch's work: an interval of threadIdx and of blockIdx along each axis, and then one of the iterations of
/// each loop, counted from zero.
using Box = std::vector<Interval>;
namespace side {
constexpr unsigned Thread = 0, Block = 3, Loop = 6;
}

/// What the threads of a box do at one access.
struct Sighting {
  Interval offset;  ///< Empty if none gets there.
  /// Whether all get there, whatever the data, in the box's first iteration of each loop.
  bool isCertain = false;
  double visits = 0;  ///< By one thread, at most.
};

/// An array as a kernel sees it, from a pointer that is `start` bytes into it.
struct Extent {
  int64_t start = 0;
  runtime::Buffer buffer;
};

/// Evaluates a slice in interval arithmetic, with the sizes of one launch. Memory may hold anything.
class Evaluator {
 public:
  Evaluator(const IndexSlice& slice, const runtime::LaunchRecord& launch);

  const IndexSlice& slice() const { return slice_; }
  const Box& whole() const { return whole_; }
  /// One for each access.
  const std::vector<Sighting>& ofWhole() const { return ofWhole_; }
  /// The same of a smaller box. It is valid until the next call.
  const std::vector<Sighting>& of(const Box& box);

  /// Of a parameter, a `local` or a `shared`.
  const Extent& extentOf(const ir::Value* object) const { return extents_.at(object); }
  /// A bound on what all its loops cost one thread.
  double loopCost() const { return loopCost_; }
  /// Whether it has taken some milliseconds, and should be asked no more.
  bool isSpent() const;

 private:
  using NodeId = IndexSlice::NodeId;
  using Step = IndexSlice::Step;

  /// Where the evaluation stands.
  struct Path {
    bool isCertain = true;
    bool skipsIterations = false;  ///< Of a loop around it.
    double visits = 1;
  };
  /// Takes back what is assumed while it lives.
  class Scope;
  class LoopEvaluator;

  Interval valueOf(NodeId id);
  Interval compute(const IndexSlice::Node& node);
  Interval choose(const IndexSlice::Node& select);
  void set(NodeId id, Interval interval);
  /// Returns false if that cannot be.
  bool assume(NodeId id, Interval interval, unsigned depth = 0);

  void run(const std::vector<Step>& steps, Path path);
  void branch(const Step& step, Path path);
  void move(const Step& step, Path path);

  const IndexSlice& slice_;
  const Box* box_ = nullptr;
  Box whole_;
  std::vector<Sighting> sightings_, ofWhole_;
  std::unordered_map<const ir::Value*, Extent> extents_;
  std::vector<int64_t> lastIterations_;  ///< Of each loop, in any thread.
  std::vector<double> loopCosts_;
  std::unordered_map<NodeId, Interval> maxima_;  ///< What each `in_step_max` is given in the whole launch.
  double loopCost_ = 0;
  bool hasFailed_ = false;

  /// A computed value lies in what is known of it, and in what its operands give. That is kept until more is known.
  struct Memo {
    uint64_t epoch = 0;
    Interval interval;
  };
  std::vector<Interval> known_;
  std::vector<Memo> memos_;
  std::vector<std::pair<NodeId, Interval>> assumed_;  ///< With what was known before.
  uint64_t epoch_ = 1, epochs_ = 1, work_ = 0;
  unsigned depth_ = 0, choices_ = 0;
};

}  // namespace unweave::analysis
