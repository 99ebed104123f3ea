#include "autodiff/checkpoint/IterationCopy.h"

#include "analysis/control/Loops.h"
#include "rewrite/build/Export.h"
#include "rewrite/build/Iterations.h"

namespace unweave::autodiff::checkpoint {

using namespace ir;

IterationCopy::IterationCopy(const IterationCopy& outer, const TapedLoop& taped, const Builder& at, Value* iteration,
                             const Values& carried)
    : values_(at.function()), ops_(std::in_place) {
  const Region& body = taped.loop->region();
  for (Value* free : freeValues(body)) values_.map(free, outer.reach(free, taped.mirror.loop()));
  for (const Value* argument : body.arguments()) values_.map(argument, at.function().undefined(argument->type()));
  for (size_t i = 0; i < carried.size(); ++i) values_.map(body.argument(taped.rerun.carried[i]), carried[i]);
  for (size_t index : taped.rerun.inductions) {
    analysis::Induction induction = *analysis::inductionOf(body.argument(index));
    Value* initial = outer.reach(induction.carried.initial(), taped.mirror.loop());
    Value* value = rewrite::valueInIteration(at, induction, initial, values_[induction.step], iteration);
    value->name = body.argument(index)->name;
    values_.map(body.argument(index), value);
  }
  for (const Op* op : body.ops()) prune(*op, values_.clone(*op, at), taped.rerun);
}

void IterationCopy::prune(const Op& original, Op& copy, const Rerun& rerun) {
  if (!rerun.ops.contains(&original)) {
    Values undefined;
    for (const Value* result : original.results()) {
      undefined.push_back(copy.function().undefined(result->type()));
      values_.map(result, undefined.back());
    }
    return copy.replaceWith(undefined);
  }
  ops_->emplace(&original, &copy);
  for (size_t side = 0; side < original.regions().size(); ++side) {
    std::vector<Op*> originals = original.region(side).ops(), copies = copy.region(side).ops();
    for (size_t i = 0; i < originals.size(); ++i) prune(*originals[i], *copies[i], rerun);
  }
}

Op* IterationCopy::operator[](Op* op) const {
  if (!ops_) return op;
  auto found = ops_->find(op);
  return found == ops_->end() ? nullptr : found->second;
}

Value* IterationCopy::reach(Value* value, const Op& user) const {
  return rewrite::visibleIn(user.parent(), values_[value]);
}

}  // namespace unweave::autodiff::checkpoint
