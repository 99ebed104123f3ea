// Several threads may store one same value to an address, so the old contents are taken by exchange. Just one thread
// then sees a change, and only that one puts the old value back:
//
//   store p, v     =>     old = atomic_exchange p, v          and in the sweep:  if old differs from v { store p, old }
#include "autodiff/kernel/RestoreTiles.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "analysis/memory/ProgramOrder.h"
#include "ir/Idioms.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

bool holdsAny(const Region& region, const std::vector<Op*>& ops) {
  return std::ranges::any_of(ops, [&](const Op* op) { return region.encloses(&op->parent()); });
}

/// Otherwise one thread might undo a store while another, which made the same one, still reads it.
bool followsBarrier(const Op& load, const std::vector<Op*>& stores) {
  auto isStore = [&](const Op& op) { return std::ranges::count(stores, &op) != 0; };
  for (const Op* inner = &load; !inner->is(Opcode::Launch); inner = inner->parentOp()) {
    for (const Op* earlier = inner->previous(); earlier; earlier = earlier->previous()) {
      if (earlier->is(Opcode::Barrier)) return true;
      if (analysis::isOrHolds(*earlier, isStore)) return false;
    }
    if (inner->parentOp()->is(Opcode::Loop) && holdsAny(inner->parent(), stores)) return false;
  }
  return true;
}

bool isInLoopWithout(const Op& load, const std::vector<Op*>& stores) {
  const Op* outer = load.parentOp();
  while (!outer->is(Opcode::Loop) && !outer->is(Opcode::Launch)) outer = outer->parentOp();
  return outer->is(Opcode::Loop) && !holdsAny(outer->region(), stores);
}

/// Empty unless all the writes to the array are plain stores of numbers, to nothing else.
std::vector<Op*> storesTo(const Value* array, const Region& kernel, const analysis::PointsTo& pointsTo) {
  std::vector<Op*> writes = collect(kernel, [&](const Op& op) {
    return op.stores() && (pointsTo.of(op.operand(0)).contains(array) || pointsTo.of(op.operand(0)).isUnknown);
  });
  auto isPlain = [&](const Op* op) {
    Type type = accessedType(*op);
    return op->is(Opcode::Store) && !op->hasFlag(flag::Volatile) && pointsTo.of(op->operand(0)).single() &&
           type != Type::Ptr && byteSize(type) >= 4;
  };
  return std::ranges::all_of(writes, isPlain) ? writes : std::vector<Op*>{};
}

}  // namespace

RestoreTiles::RestoreTiles(const Region& kernel, const analysis::PointsTo& pointsTo,
                           const std::vector<Op*>& overwritten, const std::vector<Op*>& needless)
    : kernel_(kernel), refills_(kernel, pointsTo) {
  analysis::ProgramOrder order(kernel);
  for (const Op* load : overwritten) {
    Value* array = pointsTo.of(load->operand(0)).single();
    if (!array || !analysis::isShared(array) || load->hasFlag(flag::Volatile)) continue;
    if (refills_.restores(*load, load->parent())) continue;
    size_t tile = std::ranges::find(tiles_, array, &Tile::array) - tiles_.begin();
    if (tile == tiles_.size()) tiles_.push_back({array, storesTo(array, kernel, pointsTo)});
    const std::vector<Op*>& stores = tiles_[tile].stores;
    if (stores.empty() || !isInLoopWithout(*load, stores) || !followsBarrier(*load, stores)) continue;
    restored_[load] = tile;
    for (const Op* store : stores)
      if (order.mayFollow(*store, *load) && std::ranges::count(needless, store) == 0) undone_[store] = tile;
  }
}

bool RestoreTiles::restores(const Op& load, const Region& unit) const {
  auto found = restored_.find(&load);
  return found == restored_.end() ? refills_.restores(load, unit) : !holdsAny(unit, tiles_[found->second].stores);
}

void RestoreTiles::emit(Op& store, const Builder& at) {
  Builder before(store);
  Value *address = store.operand(0), *value = store.operand(1);
  Value* old = before.emit(Opcode::AtomicExchange, {address, value});
  old->name = "overwritten";
  Value* isChanged = before.emit(Opcode::Ne, {bitsOf(before, old), bitsOf(before, value)});
  isChanged->name = "is_changed";
  Op& restoration = at.createIf(isChanged);
  Builder::atEnd(restoration.region(0)).at(at.location).store(address, old);
  tiles_[undone_.at(&store)].changes.push_back({&store, old->op(), &restoration});
}

std::vector<Op*> RestoreTiles::finish() {
  refills_.finish();
  std::vector<Op*> arrays;
  if (undone_.empty()) return arrays;
  analysis::PointsTo pointsTo(kernel_.function());
  std::vector<Op*> reloads = collect(kernel_, [](const Op& op) {
    // A loop or a branch is recomputed as a whole, with the loads in it.
    const Op* recomputed = op.is(Opcode::Load) ? &op : nullptr;
    while (recomputed && !recomputed->hasFlag(flag::Recomputed)) recomputed = recomputed->parentOp();
    return recomputed != nullptr;
  });
  for (const Tile& tile : tiles_) {
    auto readsTile = [&](const Op* load) { return pointsTo.of(load->operand(0)).contains(tile.array); };
    bool isUsed = !tile.changes.empty() && std::ranges::any_of(reloads, readsTile);
    if (isUsed) arrays.push_back(tile.array->op());
    for (const Change& change : tile.changes) {
      if (isUsed) {
        change.store->erase();
        continue;
      }
      change.restoration->erase();
      change.exchange->replaceWith({kernel_.function().undefined(change.exchange->result()->type())});
    }
  }
  return arrays;
}

}  // namespace unweave::autodiff
