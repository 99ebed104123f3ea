#include "autodiff/shift/Uses.h"

#include <algorithm>

#include "analysis/control/Slice.h"
#include "ir/Builder.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

std::vector<Use> usesBehind(const Value* value) {
  Op* op = value->definer();
  unsigned index = value->index();
  if (!op || op->isAccess()) return {};
  if (op->is(If)) return {{&op->region(0).yield(), index}, {&op->region(1).yield(), index}};
  if (op->is(Loop)) return {{op, index + 1}, {&op->region().yield(), index + 1}};
  std::vector<Use> uses;
  // A maximum that was raised only for this pass goes back to the source's own derivative.
  for (unsigned i = op->is(Surrogate) && !reductionBehind(*op); i < op->operands().size(); ++i)
    if (Type type = op->operand(i)->type(); type != Type::Bool && type != Type::Ptr) uses.push_back({op, i});
  return uses;
}

void stopGradient(Use use) {
  Builder at(*use.op);
  if (!use.value()->isLiteral()) use.set(at.emit(Surrogate, {use.value(), at.zero(use.value()->type())}));
}

DerivativeFlow::DerivativeFlow(const Region& kernel, const Addresses& addresses, const Values& outputs,
                               const Maxima& maxima) {
  std::vector<Op*> writes = collect(kernel, &Op::stores);
  auto addWrite = [&](Op& write, Value* consumer, Values& sources) {
    writes_.insert(&write);
    edges_.push_back({{&write, write.is(AtomicCas) ? 2u : 1u}, consumer});
    sources.push_back(edges_.back().use.value());
  };
  Values stored;
  for (Op* write : writes)
    if (std::ranges::any_of(outputs,
                            [&](const Value* output) { return addresses.of(write->operand(0)).contains(output); }))
      addWrite(*write, nullptr, stored);
  values_ = analysis::closureOf(stored, [&](Value* value) {
    Values sources;
    if (!kernel.defines(value) || maxima.contains(value)) return sources;
    for (Use use : usesBehind(value)) {
      edges_.push_back({use, value});
      sources.push_back(use.value());
    }
    if (value->op() && value->op()->loads())
      for (Op* write : writes)
        if (addresses.mayOverlap(*write, *value->op())) addWrite(*write, value, sources);
    return sources;
  });
}

}  // namespace unweave::autodiff
