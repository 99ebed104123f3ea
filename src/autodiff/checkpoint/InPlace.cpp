#include "autodiff/checkpoint/InPlace.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/memory/ProgramOrder.h"
#include "ir/Clone.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

void addCandidates(const std::vector<TapedLoop>& loops, std::vector<InPlaceUpdate>& updates) {
  for (const TapedLoop& taped : loops) {
    for (const Rerun::Memory& memory : taped.rerun.logged)
      if (memory.changesInLoop) updates.push_back({taped.loop, memory.object});
    addCandidates(taped.inner, updates);
  }
}

/// The replay need not write what neither the loop nor any later code reads.
void dropUnreadWrites(const Op& launch, const std::vector<InPlaceUpdate>& updates, const analysis::PointsTo& pointsTo) {
  analysis::ProgramOrder order(launch.region());
  std::vector<Op*> loads = collect(launch.region(), Opcode::Load);
  for (const auto& [loop, buffer] : updates) {
    const Region& body = loop->region();
    if (analysis::loopDepth(*loop) != 0) continue;
    for (Op* store : collect(body, Opcode::Store)) {
      auto reads = [&](const Op* load) {
        return !body.encloses(&load->parent()) && order.mayFollow(*load, *store) && pointsTo.mayOverlap(*load, *store);
      };
      if (pointsTo.of(store->operand(0)).single() == buffer && std::ranges::none_of(loads, reads)) store->erase();
    }
  }
}

}  // namespace

Versions versionOnInPlaceUpdates(Op& launch) {
  analysis::PointsTo pointsTo(launch.function());
  std::vector<InPlaceUpdate> candidates, updates;
  addCandidates(findTapedLoops(launch, pointsTo).loops, candidates);
  Value* allHold = launch.function().boolean(true);
  for (const InPlaceUpdate& update : candidates) {
    Value* holds = rewrite::emitNeverReadBackTest(launch, *update.loop, update.buffer, pointsTo);
    if (holds->is(0)) continue;
    updates.push_back(update);
    allHold = Builder(launch).emit(Opcode::And, {allHold, holds});
  }
  if (updates.empty()) return {};

  Op& branch = Builder(launch).createIf(allHold);
  branch.attributes.flags = flag::Versions;
  Op& fallback = Cloner(launch.function()).clone(launch, Builder::atEnd(branch.region(1)));
  launch.moveBefore(branch.region(0).yield());
  dropUnreadWrites(launch, updates, pointsTo);
  return {std::move(updates), &fallback};
}

}  // namespace unweave::autodiff::checkpoint
