#include "autodiff/shift/Pairs.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "rewrite/build/EmitIndex.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::IndexExpr;
using enum Opcode;

namespace {

/// The accesses that a thread makes just before or just after an operation, nearest first, with no barrier or branch
/// in between.
std::vector<const Op*> accessesBeside(const Op& op, bool areLater) {
  auto touchesMemory = [](const Op& nested) { return nested.has(trait::Reads | trait::Writes | trait::Orders); };
  std::vector<const Op*> found;
  for (const Op* next = &op; (next = areLater ? next->next() : next->previous());) {
    if (next->is(Load) || next->is(Store))
      found.push_back(next);
    else if (analysis::isOrHolds(*next, touchesMemory))
      break;
  }
  return found;
}

}  // namespace

bool Pairs::overwrites(const Op& op, const Pair& pair) const {
  return op.stores() && (addresses_.mayOverlap(op, *pair.sum) || addresses_.mayOverlap(op, *pair.maximum));
}

/// `direction` is 1 from a sum to its maximum, and -1 for the way back.
const Op* Pairs::storeBeside(const Op& store, const Pair& pair, int direction) {
  if (!store.is(Store) || accessedType(store) != accessedType(direction > 0 ? *pair.sum : *pair.maximum))
    return nullptr;
  for (bool isLater : {true, false}) {
    std::vector<const Op*> accesses = accessesBeside(store, isLater);
    auto other = std::ranges::find_if(accesses, [&](const Op* op) { return overwrites(*op, pair); });
    if (other != accesses.end() && addressOf(**other) - addressOf(store) == pair.distance * direction &&
        accessedType(**other) == accessedType(direction > 0 ? *pair.maximum : *pair.sum))
      return *other;
  }
  return nullptr;
}

void Pairs::discover(const Op& store, Value* root, const Polynomial& rate) {
  auto sharedArray = [&](const Op& access) {
    Value* array = addresses_.of(access.operand(0)).single();
    return array && analysis::isShared(array) ? array : nullptr;
  };
  auto isFixed = [&](Value* value) { return lanes_.isUniform(value) && value->region()->encloses(&kernel_); };
  if (!sharedArray(store) || of(store) || !std::ranges::all_of(rate.symbols(), isFixed)) return;
  for (bool isLater : {true, false}) {
    for (const Op* other : accessesBeside(store, isLater)) {
      if (!other->is(Store) || maxima_.rootOf(other->operand(1)) != root || !sharedArray(*other)) continue;
      Pair pair{&store, other, addressOf(*other) - addressOf(store), rate, sharedArray(*other)};
      auto isAlone = [&](const Op& op) {
        return op.stores() && addresses_.mayOverlap(op, *other) && !storeBeside(op, pair, -1);
      };
      if (!addresses_.mayOverlap(store, *other) && collect(kernel_, isAlone).empty() &&
          std::ranges::all_of(pair.distance.atoms(), [&](unsigned atom) { return isFixed(indices_.atom(atom).value); }))
        return pairs_.push_back(std::move(pair));
    }
  }
}

const Pairs::Pair* Pairs::of(const Op& access) const {
  auto reaches = [&](const Pair& pair) { return addresses_.mayOverlap(access, *pair.sum); };
  return std::ranges::count_if(pairs_, reaches) == 1 ? &*std::ranges::find_if(pairs_, reaches) : nullptr;
}

Value* Pairs::storedWith(const Op& store, const Pair& pair) {
  if (const Op* other = storeBeside(store, pair, 1)) return other->operand(1);
  const Op* load = earlierLoad(store, addressOf(store) + pair.distance, pair);
  return load ? load->result() : nullptr;
}

const Op* Pairs::earlierLoad(const Op& place, const IndexExpr& address, const Pair& pair) {
  auto loadsIt = [&](const Op& op) {
    return op.is(Load) && op.result()->type() == accessedType(*pair.maximum) && addressOf(op) == address;
  };
  return findEarlier(place, loadsIt, [&](const Op& op) { return overwrites(op, pair); });
}

Value* Pairs::loadedWith(Op& load, const Pair& pair) {
  // Between the two stores of a pair, a sum still goes with the maximum from before them.
  const Op* place = &load;
  for (const Op* earlier : accessesBeside(load, false)) {
    if (!overwrites(*earlier, pair)) continue;
    bool isSum = addresses_.mayOverlap(*earlier, *pair.sum);
    const Op* other = storeBeside(*earlier, pair, isSum ? 1 : -1);
    if (std::ranges::count(accessesBeside(load, true), other) == 0) break;
    if (isSum) return nullptr;
    place = earlier;
    break;
  }
  IndexExpr address = addressOf(load) + pair.distance;
  if (const Op* found = earlierLoad(*place, address, pair))
    return maxima_.contains(found->result()) ? found->result() : nullptr;

  IndexExpr offset = address - indices_.of(pair.placeholder);
  auto isIndex = [&](unsigned atom) {
    return isInteger(indices_.atom(atom).value->type()) && isVisible(indices_.atom(atom).value, load);
  };
  if (place != &load || !std::ranges::all_of(offset.atoms(), isIndex) || !isVisible(pair.placeholder, load))
    return nullptr;
  Builder at(load);
  Value* loaded = at.load(accessedType(*pair.maximum),
                          at.ptrAdd(pair.placeholder, rewrite::emitIndex(at, offset, indices_, Type::I32), 1));
  loaded->op()->attributes.flags = load.attributes.flags;
  maxima_.addLoad(loaded, *pair.maximum);
  return loaded;
}

}  // namespace unweave::autodiff
