#include "autodiff/stencil/Slice.h"

#include <algorithm>

namespace unweave::autodiff::stencil {

using namespace ir;

namespace {

bool addArithmetic(const Value* value, const Region& region, std::vector<const Op*>& ops) {
  const Op* op = value->op();
  if (!region.defines(value) || std::ranges::count(ops, op) != 0) return true;
  auto add = [&](const Value* operand) { return addArithmetic(operand, region, ops); };
  if (!op || !op->isPure() || !std::ranges::all_of(op->operands(), add)) return false;
  ops.push_back(op);
  return true;
}

}  // namespace

void Slice::addPlace(const Op& op) {
  mark(&op);
  followPending();
}

void Slice::addValue(const Value* value) {
  pending_.push_back(value);
  followPending();
}

void Slice::addEffect(const Op& op) {
  addPlace(op);
  for (const Value* operand : op.operands()) addValue(operand);
}

std::vector<Op*> Slice::ops() const {
  return collect(*region_, [&](const Op& op) { return contains(op); });
}

void Slice::mark(const Op* op) {
  for (; op != region_->parentOp() && ops_.insert(op).second; op = op->parentOp())
    if (op->is(Opcode::If)) pending_.push_back(op->operand(0));
}

void Slice::followPending() {
  while (!pending_.empty()) {
    const Value* value = pending_.back();
    pending_.pop_back();
    const Op* op = value->op();
    if (!op || !region_->defines(value) || !values_.insert(value).second) continue;
    mark(op);
    pending_.insert(pending_.end(), op->operands().begin(), op->operands().end());
    if (op->is(Opcode::If))
      for (const auto& side : op->regions()) pending_.push_back(side->yield().operand(value->index()));
  }
}

std::optional<std::vector<const Op*>> arithmeticOf(const Value* value, const Region& region) {
  std::vector<const Op*> ops;
  return addArithmetic(value, region, ops) ? std::optional(ops) : std::nullopt;
}

}  // namespace unweave::autodiff::stencil
