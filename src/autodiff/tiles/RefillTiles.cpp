// If each iteration stores to the same cells of a tile before it loads any, the tile carries nothing from one iteration
// to the next. The sweep can then repeat the stores, and the replay's loop often has nothing left to do:
//
//   loop i { store tile, x[i]; barrier; v = load tile; push v }        loop i backwards {
//   loop i backwards { v = pop; ... }                            =>      barrier; store tile, x[i]; barrier
//                                                                        v = load tile; ... }
#include "autodiff/tiles/RefillTiles.h"

#include <algorithm>

#include "analysis/block/Tiles.h"
#include "analysis/control/Loops.h"
#include "analysis/control/Moves.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "analysis/memory/ProgramOrder.h"
#include "ir/Clone.h"
#include "rewrite/build/Iterations.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

bool isIndexedFrom(const Value* address, const Value* array) {
  while (const Op* step = address->definedBy(PtrAdd)) address = step->operand(0);
  return address == array;
}

Value* indexedFrom(const Builder& at, const Value* address, Value* array) {
  const Op* step = address->definedBy(PtrAdd);
  if (!step) return array;
  return at.create(PtrAdd, {indexedFrom(at, step->operand(0), array), step->operand(1)}, {Type::Ptr}, step->attributes)
      .result();
}

/// The operation of a region that is or holds `op`.
const Op* stepIn(const Region& region, const Op* op) {
  while (&op->parent() != &region) op = op->parentOp();
  return op;
}

/// The loop that holds all the accesses, if each of its iterations fills the array anew.
const Op* loopThatFills(const Value* array, const std::vector<Op*>& accesses) {
  auto isPlain = [&](const Op* op) {
    return !op->isAtomic() && !op->hasFlag(flag::Volatile) && accessedType(*op) != Type::Ptr &&
           isIndexedFrom(op->operand(0), array) && (op->loads() || analysis::isSameInEachRound(*op));
  };
  auto firstLoad = std::ranges::find_if(accesses, &Op::loads);
  if (firstLoad == accesses.begin() || firstLoad == accesses.end() || !std::ranges::all_of(accesses, isPlain) ||
      !std::all_of(firstLoad, accesses.end(), std::mem_fn(&Op::loads)))
    return nullptr;
  const Op* loop = analysis::loopAround(*accesses.front(), *accesses.back());
  if (!loop) return nullptr;
  const Op *filled = stepIn(loop->region(), firstLoad[-1]), *used = stepIn(loop->region(), *firstLoad);
  while (filled != used && !filled->is(Barrier)) filled = filled->next();
  return filled == used ? nullptr : loop;
}

/// Whether the value only has terms added to it inside the loop, so that no partial derivative there depends on it.
bool isOnlySummed(Value* value, const Region& body) {
  std::unordered_map<const Value*, Values> moves;
  walk(body, [&](Op& op) {
    for (auto [from, to] : analysis::movesOf(op)) moves[from].push_back(to);
  });
  bool isSum = isFloat(value->type());
  analysis::closureOf({value}, [&](const Value* sum) {
    Values next = moves[sum];
    for (const Op* user : sum->users()) {
      bool adds =
          user->is(FAdd) || user->is(FSub) || (user->is(Fma) && user->operand(0) != sum && user->operand(1) != sum);
      if (adds) next.push_back(user->result());
      isSum &= adds || user->is(Yield) || user->is(Loop) || user->is(Select) || user->is(Store);
    }
    return next;
  });
  return isSum;
}

/// Copies the operations of a slice. What is left out of it is undefined.
void copySlice(const Region& region, const analysis::Slice& slice, Cloner& cloner, const Builder& at) {
  auto forget = [&](Value* value) { return at.function().undefined(value->type()); };
  auto any = [](const Op& op) { return !op.is(Yield); };
  for (const Op* op : region.ops()) {
    if (!slice.contains(*op)) {
      for (Value* result : op->results()) cloner.map(result, forget(result));
      continue;
    }
    Op& copy = cloner.clone(*op, at);
    for (size_t side = 0; side < op->regions().size(); ++side) {
      std::vector<Op*> originals = collect(op->region(side), any), copies = collect(copy.region(side), any);
      for (size_t i = originals.size(); i-- > 0;) {
        if (slice.contains(*originals[i])) continue;
        for (Value* result : copies[i]->results()) result->replaceUsesWith(forget(result));
        copies[i]->erase();
      }
    }
  }
}

}  // namespace

RefillTiles::RefillTiles(const Region& kernel, const analysis::PointsTo& pointsTo) {
  std::vector<Op*> users = collect(kernel, [](const Op& op) { return op.has(trait::Reads | trait::Writes); });
  for (const Op* array : collect(kernel, Shared)) {
    std::vector<Op*> accesses = users;
    std::erase_if(accesses, [&](const Op* op) {
      return std::ranges::none_of(memoryEffectsOf(*op), [&](const MemoryEffect& effect) {
        return pointsTo.of(effect.pointer).isUnknown || pointsTo.of(effect.pointer).contains(array->result());
      });
    });
    if (!std::ranges::all_of(accesses, &Op::isAccess)) continue;
    if (const Op* loop = loopThatFills(array->result(), accesses)) tiles_.push_back({array->result(), loop, accesses});
  }
  for (Op* loop : collect(kernel, Loop))
    if (std::ranges::count(tiles_, loop, &Tile::loop) != 0 && !needsNoTape(*loop, kernel, pointsTo))
      std::erase_if(tiles_, [&](const Tile& tile) { return tile.loop == loop; });
}

const RefillTiles::Tile* RefillTiles::tileOf(const Op& access) const {
  auto tile = std::ranges::find_if(tiles_, [&](const Tile& t) { return std::ranges::count(t.accesses, &access) != 0; });
  return tile == tiles_.end() ? nullptr : &*tile;
}

/// The stores must follow from the counters and from memory that stays, and the barriers must be the loop's own. The
/// rest only decides whether it pays.
bool RefillTiles::needsNoTape(Op& loop, const Region& kernel, const analysis::PointsTo& pointsTo) const {
  const Region& body = loop.region();
  analysis::Uniformity uniformity(loop.function());
  if (!uniformity.isReachedUniformly(loop) || !uniformity.hasUniformCondition(loop)) return false;
  analysis::ProgramOrder order(kernel);
  std::vector<Op*> writes = collect(kernel, &Op::stores);
  auto isTile = [&](const Op& op) { return op.isAccess() && tileOf(op) && tileOf(op)->loop == &loop; };
  auto isRepeatable = [&](const Op& op) {
    auto overwrites = [&](const Op* write) { return order.mayFollow(*write, op) && pointsTo.mayOverlap(op, *write); };
    if (op.is(Load) && !op.hasFlag(flag::Volatile)) return isTile(op) || std::ranges::none_of(writes, overwrites);
    return !op.has(trait::AnyEffect) || isTile(op) || op.is(Barrier);
  };
  analysis::Slice filling(body);
  for (const Op* store : collect(body, [&](const Op& op) { return op.stores() && isTile(op); })) filling.add(*store);
  if (!std::ranges::all_of(filling.ops(), [&](const Op* op) { return isRepeatable(*op); })) return false;

  auto carriesState = [&](const Op& op) {
    return op.is(Loop) && std::ranges::any_of(op.region().arguments(), [&](Value* carried) {
             return !analysis::inductionOf(carried) && (filling.contains(carried) || !isOnlySummed(carried, body));
           });
  };
  return !analysis::isOrHolds(loop, [&](const Op& op) {
    bool isTaped = op.numResults() == 1 && !op.result()->isUnused() && !isRepeatable(op) &&
                   !(op.is(Load) && isOnlySummed(op.result(), body));
    return isTaped || carriesState(op) || (op.has(trait::Orders) && (!op.is(Barrier) || op.parentOp() != &loop));
  });
}

bool RefillTiles::restores(const Op& load, const Region& unit) const {
  const Tile* tile = tileOf(load);
  return tile && tile->loop->region().encloses(&unit);
}

void RefillTiles::emit(const Op& loop, const Region& turn, Value* iteration) {
  if (std::ranges::count(tiles_, &loop, &Tile::loop) == 0) return;
  const Region& body = loop.region();
  analysis::PointsTo pointsTo(loop.function());
  analysis::Slice slice(body);
  auto supply = [&](const Op& op) {
    for (Tile& tile : tiles_) {
      if (tile.loop != &loop || tile.isRefilled || !op.is(Load) || !pointsTo.of(op.operand(0)).contains(tile.array))
        continue;
      tile.isRefilled = true;
      for (const Op* access : tile.accesses)
        if (access->stores()) slice.add(*access);
    }
  };
  walk(turn, supply);
  slice.extend(supply);
  std::vector<Op*> ops = slice.ops();
  if (ops.empty()) return;
  for (const Op* op = stepIn(body, ops.back()); op; op = op->previous())
    if (op->is(Barrier)) slice.add(*op);

  Builder at = Builder::atStart(turn).at(loop.location);
  Cloner cloner(loop.function());
  for (Value* argument : body.arguments()) {
    auto counter = analysis::inductionOf(argument);
    cloner.map(argument,
               counter ? rewrite::valueInIteration(at, *counter, counter->carried.initial(), counter->step, iteration)
                       : at.function().undefined(argument->type()));
  }
  at.create(Barrier, {});
  copySlice(body, slice, cloner, at);
  at.create(Barrier, {});
}

void RefillTiles::finish() const {
  for (const Tile& tile : tiles_) {
    if (!tile.isRefilled) continue;
    Op& array = *tile.array->op();
    Value* own = Cloner(array.function()).clone(array, Builder(array)).result();
    for (Op* access : tile.accesses) access->setOperand(0, indexedFrom(Builder(*access), access->operand(0), own));
  }
}

}  // namespace unweave::autodiff
