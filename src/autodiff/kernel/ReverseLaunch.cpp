// The backward function launches the forward kernel again, as a replay, with the reverse sweep appended to it.
#include "autodiff/kernel/ReverseLaunch.h"

#include <algorithm>
#include <set>
#include <utility>

#include "autodiff/DerivativeFunction.h"
#include "autodiff/kernel/ReadBack.h"
#include "autodiff/kernel/Sweep.h"
#include "autodiff/schedule/Clearing.h"
#include "autodiff/schedule/InputGradients.h"
#include "autodiff/schedule/MergeAdditions.h"
#include "ir/Expr.h"
#include "ir/Memory.h"
#include "ir/Pass.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// An array may end in a half.
Value* inWholeWords(const Builder& at, Value* bytes) {
  if (bytes->isConstant()) return at.integer(Type::I64, (bytes->asInteger() + 2) & -4);
  return (Expr(at, bytes) + 2).apply(Opcode::And, -4);
}

/// The threads of the block share the work, and need a barrier afterwards.
void zeroTogether(const Builder& at, Op& shared) {
  Value* bytes = shared.operand(0);
  shared.attributes.align = std::max<int64_t>(shared.attributes.align, 4);
  Value* words = at.resize(at.emit(Opcode::LShr, {bytes, at.integer(Type::I64, 2)}), Type::I32, false);
  at.forRange(at.linearIndex(Opcode::ThreadIdx), words, at.threadsPerBlock(), [&](const Builder& inside, Value* i) {
    inside.store(inside.ptrAdd(shared.result(), i, 4), inside.zero(Type::F32));
  });
}

class BackwardBuilder {
 public:
  BackwardBuilder(Function& function, const Request& request)
      : function_(function),
        request_(request),
        launch_(*onlyLaunch(function)),
        pointsTo_(function),
        activity_(function, {.inputs = request.inputs}, pointsTo_, Nondeterminism(function, pointsTo_)),
        shadows_(function, pointsTo_, activity_),
        replay_(launch_, pointsTo_, !request.isForCheckpoints),
        context_{pointsTo_, activity_, shadows_, replay_, record_} {}

  Parameters build(bool readsBack, const Parameters& toZero) {
    if (readsBack) context_.readBack = storesOfStates(launch_, pointsTo_);
    const Region& kernel = launch_.region();
    accesses_ = collect(kernel, &Op::isAccess);
    walk(kernel, [&](Op& op) {
      context_.primalOps.insert(&op);
      // Lanes that have returned come back for the sweep.
      op.attributes.flags &= ~flag::Awaits;
    });
    for (Value* buffer : function_.parametersOfKind(Role::Primal))
      if (shadows_.isShadowed(buffer)) shadows_.set(buffer, shadowOf(buffer));
    Parameters toClear;
    std::vector<InputGradient> inputs = startGradients(toZero, toClear);

    std::vector<Op*> sharedArrays = collect(kernel, Opcode::Shared);
    shadows_.emitPointers(kernel);
    clearStaleShadowPointers();
    zeroSharedShadows(sharedArrays);
    Builder end = Builder::atEnd(kernel).at(launch_.location);
    for (auto [scalar, adjoint] : appendSweep(kernel, context_)) {
      if (!scalar->isArgument()) internalError("an active value is computed on the host");
      if (adjoint->type() == Type::F32) adjoint = end.cast(Opcode::FloatCast, adjoint, Type::F64);
      end.emit(Opcode::AtomicAdd, {derivativeOf(scalar), adjoint}, flag::Gradient);
    }
    for (Op* tile : replay_.restoreTiles().finish()) {
      Builder start = Builder::after(*tile);
      zeroTogether(start, *tile);
      start.create(Opcode::Barrier, {});
    }
    replay_.confineEffects();
    pass::run("merge-additions", mergeAdditions, function_, record_, request_.isForCheckpoints);
    scheduleInputGradients(launch_, inputs, record_);
    return toClear;
  }

 private:
  std::vector<Op*> accessesTo(const Value* buffer) const {
    std::vector<Op*> found = accesses_;
    std::erase_if(found, [&](const Op* op) { return !pointsTo_.of(op->operand(0)).contains(buffer); });
    return found;
  }

  /// Whether the sweep will do nothing to the gradient of a buffer but add to it, through pointers of its own.
  bool isPlainInput(const Value* buffer) const {
    auto loadsJustIt = [&](const Op* op) { return op->is(Opcode::Load) && pointsTo_.of(op->operand(0)).single(); };
    return contains(request_.inputs, buffer->index()) && shadows_.isShadowed(buffer) &&
           std::ranges::all_of(rewrite::accessesTo(buffer, launch_.region(), pointsTo_), loadsJustIt);
  }

  /// Clears the gradients that are to be overwritten, but for those of plain inputs, which it returns.
  std::vector<InputGradient> startGradients(const Parameters& toZero, Parameters& toClear) const {
    std::vector<InputGradient> inputs;
    for (unsigned index : request_.inputs) {
      Value *input = function_.parameter(index), *gradient = derivativeOf(input);
      bool overwrites = request_.overwrites && !contains(request_.outputs, index);
      GradientStart start = overwrites || contains(toZero, index) ? GradientStart::Garbage : GradientStart::Sum;
      if (input->type() != Type::Ptr) {
        if (overwrites && request_.sparesExtents) toClear.push_back(index);
      } else if (isPlainInput(input)) {
        if (overwrites && request_.sparesExtents && schedule::areFixedReads(launch_, accessesTo(input)))
          start = GradientStart::GarbageWhereRead;
        inputs.push_back({input, gradient, start, accessesTo(input)});
      } else if (start == GradientStart::Garbage) {
        Builder host(launch_);
        host.create(Opcode::Fill, {gradient, host.zero(Type::I8), host.emit(Opcode::Extent, {input})});
      }
    }
    return inputs;
  }

  /// The memory in which the sweep works on a buffer's adjoints.
  Value* shadowOf(Value* buffer) {
    if (isPlainInput(buffer)) return derivativeOf(buffer);
    rewrite::Ownership& ownership = context_.ownership[buffer] =
        rewrite::emitOwnershipTests(launch_, buffer, pointsTo_);
    Value* never = function_.boolean(false);
    Value* isTouchedOnce = std::exchange(ownership.isTouchedOnce, never);
    if (ownership.isExclusive->op() && ownership.isExclusive->name.empty())
      ownership.isExclusive->name = "owns_" + buffer->name;
    Value* given = derivativeOf(buffer);
    if (!given) return zerosLike(buffer);
    if (std::ranges::count(request_.inputs, buffer->index()) != 0) return given;

    // A cotangent must stay as it is. The sweep can use it in place if it has nothing to add or to clear.
    if (std::ranges::all_of(accessesTo(buffer), &Op::isAtomic)) return given;
    if (std::ranges::count(accessesTo(buffer), Opcode::Load, &Op::opcode) == 0 && !shadows_.holdsPointers(buffer)) {
      ownership.isTouchedOnce = isTouchedOnce;
      if (request_.sparesExtents && allocateMarks(buffer, isTouchedOnce)) return given;
    }
    Value* shadow =
        Builder(launch_).select(ownership.isTouchedOnce, given, copyOf(launch_, given, ownership.isTouchedOnce));
    shadow->name = given->name;
    return shadow;
  }

  /// Unlike a copy of the cotangent, marks may be larger than the buffer, so a bound on the indices is enough for them.
  bool allocateMarks(Value* buffer, Value* areSpared) {
    std::set<Type> stored;
    for (const Op* op : accessesTo(buffer)) {
      if (!op->is(Opcode::Store)) return false;
      if (!activity_.touchesActive(*op)) continue;
      stored.insert(accessedType(*op));
      if (stored.size() > 1 || byteSize(*stored.begin()) < 4 || op->attributes.align % 4 != 0) return false;
    }
    std::optional<rewrite::Reach> reach = rewrite::emitReach(launch_, buffer, pointsTo_);
    if (!reach) return false;
    Builder host(launch_);
    host.ifThen(host.emit(Opcode::Not, {host.emit(Opcode::Or, {areSpared, reach->isValid})}),
                [&](const Builder& invalid) {
                  invalid.create(Opcode::Fail, {}, {}, {.text = "The indices into " + buffer->name + " may overflow."});
                });
    Value* bytes = host.select(areSpared, host.zero(Type::I64), reach->bytes);
    bytes->name = "taken_bytes";
    Value* marks = host.create(Opcode::Alloc, {bytes}, {Type::Ptr}, {.flags = flag::Zeroed}).result();
    marks->name = "taken_" + buffer->name;
    Builder::after(launch_).create(Opcode::Free, {marks});
    context_.marks[buffer] = host.ptrAdd(marks, host.select(areSpared, host.zero(Type::I64), reach->before), 1);
    return true;
  }

  /// Where a float overwrites a pointer, as in a union, the shadow pointer must not be taken for its adjoint.
  void clearStaleShadowPointers() const {
    std::vector<Op*> pointerStores = accesses_;
    std::erase_if(pointerStores, [](const Op* op) { return !op->is(Opcode::Store) || accessedType(*op) != Type::Ptr; });
    for (Op* op : accesses_) {
      if (!op->is(Opcode::Store) || op->operand(1)->type() == Type::Ptr || !activity_.touchesActive(*op)) continue;
      if (std::ranges::none_of(pointerStores, [&](const Op* other) { return pointsTo_.mayOverlap(*op, *other); }))
        continue;
      Builder at = shadows_.whereShadowed(Builder::after(*op), op->operand(0));
      at.store(shadows_.of(op->operand(0)), at.zero(op->operand(1)->type()));
    }
  }

  /// As late as possible, so that a shadow can take the place of an array that only the replay needs.
  void zeroSharedShadows(const std::vector<Op*>& arrays) const {
    bool isPending = false;
    Builder end = Builder::atEnd(launch_.region());
    for (const Op* array : arrays) {
      if (!shadows_.isShadowed(array->result())) continue;
      Value* shadow = shadows_.of(array->result());
      bool isUsedInReplay = shadows_.holdsPointers(array->result());
      Builder at = (isUsedInReplay ? Builder::after(*shadow->op()) : end).at(array->location);
      shadow->op()->setOperand(0, inWholeWords(Builder(*shadow->op()), array->operand(0)));
      zeroTogether(at, *shadow->op());
      if (isUsedInReplay) at.create(Opcode::Barrier, {});
      isPending |= !isUsedInReplay;
    }
    if (isPending) end.at(launch_.location).create(Opcode::Barrier, {});
  }

  Function& function_;
  const Request& request_;
  Op& launch_;
  analysis::PointsTo pointsTo_;
  Activity activity_;
  Shadows shadows_;
  Replay replay_;
  SweepRecord record_;
  SweepContext context_;
  std::vector<Op*> accesses_;  ///< Those of the forward kernel.
};

}  // namespace

Parameters reverseLaunch(Function& function, const Request& request, bool readsBack, const Parameters& toZero) {
  return BackwardBuilder(function, request).build(readsBack, toZero);
}

}  // namespace unweave::autodiff
