#include "autodiff/kinks/Numbering.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

Numbering::Numbering(const Function& function, const analysis::PointsTo& pointsTo) : pointsTo_(pointsTo) {
  for (const Value* parameter : function.body().arguments()) take(parameter);
  number(function.body());
}

size_t Numbering::of(const Value* value) const {
  auto found = numbers_.find(value);
  return found == numbers_.end() ? 0 : found->second;
}

size_t Numbering::take(const Value* value) { return numbers_.try_emplace(value, numbers_.size() + 1).first->second; }

void Numbering::number(const Region& region) {
  for (Op& op : region) {
    noteWrite(op);
    if (op.is(Opcode::Loop)) {
      walk(op.region(), [&](const Op& nested) { noteWrite(nested); });
      numberArguments(op);
    }
    for (const auto& nested : op.regions()) number(*nested);
    if (op.isPure() || (op.is(Opcode::Load) && !op.hasFlag(flag::Volatile))) {
      Recipe recipe = recipeOf(op);
      size_t own = take(op.result());
      numbers_[op.result()] = recipes_.try_emplace(std::move(recipe), own).first->second;
    }
    for (const Value* result : op.results()) take(result);
  }
}

/// Two loops that count alike go through the same elements.
void Numbering::numberArguments(Op& loop) {
  for (const Value* argument : loop.region().arguments()) {
    size_t own = take(argument);
    std::optional<analysis::Induction> counter = analysis::inductionOf(argument);
    if (!counter) continue;
    Recipe recipe = {static_cast<size_t>(Opcode::Loop), analysis::loopDepth(loop), take(counter->carried.initial()),
                     take(counter->step), static_cast<size_t>(counter->scale)};
    numbers_[argument] = recipes_.try_emplace(std::move(recipe), own).first->second;
  }
}

void Numbering::noteWrite(const Op& op) {
  for (const MemoryEffect& effect : memoryEffectsOf(op))
    for (const analysis::Target& target : pointsTo_.of(effect.pointer).targets)
      if (effect.writes) ++writesTo_[target.object];
}

Numbering::Recipe Numbering::recipeOf(const Op& op) {
  Recipe recipe;
  for (const Value* operand : op.operands()) recipe.push_back(take(operand));
  if (op.has(trait::Commutative)) std::ranges::sort(recipe);
  recipe.insert(recipe.begin(), {static_cast<size_t>(op.opcode()), static_cast<size_t>(op.result()->type()),
                                 static_cast<size_t>(op.attributes.axis), static_cast<size_t>(op.attributes.scale)});
  if (op.is(Opcode::Load))
    for (const analysis::Target& target : pointsTo_.of(op.operand(0)).targets)
      recipe.push_back(writesTo_[target.object]);
  return recipe;
}

}  // namespace unweave::autodiff
