// Two pointers are distinct if every pair that they could have been chosen from is. Pointers that were chosen together
// are traced back together, and otherwise the later one goes first. A pair that comes up again has gone round a loop,
// and holds by induction.
#include "analysis/memory/Distinct.h"

#include <algorithm>
#include <set>

#include "analysis/control/Moves.h"

namespace unweave::analysis {

using namespace ir;

namespace {

const Value* withoutOffset(const Value* pointer) {
  while (const Op* step = pointer->definedBy(Opcode::PtrAdd)) pointer = step->operand(0);
  return pointer;
}

bool areChosenTogether(const Value* a, const Value* b) {
  const Op *first = a->definer(), *second = b->definer();
  if (!first || !second) return false;
  if (first->is(Opcode::Select) && second->is(Opcode::Select)) return first->operand(0) == second->operand(0);
  return first == second && a->isArgument() == b->isArgument();
}

class Tracer {
 public:
  Tracer(const Function& function, const PointsTo& pointsTo) : pointsTo_(pointsTo) { number(function.body()); }

  bool areDistinct(const Value* a, const Value* b) {
    a = withoutOffset(a);
    b = withoutOffset(b);
    if (a->isLiteral() || b->isLiteral() || !mayShareObject(pointsTo_.of(a), pointsTo_.of(b))) return true;
    if (a == b) return false;
    if (a->definedBy(Opcode::Restrict) && b->definedBy(Opcode::Restrict)) return true;
    if (positions_.at(a) < positions_.at(b)) std::swap(a, b);
    if (a->definedBy(Opcode::Alloc) || !seen_.emplace(a, b).second) return true;
    Values choices = choicesOf(a), others = areChosenTogether(a, b) ? choicesOf(b) : Values{};
    for (size_t i = 0; i < choices.size(); ++i)
      if (!areDistinct(choices[i], others.empty() ? b : others[i])) return false;
    return !choices.empty();
  }

 private:
  void number(const Region& region) {
    for (const Value* argument : region.arguments()) positions_.emplace(argument, positions_.size());
    for (const Op& op : region) {
      if (op.is(Opcode::Launch)) continue;
      for (const auto& nested : op.regions()) number(*nested);
      for (const Value* result : op.results()) positions_.emplace(result, positions_.size());
    }
  }

  const PointsTo& pointsTo_;
  std::unordered_map<const Value*, size_t> positions_;
  std::set<std::pair<const Value*, const Value*>> seen_;
};

}  // namespace

bool areDistinct(const Value* a, const Value* b, const PointsTo& pointsTo) {
  return a->isLiteral() || Tracer(a->region()->function(), pointsTo).areDistinct(a, b);
}

bool mayShareObject(const PointsToSet& a, const PointsToSet& b) {
  auto mayAlias = [](const Target& target) {
    return target.object->isArgument() && !target.object->region()->function().buffer(target.object->index()).noAlias;
  };
  return a.isUnknown || b.isUnknown ||
         (std::ranges::any_of(a.targets, mayAlias) && std::ranges::any_of(b.targets, mayAlias)) ||
         std::ranges::any_of(a.targets, [&](const Target& target) { return b.contains(target.object); });
}

}  // namespace unweave::analysis
