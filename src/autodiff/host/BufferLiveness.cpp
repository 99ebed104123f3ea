#include "autodiff/host/BufferLiveness.h"

namespace unweave::autodiff {

using namespace ir;

Objects BufferLiveness::before(const Op& op, Objects after) const {
  if (op.is(Opcode::If)) return before(op.region(0), after) | before(op.region(1), after);
  if (op.is(Opcode::Loop)) {
    for (size_t known = 0; known != after.size();) {
      known = after.size();
      after |= before(op.region(), after);
    }
    return after;
  }
  auto found = actions_.find(&op);
  if (found == actions_.end()) return after;
  const Action& action = found->second;
  bool runs = !(action.writes & after).empty();
  return (std::move(after) - action.replaces) | (runs ? action.reads : Objects{});
}

Objects BufferLiveness::before(const Region& region, Objects after) const {
  for (const Op* op = region.yield().previous(); op; op = op->previous()) after = before(*op, std::move(after));
  return after;
}

const Objects& BufferLiveness::ofSweep(const Op& op) const {
  if (auto known = ofSweep_.find(&op); known != ofSweep_.end()) return known->second;
  Objects needed;
  if (op.is(Opcode::If)) {
    needed = ofSweep(op.region(0)) | ofSweep(op.region(1));
  } else if (op.is(Opcode::Loop)) {
    needed = before(op, ofSweep(op.region()));
  } else if (auto found = actions_.find(&op); found != actions_.end()) {
    needed = found->second.sweepReads;
  }
  return ofSweep_[&op] = std::move(needed);
}

Objects BufferLiveness::ofSweep(const Region& region) const {
  Objects needed;
  for (const Op* op = region.yield().previous(); op; op = op->previous()) needed = withSweep(*op, needed);
  return needed;
}

void BufferLiveness::forEachAction(const Op& op, const std::function<void(const Action&)>& visit) const {
  if (auto found = actions_.find(&op); found != actions_.end()) visit(found->second);
  if (op.is(Opcode::Launch)) return;
  for (const auto& region : op.regions())
    for (const Op& nested : *region) forEachAction(nested, visit);
}

Objects BufferLiveness::writtenBy(const Op& op) const {
  Objects written;
  forEachAction(op, [&](const Action& action) { written |= action.writes; });
  return written;
}

bool BufferLiveness::isSwept(const Op& op) const {
  bool isSwept = false;
  forEachAction(op, [&](const Action& action) { isSwept |= action.isSwept; });
  return isSwept;
}

}  // namespace unweave::autodiff
