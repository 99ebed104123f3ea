// The members of a group that lie in one warp are a part, and combine by shuffles. The parts then meet in shared
// memory. Where warps cut groups unevenly, each thread is a part by itself.
#include "transform/finish/GroupCode.h"

#include <cmath>

#include "analysis/control/Groups.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Expr.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;
using analysis::Grouping, analysis::TieRule;

namespace {

/// Up to this many parts are read one by one, without a loop.
constexpr int64_t kFewParts = 8;

/// The size of the block counts as the largest that it may be.
Grouping groupingOf(const Op& op) {
  auto number = [](const Value* value) { return value->isConstant() ? value->asInteger() : kMostThreadsInBlock; };
  return {static_cast<unsigned>(number(op.operand(0))), static_cast<unsigned>(number(op.operand(1)))};
}

Expr over(Expr x, unsigned divisor) { return divisor == 1 ? x : x.apply(UDiv, divisor); }
Expr modulo(Expr x, unsigned divisor) { return divisor == 1 ? x.like(0) : x.apply(URem, divisor); }

/// for (i = begin; i < end; ++i) state = body(i, state)
Values iterate(const Builder& at, Value* begin, Value* end, Values state,
               const std::function<Values(const Builder&, Expr, const Values&)>& body) {
  if (begin->isConstant() && end->isConstant() && end->asInteger() - begin->asInteger() <= kFewParts) {
    for (int64_t i = begin->asInteger(); i < end->asInteger(); ++i)
      state = body(at, Expr(at, at.integer(Type::I32, i)), state);
    return state;
  }
  Values results;
  at.forRange(begin, end, at.integer(Type::I32, 1), [&](const Builder& inside, Value* i) {
    std::vector<Carried> slots;
    for (Value*& value : state) value = slots.emplace_back(addCarried(*inside.position().parentOp(), value)).argument();
    Values next = body(inside, Expr(inside, i), state);
    for (size_t k = 0; k < slots.size(); ++k) {
      slots[k].setNext(next[k]);
      results.push_back(slots[k].result());
    }
  });
  return results;
}

/// Where a thread stands in its group. An item is one float, or the two of an affine map.
class Group {
 public:
  explicit Group(Op& op)
      : op_(&op), type_(op.result()->type()), grouping_(groupingOf(op)), thread_(Builder(op).linearIndex(ThreadIdx)) {
    if (auto block = analysis::fixedBlockOf(*analysis::launchAround(op)))
      threads_ = (*block)[0] * (*block)[1] * (*block)[2];
    if (!grouping_.needsBarriers()) {
      lanes_ = grouping_.size;
    } else if (kWarpSize % grouping_.step == 0 && grouping_.span() % kWarpSize == 0) {
      lanes_ = kWarpSize / grouping_.step;
    }
  }

  SecondHalf reduce() const {
    Builder at(*op_);
    Value* part = butterfly(at, op_->operand(2), lanes_, grouping_.step);
    if (!grouping_.needsBarriers()) return [*this, part](const Builder& then) { return padded(then, part); };
    Values arrays = publish(at, laneInPart(at).equals(0), {part});
    return [*this, arrays](const Builder& then) { return padded(then, combineParts(then, arrays)); };
  }

  SecondHalf broadcast() const {
    Builder at(*op_);
    auto holder = static_cast<unsigned>(op_->attributes.place);
    if (!grouping_.needsBarriers()) {
      Expr lane = modulo(thread(at), grouping_.step) + holder * grouping_.step;
      Value* value = shuffle(at, ShuffleIndex, op_->operand(2), lane, grouping_.span());
      return [value](const Builder&) { return value; };
    }
    Value* array = declare(type_, (threads_ + grouping_.size - 1) / grouping_.size, "broadcast");
    Value* cell = element(at, array, run(at) * grouping_.step + modulo(thread(at), grouping_.step));
    at.ifThen(placeOf(thread(at)).equals(holder), [&](const Builder& one) { one.store(cell, op_->operand(2)); });
    return [cell, type = type_](const Builder& then) { return then.load(type, cell); };
  }

  SecondHalf scan() const {
    Builder at(*op_);
    bool isBackward = op_->hasFlag(flag::Transposed);
    Expr lane = isBackward ? (lanes_ - 1) - laneInPart(at) : laneInPart(at);
    auto earlierBy = [&](unsigned distance, Values item) {
      for (Value*& value : item)
        value = shuffle(at, isBackward ? ShuffleDown : ShuffleUp, value, lane.like(distance * grouping_.step));
      return item;
    };
    Values inclusive(op_->operands().begin() + 2, op_->operands().end());
    for (unsigned distance = 1; distance < lanes_; distance *= 2)
      inclusive = choose(at, lane >= distance, combine(at, earlierBy(distance, inclusive), inclusive), inclusive);
    Values own = inclusive;
    if (op_->hasFlag(flag::Exclusive))
      own = lanes_ == 1 ? identity() : choose(at, lane.equals(0), identity(), earlierBy(1, inclusive));
    if (!grouping_.needsBarriers()) return [own](const Builder&) { return own.back(); };

    Values arrays = publish(at, lane.equals(lanes_ - 1), inclusive);
    return [*this, arrays, own, isBackward](const Builder& then) {
      Expr part = over(placeOf(thread(then)), lanes_), last = part.with(parts(then)) - 1;
      auto append = [&](const Builder& inside, Expr i, const Values& before) {
        return combine(inside, before, read(inside, arrays, isBackward ? i.with(last) - i : i));
      };
      return combine(then, iterate(then, part.like(0), isBackward ? last - part : part, identity(), append), own)
          .back();
    };
  }

  /// A winner's slope is halved at each node on its way up the tree whose other side holds a winner too. It finds those
  /// nodes by going over the other winners, of which there are mostly none.
  SecondHalf share() const {
    Builder at(*op_);
    Value* wins = at.emit(FEq, {op_->operand(2), op_->operand(3)});
    Value* winners = at.emit(Ballot, {at.integer(Type::I32, -1), wins});
    Value* array = nullptr;
    if (grouping_.needsBarriers()) {
      array = declare(Type::I32, (threads_ + kWarpSize - 1) / kWarpSize, "winners");
      Value* cell = element(at, array, over(thread(at), kWarpSize));
      at.ifThen(modulo(thread(at), kWarpSize).equals(0), [&](const Builder& first) { first.store(cell, winners); });
    }
    return [*this, wins, winners, array](const Builder& then) {
      auto ofWinner = [&](const Builder& inside) { return Values{shareOfWinner(inside, winners, array)}; };
      return then.ifElse(wins, ofWinner, [&](const Builder& inside) { return Values{inside.zero(type_)}; })[0];
    };
  }

 private:
  Expr thread(const Builder& at) const { return {at, thread_}; }
  bool isWholeRun() const { return grouping_.span() >= threads_ || !op_->operand(0)->isConstant(); }
  /// The number of the run of size * step threads.
  Expr runOf(Expr thread) const { return isWholeRun() ? thread.like(0) : over(thread, grouping_.span()); }
  Expr run(const Builder& at) const { return runOf(thread(at)); }
  Expr placeOf(Expr thread) const {
    return over(isWholeRun() ? thread : modulo(thread, grouping_.span()), grouping_.step);
  }
  Expr laneInPart(const Builder& at) const { return modulo(over(thread(at), grouping_.step), lanes_); }
  Value* parts(const Builder& at) const {
    if (op_->operand(0)->isConstant()) return at.integer(Type::I32, grouping_.size / lanes_);
    return over({at, op_->operand(0)}, lanes_);
  }

  static Value* shuffle(const Builder& at, Opcode opcode, Value* value, Value* selector, unsigned width = kWarpSize) {
    return at.emit(opcode, {at.integer(Type::I32, -1), value, selector, at.integer(Type::I32, width)});
  }

  static Values choose(const Builder& at, Value* condition, Values ifTrue, const Values& ifFalse) {
    for (size_t i = 0; i < ifTrue.size(); ++i) ifTrue[i] = at.select(condition, ifTrue[i], ifFalse[i]);
    return ifTrue;
  }

  Values identity() const {
    auto number = [&](double value) { return op_->function().number(type_, value); };
    if (op_->is(ScanAffine)) return {number(1), number(0)};
    // It loses to every number.
    if (analysis::isExtremumOfGroup(*op_)) return {number(NAN)};
    return {number(op_->is(ReduceMul) || op_->is(ScanMul))};
  }

  /// Only derivatives depend on these products, so a zero wins.
  Values combine(const Builder& at, const Values& earlier, const Values& later) const {
    switch (op_->opcode()) {
      case ScanAffine: {
        Value* factor = at.emit(ZeroWinsMul, {later[0], earlier[0]});
        return {factor, at.emit(FAdd, {at.emit(ZeroWinsMul, {later[0], earlier[1]}), later[1]})};
      }
      case ReduceMul:
      case ScanMul: return {at.emit(ZeroWinsMul, {earlier[0], later[0]})};
      case ReduceMin: return {at.emit(FMin, {earlier[0], later[0]})};
      case ReduceMax: return {at.emit(FMax, {earlier[0], later[0]})};
      default: return {at.emit(FAdd, {earlier[0], later[0]})};
    }
  }

  Value* butterfly(const Builder& at, Value* value, unsigned lanes, unsigned step) const {
    for (unsigned distance = lanes / 2; distance != 0; distance /= 2)
      value = combine(at, {value}, {shuffle(at, ShuffleXor, value, at.integer(Type::I32, distance * step))})[0];
    return value;
  }

  Expr warpsInGroup(const Builder& at) const {
    unsigned width = TieRule::placesInWarp(grouping_.step);
    return over(Expr(at, op_->operand(0)) + (width - 1), width);
  }

  Value* padded(const Builder& at, Value* result) const {
    TieRule rule = TieRule::of(op_->attributes);
    if (rule.paddedTo == 0) return result;
    Value* withPad = combine(at, {result}, {at.function().constant(type_, rule.pad)})[0];
    if (rule.acrossWarps == TieRule::Serial) return withPad;
    return at.select(warpsInGroup(at) < rule.paddedTo, withPad, result);
  }

  Value* declare(Type type, int64_t count, std::string name) const {
    Builder top = Builder::atStart(analysis::launchAround(*op_)->region()).at(op_->location);
    int64_t size = byteSize(type);
    Op& array =
        top.create(Shared, {top.integer(Type::I64, count * size)}, {Type::Ptr}, {.stride = size, .align = size});
    array.result()->name = std::move(name);
    return array.result();
  }

  static Value* element(const Builder& at, Value* array, Value* index) {
    return at.ptrAdd(array, index, array->op()->attributes.stride);
  }

  /// Gives an array for each float of the part's item.
  Values publish(const Builder& at, Value* isWriter, const Values& item) const {
    Values arrays;
    while (arrays.size() < item.size()) arrays.push_back(declare(type_, threads_ / lanes_, "parts"));
    Expr slot = over(thread(at), lanes_ * grouping_.step) * grouping_.step + modulo(thread(at), grouping_.step);
    at.ifThen(isWriter, [&](const Builder& writer) {
      for (size_t i = 0; i < item.size(); ++i) writer.store(element(writer, arrays[i], slot), item[i]);
    });
    return arrays;
  }

  Values read(const Builder& at, Values arrays, Value* part) const {
    unsigned parts = grouping_.size / lanes_;
    Expr first = run(at) * parts;
    Expr slot = (first + first.with(part)) * grouping_.step + modulo(thread(at), grouping_.step);
    for (Value*& array : arrays) array = at.load(type_, element(at, array, slot));
    return arrays;
  }

  Value* combineParts(const Builder& at, const Values& arrays) const {
    Expr count(at, parts(at));
    if (lanes_ == kWarpSize && grouping_.size > kFewParts * lanes_) {
      Expr lane = laneInPart(at);
      Values part = at.ifElse(
          lane < count, [&](const Builder& inside) { return read(inside, arrays, lane); },
          [&](const Builder&) { return identity(); });
      return butterfly(at, part[0], kWarpSize, 1);
    }
    auto append = [&](const Builder& inside, Expr i, const Values& before) {
      return combine(inside, before, read(inside, arrays, i));
    };
    return iterate(at, count.like(1), count, read(at, arrays, count.like(0)), append)[0];
  }

  /// One bit for the node of a stage at which two different places meet.
  static Expr nodeBetween(TieRule::Order order, Expr a, Expr b) {
    Expr one = a.like(1), apart = a.apply(Xor, b);
    if (order == TieRule::Halving) return apart & -apart;
    return one.apply(Shl, order == TieRule::Serial ? a.apply(UMax, b) : apart.apply(LeadingZeros));
  }

  /// Adds the node at which this thread meets another to the nodes of the two stages: in a warp, and across warps.
  Values noteWinner(const Builder& at, Expr other, const Values& nodes) const {
    TieRule rule = TieRule::of(op_->attributes);
    unsigned width = TieRule::placesInWarp(grouping_.step);
    Expr own = thread(at), a = placeOf(own), b = placeOf(other);
    Expr isRival = runOf(own).equals(runOf(other)) & modulo(own, grouping_.step).equals(modulo(other, grouping_.step));
    Expr inWarp = modulo(a, width).apply(Ne, modulo(b, width)), across = over(a, width).apply(Ne, over(b, width));
    // Those that the second stage keeps apart meet there.
    if (rule.startsAcrossWarps) {
      across = across & !inWarp;
    } else {
      inWarp = inWarp & !across;
    }
    auto add = [&](Value* known, Expr meets, Expr node) -> Value* {
      return node.with(known) | select(isRival & meets, node, node.like(0));
    };
    return {add(nodes[0], inWarp, nodeBetween(rule.inWarp, modulo(a, width), modulo(b, width))),
            add(nodes[1], across, nodeBetween(rule.acrossWarps, over(a, width), over(b, width)))};
  }

  Values noteWinners(const Builder& at, Expr warp, Value* winners, const Values& nodes) const {
    Expr own = select(warp.equals(over(thread(at), kWarpSize)), warp.like(1), warp.like(0));
    Expr others = warp.with(winners) & !own.apply(Shl, modulo(thread(at), kWarpSize));
    Op& loop = at.createLoop(others.apply(Ne, 0));
    Carried left = addCarried(loop, others), inWarp = addCarried(loop, nodes[0]), across = addCarried(loop, nodes[1]);
    left.argument()->name = "tied";
    Builder body = Builder::atEnd(loop.region()).at(at.location);
    Expr tied(body, left.argument()), lane = kWarpSize - 1 - tied.apply(LeadingZeros);
    Values more = noteWinner(body, tied.with(warp) * kWarpSize + lane, {inWarp.argument(), across.argument()});
    Expr rest = tied.apply(Xor, tied.like(1).apply(Shl, lane));
    left.setNext(rest);
    inWarp.setNext(more[0]);
    across.setNext(more[1]);
    loop.region().yield().setOperand(0, rest.apply(Ne, 0));
    return {inWarp.result(), across.result()};
  }

  /// The nodes across warps at which this thread meets the padding.
  Value* nodesWithPad(const Builder& at, const TieRule& rule, Value* ownWarp) const {
    Expr warp(at, ownWarp);
    if (rule.acrossWarps == TieRule::Serial) return warp.like(1).apply(Shl, warp);
    auto note = [&](const Builder&, Expr spare, const Values& nodes) {
      return Values{spare.with(nodes[0]) | nodeBetween(rule.acrossWarps, spare.with(warp), spare)};
    };
    return iterate(at, warpsInGroup(at), warp.like(rule.paddedTo), {warp.like(0)}, note)[0];
  }

  /// The winners of each warp are in `array`, if there is one.
  Value* shareOfWinner(const Builder& at, Value* winners, Value* array) const {
    Expr none = thread(at).like(0), whole(at, at.number(type_, 1));
    Values nodes = {none, none};
    if (array) {
      Expr begin = run(at) * grouping_.span(), end = begin + begin.with(op_->operand(0)) * grouping_.step;
      nodes = iterate(at, over(begin, kWarpSize), over(end + (kWarpSize - 1), kWarpSize), nodes,
                      [&](const Builder& inside, Expr warp, const Values& known) {
                        return noteWinners(inside, warp, inside.load(Type::I32, element(inside, array, warp)), known);
                      });
    } else {
      nodes = noteWinners(at, over(thread(at), kWarpSize), winners, nodes);
    }
    if (TieRule rule = TieRule::of(op_->attributes); rule.paddedTo != 0) {
      Expr isPad = whole.with(op_->operand(3)).equals(whole.with(at.function().constant(type_, rule.pad)));
      Expr warp = over(placeOf(thread(at)), TieRule::placesInWarp(grouping_.step));
      Values more = at.ifElse(
          isPad, [&](const Builder& tie) { return Values{nodesWithPad(tie, rule, warp)}; },
          [&](const Builder&) { return Values{none}; });
      nodes[1] = none.with(nodes[1]) | none.with(more[0]);
      if (rule.isPadLiteral) whole = select(isPad & warp.equals(0), whole.like(0), whole);
    }
    auto twoToThe = [&](Value* bits) {
      Expr count = none.with(bits).apply(PopCount).cast(ZExt, Type::I64);
      return count.like(1).apply(Shl, count).cast(UToF, type_);
    };
    Expr inWarp = twoToThe(nodes[0]);
    return whole / (inWarp * twoToThe(nodes[1]));
  }

  Op* op_;
  Type type_;
  Grouping grouping_;
  Value* thread_;
  unsigned threads_ = kMostThreadsInBlock;  ///< In the block, at most.
  unsigned lanes_ = 1;                      ///< In a part.
};

}  // namespace

bool needsBarrier(const Op& op) { return groupingOf(op).needsBarriers(); }

SecondHalf emitFirstHalf(Op& op) {
  Group group(op);
  if (analysis::isShare(op)) return group.share();
  if (op.is(ScanAdd) || op.is(ScanMul) || op.is(ScanAffine)) return group.scan();
  return op.is(ReduceAdd) && op.hasFlag(flag::FromOne) ? group.broadcast() : group.reduce();
}

}  // namespace unweave::transform
