// A group that spans several warps has two halves to its work, with a barrier between them:
//
//   r = reduce_add 128, 1, x     =>     part = the sum over the warp, by a butterfly
//                                       if this is lane 0 { store parts[warp], part }
//                                       barrier
//                                       r = parts[0] + parts[1] + parts[2] + parts[3]
//
// The second half is put off for as long as only pure work follows, so that several operations share one barrier. A
// barrier that stands just before or after them serves as that one. Each operation has an array of its own.
#include "transform/finish/LowerGroups.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/control/Groups.h"
#include "analysis/control/Loops.h"
#include "analysis/memory/PointsTo.h"
#include "rewrite/simplify/DeadCode.h"
#include "transform/finish/GroupCode.h"
#include "transform/kernel/DropSurrogates.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;
using analysis::isGroupOp;

namespace {

/// The extremum becomes a fourth operand.
void findExtremumFirst(Op& share) {
  Attributes attributes = share.attributes;
  attributes.flags = 0;
  share.addOperand(
      Builder(share).create(share.opcode(), share.operands(), {share.result()->type()}, attributes).result());
}

void shareRepeated(const Region& region) {
  std::vector<const Op*> earlier;
  for (Op* op : region.ops()) {
    if (!isGroupOp(*op)) continue;
    auto same = std::ranges::find_if(earlier, [&](const Op* other) {
      return other->is(op->opcode()) && other->operands() == op->operands() && other->attributes == op->attributes;
    });
    if (same == earlier.end()) {
      earlier.push_back(op);
    } else {
      op->replaceWith({(*same)->result()});
    }
  }
}

class RegionLowering {
 public:
  void run(const Region& region) {
    std::vector<Op*> ops = region.ops();
    ops.push_back(&region.yield());
    for (Op* op : ops) {
      bool waits = std::ranges::any_of(op->operands(), [&](const Value* value) { return awaited_.contains(value); });
      if (op->isPure()) {
        if (waits) postpone(*op, nullptr);
        continue;
      }
      if (waits || !isGroupOp(*op)) finishBefore(*op);
      if (isGroupOp(*op)) start(*op);
    }
    // The next iteration must not write an array that a slower warp still reads.
    const Op& end = region.yield();
    bool isRepeated = analysis::loopDepth(end) > analysis::loopDepth(*analysis::launchAround(end));
    if (usesBarriers_ && isRepeated && std::ranges::count(region.ops(), Barrier, &Op::opcode) == 1)
      Builder::atEnd(region).create(Barrier, {});
  }

 private:
  void postpone(Op& op, SecondHalf rest) {
    postponed_.emplace_back(&op, std::move(rest));
    awaited_.insert(op.result());
  }

  void start(Op& op) {
    if (!needsBarrier(op)) return op.replaceWith({emitFirstHalf(op)(Builder(op))});
    usesBarriers_ = true;
    Op* previous = op.previous();
    while (previous && previous->isPure()) previous = previous->previous();
    if (previous && previous->is(Barrier)) previous->erase();
    postpone(op, emitFirstHalf(op));
  }

  void finishBefore(Op& next) {
    if (postponed_.empty()) return;
    if (!next.is(Barrier)) Builder(next).at(postponed_.front().first->location).create(Barrier, {});
    Op& position = next.is(Barrier) ? *next.next() : next;
    for (const auto& [op, rest] : postponed_)
      rest ? op->replaceWith({rest(Builder(position).at(op->location))}) : op->moveBefore(position);
    postponed_.clear();
    awaited_.clear();
  }

  std::vector<std::pair<Op*, SecondHalf>> postponed_;  ///< A pure operation has no second half.
  std::unordered_set<const Value*> awaited_;
  bool usesBarriers_ = false;
};

}  // namespace

void lowerGroups(Function& host) {
  if (collect(host.body(), isGroupOp).empty()) return;
  // Most of those that stand for the source's own code have given their derivatives, and nothing needs their values.
  dropSurrogates(host);
  rewrite::removeDeadCode(host);
  std::vector<const Region*> regions;
  for (Op* op : collect(host.body(), isGroupOp)) {
    if (analysis::isShare(*op)) findExtremumFirst(*op);
    if (std::ranges::count(regions, &op->parent()) == 0) regions.push_back(&op->parent());
  }
  for (const Region* region : regions) {
    shareRepeated(*region);
    RegionLowering().run(*region);
  }
}

}  // namespace unweave::transform
