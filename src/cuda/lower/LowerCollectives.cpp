// On a GPU a collective waits for every living lane that its mask names, wherever that lane is. So each region that
// holds a collective learns which lanes are present in it, from a ballot ahead of the branch or the iteration:
//
//   if c { shuffle mask, v }      =>      lanes = ballot outer, c
//                                         if c { shuffle mask & lanes, v }
//
// With the participants known, the rest is made of plain shuffles. The transpose of a shuffle by a common distance is
// the opposite shuffle. That of a broadcast sums a segment. For any other, each lane asks all the others in turn.
#include "cuda/lower/LowerCollectives.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Uniformity.h"
#include "cuda/lower/Warps.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

bool isWarpCollective(const Op& op) { return op.has(trait::Convergent) && !op.is(Barrier) && !op.is(BarrierCount); }

/// Whether the maximum steers a branch or a loop in which threads meet.
bool keepsThreadsTogether(const Op& maximum) {
  auto meets = [](const Op& op) { return op.has(trait::Convergent) && !op.is(InStepMax); };
  Values pending = {maximum.result()};
  std::unordered_set<const Op*> seen;
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    for (const Op* user : value->users()) {
      if (user->is(Yield)) user = user->parentOp();
      if (!seen.insert(user).second) continue;
      if (analysis::isOrHolds(*user, meets)) return true;
      if (user->is(Store) && user->operand(1) == value && !collect(maximum.function().body(), meets).empty())
        return true;
      std::ranges::copy_if(user->results(), std::back_inserter(pending), isInteger, &Value::type);
    }
  }
  return false;
}

/// Each thread counts down from its own count, and so has no iterations to sit out.
void dropMaximum(Op& maximum) {
  Value* count = maximum.operand(0);
  maximum.replaceWith({count});
  for (Op* test : std::vector(count->users())) {
    const Op* step = test->is(SLt) && test->operand(1) == count ? test->operand(0)->definedBy(Add) : nullptr;
    auto counter = step ? analysis::inductionOf(step->operand(0)) : std::nullopt;
    if (counter && !counter->mayWrap && counter->step->is(-1) && counter->scale == 1 &&
        counter->carried.initial() == count && counter->carried.next() == step->result())
      test->result()->replaceUsesWith(test->function().boolean(true));
  }
}

/// The lanes in a region. Those that do not exist may be named in a mask, which can then stay a constant.
struct Presence {
  Value* exactly;
  Value* mask;
};

/// Builds the collectives that a GPU lacks, among the `lanes` that take part.
class Group {
 public:
  Group(const Builder& at, Value* lanes, Value* mask) : at_(at), lanes_(at_, lanes), mask_(mask), lane_(laneOf(at_)) {}

  Value* maximum(Value* value) const {
    Value* first = shuffle(at_, value, highest(lanes_));
    Op& loop = at_.createLoop(at_.boolean(true));
    Carried most = addCarried(loop, first);
    Builder body = Builder::atEnd(loop.region());
    Expr above(body, body.emit(Ballot, {mask_, body.emit(SLt, {most.argument(), value})}));
    Value* isOpen = above.apply(Ne, 0);
    most.setNext(body.ifElse(
        isOpen, [&](const Builder& then) { return Values{shuffle(then, value, highest({then, above}))}; },
        [&](const Builder&) { return Values{most.argument()}; })[0]);
    loop.region().yield().setOperand(0, isOpen);
    most.argument()->name = "longest";
    return most.result();
  }

  Value* transpose(const Op& op, bool isSelectorUniform) const {
    Value* value = op.operand(1);
    Expr selector = lane_.with(op.operand(2)) & lane_.like(kWarpSize - 1), width = lane_.with(op.operand(3));
    if (!isSelectorUniform) return gather(value, sourceLane(op.opcode(), selector, width));
    if (op.is(ShuffleIndex)) return transposeBroadcast(value, selector, width);

    Expr place = lane_ & (width - 1), zero = lane_.with(at_.zero(value->type()));
    Expr fitsAbove = place + selector < width, fitsBelow = selector <= place;
    Expr reader = op.is(ShuffleXor)  ? lane_.apply(Xor, selector)
                  : op.is(ShuffleUp) ? lane_ + selector
                                     : lane_ - selector;
    Expr isRead = op.is(ShuffleUp) ? fitsAbove : fitsBelow, readsAnother = op.is(ShuffleUp) ? fitsBelow : fitsAbove;
    if (op.is(ShuffleXor)) {
      Expr always = lane_.with(at_.boolean(true));
      isRead = width.value()->is(kWarpSize) ? always : lane_ <= (reader | (width - 1));
      readsAnother = width.value()->is(kWarpSize) ? always : reader <= (lane_ | (width - 1));
    }
    Opcode opposite = op.is(ShuffleUp) ? ShuffleDown : op.is(ShuffleDown) ? ShuffleUp : ShuffleXor;
    Expr received = lane_.with(at_.emit(opposite, {mask_, value, op.operand(2), lane_.like(kWarpSize)}));
    received = select(isRead & has(reader), received, zero);
    return readsAnother.value()->is(1) ? received : received + select(readsAnother, zero, zero.with(value));
  }

 private:
  static Expr highest(Expr lanes) { return kWarpSize - 1 - lanes.apply(LeadingZeros); }

  Value* shuffle(const Builder& at, Value* value, Value* lane) const {
    return at.emit(ShuffleIndex, {mask_, value, lane, at.integer(Type::I32, kWarpSize)});
  }

  Expr has(Expr lane) const {
    if (lanes_.value()->is(-1)) return lane.with(at_.boolean(true));
    return (lanes_.apply(LShr, lane.value()->definedBy(Xor) ? lane : lane & lane.like(kWarpSize - 1)) & lane.like(1))
        .apply(Ne, 0);
  }

  /// The lane that this one reads.
  Expr sourceLane(Opcode opcode, Expr selector, Expr width) const {
    Expr first = lane_ & -width, last = lane_ | (width - 1);
    switch (opcode) {
      case ShuffleIndex: return first | (selector & (width - 1));
      case ShuffleUp: return select(first + selector <= lane_, lane_ - selector, lane_);
      case ShuffleDown: return select(lane_ + selector <= last, lane_ + selector, lane_);
      default: return select(lane_.apply(Xor, selector) <= last, lane_.apply(Xor, selector), lane_);
    }
  }

  /// The sum of `value` over the lanes whose `source` is this one, or over all if there is no source.
  Value* gather(Value* value, Value* source) const {
    Op& loop = at_.createLoop(lanes_.apply(Ne, 0));
    Carried left = addCarried(loop, lanes_), sum = addCarried(loop, at_.zero(value->type()));
    left.argument()->name = "unasked";
    Builder body = Builder::atEnd(loop.region());
    Expr unasked(body, left.argument()), other = highest(unasked), total = unasked.with(sum.argument());
    other.value()->name = "other";
    Expr more = total + total.with(shuffle(body, value, other));
    sum.setNext(source ? select(other.with(shuffle(body, source, other)).equals(lane_), more, total) : more);
    Expr rest = unasked.apply(Xor, other.like(1).apply(Shl, other));
    left.setNext(rest);
    loop.region().yield().setOperand(0, rest.apply(Ne, 0));
    return sum.result();
  }

  Value* transposeBroadcast(Value* value, Expr selector, Expr width) const {
    Expr segment = lane_.like(-1);
    if (!width.value()->is(kWarpSize)) segment = segment.apply(LShr, kWarpSize - width).apply(Shl, lane_ & -width);
    Expr members = lanes_ & segment;
    Value* total = at_.ifElse(
        members.equals(segment),
        [&](const Builder& whole) { return Values{sumOverSegment(whole, segment, value, width)}; },
        [&](const Builder& part) { return Values{Group(part, members, members).gather(value, nullptr)}; })[0];
    return at_.select((lane_.apply(Xor, selector) & (width - 1)).equals(0), total, at_.zero(value->type()));
  }

  Builder at_;
  Expr lanes_;
  Value* mask_;
  Expr lane_;
};

class Lowering {
 public:
  explicit Lowering(const Function& kernel) : uniformity_(kernel, analysis::Uniformity::Group::InStep) {}

  void lower(const Region& region, Presence present) {
    for (Op* op : region.ops()) {
      if (isWarpCollective(*op)) {
        lowerCollective(*op, present);
      } else if (analysis::isOrHolds(*op, isWarpCollective)) {
        op->is(If) ? lowerIf(*op, present) : lowerLoop(*op, present);
      }
    }
  }

  /// Until now the operations have kept their results, of which the analysis knows.
  void finish() {
    for (auto [op, replacement] : replacements_) op->result()->replaceUsesWith(replacement);
    for (auto [op, replacement] : replacements_) op->erase();
  }

 private:
  static Presence named(Value* lanes) {
    lanes->name = "lanes";
    return {lanes, lanes};
  }

  void lowerIf(Op& branch, Presence present) {
    std::array<Presence, 2> sides = {present, present};
    Builder at(branch);
    const Op* test = branch.operand(0)->definedBy(Eq);
    if (test && test->operand(0)->definedBy(ActiveMask) && test->operand(1)->is(-1) &&
        &test->operand(0)->op()->parent() == &branch.parent()) {
      sides[0] = {test->operand(1), test->operand(1)};
    } else if (!uniformity_.hasUniformCondition(branch)) {
      Value* taken = at.emit(Ballot, {present.mask, branch.operand(0)});
      sides = {named(taken), named(at.emit(Xor, {present.exactly, taken}))};
    }
    for (unsigned side : {0, 1}) lower(branch.region(side), sides[side]);
  }

  void lowerLoop(Op& loop, Presence present) {
    if (uniformity_.hasUniformCondition(loop)) return lower(loop.region(), present);
    Value* first =
        loop.operand(0)->is(1) ? present.exactly : Builder(loop).emit(Ballot, {present.mask, loop.operand(0)});
    Carried lanes = addCarried(loop, first);
    lower(loop.region(), named(lanes.argument()));
    lanes.setNext(Builder::atEnd(loop.region()).emit(Ballot, {lanes.argument(), loop.region().yield().operand(0)}));
  }

  void lowerCollective(Op& op, Presence present) {
    Builder at(op);
    auto among = [&](Value* lanes) { return op.operand(0)->is(-1) ? lanes : at.emit(And, {op.operand(0), lanes}); };
    if (op.is(ActiveMask)) {
      replacements_.emplace_back(&op, present.exactly);
    } else if (op.is(InStepMax)) {
      replacements_.emplace_back(&op, Group(at, present.exactly, present.mask).maximum(op.operand(0)));
    } else if (op.hasFlag(flag::Transposed)) {
      bool isUniform = uniformity_.isUniform(op.operand(2)) && uniformity_.isUniform(op.operand(3));
      replacements_.emplace_back(&op, Group(at, among(present.exactly), among(present.mask)).transpose(op, isUniform));
    } else {
      op.setOperand(0, among(present.mask));
    }
  }

  analysis::Uniformity uniformity_;
  std::vector<std::pair<Op*, Value*>> replacements_;
};

/// Dead code elimination leaves collectives alone, but these were added only in case they were needed.
void eraseUnusedBallots(const Region& region) {
  std::vector<Op*> ballots = collect(region, Ballot);
  for (auto ballot = ballots.rbegin(); ballot != ballots.rend(); ++ballot)
    if ((*ballot)->result()->isUnused()) (*ballot)->erase();
}

}  // namespace

void lowerCollectives(Function& kernel) {
  for (Op* maximum : collect(kernel.body(), InStepMax))
    if (!keepsThreadsTogether(*maximum)) dropMaximum(*maximum);
  if (collect(kernel.body(), isWarpCollective).empty()) return;

  Lowering lowering(kernel);
  Value* all = kernel.integer(Type::I32, -1);
  const auto& block = kernel.blockShape;
  bool hasWholeWarps = block && (*block)[0] * (*block)[1] * (*block)[2] % kWarpSize == 0;
  Op& start = Builder::atStart(kernel.body()).at({}).create(Ballot, {all, kernel.boolean(true)}, {Type::I32});
  start.result()->name = "warp_lanes";
  lowering.lower(kernel.body(), {hasWholeWarps ? all : start.result(), all});
  lowering.finish();
  eraseUnusedBallots(kernel.body());
}

}  // namespace unweave::cuda
