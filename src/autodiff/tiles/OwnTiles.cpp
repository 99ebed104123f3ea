// The sweep zeroes each shared shadow, adds to it atomically, and takes from it by exchange. An access is owned if no
// other thread touches its cells in the same interval between barriers. For owned accesses, two data flows over the
// cells then find which are still zero and which are read again:
//
//   store d[t], 0; barrier                       barrier
//   atomic_add d[n - t], g; barrier       =>     store d[n - t], g; barrier
//   v = atomic_exchange d[t], 0                  v = load d[t]
//
// Both flows take an operation of a stretch, with all that it holds, as one step.
#include "autodiff/tiles/OwnTiles.h"

#include <algorithm>
#include <ranges>

#include <utility>
#include "analysis/block/Tiles.h"
#include "analysis/control/Loops.h"
#include "analysis/memory/Effects.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::Cells, analysis::Stretches, analysis::TileAccess, analysis::TileAccesses;

namespace {

bool leavesZero(const Op& op) {
  return (op.is(Opcode::Store) || op.is(Opcode::AtomicExchange)) && op.operand(1)->isConstant() &&
         op.operand(1)->bits() == 0;
}

class TileOwner {
 public:
  TileOwner(const analysis::Tiles& tiles, const analysis::Tile& tile)
      : tiles_(tiles), stretches_(tiles.stretches), tile_(tile), steps_(stretches_.size()) {
    const Op* last = nullptr;
    for (const TileAccess& access : tile.accesses) {
      const Op* step = &stretches_.stepOf(*access.op);
      if (std::exchange(last, step) != step) steps_[access.stretch].emplace_back();
      steps_[access.stretch].back().push_back(&access);
    }
  }

  void run() {
    for (unsigned stretch = 0; stretch < stretches_.size(); ++stretch) findOwned(stretch);
    findFirstAdditions();
    findUnreadZeros();
    for (const TileAccess& access : tile_.accesses)
      if (owned_.contains(&access)) rewrite(access);
  }

 private:
  using Accesses = std::unordered_set<const TileAccess*>;

  /// Whether a shift is one number for all the accesses that may run beside those of the stretch.
  bool cancels(const analysis::IndexExpr& shift, unsigned stretch, const TileAccesses& rivals) const {
    auto isFixed = [&](unsigned atom) {
      const Value* value = tiles_.indices.atom(atom).value;
      const Op* definer = value->definer();
      return !definer || (value->op() && analysis::loopDepth(*definer) == 0);
    };
    return std::ranges::all_of(shift.atoms(), isFixed) ||
           (!stretches_.ledToBy(stretch)[stretch] &&
            std::ranges::count(rivals, stretch, &TileAccess::stretch) == std::ssize(rivals));
  }

  void findOwned(unsigned stretch) {
    if (steps_[stretch].empty()) return;
    Stretches::Set isConcurrent = stretches_.concurrentWith(stretch);
    TileAccesses rivals;
    for (const TileAccess& access : tile_.accesses)
      if (isConcurrent[access.stretch]) rivals.push_back(&access);
    const analysis::IndexExpr& shift = rivals.front()->shift;
    auto isComparable = [&](const TileAccess* access) { return access->isEnumerated && access->shift == shift; };
    if (!std::ranges::all_of(rivals, isComparable) || !cancels(shift, stretch, rivals)) return;
    Cells contested = contestedCells(rivals);
    auto isContested = [&](analysis::Touch touch) { return contested.contains(touch.cell); };
    for (const TileAccess* access : rivals)
      if (access->stretch == stretch && std::ranges::none_of(access->touches, isContested)) owned_.insert(access);
  }

  /// Finds the least sets that flow along the edges, and calls `visit` on each step with what flows into it.
  template <class Transfer, class Visit>
  void solve(bool isForward, const Cells& atStart, const Transfer& transfer, const Visit& visit) const {
    std::vector<Cells> leaving(stretches_.size());
    auto pass = [&](unsigned stretch, bool isSettled) {
      Cells cells = stretch == 0 ? atStart : Cells();
      for (Stretches::Edge edge : isForward ? stretches_[stretch].previous : stretches_[stretch].next)
        cells |= leaving[edge.stretch];
      const std::vector<TileAccesses>& steps = steps_[stretch];
      for (size_t i = 0; i < steps.size(); ++i) {
        const TileAccesses& step = steps[isForward ? i : steps.size() - 1 - i];
        if (isSettled) visit(step, cells);
        transfer(step, cells);
      }
      return std::exchange(leaving[stretch], cells) != cells;
    };
    for (bool changed = true; std::exchange(changed, false);)
      for (unsigned i = 0; i < stretches_.size(); ++i)
        changed |= pass(isForward ? i : stretches_.size() - 1 - i, false);
    for (unsigned stretch = 0; stretch < stretches_.size(); ++stretch) pass(stretch, true);
  }

  /// Adds the owned accesses of a step that are wanted, if they touch none of `cells` and have theirs to themselves.
  template <class Predicate>
  void choose(const TileAccesses& step, Cells cells, const Predicate& isWanted, Accesses& chosen) const {
    cells |= repeatedCells(step);
    for (const TileAccess* access : step)
      if (owned_.contains(access) && isWanted(*access->op) && !access->mayTouch(cells)) chosen.insert(access);
  }

  /// Takes out the cells of which an owned access is sure, and then puts in those that any access may touch.
  template <class Removes, class Adds>
  auto transferBy(Removes removes, Adds adds) const {
    return [=, this](const TileAccesses& step, Cells& cells) {
      Cells removed;
      for (const TileAccess* access : step)
        if (owned_.contains(access) && removes(*access)) access->addCertainTo(removed);
      cells -= removed;
      for (const TileAccess* access : step)
        if (adds(*access)) access->addTo(cells);
    };
  }

  void findFirstAdditions() {
    auto clears = [](const TileAccess& access) { return leavesZero(*access.op); };
    auto fills = [](const TileAccess& access) { return access.op->stores() && !leavesZero(*access.op); };
    solve(true, Cells::all(), transferBy(clears, fills), [&](const TileAccesses& step, const Cells& nonZero) {
      choose(step, nonZero, analysis::isFloatAddition, firstAdditions_);
    });
  }

  void findUnreadZeros() {
    auto overwrites = [&](const TileAccess& access) {
      return access.op->is(Opcode::Store) || access.op->is(Opcode::AtomicExchange) || firstAdditions_.contains(&access);
    };
    auto reads = [&](const TileAccess& access) {
      return !overwrites(access) || (access.op->loads() && !access.op->result()->isUnused());
    };
    solve(false, {}, transferBy(overwrites, reads),
          [&](const TileAccesses& step, const Cells& live) { choose(step, live, leavesZero, unreadZeros_); });
  }

  void rewrite(const TileAccess& access) const {
    Op& op = *access.op;
    Builder at(op);
    if (firstAdditions_.contains(&access)) {
      at.create(Opcode::Store, {op.operand(0), op.operand(1)}, {}, op.attributes);
      op.erase();
    } else if (unreadZeros_.contains(&access)) {
      op.replaceWith(op.loads() ? Values{at.load(op.result()->type(), op.operand(0))} : Values{});
    } else if (op.isAtomic() && op.hasFlag(flag::Gradient | flag::TakesAdjoint)) {
      setExclusive(op, at.boolean(true));
    }
  }

  const analysis::Tiles& tiles_;
  const Stretches& stretches_;
  const analysis::Tile& tile_;
  std::vector<std::vector<TileAccesses>> steps_;  ///< For each stretch.
  Accesses owned_, firstAdditions_, unreadZeros_;
};

}  // namespace

void ownTiles(Function& kernel) {
  if (collect(kernel.body(), Opcode::Shared).empty()) return;
  analysis::Tiles tiles(kernel);
  for (const analysis::Tile& tile : tiles.enumerate(flag::Gradient | flag::TakesAdjoint)) TileOwner(tiles, tile).run();
}

}  // namespace unweave::autodiff
