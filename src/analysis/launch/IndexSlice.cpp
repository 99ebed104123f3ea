#include "analysis/launch/IndexSlice.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "analysis/control/Slice.h"
#include "analysis/index/ConstantBounds.h"
#include "analysis/memory/PointsTo.h"
#include "ir/Evaluate.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;
using Kind = IndexSlice::Node::Kind;

namespace {

constexpr std::array kCoordinates = {ThreadIdx, BlockIdx, BlockDim, GridDim};
constexpr unsigned kDeepestBound = 4;

using ValueSet = std::unordered_set<const Value*>;

/// Whether a bound on a float is one on some of these, as a bound on `fminf(x, y)` is on x.
bool boundsAny(const Value* value, const ValueSet& values, unsigned depth = kDeepestBound) {
  if (value->isLiteral()) return false;
  if (values.contains(value)) return true;
  const Op* op = value->op();
  if (depth == 0 || !op || !(op->is(FMin) || op->is(FMax) || op->is(FAbs))) return false;
  return std::ranges::any_of(op->operands(), [&](const Value* part) { return boundsAny(part, values, depth - 1); });
}

/// Pointers stand for offsets here, so they cannot be compared or cast. A test of floats is left open unless it bounds
/// one that is `converted` to an index, since it would make each new rate or threshold a new launch.
bool isComputable(const Op& op, const ValueSet& converted) {
  if (!isEvaluable(op) || op.has(trait::Library)) return false;
  if (op.info().shape == Shape::FloatCompare)
    return boundsAny(op.operand(0), converted) || boundsAny(op.operand(1), converted);
  return op.is(Select) || op.is(PtrAdd) || (op.operand(0)->type() != Type::Ptr && op.result()->type() != Type::Ptr);
}

/// What a value follows from. Nothing if it may be anything.
std::optional<Values> inputsOf(const Value* value, const ValueSet& converted) {
  Op* op = value->definer();
  if (!op || isCoordinate(*op) || op->has(trait::Allocates)) return Values{};
  size_t index = value->index();
  switch (op->opcode()) {
    case If: return Values{op->operand(0), op->region(0).yield().operand(index), op->region(1).yield().operand(index)};
    case Loop: {
      Carried carried{*op, index};
      Values inputs = {carried.initial(), carried.next(), carried.argument(), carried.result()};
      // A loop that breaks on its data is still bounded by its limit.
      auto limit = limitOf(*op);
      if (limit) inputs.insert(inputs.end(), {limit->limit, limit->counter.carried.argument()});
      if (!limit) inputs.push_back(op->region().yield().operand(0));
      return inputs;
    }
    case Pop: return pushFor(*op) ? std::optional(sourcesOf(value)) : std::nullopt;
    case InStepMax: return op->operands();
    default: return isComputable(*op, converted) ? std::optional(op->operands()) : std::nullopt;
  }
}

}  // namespace

class IndexSlice::Slicer {
 public:
  explicit Slicer(IndexSlice& slice) : slice_(slice), pointsTo_(slice.kernel) {
    slice.nodes.resize(3 * kCoordinates.size(), {Type::I32});
    findNeeded();
    for (const Value* parameter : slice.kernel.body().arguments()) {
      if (!needed_.contains(parameter)) continue;
      node(parameter);
      if (parameter->type() != Type::Ptr) slice.numbersRead_.push_back(parameter->index());
    }
    slice.steps = stepsOf(slice.kernel.body());
  }

 private:
  /// Goes backward from the addresses and the conditions, and then forward from what may be anything.
  void findNeeded() {
    Values pending, data;
    walk(slice_.kernel.body(), [&](Op& op) {
      if (op.isAccess() || op.is(If) || op.is(Opcode::Loop) || op.is(Shared) || op.is(Local))
        pending.push_back(op.operand(0));
      if (!op.is(Opcode::Loop)) return;
      pending.push_back(op.region().yield().operand(0));
      if (auto limit = limitOf(op)) pending.push_back(limit->counter.carried.argument());
    });
    converted_ = closureOf(pending, [](Value* value) { return inputsOf(value, {}).value_or(Values{}); });
    std::unordered_map<const Value*, Values> users;
    needed_ = closureOf(pending, [&](Value* value) {
      std::optional<Values> inputs = inputsOf(value, converted_);
      if (!inputs) data.push_back(value);
      for (Value* input : inputs.value_or(Values{})) users[input].push_back(value);
      return inputs.value_or(Values{});
    });
    data_ = closureOf(data, [&](Value* value) { return users[value]; });
  }

  NodeId add(Node node) {
    slice_.nodes.push_back(std::move(node));
    return slice_.nodes.size() - 1;
  }

  /// A value that has none yet is given.
  NodeId node(const Value* value) {
    auto [entry, isNew] = slice_.nodeOf.try_emplace(value, slice_.nodes.size());
    if (isNew) add({value->type()});
    if (isNew && value->isConstant() && isInteger(value->type()))
      slice_.nodes.back().zeroBits = std::countr_zero(value->bits() | kMostAlignment);
    return entry->second;
  }

  unsigned zeroBitsOf(const Value* value) { return slice_.nodes[node(value)].zeroBits; }

  /// A guard such as `i < n` says more of a multiple of four, as the index of a vector is.
  unsigned zeroBitsOf(const Op& op) {
    if (!isInteger(op.result()->type()) || bitWidth(op.result()->type()) < 32) return 0;
    unsigned a = zeroBitsOf(op.operands().front()), b = zeroBitsOf(op.operands().back());
    switch (op.opcode()) {
      case Add:
      case Sub: return std::min(a, b);
      case Mul: return std::min(a + b, kMostZeroBits);
      case Shl: return std::min<Bits>(a + op.operand(1)->bits() % 32, kMostZeroBits);
      case Trunc:
      case ZExt:
      case SExt: return a;
      default: return 0;
    }
  }

  std::vector<Step> stepsOf(const Region& region) {
    std::vector<Step> steps;
    for (Op* op : region.ops()) {
      if (!around_.empty()) slice_.loops[around_.back()].cost += op->info().cost;
      if (op->isPure()) {
        if (needed_.contains(op->result())) define(*op);
      } else if (Step step{op}; fill(step, *op)) {
        steps.push_back(std::move(step));
      }
    }
    return steps;
  }

  void define(const Op& op) {
    if (isCoordinate(op)) {
      size_t which = std::ranges::find(kCoordinates, op.opcode()) - kCoordinates.begin();
      slice_.nodeOf[op.result()] = 3 * which + op.attributes.axis;
    } else if (isComputable(op, converted_)) {
      Node computed{op.result()->type(), op.is(Select) ? Kind::Select : Kind::Computed, &op, {}, zeroBitsOf(op)};
      for (const Value* operand : op.operands()) computed.operands.push_back(node(operand));
      slice_.nodeOf[op.result()] = add(std::move(computed));
    }
  }

  /// Returns whether the step matters.
  bool fill(Step& step, Op& op) {
    if (op.isAccess()) return fillAccess(step, op);
    switch (op.opcode()) {
      case If: return fillIf(step, op);
      case Opcode::Loop: return fillLoop(step, op);
      case Fail: return !op.hasFlag(flag::Restarts);
      case Local:
      case Shared: node(op.operand(0)); break;
      case InStepMax:
        if (needed_.contains(op.result())) step.moves[0] = {{node(op.result()), node(op.operand(0))}};
        break;
      case Push: fillPush(step, op); break;
      case Pop: step.moves[0] = pops_[&op]; break;
      default: break;
    }
    return !step.moves[0].empty();
  }

  bool fillAccess(Step& step, const Op& op) {
    step.node = node(op.operand(0));
    step.number = slice_.accesses.size();
    Access access{&op, {}, around_, data_.contains(op.operand(0))};
    if (const PointsToSet& address = pointsTo_.of(op.operand(0)); !address.isUnknown)
      for (const Target& target : address.targets) access.objects.push_back(target.object);
    slice_.accesses.push_back(std::move(access));
    return true;
  }

  bool fillIf(Step& step, const Op& op) {
    step.node = node(op.operand(0));
    for (size_t side : {0, 1}) step.regions[side] = stepsOf(op.region(side));
    for (const Value* result : op.results()) {
      if (!needed_.contains(result)) continue;
      Node joined{result->type(), Kind::Joined, &op, {step.node}};
      for (size_t side : {0, 1}) {
        NodeId yielded = node(op.region(side).yield().operand(result->index()));
        joined.operands.push_back(add({result->type()}));
        step.moves[side].push_back({joined.operands.back(), yielded});
      }
      slice_.nodeOf[result] = add(std::move(joined));
    }
    return !step.regions[0].empty() || !step.regions[1].empty() || !step.moves[0].empty();
  }

  bool fillLoop(Step& step, Op& op) {
    step.node = node(op.operand(0));
    step.number = slice_.loops.size();
    slice_.loops.push_back({.op = &op, .limit = limitOf(op)});
    for (const Value* argument : op.region().arguments()) {
      auto induction = needed_.contains(argument) ? inductionOf(argument) : std::nullopt;
      if (!induction || !isInteger(argument->type())) continue;
      unsigned zeroBits = std::min(zeroBitsOf(induction->carried.initial()), zeroBitsOf(induction->step));
      slice_.nodes[node(argument)].zeroBits = zeroBits;
    }
    around_.push_back(step.number);
    step.regions[0] = stepsOf(op.region());
    around_.pop_back();

    IndexSlice::Loop& loop = slice_.loops[step.number];
    loop.repeats = node(op.region().yield().operand(0));
    for (size_t i = 0; i < op.numResults(); ++i) {
      Carried carried{op, i};
      if (!needed_.contains(carried.argument())) continue;
      Carry carry{node(carried.initial()), node(carried.argument()), node(carried.next()), node(carried.result())};
      if (auto induction = inductionOf(carried))
        std::tie(carry.step, carry.scale) = std::pair(node(induction->step), induction->scale);
      if (loop.limit && loop.limit->counter.carried.index == i) loop.counter = loop.carries.size();
      loop.carries.push_back(carry);
    }
    if (loop.limit) loop.last = node(loop.limit->limit);
    return true;
  }

  /// A pop that is written ahead of its push has been passed by now, and may give anything.
  void fillPush(Step& step, const Op& push) {
    for (const Op* pop : push.operand(0)->users()) {
      for (const Value* result : pop->results()) {
        if (!needed_.contains(result)) continue;
        NodeId column = slice_.tapeColumns.emplace_back(add({result->type()}));
        step.moves[0].push_back({column, node(push.operand(result->index() + 1))});
        pops_[pop].push_back({node(result), column});
      }
    }
  }

  static constexpr unsigned kMostZeroBits = 16;
  static constexpr Bits kMostAlignment = Bits{1} << kMostZeroBits;

  IndexSlice& slice_;
  PointsTo pointsTo_;
  ValueSet needed_, data_;
  ValueSet converted_;  ///< What is needed while no test of floats is.
  std::vector<unsigned> around_;
  std::unordered_map<const Op*, std::vector<Move>> pops_;
};

IndexSlice::IndexSlice(const Function& kernel) : kernel(kernel) { Slicer slicer(*this); }

void IndexSlice::describe(const runtime::LaunchRecord& launch, std::vector<uint64_t>& key) const {
  key.assign(launch.grid.begin(), launch.grid.end());
  key.insert(key.end(), launch.block.begin(), launch.block.end());
  for (unsigned parameter : numbersRead_) key.push_back(launch.arguments[parameter].bits);
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    const runtime::Argument& argument = launch.arguments[i];
    if (kernel.parameter(i)->type() == Type::Ptr) key.insert(key.end(), {argument.offset(), argument.buffer.bytes});
  }
}

}  // namespace unweave::analysis
