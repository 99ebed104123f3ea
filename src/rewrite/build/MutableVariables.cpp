#include "rewrite/build/MutableVariables.h"

#include <algorithm>

namespace unweave::rewrite {

using namespace ir;

Variable MutableVariables::declare(Type type, std::string name) {
  Builder start = Builder::atStart(function_.body());
  Value* cell = start.emit(Opcode::Alloc, {start.integer(Type::I64, byteSize(type))});
  cell->name = std::move(name);
  variables_.push_back({cell, type});
  return variables_.back();
}

void MutableVariables::promote() {
  State state;
  for (const Variable& variable : variables_) state.push_back(function_.constant(variable.type_, 0));
  promote(function_.body(), state);
  for (const Variable& variable : variables_) variable.cell_->op()->erase();
  variables_.clear();
}

std::optional<size_t> MutableVariables::numberOf(const Op& access) const {
  if (!access.is(Opcode::Load) && !access.is(Opcode::Store)) return std::nullopt;
  auto found = std::ranges::find(variables_, access.operand(0), &Variable::cell_);
  return found == variables_.end() ? std::nullopt : std::optional<size_t>(found - variables_.begin());
}

void MutableVariables::promote(const Region& region, State& state) const {
  for (Op* op : region.ops()) {
    if (op->is(Opcode::If)) {
      promoteIf(*op, state);
    } else if (op->is(Opcode::Loop)) {
      promoteLoop(*op, state);
    } else if (auto number = numberOf(*op)) {
      if (op->is(Opcode::Store)) state[*number] = op->operand(1);
      op->replaceWith(op->is(Opcode::Load) ? Values{state[*number]} : Values{});
    }
  }
}

void MutableVariables::promoteIf(Op& branch, State& state) const {
  State otherwise = state;
  promote(branch.region(0), state);
  promote(branch.region(1), otherwise);
  for (size_t i = 0; i < state.size(); ++i) {
    if (state[i] == otherwise[i]) continue;
    state[i] = addIfResult(branch, state[i], otherwise[i]);
    state[i]->name = variables_[i].cell_->name;
  }
}

void MutableVariables::promoteLoop(Op& loop, State& state) const {
  std::map<size_t, Carried> assigned;
  for (const Op* store : collect(loop.region(), Opcode::Store)) {
    auto number = numberOf(*store);
    if (!number || assigned.contains(*number)) continue;
    Carried carried = addCarried(loop, state[*number]);
    carried.argument()->name = carried.result()->name = variables_[*number].cell_->name;
    state[*number] = carried.argument();
    assigned.emplace(*number, carried);
  }
  promote(loop.region(), state);
  for (const auto& [number, carried] : assigned) {
    carried.setNext(state[number]);
    state[number] = carried.result();
  }
}

}  // namespace unweave::rewrite
