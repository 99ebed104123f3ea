// The sweep mirrors the kernel: each operation, last first, passes the adjoint of its result on to its operands.
//
//   load p               add to the shadow of p
//   store p, v           take the shadow of p, leaving zero
//   atomic_add p, v      read the shadow of p
//   shuffle              the transposed shuffle
//   reduce, scan         see GroupRules.h
//   barrier              barrier, and just one for a branch or a loop that has nothing else to reverse
//   if c                 if c, so each thread goes back the way that it came
//   loop                 a loop that counts the iterations down, each with the threads that ran it; or, if their order
//                        does not matter, one that goes the same way
//
// It refers to the kernel's values freely. Tapes then brings those within reach.
#include "autodiff/kernel/Sweep.h"

#include <algorithm>

#include "analysis/control/Groups.h"
#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "autodiff/Chain.h"
#include "autodiff/kernel/ForwardOrder.h"
#include "autodiff/kernel/ReadBack.h"
#include "autodiff/kernel/ReverseLoop.h"
#include "autodiff/kernel/Tapes.h"
#include "autodiff/raise/GroupRules.h"
#include "ir/Expr.h"
#include "rewrite/build/Iterations.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// The adjoints that have built up in one region of the sweep.
class Adjoints {
 public:
  void add(const Builder& at, Value* primal, Value* contribution) {
    if (!contribution) return;
    auto [entry, isNew] = sums_.try_emplace(primal);
    if (isNew) order_.push_back(primal);
    entry->second = sum(at, entry->second, contribution);
    if (!isNew) entry->second->op()->attributes.flags |= flag::PartialSum;
    if (entry->second->name.empty() && !entry->second->isLiteral()) entry->second->name = derivativeName(primal);
  }

  /// Null stands for zero.
  Value* of(const Value* primal) const {
    auto found = sums_.find(primal);
    return found == sums_.end() ? nullptr : found->second;
  }

  Value* orZero(const Builder& at, const Value* primal) const {
    return of(primal) ? of(primal) : at.zero(derivativeType(primal->type()));
  }

  AdjointList outside(const Region& region) const {
    AdjointList list;
    for (Value* primal : order_)
      if (!region.defines(primal)) list.emplace_back(primal, of(primal));
    return list;
  }

 private:
  std::unordered_map<const Value*, Value*> sums_;
  Values order_;
};

/// Whether 31 bits are enough to count the iterations.
bool isShort(Op& loop) {
  auto limit = analysis::limitOf(loop);
  if (!limit || limit->countsDown || limit->isInclusive || limit->limit->type() == Type::I64) return false;
  const Value* first = limit->counter.carried.initial();
  bool startsAtOrAboveZero = first->definedBy(Opcode::ThreadIdx) || (first->isConstant() && first->asInteger() >= 0);
  return startsAtOrAboveZero &&
         (!limit->counter.mayWrap || (limit->isSigned && limit->counter.step->definedBy(Opcode::BlockDim)));
}

bool followsBarrier(const Builder& at) {
  const Op* previous = at.position().previous();
  while (previous && previous->isPure()) previous = previous->previous();
  return previous && previous->is(Opcode::Barrier);
}

class Sweep {
 public:
  Sweep(const Region& kernel, const SweepContext& context)
      : kernel_(kernel),
        context_(context),
        uniformity_(kernel.function()),
        tapes_(kernel, context.replay, uniformity_) {}

  AdjointList run() {
    Builder at = Builder::atEnd(kernel_);
    Adjoints adjoints;
    sweep(kernel_, at, adjoints);
    tapes_.supplyBranches();
    return adjoints.outside(kernel_);
  }

 private:
  bool isActive(const Value* value) const { return context_.activity.isActive(value); }

  void pass(const Builder& at, Adjoints& adjoints, Value* primal, Value* contribution) const {
    if (isActive(primal)) adjoints.add(at, primal, contribution);
  }

  /// Whether the sweep of `op` touches memory even when its results have no adjoint.
  bool actsInSweep(const Op& op) const {
    if (!context_.primalOps.contains(&op)) return false;
    if (context_.replay.restoreTiles().covers(op)) return true;
    if (op.stores()) return op.isAtomic() ? isActive(op.operand(1)) : context_.activity.touchesActive(op);
    return std::ranges::any_of(op.regions(), [&](const auto& region) {
      return std::any_of(region->begin(), region->end(), [&](const Op& nested) { return actsInSweep(nested); });
    });
  }

  void sweep(const Region& region, const Builder& where, Adjoints& adjoints) {
    auto isPrimal = [&](const Op& op) { return context_.primalOps.contains(&op); };
    auto joinsBlock = [&](const Op& op) { return analysis::isBlockBarrier(op) && isPrimal(op); };
    auto joinsWarp = [&](const Op& op) { return op.is(Opcode::WarpBarrier) && isPrimal(op); };
    std::vector<Op*> ops = region.ops();
    for (auto next = ops.rbegin(); next != ops.rend(); ++next) {
      Op& op = **next;
      Builder at = where.at(op.location);
      bool hasAdjoint = std::ranges::any_of(op.results(), [&](const Value* result) { return adjoints.of(result); });
      bool hasWork = hasAdjoint || actsInSweep(op);
      if (!hasWork && analysis::isOrHolds(op, joinsBlock)) {
        if (!followsBarrier(at)) at.create(Opcode::Barrier, {});
      } else if (hasWork || analysis::isOrHolds(op, joinsWarp)) {
        sweep(op, at, adjoints);
      }
    }
  }

  void sweep(Op& op, const Builder& at, Adjoints& adjoints) {
    switch (op.opcode()) {
      case Opcode::If: return sweepIf(op, at, adjoints);
      case Opcode::Loop: return sweepLoop(op, at, adjoints);
      case Opcode::Load: return sweepLoad(op, at, adjoints.orZero(at, op.result()));
      case Opcode::Store:
        if (context_.replay.restoreTiles().covers(op)) context_.replay.restoreTiles().emit(op, at);
        if (context_.activity.touchesActive(op)) pass(at, adjoints, op.operand(1), sweepStore(op, at));
        return;
      case Opcode::AtomicAdd:
        if (!isFloat(op.result()->type())) return;
        return pass(at, adjoints, op.operand(1),
                    accessShadow(at, Opcode::Load, {context_.shadows.of(op.operand(0))}, op.result()->type()));
      case Opcode::WarpBarrier: at.create(Opcode::WarpBarrier, op.operands()); return;
      default: break;
    }
    if (op.info().shape == Shape::Shuffle) {
      Values operands = op.operands();
      operands[1] = adjoints.of(op.result());
      return pass(at, adjoints, op.operand(1), at.emit(op.opcode(), operands, op.attributes.flags ^ flag::Transposed));
    }
    if (analysis::isGroupOp(op)) {
      for (auto [operand, adjoint] : adjointsOfGroup(at, op, adjoints.of(op.result())))
        pass(at, adjoints, operand, adjoint);
      return;
    }
    if (op.isPure()) return sweepComputation(op, at, adjoints);
    // What an atomic does to an active value is a loss, which activity analysis has found to reach no output.
    if (!op.isAtomic() && !op.has(trait::Orders))
      internalError("no rule reverses '" + std::string(op.info().mnemonic) + "'");
  }

  void sweepComputation(Op& op, const Builder& at, Adjoints& adjoints) const {
    Value* adjoint = adjoints.of(op.result());
    // The squares in a sum then share one doubled adjoint.
    bool isSquare = (op.is(Opcode::FMul) || op.is(Opcode::Fma)) && op.operand(0) == op.operand(1);
    for (unsigned i = isSquare; i < op.operands().size(); ++i) {
      Value* operand = op.operand(i);
      if (!isActive(operand)) continue;
      Value* factor = isSquare && i == 1 ? at.emit(Opcode::FAdd, {adjoint, adjoint}) : adjoint;
      adjoints.add(at, operand, chain(at, op, i, factor, derivativeType(operand->type())));
    }
  }

  rewrite::Ownership ownershipOf(const Builder& at, const Value* pointer) const {
    const analysis::PointsToSet& address = context_.pointsTo.of(pointer);
    if (auto found = context_.ownership.find(address.single()); found != context_.ownership.end()) return found->second;
    bool isLocal = std::ranges::all_of(address.targets, analysis::isLocal, &analysis::Target::object);
    return {at.boolean(isLocal), at.boolean(false)};
  }

  void sweepLoad(Op& load, const Builder& at, Value* adjoint) const {
    Value* address = load.operand(0);
    Values operands = {context_.shadows.of(address), adjoint, ownershipOf(at, address).isExclusive};
    Value* old =
        accessShadow(context_.shadows.whereShadowed(at, address), Opcode::AtomicAdd, std::move(operands),
                     shadowType(load.result()->type()), {.flags = flag::Gradient, .align = load.attributes.align});
    context_.record.loads[old->op()] = &load;
  }

  /// Several threads may have stored one value to the address. The exchange gives the adjoint to just one.
  Value* sweepStore(const Op& store, const Builder& at) const {
    Value *address = store.operand(0), *shadow = context_.shadows.of(address);
    Type type = store.operand(1)->type();
    if (isActive(store.operand(1))) type = shadowType(type);
    rewrite::Ownership ownership = ownershipOf(at, address);
    return context_.shadows.readWhereShadowed(at, address, [&](const Builder& inside) {
      auto read = [&](const Builder& b) {
        return Values{accessShadow(b, Opcode::Load, {shadow}, type, {.align = store.attributes.align})};
      };
      auto take = [&](const Builder& b) {
        Value* buffer = context_.pointsTo.of(address).single();
        auto marks = context_.marks.find(buffer);
        if (marks == context_.marks.end())
          return Values{accessShadow(b, Opcode::AtomicExchange, {shadow, b.zero(type), ownership.isExclusive}, type,
                                     {.flags = flag::TakesAdjoint})};
        Value* mark = rebase(b, address, buffer, marks->second);
        Expr wasTaken(
            b, b.emit(Opcode::AtomicExchange, {mark, b.integer(Type::I32, 1), b.boolean(false)}, flag::TakesAdjoint));
        return Values{b.select(wasTaken.equals(0), read(b)[0], b.zero(type))};
      };
      return (ownership.isTouchedOnce->is(0) ? take(inside) : inside.ifElse(ownership.isTouchedOnce, read, take))[0];
    });
  }

  void sweepIf(const Op& branch, const Builder& at, Adjoints& adjoints) {
    Op& mirror = at.createIf(branch.operand(0));
    std::array<Adjoints, 2> sides;
    Values outside;
    for (unsigned side : {0, 1}) {
      const Region& region = branch.region(side);
      Builder inside = Builder::atEnd(mirror.region(side));
      tapes_.pair(region, mirror.region(side));
      for (const Value* result : branch.results())
        if (adjoints.of(result))
          pass(inside, sides[side], region.yield().operand(result->index()), adjoints.of(result));
      sweep(region, inside, sides[side]);
      for (auto [primal, adjoint] : sides[side].outside(region))
        if (side == 0 || !sides[0].of(primal)) outside.push_back(primal);
    }
    for (Value* primal : outside) {
      Value *ifTrue = sides[0].orZero(at, primal), *ifFalse = sides[1].orZero(at, primal);
      adjoints.add(at, primal, ifTrue == ifFalse ? ifTrue : addIfResult(mirror, ifTrue, ifFalse));
    }
  }

  void sweepLoop(Op& loop, const Builder& at, Adjoints& adjoints) {
    bool isUniform = uniformity_.hasUniformCondition(loop);
    bool isOrderFree = hasIndependentAccesses(loop, context_.pointsTo);
    Value* count = rewrite::countIterations(loop, isShort(loop) ? Type::I32 : Type::I64);
    ReverseLoop reverse = ReverseLoop::create(at, count, isUniform);
    Op &mirror = reverse.loop(), &ranIt = reverse.turn();
    Value* iteration = reverse.iteration();
    auto setNext = [&](Carried carried, Value* next) { carried.setNext(addIfResult(ranIt, next, carried.argument())); };
    Builder inside = Builder::atEnd(ranIt.region(0));

    Adjoints inner;
    std::vector<std::pair<Carried, Carried>> pairs;
    for (const Value* result : loop.results()) {
      if (!isActive(result)) continue;
      Carried primal{loop, result->index()}, adjoint = addCarried(mirror, adjoints.orZero(at, result));
      adjoint.argument()->name = derivativeName(primal.argument());
      pass(inside, inner, primal.next(), adjoint.argument());
      pairs.emplace_back(primal, adjoint);
    }
    sweep(loop.region(), inside, inner);
    std::vector<Carried> ofSums;
    for (const auto& [primal, adjoint] : pairs) {
      bool isOfSum = inner.of(primal.argument()) == adjoint.argument();
      if (isOfSum) ofSums.push_back(adjoint);
      isOrderFree &= isOfSum;
      setNext(adjoint, inner.orZero(at, primal.argument()));
      pass(at, adjoints, primal.initial(), isOfSum ? adjoint.initial() : adjoint.result());
    }
    for (auto [primal, contribution] : inner.outside(loop.region())) {
      Carried total = addCarried(mirror, at.zero(contribution->type()));
      setNext(total, inside.emit(Opcode::FAdd, {total.argument(), contribution},
                                 flag::Contract | flag::Reassociate | flag::PartialSum));
      adjoints.add(at, primal, total.result());
    }
    // The adjoint of a sum is the same in every iteration, and so in those of a loop around this one.
    for (Carried adjoint : ofSums) adjoint.argument()->replaceUsesWith(adjoint.initial());
    tapes_.pair(loop.region(), ranIt.region(0));
    for (Op* store : context_.readBack)
      if (store->parentOp() == &loop) context_.replay.addRepeatable(readBack(*store));
    Cloner standIns = tapes_.supplyLoop(loop, iteration);
    context_.replay.restoreTiles().refills().emit(loop, ranIt.region(0), iteration);
    context_.record.mirrors[&mirror] = {&loop, &ranIt, iteration, true};
    for (Value* argument : loop.region().arguments())
      if (standIns.contains(argument) && analysis::inductionOf(argument))
        context_.record.inductions[standIns[argument]] = argument;
    if (!isOrderFree || !collect(mirror.region(), Opcode::Pop).empty()) return;
    runInForwardOrder(loop, mirror, iteration, standIns);
    ranIt.setOperand(0, at.boolean(true));
    context_.record.mirrors[&mirror] = {&loop, &ranIt, reverse.iteration(), false};
    if (auto own = analysis::limitOf(mirror), primal = analysis::limitOf(loop); own && primal)
      context_.record.inductions[own->counter.carried.argument()] = primal->counter.carried.argument();
  }

  const Region& kernel_;
  const SweepContext& context_;
  analysis::Uniformity uniformity_;
  Tapes tapes_;
};

}  // namespace

AdjointList appendSweep(const Region& kernel, const SweepContext& context) { return Sweep(kernel, context).run(); }

}  // namespace unweave::autodiff
