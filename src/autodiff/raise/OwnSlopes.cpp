#include "autodiff/raise/OwnSlopes.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/control/Groups.h"
#include "analysis/control/Slice.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// Whether it is a reduction or a scan, or the little arithmetic that a section has after those.
bool isRaised(const Value* value, unsigned depth = 4) {
  const Op* op = value->op();
  if (!op || analysis::isGroupOp(*op)) return op != nullptr;
  return depth != 0 && (op->is(FAdd) || op->is(ZeroWinsMul) || op->is(FloatCast)) &&
         std::ranges::any_of(op->operands(), [&](const Value* part) { return isRaised(part, depth - 1); });
}

}  // namespace

std::unordered_set<const Value*> floatsWithOwnSlopes(const Region& kernel) {
  Values ruled;
  for (const Op* op : collect(kernel, Surrogate))
    if (!op->operand(1)->isLiteral() && !op->hasFlag(flag::Restated) && !isRaised(op->operand(1)))
      ruled.push_back(op->result());
  if (ruled.empty()) return {};

  std::unordered_map<const Value*, Values> destinations;
  auto note = [&](const Values& values) {
    for (Value* value : values)
      if (isFloat(value->type()))
        for (const Value* source : analysis::sourcesOf(value)) destinations[source].push_back(value);
  };
  walk(kernel, [&](const Op& op) {
    note(op.results());
    if (op.is(Loop)) note(op.region().arguments());
  });
  return analysis::closureOf(ruled, [&](const Value* value) { return destinations[value]; });
}

}  // namespace unweave::autodiff
