#include "autodiff/tiles/UnrollTaps.h"

#include <algorithm>
#include <ranges>

#include <utility>
#include "analysis/block/Tiles.h"
#include "analysis/control/TripCount.h"
#include "analysis/memory/Effects.h"
#include "ir/Clone.h"
#include "rewrite/simplify/Unroll.h"

namespace unweave::autodiff::tiles {

using namespace ir;
using analysis::TileAccess;
using enum Opcode;

namespace {

constexpr unsigned kMostTaps = 128;
constexpr size_t kMostOps = 8000;

/// Whether the term is a product of an adjoint from outside the loop. A loop over points has one in each iteration.
bool scattersOneAdjoint(const Op& loop, const Op& addition) {
  const Value* adjoint = addition.operand(1);
  while (loop.region().defines(adjoint)) {
    const Op* op = adjoint->op();
    if (!op || !(op->is(ZeroWinsMul) || op->is(FMul) || op->is(Fma) || op->is(FAdd) || op->is(FNeg))) return false;
    adjoint = op->operand(0);
  }
  return true;
}

/// Whether the threads go to different cells in the first iteration.
bool isSpread(const TileAccess& addition) {
  analysis::Cells seen;
  int thread = -1;
  for (analysis::Touch touch : addition.touches) {
    if (touch.thread <= std::exchange(thread, touch.thread)) break;
    if (seen.contains(touch.cell)) return false;
    seen.insert(touch.cell);
  }
  return addition.isPlaced();
}

/// The size of the loop when it is unrolled with those in it, if they all have constant lengths.
std::optional<size_t> unrolledSize(const Op& op) {
  size_t size = 1;
  for (const auto& region : op.regions()) {
    for (const Op& nested : *region) {
      auto part = unrolledSize(nested);
      if (!part) return std::nullopt;
      size += *part;
    }
  }
  auto trips = op.is(Loop) ? analysis::constantTripCount(op, kMostTaps) : 1;
  return trips && size * *trips <= kMostOps ? std::optional(size * *trips) : std::nullopt;
}

/// Whether the loop's additions can run before the rest of it.
bool isSeparable(const Op& loop, const analysis::PointsTo& pointsTo) {
  if (deepTraits(loop) & trait::AnyEffect & ~(trait::Reads | trait::Writes)) return false;
  std::vector<Op*> accesses = collect(loop.region(), &Op::isAccess);
  return std::ranges::all_of(accesses, [&](const Op* access) {
    auto overwritesIt = [&](const Op* other) { return other->stores() && pointsTo.mayOverlap(*access, *other); };
    return analysis::isFloatAddition(*access) || (access->is(Load) && std::ranges::none_of(accesses, overwritesIt));
  });
}

void unrollAdditions(Op& loop, const std::unordered_set<const Op*>& wanted) {
  Op& copy = Cloner(loop.function()).clone(loop, Builder(loop));
  std::vector<Op*> additions = collect(loop.region(), &Op::stores), copies = collect(copy.region(), &Op::stores);
  for (size_t i = 0; i < additions.size(); ++i) (wanted.contains(additions[i]) ? additions : copies)[i]->erase();
  std::vector<Op*> nest = collect(copy.region(), Loop);
  nest.insert(nest.begin(), &copy);
  for (Op* inner : std::views::reverse(nest)) rewrite::unroll(*inner, *analysis::constantTripCount(*inner, kMostTaps));
}

}  // namespace

bool unrollTaps(Function& kernel) {
  analysis::Tiles tiles(kernel);
  std::unordered_set<const Op*> additions;
  std::vector<Op*> loops;
  for (const analysis::Tile& tile : tiles.enumerate(flag::Gradient)) {
    for (const TileAccess& access : tile.accesses) {
      if (!analysis::isFloatAddition(*access.op) || !isSpread(access)) continue;
      Op* outermost = nullptr;
      for (Op* outer = access.op->parentOp(); outer; outer = outer->parentOp()) {
        if (!outer->is(Loop)) continue;
        if (!scattersOneAdjoint(*outer, *access.op) || !unrolledSize(*outer) || !isSeparable(*outer, tiles.pointsTo))
          break;
        outermost = outer;
      }
      if (!outermost) continue;
      additions.insert(access.op);
      if (std::ranges::count(loops, outermost) == 0) loops.push_back(outermost);
    }
  }
  std::vector<Op*> all = loops;
  std::erase_if(loops, [&](const Op* loop) {
    return std::ranges::any_of(all, [&](const Op* outer) { return outer->region().encloses(&loop->parent()); });
  });
  for (Op* loop : loops) unrollAdditions(*loop, additions);
  return !loops.empty();
}

}  // namespace unweave::autodiff::tiles
