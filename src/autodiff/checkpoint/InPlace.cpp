#include "autodiff/checkpoint/InPlace.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/memory/ProgramOrder.h"
#include "ir/Clone.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

namespace {

struct Search {
  void visit(const std::vector<TapedLoop>& loops) {
    for (const TapedLoop& taped : loops) {
      for (const Rerun::Memory& memory : taped.rerun.logged)
        if (memory.changesInLoop) test({taped.loop, memory.object});
      visit(taped.inner);
    }
  }

  void test(const InPlaceUpdate& update) {
    Value* holds = rewrite::emitNeverReadBackTest(launch, *update.loop, update.buffer, pointsTo);
    if (holds->is(0)) return;
    found.push_back(update);
    allHold = Builder(launch).emit(Opcode::And, {allHold, holds});
  }

  Op& launch;
  const analysis::PointsTo& pointsTo;
  Value* allHold;
  std::vector<InPlaceUpdate> found;
};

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
  Search search{launch, pointsTo, launch.function().boolean(true)};
  search.visit(findTapedLoops(launch, pointsTo).loops);
  if (search.found.empty()) return {};

  Op& branch = Builder(launch).createIf(search.allHold);
  branch.attributes.flags = flag::Versions;
  Op& fallback = Cloner(launch.function()).clone(launch, Builder::atEnd(branch.region(1)));
  launch.moveBefore(branch.region(0).yield());
  dropUnreadWrites(launch, search.found, pointsTo);
  return {std::move(search.found), &fallback};
}

}  // namespace unweave::autodiff::checkpoint
