#pragma once

#include <map>

#include "analysis/index/IndexExpr.h"
#include "analysis/memory/PointsTo.h"
#include "autodiff/kernel/SweepRecord.h"

namespace unweave::autodiff::schedule {

/// The test at launch under which `op` does not run, if it stands in the second arm of a branch on one. Otherwise null.
ir::Value* testThatSkips(const ir::Op& op);

/// What it takes to compare the values of one kernel. It knows only the accesses that existed when it was made.
class KernelFacts {
 public:
  KernelFacts(const ir::Op& launch, const analysis::PointsTo& pointsTo, const SweepRecord& record);

  /// The tests at launch under which nothing in the kernel writes what a load reads. Nothing if none would do.
  const std::optional<ir::Values>& whenConstant(const ir::Op& load);
  bool isConstant(const ir::Op& load) { return whenConstant(load) && whenConstant(load)->empty(); }
  /// In which an induction with a constant step is a multiple of its loop's iteration.
  analysis::Indices& indices() { return indices_; }
  /// Null unless the record has the loop.
  const SweepRecord::Mirror* mirrorOf(const ir::Op& loop) const;
  /// The induction of the replay that a value stands for, or else the value itself.
  ir::Value* originalOf(ir::Value* value) const;

 private:
  const SweepRecord& record_;
  std::map<const ir::Op*, std::optional<ir::Values>> loads_;
  analysis::Indices indices_;
};

/// Compares two places in a kernel. They are in step if a thread that runs `first` also runs `second`, for the same
/// iterations of loops that go round equally often, though one of them may count down. `first` may stand under more
/// conditions than `second`.
class Lockstep {
 public:
  Lockstep(const ir::Region& first, const ir::Region& second, KernelFacts& facts);

  bool holds() const { return holds_; }
  /// Whether a value of the first place is sure to equal one of the second.
  bool areEqual(ir::Value* a, ir::Value* b);
  /// Whether an access of the first place touches what one of the second does.
  bool haveOneElement(const ir::Op& a, const ir::Op& b);

  /// From the innermost region around both, which is left out, down to each place.
  using Path = std::vector<const ir::Region*>;
  const Path& firstPath() const { return first_; }
  const Path& secondPath() const { return second_; }
  /// The region on the second path that goes with one on the first. Null for the arm of a further condition.
  const ir::Region* twinOf(const ir::Region& region) const;
  /// The same for the body of a loop, but null unless the two take their iterations in the same order.
  const ir::Region* twinInOrder(const ir::Region& body) const;
  /// The body of the outermost loop on the first path, or null.
  const ir::Region* firstLoop() const;

 private:
  bool matchPaths();
  bool areTwins(const ir::Region& a, const ir::Region& b);
  bool runEquallyLong(ir::Op& a, ir::Op& b);
  bool areAlike(ir::Value* a, ir::Value* b);
  bool haveOneForm(ir::Value* a, ir::Value* b);
  bool haveOneDifference(ir::Value* a, ir::Value* lessA, ir::Value* b, ir::Value* lessB);
  std::optional<analysis::IndexExpr> exactFormOf(ir::Value* integer);
  bool isZeroInStep(const analysis::IndexExpr& difference);

  KernelFacts& facts_;
  Path first_, second_;
  std::map<const ir::Region*, const ir::Region*> twins_;
  std::map<std::pair<const ir::Value*, const ir::Value*>, bool> known_;
  unsigned depth_ = 0;
  bool holds_;
};

}  // namespace unweave::autodiff::schedule
