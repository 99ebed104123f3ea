#include "autodiff/raise/SharedMemory.h"

#include <algorithm>

namespace unweave::autodiff::raising {

using namespace ir;

namespace {

uint32_t warpBit(unsigned thread) { return uint32_t{1} << thread / kWarpSize; }

bool isTraceable(const ThreadValues& address) { return address.array && address.baseVaries == 0; }

const SharedMemory::Slot* slotAt(const SharedMemory::Contents& contents, const Value* array, uint64_t base,
                                 int32_t offset) {
  auto found = contents.find(array);
  if (found == contents.end() || found->second.base != base) return nullptr;
  auto slot = found->second.slots.find(offset);
  return slot == found->second.slots.end() ? nullptr : &slot->second;
}

void eraseOverlapping(std::map<int32_t, SharedMemory::Slot>& slots, int32_t offset, Type type) {
  int64_t end = int64_t{offset} + byteSize(type);
  auto slot = slots.lower_bound(offset);
  if (slot != slots.begin() && int64_t{std::prev(slot)->first} + byteSize(std::prev(slot)->second.type) > offset)
    --slot;
  while (slot != slots.end() && slot->first < end) slot = slots.erase(slot);
}

/// The value that a store has left, if the end of this arm can see it.
Value* storedValue(const Instance& store, const Region& arm) {
  if (store.isRepeated || !store.op || !store.op->is(Opcode::Store)) return nullptr;
  Value* value = store.op->operand(1);
  return value->isLiteral() || value->region()->encloses(&arm) ? value : nullptr;
}

}  // namespace

void SharedMemory::passBarrier() {
  ++interval_;
  readers_.clear();
}

void SharedMemory::forget(const Values& arrays) {
  for (const Value* array : arrays) contents.erase(array);
}

void SharedMemory::load(InstanceId id, const ThreadValues& address) {
  const Instance& load = trace_.instances[id];
  const Threads& threads = trace_.scopes[load.scope].threads;
  for (unsigned thread = 0; thread < trace_.threads; ++thread) {
    if (!threads[thread]) continue;
    auto offset = static_cast<int32_t>(address[thread]);
    const Slot* slot = isTraceable(address) ? slotAt(contents, address.array, address.base, offset) : nullptr;
    bool isSure = slot && slot->type == load.type && ((slot->writer ^ thread) & slot->varies) == 0 &&
                  (slot->interval != interval_ || warpBit(slot->writer) == warpBit(thread));
    trace_.addNode(id, thread, isSure ? Node::Copy : Node::Blind, {isSure ? slot->node : kNone, kNone, kNone});
    if (isSure) readers_[address.base + offset][load.op] |= warpBit(thread);
  }
}

void SharedMemory::noteWrite(uint64_t address, unsigned thread) {
  auto found = readers_.find(address);
  if (found == readers_.end()) return;
  for (auto [load, warps] : found->second)
    if (uint32_t others = warps & ~warpBit(thread)) racing_[load] |= others;
}

void SharedMemory::store(InstanceId id, const ThreadValues& address, InstanceId value) {
  const Instance& store = trace_.instances[id];
  const Scope& scope = trace_.scopes[store.scope];
  Array* array = isTraceable(address) ? &contents[address.array] : nullptr;
  if (!array) forget(store.arrays);
  if (array && array->base != address.base) *array = {.base = address.base};
  for (unsigned thread = 0; thread < trace_.threads; ++thread) {
    if (!scope.threads[thread]) continue;
    NodeId own = trace_.addNode(id, thread, Node::Copy, {trace_.nodeOf(value, thread), kNone, kNone}), node = own;
    if (!array) continue;
    auto offset = static_cast<int32_t>(address[thread]);
    noteWrite(address.base + offset, thread);
    if (const Slot* old = slotAt(contents, address.array, address.base, offset)) {
      bool isSameStore = trace_.nodes[old->node].instance == id;
      // With no barrier between, the earlier store of another warp may land last.
      if (isSameStore || (old->interval == interval_ && warpBit(old->writer) != warpBit(thread)))
        node =
            trace_.addNode(id, thread, old->type == store.type ? Node::Either : Node::Opaque, {own, old->node, kNone});
    }
    eraseOverlapping(array->slots, offset, store.type);
    array->slots.emplace(offset, Slot{node, store.type, thread, scope.varies, interval_});
  }
}

// Where a thread stores to one place in both arms, or in one arm over an earlier store of its own, the place gets a
// choice between the two values. The branch could give that as a result, so a section may start from it.
void SharedMemory::join(Op& branch, InstanceId condition, const Instance& like, const std::array<Threads, 2>& arms,
                        const Contents& before, const Contents& afterFirst) {
  using Sides = std::array<NodeId, 2>;
  std::map<std::array<InstanceId, 2>, std::vector<std::pair<Slot*, Sides>>> byStores;
  for (auto& entry : contents) {
    const Value* array = entry.first;
    uint64_t base = entry.second.base;
    auto isLost = [&](int32_t offset, Slot& second) {
      const Slot *first = slotAt(afterFirst, array, base, offset), *old = slotAt(before, array, base, offset);
      if (first && first->node == second.node) return false;
      if (!first || first->writer != second.writer || first->type != second.type || !arms[0][second.writer] ||
          !arms[1][second.writer])
        return true;
      Sides sides = {first->node, second.node};
      if (trace_.nodes[sides[0]].kind != Node::Copy || trace_.nodes[sides[1]].kind != Node::Copy) return true;
      byStores[{trace_.nodes[sides[0]].instance, trace_.nodes[sides[1]].instance}].emplace_back(&second, sides);
      second.varies = trace_.scopes[like.scope].varies | (old ? old->varies : 0);
      second.interval = std::max(first->interval, second.interval);
      return false;
    };
    auto& slots = entry.second.slots;
    for (auto slot = slots.begin(); slot != slots.end();)
      slot = isLost(slot->first, slot->second) ? slots.erase(slot) : std::next(slot);
  }

  for (auto& [stores, places] : byStores) {
    Instance choice = like;
    choice.type = places[0].first->type;
    choice.isMixed = true;
    Leaf leaf{.branch = &branch};
    for (unsigned side : {0, 1}) leaf.arms[side] = storedValue(trace_.instances[stores[side]], branch.region(side));
    InstanceId chosen = trace_.add(choice);
    // The branch would give it to the other threads too, where a section takes it for zero.
    Threads others = ~Threads();
    for (auto [slot, sides] : places) others.reset(slot->writer);
    auto fits = [&](unsigned side) {
      return leaf.arms[side] && (leaf.arms[side]->is(0) || (others & arms[side]).none());
    };
    if (fits(0) && fits(1)) trace_.instances[chosen].leaf = leaf;
    std::vector<NodeId> choices;
    for (auto [slot, sides] : places) {
      std::array operands = {trace_.nodeOf(condition, slot->writer), trace_.nodes[sides[0]].operands[0],
                             trace_.nodes[sides[1]].operands[0]};
      choices.push_back(trace_.addNode(chosen, slot->writer, Node::Choice, operands));
    }
    // Whoever loads the choice needs the derivatives of both stores.
    InstanceId joined = trace_.add(choice);
    for (size_t i = 0; auto [slot, sides] : places)
      slot->node = trace_.addNode(joined, slot->writer, Node::Copy, {choices[i++], sides[0], sides[1]});
  }
}

void SharedMemory::finish() {
  for (const Instance& load : trace_.instances) {
    auto found = racing_.find(load.op);
    if (found == racing_.end()) continue;
    for (unsigned thread = 0; thread < load.nodes.size(); ++thread)
      if (load.nodes[thread] != kNone && (found->second & warpBit(thread)))
        trace_.nodes[load.nodes[thread]].kind = Node::Blind;
  }
}

}  // namespace unweave::autodiff::raising
