#include "analysis/block/Stretches.h"

#include "analysis/control/Nesting.h"

namespace unweave::analysis {

using namespace ir;

Stretches::Stretches(const Function& kernel) { cut(kernel.body(), open(kernel.body())); }

unsigned Stretches::open(const Region& region) {
  stretches_.push_back({&region});
  return size() - 1;
}

void Stretches::link(unsigned from, unsigned to, bool passesBarrier) {
  stretches_[from].next.push_back({to, passesBarrier});
  stretches_[to].previous.push_back({from, passesBarrier});
}

/// Takes the first stretch of the region, and returns its last.
unsigned Stretches::cut(const Region& region, unsigned current) {
  cut_.insert(&region);
  for (Op* op : region.ops()) {
    numbers_[op] = current;
    if (!isOrHolds(*op, isBlockBarrier)) {
      stretches_[current].ops.push_back(op);
      continue;
    }
    stretches_[current].end = op;
    std::vector<unsigned> exits;
    if (isBlockBarrier(*op) || (op->is(Opcode::Loop) && !op->operand(0)->is(1))) exits.push_back(current);
    for (const auto& nested : op->regions()) {
      unsigned first = open(*nested);
      link(current, first);
      exits.push_back(cut(*nested, first));
      if (op->is(Opcode::Loop)) link(exits.back(), first);
    }
    current = open(region);
    for (unsigned exit : exits) link(exit, current, isBlockBarrier(*op));
  }
  stretches_[current].end = &region.yield();
  return current;
}

const Op& Stretches::stepOf(const Op& op) const {
  const Op* step = &op;
  while (!isCut(step->parent())) step = step->parentOp();
  return *step;
}

Stretches::Set Stretches::reach(unsigned from, std::vector<Edge> Stretch::* edges, bool passesBarriers,
                                unsigned stop) const {
  Set reached(size());
  for (std::vector<unsigned> pending{from}; !pending.empty();) {
    const Stretch& stretch = stretches_[pending.back()];
    pending.pop_back();
    for (auto [other, passesBarrier] : stretch.*edges) {
      if (reached[other] || other == stop || (passesBarrier && !passesBarriers)) continue;
      reached[other] = true;
      pending.push_back(other);
    }
  }
  return reached;
}

Stretches::Set Stretches::concurrentWith(unsigned stretch) const {
  Set both = leadingTo(stretch), after = ledToBy(stretch);
  for (unsigned i = 0; i < size(); ++i) both[i] = both[i] || after[i] || i == stretch;
  return both;
}

Stretches::Set Stretches::between(unsigned first, unsigned last) const {
  Set both = reach(first, &Stretch::next, true, first), before = reach(last, &Stretch::previous, true, first);
  for (unsigned i = 0; i < size(); ++i) both[i] = (both[i] && before[i] && first != last) || i == first || i == last;
  return both;
}

}  // namespace unweave::analysis
