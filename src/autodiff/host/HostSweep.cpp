// The backward function of a host program runs each region again, as far as its sweep needs, and then sweeps it:
//
//   launch            its backward launch, on the buffers as they were before it
//   copy to, from     add the shadow of `to` to that of `from`, and clear it
//   fill, store       take the shadow, leaving zero
//   if                the same branch, run again and swept
//   loop              for each iteration, last first: find its state among the checkpoints, run it again and sweep it
//
// Nothing is ever restored. On the way forward an operation pins the buffers that its sweep will read, and whoever
// writes to a pinned buffer moves on to new memory, taking along what it does not replace. Each allocation is made
// once, as large as it ever is, and so is its shadow; nothing is freed before the sweep is done with it.
#include "autodiff/host/HostSweep.h"

#include <utility>

#include "analysis/control/Loops.h"
#include "autodiff/Chain.h"
#include "autodiff/Shadows.h"
#include "autodiff/host/AddBuffer.h"
#include "autodiff/host/BackwardFunction.h"
#include "autodiff/host/Checkpoints.h"
#include "autodiff/host/HostAdjoints.h"
#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

class HostSweep {
 public:
  HostSweep(const PrimalProgram& program, const LaunchPass& finishLaunch, std::vector<SavedValues>& saved)
      : program_(program),
        saved_(saved),
        gradients_(differentiateLaunches(program, finishLaunch, saved)),
        plan_(planReruns(program, gradients_)),
        backward_(program, plan_),
        adjoints_(program.activity, backward_.variables, backward_.start(), backward_.scope) {}

  ForwardFunction build(ReverseMode& mode) {
    Builder at = backward_.end();
    Values scalars = scalarsAmong(program_.function->body().arguments());
    for (const Value* scalar : scalars) adjoints_.setGradient(scalar, backward_.derivativeOf(scalar));
    Locations locations = backward_.primals;
    std::vector<Step> steps = goForward(at, program_.function->body(), locations, plan_.results);
    std::unordered_map<const Op*, Op*> launchesForward = backward_.rerun.launches;
    backward_.turn(locations, mode);
    goBack(at, steps);
    for (const Value* scalar : scalars)
      if (Value* adjoint = adjoints_.take(at, scalar)) emitAddScalar(at, backward_.derivativeOf(scalar), adjoint);
    ForwardFunction forward = backward_.finish(mode);
    if (!forward.function) return {};
    for (size_t i = 0; const Op* launch : collect(program_.function->body(), Opcode::Launch))
      if (const SavedValues& saved = saved_[i++]; launchesForward.contains(launch))
        saved.emitStores(*launchesForward.at(launch), forward.demands);
    return forward;
  }

 private:
  /// What the way forward leaves for the sweep of one operation.
  struct Step {
    const Op* op;
    Locations before;
    ObjectMemory::Scope scope;
    std::unique_ptr<Checkpoints> checkpoints;
  };

  void sweep(const Builder& at, const Region& region, Locations locations) {
    std::vector<Step> steps = goForward(at, region, locations, {});
    goBack(at, steps);
  }

  std::vector<Step> goForward(const Builder& at, const Region& region, Locations& locations, const Objects& wanted) {
    std::vector<Op*> ops = region.ops();
    std::vector<Objects> wantedAfter(ops.size(), wanted);
    for (size_t i = ops.size(); i-- > 1;) wantedAfter[i - 1] = plan_.needs.withSweep(*ops[i], wantedAfter[i]);
    std::vector<Step> steps;
    for (size_t i = 0; i < ops.size(); ++i) {
      Step& step = steps.emplace_back(Step{ops[i], locations});
      if (ops[i]->is(Opcode::Loop) && plan_.needs.isSwept(*ops[i])) {
        enterLoop(at.at(ops[i]->location), step, locations, wantedAfter[i]);
      } else {
        pass(at.at(ops[i]->location), step, locations, wantedAfter[i]);
      }
    }
    return steps;
  }

  void goBack(const Builder& at, std::vector<Step>& steps) {
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
      sweep(at.at(step->op->location), *step);
      step->scope.release(at.at(step->op->location));
    }
  }

  void pass(const Builder& at, Step& step, Locations& locations, const Objects& wanted) {
    const Op& op = *step.op;
    locations.pinned |= plan_.needs.ofSweep(op);
    if (!(plan_.needs.writtenBy(op) & wanted).empty())
      makeWritable(at, step, locations, plan_.needs.before(op, wanted));
    backward_.rerun.emit(at, op, locations, wanted);
  }

  /// Running a loop for what comes after it is also the first pass over its checkpoints.
  void enterLoop(const Builder& at, Step& step, Locations& locations, const Objects& wanted) {
    const Op& loop = *step.op;
    Objects needed = plan_.needs.withSweep(loop, wanted);
    makeWritable(at, step, locations, needed);
    step.checkpoints = std::make_unique<Checkpoints>(at, backward_, loop, locations, step.scope);
    if (!(plan_.needs.writtenBy(loop) & wanted).empty()) {
      locations = step.checkpoints->runToEnd(at, needed);
    } else if (!loop.parentOp() && !(plan_.needs.writtenBy(loop) & needed).empty()) {
      backward_.keepNoBuffersIf(at.boolean(true));  // the sweep makes the checkpoints, from the first state
    }
    locations.pinned |= plan_.needs.ofSweep(loop);
  }

  /// Moves the pinned objects that an operation writes. Those in `kept` take along what it does not replace.
  void makeWritable(const Builder& at, Step& step, Locations& locations, const Objects& kept) {
    const Op& op = *step.op;
    for (unsigned object : plan_.needs.writtenBy(op) & locations.pinned) {
      Effect effect = plan_.footprints.touchedBy(op).contains(object)
                          ? backward_.effectOf(at, op, object)
                          : Effect{at.boolean(true), at.boolean(true), at.boolean(false)};
      Value* isKept = kept.contains(object) ? at.emit(Opcode::Not, {effect.replaces}) : at.boolean(false);
      if (auto inPlace = locations.appendOnly.find(object); inPlace != locations.appendOnly.end())
        backward_.keepNoBuffersIf(inPlace->second);
      backward_.memory.makeWritable(at, object, effect.writes, isKept, locations, step.scope);
    }
  }

  void sweep(const Builder& at, Step& step) {
    const Op& op = *step.op;
    if (op.is(Opcode::Alloc)) return sweepAllocation(at, op);
    if (!plan_.needs.isSwept(op)) return;
    switch (op.opcode()) {
      case Opcode::If: return sweepIf(at, op, backward_.sparingResiduals(op, step.before));
      case Opcode::Loop: return sweepLoop(at, op, *step.checkpoints);
      case Opcode::Launch:
        return gradients_.at(&op).emit(at, {backward_.rerun, backward_.memory, step.before, backward_.shadows,
                                            [&](const Value* scalar) { return adjoints_.sumFor(scalar); }});
      case Opcode::Copy: return sweepCopy(at, op);
      case Opcode::Fill: return clear(at, op, op.operand(0), valueOf(op.operand(2)));
      case Opcode::Store: return sweepStore(at, op);
      case Opcode::Load: return sweepLoad(at, op);
      default: return sweepComputation(at, op);
    }
  }

  Value* valueOf(Value* scalar) const { return backward_.rerun.values[scalar]; }
  Value* shadowOf(const Builder& at, Value* pointer) const {
    return backward_.shadows.address(at, backward_.rerun.placeOf(pointer));
  }
  bool leadsTo(const Value* pointer, const Objects& objects) const {
    return !(program_.offsets.reachedBy(pointer) & objects).empty();
  }

  /// Whether the adjoints that the sweep of a write takes must be gone afterwards, for an earlier write or a gradient.
  bool mustClear(const Op& write, const Value* pointer) const {
    if (leadsTo(pointer, program_.cotangentsInPlace)) return false;
    if (write.parentOp()) return true;
    Objects seenAgain;
    for (unsigned object : program_.shadowed) {
      const Value* origin = program_.offsets.pointsTo()[object];
      if (origin->isArgument() && contains(program_.request.inputs, origin->index())) seenAgain.insert(object);
    }
    for (const Op* op : hostOps(*program_.function)) {
      if (op == &write) break;
      seenAgain |= program_.writtenBy(*op);
    }
    return leadsTo(pointer, seenAgain);
  }

  void clear(const Builder& at, const Op& write, Value* pointer, Value* bytes) const {
    if (mustClear(write, pointer)) at.create(Opcode::Fill, {shadowOf(at, pointer), at.zero(Type::I8), bytes});
  }

  /// The same object stands for what the allocation gave in earlier iterations.
  void sweepAllocation(const Builder& at, const Op& allocation) const {
    if (analysis::loopDepth(allocation) != 0 && leadsTo(allocation.result(), program_.shadowed))
      clear(at, allocation, allocation.result(), valueOf(allocation.operand(0)));
  }

  void sweepCopy(const Builder& at, const Op& copy) const {
    Value *to = copy.operand(0), *from = copy.operand(1), *bytes = valueOf(copy.operand(2));
    Objects sources = program_.offsets.reachedBy(from);
    Layout layout = leadsTo(from, program_.shadowed) ? program_.activeLayout(sources) : Layout{};
    if (layout.fields.empty()) return clear(at, copy, to, bytes);
    ObjectMemory::Scope scope;
    Value* adjoints = shadowOf(at, to);
    bool mayOverlap = leadsTo(to, sources);
    if (mayOverlap) {
      Value* aside = scope.allocate(at, bytes, "d_copied", {});
      at.create(Opcode::Copy, {aside, std::exchange(adjoints, aside), bytes});
      clear(at, copy, to, bytes);
    }
    Value* sums = shadowOf(at, from);
    if (sums->name.empty()) sums->name = derivativeName(from);
    emitAddBuffer(at, sums, adjoints, bytes, layout, backward_.rerun.placeOf(from).offset,
                  !mayOverlap && mustClear(copy, to));
    scope.release(at);
  }

  void sweepStore(const Builder& at, const Op& store) {
    Value *address = store.operand(0), *value = store.operand(1);
    if (program_.activity.isActive(value))
      adjoints_.add(at, value, accessShadow(at, Opcode::Load, {shadowOf(at, address)}, shadowType(value->type())));
    clear(at, store, address, at.integer(Type::I64, byteSize(value->type())));
  }

  void sweepLoad(const Builder& at, const Op& load) {
    Value* adjoint = adjoints_.take(at, load.result());
    if (!adjoint) return;
    Value* shadow = shadowOf(at, load.operand(0));
    Type type = shadowType(load.result()->type());
    accessShadow(at, Opcode::Store, {shadow, sum(at, accessShadow(at, Opcode::Load, {shadow}, type), adjoint)}, type);
  }

  void sweepComputation(const Builder& at, const Op& op) {
    Value* adjoint = adjoints_.take(at, op.result());
    for (unsigned i = 0; adjoint && i < op.operands().size(); ++i) {
      const Value* operand = op.operand(i);
      if (program_.activity.isActive(operand))
        adjoints_.add(at, operand, chain(at, *valueOf(op.result())->op(), i, adjoint, derivativeType(operand->type())));
    }
  }

  void sweepIf(const Builder& at, const Op& branch, const Locations& locations) {
    Values adjoints;
    for (const Value* result : branch.results()) adjoints.push_back(adjoints_.take(at, result));
    Op& mirror = at.createIf(valueOf(branch.operand(0)));
    mirror.attributes.flags = branch.attributes.flags & flag::Versions;
    for (unsigned side : {0, 1}) {
      Builder inside = Builder::atEnd(mirror.region(side));
      const Region& region = branch.region(side);
      for (size_t i = 0; i < adjoints.size(); ++i) adjoints_.add(inside, region.yield().operand(i), adjoints[i]);
      if (auto zeroed = program_.zeroedBy.find(&region); zeroed != program_.zeroedBy.end())
        for (unsigned object : zeroed->second)
          inside.create(Opcode::Fill,
                        {backward_.shadows.starts[object], at.zero(Type::I8), backward_.memory[object].bytes});
      sweep(inside, region, locations);
    }
  }

  void sweepLoop(const Builder& at, const Op& loop, Checkpoints& checkpoints) {
    Value* count = checkpoints.iterations();
    const Region& body = loop.region();
    std::vector<std::pair<const Value*, rewrite::Variable>> carried;
    auto hand = [&](const Builder& b, const rewrite::Variable& adjoint, const Value* from) {
      Value* taken = adjoints_.take(b, from);
      adjoint.set(b, taken ? taken : b.zero(derivativeType(from->type())));
    };
    for (const Value* argument : body.arguments()) {
      if (!program_.activity.isActive(argument)) continue;
      carried.emplace_back(argument,
                           backward_.variables.declare(derivativeType(argument->type()), derivativeName(argument)));
      hand(at, carried.back().second, loop.result(argument->index()));
    }

    Op& mirror = at.createLoop(Expr(at, count) > 0);
    Carried remaining = addCarried(mirror, count);
    remaining.argument()->name = "remaining";
    Builder inside = Builder::atEnd(mirror.region());
    Expr iteration = Expr(inside, remaining.argument()) - 1;
    iteration.value()->name = "iteration";
    for (const auto& [argument, adjoint] : carried)
      adjoints_.add(inside, body.yield().operand(argument->index() + 1), adjoint.get(inside));
    sweep(inside, body, backward_.sparingResiduals(loop, checkpoints.stateAt(inside, iteration)));
    checkpoints.pop(inside);
    for (const auto& [argument, adjoint] : carried) hand(inside, adjoint, argument);
    remaining.setNext(iteration);
    mirror.region().yield().setOperand(0, iteration > 0);

    for (const auto& [argument, adjoint] : carried)
      adjoints_.add(at, loop.operand(argument->index() + 1), adjoint.get(at));
  }

  const PrimalProgram& program_;
  const std::vector<SavedValues>& saved_;
  LaunchGradients gradients_;
  RerunPlan plan_;
  BackwardFunction backward_;
  HostAdjoints adjoints_;
};

}  // namespace

ForwardFunction reverseHostProgram(const Function& entry, const Request& request, const LaunchPass& finishLaunch,
                                   std::vector<SavedValues>& saved, ReverseMode& mode) {
  PrimalProgram program(entry, request, std::ranges::any_of(mode.residuals, &Residual::isLog));
  return HostSweep(program, finishLaunch, saved).build(mode);
}

}  // namespace unweave::autodiff
