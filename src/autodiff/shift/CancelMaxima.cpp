// A softmax subtracts a maximum only to stay in range. Its results would be the same with any other number, so the
// maximum needs no derivative, and the backward pass is free to use the final one in every iteration:
//
//   loop (m, s) {                                  loop (m, s) { ... }              as it was, with no derivative
//     top = fmax(m, x[i])                   =>     loop (sum) { sum += exp(x[i] - m) }
//     s = s * exp(m - top) + exp(x[i] - top)       s = surrogate(s, sum)
//     m = top
//   }
//
// Nothing needs the value of the second loop, so only its reverse is left, and that has no tape.
#include "autodiff/shift/CancelMaxima.h"

#include <algorithm>

#include "analysis/control/Groups.h"
#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "autodiff/shift/EmitStandIn.h"
#include "autodiff/shift/Rescalings.h"
#include "rewrite/build/Export.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

bool isExponential(const Op& op) { return rateOfExponential(op).has_value(); }

bool isTraced(const Region& region, const Addresses& addresses) {
  return collect(region, [&](const Op& op) { return op.isAccess() && addresses.of(op.operand(0)).isUnknown; }).empty();
}

/// The arrays whose contents after a launch may have a derivative that somebody wants.
Values outputsOf(const Op& launch, const Parameters& wanted, const Addresses& addresses) {
  const Function& function = launch.function();
  Values outputs;
  for (unsigned index : wanted) outputs.push_back(function.parameter(index));
  walk(function.body(), [&](const Op& op) {
    if (analysis::launchAround(op) == &launch && analysis::loopDepth(launch) == 0) return;
    for (const MemoryEffect& effect : memoryEffectsOf(op))
      for (const analysis::Target& target : addresses.of(effect.pointer).targets)
        if (effect.reads && analysis::isGlobal(target.object) && std::ranges::count(outputs, target.object) == 0)
          outputs.push_back(target.object);
  });
  return outputs;
}

/// A sum that leaves a branch needs a name for its maximum outside, even if the source has no use for that.
void exportLastMaxima(const Maxima& maxima) {
  auto passesOn = [&](const Op* user) {
    return user->is(Yield) || std::ranges::any_of(user->results(), [&](const Value* v) { return maxima.contains(v); });
  };
  for (Value* maximum : maxima.all()) {
    if (!isFloat(maximum->type()) || maxima.originalOf(maximum) || std::ranges::any_of(maximum->users(), passesOn))
      continue;
    const Region* outer = maximum->region();
    while (outer->parentOp()->is(If)) outer = &outer->parentOp()->parent();
    rewrite::passOut(*maximum->region(), *outer, maximum, outer->function().number(maximum->type(), 0));
  }
}

void restate(Use use, Value* formula) {
  use.set(Builder(*use.op).emit(Surrogate, {use.value(), formula}, flag::Restated));
}

/// The difference between a maximum and the value that it starts as is 0, with the opposite of that value's derivative.
void showHiddenFactors(const Proof& proof) {
  for (const auto& [use, factors] : proof.hiddenFactors) {
    Builder at(*use.op);
    for (const auto& [start, rate] : factors) {
      if (start->isLiteral()) continue;
      Type type = isHalf(start->type()) ? Type::F32 : start->type();
      Value* difference = at.emit(Surrogate, {at.zero(type), at.emit(FNeg, {convertedFloat(at, start, type)})});
      restate(use, emitRescaled(at, use.value(), rate.emit(at, type), difference));
    }
  }
}

/// Each is stopped where it comes in, so that no loop carries an adjoint for it.
void stopMaxima(const Maxima& maxima) {
  for (Value* maximum : maxima.all()) {
    Values sources = maxima.sourcesOf(maximum);
    for (Use use : maximum->definedBy(Loop) ? std::vector<Use>{} : usesBehind(maximum))
      if (!maxima.contains(use.value()) && std::ranges::count(sources, use.value()) != 0) stopGradient(use);
  }
  for (Value* maximum : maxima.all()) {
    if (Op* load = maximum->definedBy(Load)) {
      Builder at = Builder::after(*load);
      Op& stopped = at.create(Surrogate, {at.zero(maximum->type()), at.zero(maximum->type())}, {maximum->type()});
      stopped.result()->name = maximum->name;
      maximum->replaceUsesWith(stopped.result());
      stopped.setOperand(0, maximum);
    }
  }
}

/// The reverse of a loop would otherwise pass zeros through all that the stand-in has taken over.
void stopUnneeded(const Region& kernel, const Values& outputs, const Maxima& maxima) {
  Addresses addresses(*kernel.parentOp());
  DerivativeFlow flow(kernel, addresses, outputs, maxima);
  for (Op* store : collect(kernel, Store)) {
    const Value* array = addresses.of(store->operand(0)).single();
    if (array && !analysis::isGlobal(array) && isFloat(accessedType(*store)) && !flow.contains(*store))
      store->attributes.flags |= flag::ValueOnly;
  }
  for (const Op* loop : collect(kernel, Loop))
    for (const Value* result : loop->results())
      if (isFloat(result->type()) && !maxima.contains(result) && !flow.contains(result) &&
          !flow.contains(loop->region().argument(result->index())))
        std::ranges::for_each(usesBehind(result), stopGradient);
}

/// Nothing unless some exponential subtracts one of the maxima that are left.
std::optional<Proof> prove(const Op& launch, const Addresses& addresses, const Values& outputs, Maxima& maxima) {
  if (maxima.all().empty() || !isTraced(launch.function().body(), addresses)) return std::nullopt;
  const Region& kernel = launch.region();
  std::optional<Proof> proof = proveCancellation(kernel, addresses, outputs, maxima, Lanes(kernel, maxima));
  auto subtracts = [&](const Op& op) {
    return isExponential(op) && proof->weightOf(op.result()).is(Weight::Kind::Factor);
  };
  return proof && analysis::isOrHolds(launch, subtracts) ? std::move(proof) : std::nullopt;
}

/// Returns whether there were any.
bool addStandIns(const Op& launch, const Values& outputs, const Maxima& maxima, const Proof& proof) {
  const Region& kernel = launch.region();
  // The proof may have added loads.
  Addresses addresses(launch);
  std::vector<StandIn> standIns = planStandIns(kernel, addresses, maxima, Lanes(kernel, maxima), proof,
                                               DerivativeFlow(kernel, addresses, outputs, maxima));
  std::vector<std::pair<Use, Value*>> sums;
  for (const StandIn& standIn : standIns) std::ranges::copy(emitStandIn(standIn, proof), std::back_inserter(sums));
  // Only now, since each plan is for the code as it was.
  for (auto [exit, sum] : sums) restate(exit, sum);
  return !standIns.empty();
}

void cancelIn(const Op& launch, const Parameters& wanted, bool isForReverse) {
  const Region& kernel = launch.region();
  std::vector<Restatement> restatements = restateRescalings(kernel);
  Addresses addresses(launch);
  exportLastMaxima(Maxima(kernel, addresses));
  Maxima maxima(kernel, addresses);
  Values outputs = outputsOf(launch, wanted, addresses);
  std::optional<Proof> proof = prove(launch, addresses, outputs, maxima);
  if (proof) {
    bool hasStandIns = isForReverse && addStandIns(launch, outputs, maxima, *proof);
    showHiddenFactors(*proof);
    stopMaxima(maxima);
    if (hasStandIns) stopUnneeded(kernel, outputs, maxima);
  }
  // A tie of a maximum that keeps its derivative is settled on the source's own code.
  for (auto [surrogate, maximum] : restatements)
    if (!proof || !maxima.contains(maximum)) surrogate->replaceWith({surrogate->operand(0)});
}

}  // namespace

void cancelMaxima(Function& function, const Parameters& outputs, bool isForReverse) {
  std::vector<Op*> launches = collect(function.body(), Launch);
  std::erase_if(launches, [](const Op* launch) { return collect(launch->region(), isExponential).empty(); });
  for (const Op* launch : launches) cancelIn(*launch, outputs, isForReverse);
  if (!launches.empty()) rewrite::removeDeadCode(function);
}

}  // namespace unweave::autodiff
