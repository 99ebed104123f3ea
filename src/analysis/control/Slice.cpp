#include "analysis/control/Slice.h"

#include "analysis/control/Moves.h"

namespace unweave::analysis {

using namespace ir;

namespace {

bool addArithmetic(const Value* value, const Region& region, size_t& budget, std::vector<Op*>& ops) {
  Op* op = value->op();
  if (!value->definer() || !region.defines(value) || std::ranges::count(ops, op) != 0) return true;
  auto add = [&](const Value* operand) { return addArithmetic(operand, region, budget, ops); };
  if (!op || !op->isPure() || budget-- == 0 || !std::ranges::all_of(op->operands(), add)) return false;
  ops.push_back(op);
  return true;
}

}  // namespace

void Slice::add(const Value* value) {
  pending_.push_back(value);
  followPending();
}

void Slice::add(const Op& op) {
  if (op.regions().empty()) std::ranges::copy(op.operands(), std::back_inserter(pending_));
  addPlace(op);
}

void Slice::addPlace(const Op& op) {
  mark(op);
  followPending();
}

std::vector<Op*> Slice::ops() const {
  return collect(*region_, [&](const Op& op) { return contains(op); });
}

void Slice::mark(const Op& inner) {
  for (const Op* op = &inner; op != region_->parentOp() && ops_.insert(op).second; op = op->parentOp()) {
    added_.push_back(op);
    if (op->is(Opcode::Loop))
      pending_.insert(pending_.end(), {op->operand(0), op->region().yield().operand(0)});
    else if (!op->regions().empty())
      std::ranges::copy(op->operands(), std::back_inserter(pending_));
  }
}

void Slice::followPending() {
  while (!pending_.empty()) {
    const Value* value = pending_.back();
    pending_.pop_back();
    if (!region_->defines(value) || !values_.insert(value).second || !value->definer()) continue;
    const Op& op = *value->definer();
    mark(op);
    std::ranges::copy(sourcesOf(value), std::back_inserter(pending_));
    if (!op.is(Opcode::Pop)) continue;
    pending_.push_back(op.operand(0));
    if (const Op* push = pushFor(op); push && region_->encloses(&push->parent())) mark(*push);
  }
}

Op* pushFor(const Op& pop) {
  const std::vector<Op*>& users = pop.operand(0)->users();
  auto found = std::ranges::find(users, Opcode::Push, &Op::opcode);
  return found == users.end() ? nullptr : *found;
}

Values sourcesOf(const Value* value) {
  Op* op = value->definer();
  if (!op) return {};
  if (op->is(Opcode::Pop)) return pushFor(*op) ? Values{pushFor(*op)->operand(value->index() + 1)} : Values{};
  return op->regions().empty() ? op->operands() : choicesOf(value);
}

Values valuesUsedBy(const Op& op) {
  Values used = op.operands();
  for (const auto& region : op.regions()) std::ranges::copy(freeValues(*region), std::back_inserter(used));
  return used;
}

std::optional<std::vector<Op*>> arithmeticOf(const Value* value, const Region& region, size_t most) {
  std::vector<Op*> ops;
  return addArithmetic(value, region, most, ops) ? std::optional(ops) : std::nullopt;
}

}  // namespace unweave::analysis
