// Each value has a set of bits: one for each of the five bits of the lane that it may depend on, and one for the warp.
//
//   lane = threadIdx.x % 32                           all five bits of the lane
//   v    = partial[lane]                              the same
//   w    = v + __shfl_xor_sync(~0u, v, 16)            the lower four, since both lanes of a pair add the same two
//   values
//
// After five such steps no bit is left, and the whole block agrees.
#include "autodiff/residuals/Agreement.h"

#include <algorithm>
#include <bit>

#include "ir/Builder.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr int64_t kWarpSize = 32, kLaneBits = 5, kMostThreads = 1024;
constexpr unsigned kLane = 31, kWarp = 32, kThread = kLane | kWarp, kAssumesWarps = 64;

/// On a surrogate that joins the source's value to a reduction: all the threads of a group have the same bits.
constexpr flag::Set kSameInGroup = flag::Spare1;

const Value* withoutExtension(const Value* value) {
  return value->definedBy(SExt) || value->definedBy(ZExt) ? value->op()->operand(0) : value;
}

bool isCoordinate(const Value* value, Opcode opcode, int64_t axis) {
  const Op* op = withoutExtension(value)->definedBy(opcode);
  return op && op->attributes.axis == axis;
}

template <class First, class Second>
bool combines(const Value* value, Opcode opcode, First first, Second second) {
  const Op* op = withoutExtension(value)->definedBy(opcode);
  return op && ((first(op->operand(0)) && second(op->operand(1))) || (first(op->operand(1)) && second(op->operand(0))));
}

/// Whether it is the lane plus a multiple of 32 that the warp shares, and is not negative.
bool countsLanes(const Value* value) {
  auto isThread = [](const Value* v) { return isCoordinate(v, ThreadIdx, 0); };
  auto isRow = [](const Value* v) { return isCoordinate(v, BlockIdx, 0) || isCoordinate(v, ThreadIdx, 1); };
  auto isWidth = [](const Value* v) {
    return isCoordinate(v, BlockDim, 0) || (v->isConstant() && v->bits() <= kMostThreads && v->bits() % kWarpSize == 0);
  };
  auto isStartOfRow = [&](const Value* v) { return combines(v, Mul, isRow, isWidth); };
  return isThread(value) || combines(value, Add, isThread, isStartOfRow);
}

std::optional<ThreadCount> threadCountOf(const Value* value) {
  if (value->isConstant() && value->bits() >= 1 && value->bits() <= kMostThreads)
    return ThreadCount{value->asInteger()};
  if (const Op* extent = value->definedBy(BlockDim)) return ThreadCount{1, 1U << extent->attributes.axis};
  const Op* product = value->definedBy(Mul);
  if (!product) return std::nullopt;
  auto a = threadCountOf(product->operand(0)), b = threadCountOf(product->operand(1));
  if (!a || !b || (a->axes & b->axes) != 0 || a->factor * b->factor > kMostThreads) return std::nullopt;
  return ThreadCount{a->factor * b->factor, a->axes | b->axes};
}

}  // namespace

Agreement::Agreement(const Op& launch) : launch_(launch) {
  const Value* width = launch.operand(launch_operand::Block);
  mayHaveWholeWarps_ = !width->isConstant() || width->bits() % kWarpSize == 0;
  for (bool changed = true; changed;) {
    changed = false;
    auto include = [&](const Value* value, Dependence more) {
      Dependence& known = dependences_[value];
      changed |= (more & ~known) != 0;
      known |= more;
    };
    walk(launch.region(), [&](Op& op) {
      for (size_t i = 0; i < op.numResults(); ++i) {
        if (op.is(Loop)) include(op.region().argument(i), on(Carried{op, i}.initial()) | on(Carried{op, i}.next()));
        include(op.result(i), compute(op, i));
      }
    });
  }
}

Agreement::Dependence Agreement::on(const Value* value) const {
  auto found = dependences_.find(value);
  return found == dependences_.end() ? 0 : found->second;
}

Agreement::Dependence Agreement::onCondition(const Op& control) const {
  return on(control.operand(0)) | (control.is(Loop) ? on(control.region().yield().operand(0)) : 0);
}

Agreement::Dependence Agreement::around(const Op& op) const {
  Dependence dependence = 0;
  for (const Op* outer = op.parentOp(); outer != &launch_; outer = outer->parentOp()) dependence |= onCondition(*outer);
  return dependence;
}

Agreement::Dependence Agreement::compute(const Op& op, size_t result) const {
  if (op.isAtomic() || op.hasFlag(flag::Volatile) || op.is(Local)) return kThread;
  if (op.is(Loop)) return onCondition(op) | on(op.region().argument(result));
  if (op.is(If))
    return onCondition(op) | on(op.region(0).yield().operand(result)) | on(op.region(1).yield().operand(result));
  if (op.is(ThreadIdx)) {
    if (launch_.operand(launch_operand::Block + op.attributes.axis)->is(1)) return 0;
    return op.attributes.axis != 0 && mayHaveWholeWarps_ ? kWarp | kAssumesWarps : kThread;
  }
  if (op.is(Surrogate)) return on(op.operand(0));
  if (op.has(trait::Convergent)) return ofCollective(op);
  if (auto idiom = mayHaveWholeWarps_ ? ofWarpIdiom(op) : std::nullopt) return *idiom | kAssumesWarps;
  Dependence dependence = 0;
  for (const Value* operand : op.operands()) dependence |= on(operand);
  return dependence;
}

bool Agreement::meetsWholeWarp(const Op& collective) const {
  return mayHaveWholeWarps_ && collective.operand(0)->is(-1) && (around(collective) & kLane) == 0 &&
         !collective.hasFlag(flag::Transposed);
}

Agreement::Dependence Agreement::ofCollective(const Op& op) const {
  if (op.is(BarrierCount)) return 0;
  if ((op.info().shape != Shape::Shuffle && !op.is(Ballot)) || !meetsWholeWarp(op)) return kThread;
  Dependence moved = (on(op.operand(1)) & ~kLane) | kAssumesWarps;
  if (op.is(Ballot)) return moved;
  bool isBroadcast = op.is(ShuffleIndex) && op.operand(3)->is(kWarpSize);
  return moved | on(op.operand(2)) | on(op.operand(3)) | (isBroadcast ? 0 : kLane);
}

/// Of the number of a warp, the number of a lane, and a step of a butterfly.
std::optional<Agreement::Dependence> Agreement::ofWarpIdiom(const Op& op) const {
  if (!op.isPure() || op.operands().size() != 2) return std::nullopt;
  if (const Value* by = op.operand(1); by->isConstant() && isInteger(by->type()) && countsLanes(op.operand(0))) {
    int64_t number = by->asInteger();
    if ((op.is(UDiv) || op.is(SDiv)) && number > 0 && number % kWarpSize == 0) return kWarp;
    if ((op.is(LShr) || op.is(AShr)) && number >= kLaneBits) return kWarp;
    if (((op.is(URem) || op.is(SRem)) && number == kWarpSize) || (op.is(And) && number == kWarpSize - 1)) return kLane;
  }
  for (unsigned side = 0; side < 2 && op.has(trait::Commutative); ++side) {
    const Value* own = op.operand(side);
    const Op* other = op.operand(1 - side)->definedBy(ShuffleXor);
    if (!other || other->operand(1) != own || !meetsWholeWarp(*other)) continue;
    const Value *bit = other->operand(2), *width = other->operand(3);
    if (bit->isConstant() && width->isConstant() && std::has_single_bit(bit->bits()) &&
        std::has_single_bit(width->bits()) && bit->bits() < width->bits() && width->bits() <= kWarpSize)
      return on(own) & ~static_cast<Dependence>(bit->bits());
  }
  return std::nullopt;
}

std::optional<ThreadGroup> Agreement::groupOfReduction(const Op& surrogate) const {
  if (!surrogate.is(Surrogate) || !surrogate.hasFlag(kSameInGroup)) return std::nullopt;
  const Op* reduction = surrogate.operand(1)->op();
  if (!reduction ||
      !(reduction->is(ReduceAdd) || reduction->is(ReduceMul) || reduction->is(ReduceMin) || reduction->is(ReduceMax)))
    return std::nullopt;
  auto size = threadCountOf(reduction->operand(0)), step = threadCountOf(reduction->operand(1));
  return size && step ? std::optional(ThreadGroup{*size, *step}) : std::nullopt;
}

SharedBy Agreement::sharedBy(Dependence dependence, const Op& place) const {
  if ((dependence & 1) != 0) return {};
  Dependence ignored = (dependence & kThread) == 0 ? kThread : (1U << std::countr_zero(dependence)) - 1;
  ThreadCount size = ignored == kThread ? ThreadCount::wholeBlock() : ThreadCount{ignored + 1};
  bool isComputedByAll = (around(place) & ignored) == 0;
  return {{size}, isComputedByAll, ((dependence | (isComputedByAll ? around(place) : 0)) & kAssumesWarps) != 0};
}

SharedBy Agreement::of(const Value* value) const {
  const Op& op = *value->op();
  std::optional<ThreadGroup> group = (on(value) & kThread) == 0 ? std::nullopt : groupOfReduction(op);
  if (!group) return sharedBy(on(value), op);
  return {*group, &op.parent() == op.operand(1)->region()};
}

SharedBy Agreement::ofTripCount(const Op& loop) const { return sharedBy(onCondition(loop), loop); }

}  // namespace unweave::autodiff
