// Runs a kernel for all the threads of one block in step. Integers that follow from the thread's number are known, and
// decide where each shuffle and each load of shared memory gets its value. Everything else is a node of the trace.
//
// A branch whose condition is not known runs both arms, and its results become choices. A loop is unrolled if its
// counter says who exchanges with whom, as in a tree. Any other runs once, from unknown values, and that run stands for
// every iteration.
#include "autodiff/raise/Tracer.h"

#include <algorithm>

#include <utility>
#include "analysis/control/Groups.h"
#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "autodiff/raise/SharedMemory.h"

namespace unweave::autodiff::raising {

using namespace ir;
using enum Opcode;

namespace {

/// Operations times threads.
constexpr size_t kMostWork = 3'000'000;
/// Only a loop that is as small as a serial sum is unrolled further than over the warps of a block.
constexpr size_t kSmallLoop = 10;

Values sharedArraysAt(const Value* address, const analysis::PointsTo& pointsTo) {
  Values arrays;
  for (const analysis::Target& target : pointsTo.of(address).targets)
    if (analysis::isShared(target.object)) arrays.push_back(target.object);
  return arrays;
}

/// Whether a section may hold it.
bool isArithmetic(const Op& op) {
  constexpr std::array kOpcodes = {FAdd, FSub, FMul, FDiv, Fma,  FNeg, ZeroWinsMul, FMin, FMax, FloatCast,
                                   SToF, UToF, Add,  SMax, UMax, ZExt, SExt,        Not,  And,  Or};
  Shape shape = op.info().shape;
  return shape == Shape::IntCompare || shape == Shape::FloatCompare || std::ranges::count(kOpcodes, op.opcode()) != 0;
}

class Tracer {
 public:
  Tracer(Trace& trace, const BlockShape& block, const analysis::PointsTo& pointsTo,
         const analysis::Uniformity& uniformity)
      : trace_(trace), memory_(trace), block_(block), pointsTo_(pointsTo), uniformity_(uniformity) {}

  bool run(Op& launch) {
    trace_.threads = block_[0] * block_[1] * block_[2];
    trace_.scopes.push_back({&launch.region(), ~Threads() >> (kMostThreadsInBlock - trace_.threads), 0, kNone});
    for (Value* argument : freeValues(launch.region())) takeFromHost(launch, argument);
    evaluate(launch.region());
    memory_.finish();
    return work_ <= kMostWork;
  }

 private:
  using Operands = std::array<NodeId, 3>;
  static constexpr Operands kNoOperands = {kNone, kNone, kNone};

  const Scope& scope() const { return trace_.scopes[scope_]; }
  const ThreadValues& valuesOf(InstanceId id) const { return trace_.instances[id].values; }

  template <class Visit>
  void forEach(Threads threads, const Visit& visit) const {
    for (unsigned thread = 0; thread < trace_.threads; ++thread)
      if (threads[thread]) visit(thread);
  }

  ThreadValues unknown(const Value* value, Varies varies) {
    return ThreadValues::unknown(value->type(), uniformity_.isUniform(value) ? 0 : varies, ++unknowns_);
  }

  /// It has no nodes yet.
  InstanceId define(Value* value, ThreadValues values) {
    work_ += values.isKnown() ? values.offsets.size() : trace_.threads;
    return instances_[value] = trace_.add({.leaf = {value},
                                           .op = value->definer(),
                                           .type = value->type(),
                                           .scope = scope_,
                                           .isRepeated = unrolling_ != 0,
                                           .values = std::move(values)});
  }

  bool hasNodes(InstanceId id) const { return !valuesOf(id).isKnown() && trace_.instances[id].type != Type::Ptr; }

  /// A derivative may flow from `sources`, in the same thread.
  InstanceId defineOpaque(Value* value, ThreadValues values, const std::vector<InstanceId>& sources = {}) {
    return defineNodes(value, std::move(values), Node::Opaque, sources);
  }

  InstanceId defineNodes(Value* value, ThreadValues values, Node::Kind kind, const std::vector<InstanceId>& sources) {
    InstanceId id = define(value, std::move(values));
    if (!hasNodes(id)) return id;
    forEach(scope().threads, [&](unsigned thread) {
      Operands operands = kNoOperands;
      for (size_t i = 0; i < sources.size(); ++i) operands[i] = trace_.nodeOf(sources[i], thread);
      trace_.addNode(id, thread, kind, operands);
    });
    return id;
  }

  InstanceId instanceOf(Value* value) {
    if (auto found = instances_.find(value); found != instances_.end()) return found->second;
    // It is a literal. An undefined one has no nodes.
    Instance literal{.leaf = {value}, .type = value->type(), .isRepeated = true};
    bool isKnown = value->isConstant() && isInteger(value->type());
    literal.values = isKnown ? ThreadValues::known({value->bits()}) : unknown(value, 0);
    if (value->isConstant()) literal.nodes.assign(trace_.threads, trace_.constant(value->type(), value->bits()));
    return instances_[value] = trace_.add(std::move(literal));
  }

  /// Nothing looks at an undefined value.
  InstanceId unlessUndefined(Value* value) { return value->isUndefined() ? kNone : instanceOf(value); }

  void takeFromHost(const Op& launch, Value* value) {
    ThreadValues values = unknown(value, 0);
    for (unsigned axis = 0; axis < block_.size(); ++axis) {
      const Value* size = launch.operand(launch_operand::Block + axis);
      bool isWidened = (size->definedBy(ZExt) || size->definedBy(SExt)) && size->op()->operand(0) == value;
      if (isWidened && value->type() == Type::I32) values = ThreadValues::known({block_[axis]});
    }
    defineOpaque(value, std::move(values));
  }

  void escape(Value* value) {
    if (!isFloat(value->type())) return;
    InstanceId id = instanceOf(value);
    forEach(scope().threads, [&](unsigned thread) { trace_.escapes.push_back(trace_.nodeOf(id, thread)); });
  }

  void evaluate(const Region& region) {
    for (Op* op : region.ops())
      if (work_ <= kMostWork) evaluate(*op);
  }

  /// Gives what the region yields.
  std::vector<InstanceId> evaluate(const Region& region, const Threads& threads, Varies varies,
                                   const std::function<void()>& enter = {}) {
    ScopeId outer = scope_;
    trace_.scopes.push_back({&region, threads, varies | scope().varies, outer});
    scope_ = trace_.scopes.size() - 1;
    if (enter) enter();
    evaluate(region);
    scope_ = outer;
    std::vector<InstanceId> yielded;
    for (Value* value : region.yield().operands()) yielded.push_back(unlessUndefined(value));
    return yielded;
  }

  void evaluate(Op& op) {
    if (op.is(If)) return evaluateIf(op);
    if (op.is(Loop)) return evaluateLoop(op);
    if (op.isPure()) return op.operands().empty() ? evaluateCoordinate(op) : evaluatePure(op);
    if (communicates(op, pointsTo_)) return op.isAccess() ? accessShared(op) : shuffle(op);
    if (analysis::isBlockBarrier(op)) memory_.passBarrier();
    if (!analysis::isShare(op) && !op.is(Print))
      for (Value* operand : op.operands()) escape(operand);
    for (Value* result : op.results()) defineOpaque(result, resultOfEffect(op, result));
  }

  ThreadValues resultOfEffect(const Op& op, Value* result) {
    if (op.is(ActiveMask) && scope().varies % kWarpSize == 0) {
      std::vector<Bits> lanes(trace_.threads);
      for (unsigned thread = 0; thread < lanes.size(); ++thread)
        lanes[thread] = (scope().threads >> (thread & -kWarpSize) & Threads(UINT32_MAX)).to_ulong();
      return ThreadValues::known(std::move(lanes));
    }
    bool isPlainLoad =
        op.is(Load) && !op.hasFlag(flag::Volatile) &&
        std::ranges::all_of(pointsTo_.of(op.operand(0)).targets, analysis::isGlobal, &analysis::Target::object);
    ThreadValues values = unknown(result, isPlainLoad ? valuesOf(instanceOf(op.operand(0))).varies : kVariesFreely);
    if (op.is(Shared)) values.array = result;
    return values;
  }

  void evaluateCoordinate(Op& op) {
    size_t axis = op.attributes.axis;
    ThreadValues values = unknown(op.result(), 0);
    values.isNatural = true;
    if (op.is(BlockDim)) values = ThreadValues::known({block_[axis]});
    if (op.is(ThreadIdx)) {
      unsigned stride = axis == 0 ? 1 : axis == 1 ? block_[0] : block_[0] * block_[1];
      std::vector<Bits> places(trace_.threads);
      for (unsigned thread = 0; thread < places.size(); ++thread) places[thread] = thread / stride % block_[axis];
      values = ThreadValues::known(std::move(places));
    }
    defineOpaque(op.result(), std::move(values));
  }

  void evaluatePure(Op& op) {
    std::vector<InstanceId> operands;
    std::vector<const ThreadValues*> values;
    for (Value* operand : op.operands()) values.push_back(&valuesOf(operands.emplace_back(instanceOf(operand))));
    if (op.is(Select)) {
      choose(op.result(), operands[0], sidesOf(*values[0]),
             {unlessUndefined(op.operand(1)), unlessUndefined(op.operand(2))});
    } else if (op.is(Surrogate)) {
      defineOpaque(op.result(), unknown(op.result(), values[0]->varies), {operands[1]});
    } else {
      // Activity analysis follows what becomes of such an integer, and must find the float as it was.
      if (isInteger(op.result()->type()) && op.result()->type() != Type::Bool) escape(op.operand(0));
      bool isPlain = isArithmetic(op);
      if (!isPlain && !isFloat(op.result()->type())) operands.clear();
      InstanceId id =
          defineNodes(op.result(), compute(op, values, ++unknowns_), isPlain ? Node::Compute : Node::Opaque, operands);
      trace_.instances[id].isMixed = isPlain && isAnyMixed(operands);
    }
  }

  bool isAnyMixed(std::span<const InstanceId> ids) const {
    return std::ranges::any_of(ids, [&](InstanceId id) { return id != kNone && trace_.instances[id].isMixed; });
  }

  /// The threads in which a condition may be true, and those in which it may be false.
  std::array<Threads, 2> sidesOf(const ThreadValues& condition) const {
    std::array<Threads, 2> sides;
    forEach(scope().threads, [&](unsigned thread) {
      sides[0][thread] = condition[thread] != 0;
      sides[1][thread] = condition[thread] != 1;
    });
    return sides;
  }

  /// A thread that is on both sides goes by the condition.
  InstanceId choose(Value* value, InstanceId condition, std::array<Threads, 2> sides, std::array<InstanceId, 2> from) {
    for (unsigned side : {0, 1})
      if (from[side] == kNone) sides[side].reset();
    auto valuesOn = [&](unsigned side) -> const ThreadValues& { return valuesOf(from[side]); };
    InstanceId id =
        define(value, sides[0].none() && sides[1].none()   ? unknown(value, kVariesFreely)
                      : sides[0].none() || sides[1].none() ? valuesOn(sides[0].none())
                      : (sides[0] & sides[1]).none()
                          ? interleave(value->type(), sides, valuesOn(0), valuesOn(1), trace_.threads, ++unknowns_)
                          : unknown(value, valuesOf(condition).varies | valuesOn(0).varies | valuesOn(1).varies));
    trace_.instances[id].isMixed = isAnyMixed(from);
    if (!hasNodes(id)) return id;
    forEach(sides[0] | sides[1], [&](unsigned thread) {
      auto node = [&](InstanceId source) { return trace_.nodeOf(source, thread); };
      if (sides[0][thread] && sides[1][thread]) {
        trace_.addNode(id, thread, Node::Choice, {node(condition), node(from[0]), node(from[1])});
      } else {
        trace_.addNode(id, thread, Node::Copy, {node(from[sides[1][thread]]), kNone, kNone});
      }
    });
    return id;
  }

  InstanceId pass(Value* value, InstanceId from) { return choose(value, kNone, {scope().threads, {}}, {from, kNone}); }

  void noteCut(InstanceId sent) {
    if (unrolling_ == 0) trace_.cuts.push_back({static_cast<InstanceId>(trace_.instances.size()), {sent}});
  }

  /// An integer is known again if all that the threads have received are constants.
  void finishShuffle(InstanceId id) {
    Instance& instance = trace_.instances[id];
    instance.isMixed = true;
    if (!isInteger(instance.type)) return;
    std::vector<Bits> bits(trace_.threads);
    for (unsigned thread = 0; thread < bits.size(); ++thread) {
      if (!scope().threads[thread]) continue;
      NodeId origin = trace_.originOf(instance.nodes[thread]);
      if (origin == kNone || trace_.nodes[origin].kind != Node::Constant) return;
      bits[thread] = trace_.instanceOf(origin).values[0];
    }
    instance.values = ThreadValues::known(std::move(bits));
  }

  void shuffle(Op& op) {
    InstanceId sent = instanceOf(op.operand(1));
    const ThreadValues &mask = valuesOf(instanceOf(op.operand(0))), &selector = valuesOf(instanceOf(op.operand(2))),
                       &width = valuesOf(instanceOf(op.operand(3)));
    if (!mask.isKnown() || !selector.isKnown() || !width.isKnown() || op.hasFlag(flag::Transposed)) {
      escape(op.operand(1));
      defineOpaque(op.result(), unknown(op.result(), kVariesFreely));
      return;
    }
    std::vector<Bits> sources(trace_.threads), classes(trace_.threads);
    for (unsigned thread = 0; thread < sources.size(); ++thread) {
      unsigned lane = thread % kWarpSize;
      sources[thread] = thread - lane + analysis::sourceLane(op.opcode(), lane, selector[thread], width[thread]);
      classes[thread] = sources[thread] & valuesOf(sent).varies;
    }
    noteCut(sent);
    InstanceId id = define(op.result(), unknown(op.result(), variesOf(classes)));
    forEach(scope().threads, [&](unsigned thread) {
      Bits source = sources[thread];
      bool mayTakePart = scope().threads[source] && (mask[thread] >> source % kWarpSize & 1);
      bool isSure = mayTakePart && ((source ^ thread) & scope().varies) == 0;
      if (!isSure) trace_.instances[id].values = unknown(op.result(), kVariesFreely);
      trace_.addNode(id, thread, isSure ? Node::Copy : Node::Opaque,
                     {mayTakePart ? trace_.nodeOf(sent, source) : kNone, kNone, kNone});
    });
    finishShuffle(id);
  }

  void accessShared(Op& op) {
    const ThreadValues& address = valuesOf(instanceOf(op.operand(0)));
    Values arrays = address.array ? Values{address.array} : sharedArraysAt(op.operand(0), pointsTo_);
    bool isOnlyShared = address.array || arrays.size() == pointsTo_.of(op.operand(0)).targets.size();
    if (op.stores() && (op.isAtomic() || !isOnlyShared)) escape(op.operand(1));
    if (op.is(Store)) return storeShared(op, address, std::move(arrays));
    bool isUnordered = op.isAtomic() || op.hasFlag(flag::Volatile) || !isOnlyShared;
    ThreadValues values = unknown(op.result(), isUnordered ? kVariesFreely : address.varies);
    InstanceId id = op.isAtomic() ? defineOpaque(op.result(), values) : define(op.result(), values);
    if (op.isAtomic()) {
      memory_.forget(arrays);
    } else {
      memory_.load(id, address);
      trace_.instances[id].isMixed = true;
    }
    // An integer may hold the bits of a float, and nothing asks for its derivative.
    auto isBlind = [&](NodeId node) { return node != kNone && trace_.nodes[node].kind == Node::Blind; };
    if (op.isAtomic() || (!isFloat(op.result()->type()) && std::ranges::any_of(trace_.instances[id].nodes, isBlind)))
      std::ranges::copy(arrays, std::back_inserter(trace_.escapingArrays));
    trace_.instances[id].arrays = std::move(arrays);
  }

  void storeShared(Op& op, const ThreadValues& address, Values arrays) {
    InstanceId sent = instanceOf(op.operand(1));
    noteCut(sent);
    work_ += trace_.threads;
    Instance store = unnamed(op, op.operand(1)->type());
    store.arrays = std::move(arrays);
    memory_.store(trace_.add(std::move(store)), address, sent);
  }

  Instance unnamed(Op& op, Type type) {
    return {.op = &op,
            .type = type,
            .scope = scope_,
            .isRepeated = unrolling_ != 0,
            .values = ThreadValues::unknown(type, kVariesFreely, ++unknowns_)};
  }

  Values arraysWrittenIn(const Op& control) const {
    Values arrays;
    for (const auto& region : control.regions())
      for (const Op* write : collect(*region, &Op::stores))
        std::ranges::copy(sharedArraysAt(write->operand(0), pointsTo_), std::back_inserter(arrays));
    return arrays;
  }

  void evaluateIf(Op& branch) {
    InstanceId condition = instanceOf(branch.operand(0));
    const ThreadValues& truth = valuesOf(condition);
    std::array<Threads, 2> sides = sidesOf(truth);
    Threads unsure = sides[0] & sides[1];
    bool forksMemory = unsure.any() && !arraysWrittenIn(branch).empty();
    SharedMemory::Contents before = forksMemory ? memory_.contents : SharedMemory::Contents(), afterFirst;
    std::array<std::vector<InstanceId>, 2> yielded;
    for (unsigned side : {0, 1}) {
      Varies varies = unsure.none() ? 0 : sides[side] == unsure ? truth.baseVaries : truth.varies;
      if (sides[side].any()) yielded[side] = evaluate(branch.region(side), sides[side], varies);
      yielded[side].resize(branch.numResults(), kNone);
      if (side == 1 || !forksMemory) continue;
      afterFirst = std::exchange(memory_.contents, before);
      // What the first arm has read, the second cannot race with.
      if (!collect(branch.region(1), analysis::isBlockBarrier).empty()) memory_.forgetReaders();
    }
    if (forksMemory) {
      memory_.join(branch, condition, unnamed(branch, Type::Bool), sides, before, afterFirst);
      noteCut(kNone);
    }
    for (Value* result : branch.results())
      choose(result, condition, sides, {yielded[0][result->index()], yielded[1][result->index()]});
  }

  /// Gives a function that takes back what is traced from now on. Its nodes stay, and nothing leads to them.
  std::function<void()> checkpoint() {
    return [this, contents = memory_.contents, instances = trace_.instances.size(), cuts = trace_.cuts.size(),
            escapes = trace_.escapes.size(), arrays = trace_.escapingArrays.size(), edges = trace_.backEdges.size()] {
      memory_.contents = contents;
      for (size_t id = instances; id < trace_.instances.size(); ++id) trace_.instances[id].isRepeated = true;
      trace_.cuts.resize(cuts);
      trace_.escapes.resize(escapes);
      trace_.escapingArrays.resize(arrays);
      trace_.backEdges.resize(edges);
    };
  }

  /// Whether the iterations only exchange and combine, each in its own way, or only count.
  bool isWorthUnrolling(const Op& loop, const std::vector<Op*>& exchanges) const {
    auto touchesOtherMemory = [&](const Op& op) { return op.isAccess() && !communicates(op, pointsTo_); };
    if (analysis::isOrHolds(loop, touchesOtherMemory)) return false;
    if (exchanges.empty()) return std::ranges::none_of(loop.results(), isFloat, &Value::type);
    analysis::Slice partners(loop.region());
    for (const Op* op : exchanges) partners.add(op->operand(op->isAccess() ? 0 : 2));
    return std::ranges::any_of(loop.region().arguments(), [&](const Value* value) { return partners.contains(value); });
  }

  void evaluateLoop(Op& loop) {
    std::vector<Op*> exchanges = collect(loop.region(), [&](const Op& op) { return communicates(op, pointsTo_); });
    if (isWorthUnrolling(loop, exchanges)) {
      std::function<void()> takeBack = checkpoint();
      if (unroll(loop)) return;
      takeBack();
    }
    if (!exchanges.empty()) return summarize(loop);
    if (analysis::isOrHolds(loop, analysis::isBlockBarrier)) memory_.passBarrier();
    for (Value* used : analysis::valuesUsedBy(loop)) escape(used);
    for (Value* result : loop.results()) defineOpaque(result, unknown(result, kVariesFreely));
  }

  /// Fails if it is not known which threads go on, or if they go on for long.
  bool unroll(Op& loop) {
    std::vector<InstanceId> state;
    for (Value* operand : loop.operands()) state.push_back(unlessUndefined(operand));
    if (unrolling_++ == 0) trace_.cuts.push_back({static_cast<InstanceId>(trace_.instances.size()), state});
    const Region& body = loop.region();
    bool isSmall = collect(body, [](const Op&) { return true; }).size() <= kSmallLoop;
    Threads running = scope().threads;
    for (int left = isSmall ? kMostThreadsInBlock : kWarpSize; work_ <= kMostWork && state[0] != kNone; --left) {
      std::array<Threads, 2> sides = sidesOf(valuesOf(state[0]));
      running &= sides[0];
      if (running.none() || (running & sides[1]).any() || left == 0) break;
      std::vector<InstanceId> next = evaluate(body, running, 0, [&] {
        for (Value* argument : body.arguments()) pass(argument, state[argument->index() + 1]);
      });
      state[0] = next[0];
      for (size_t i = 1; i < state.size(); ++i)
        state[i] = choose(loop.result(i - 1), kNone, {running, scope().threads & ~running}, {next[i], state[i]});
    }
    --unrolling_;
    if (running.any()) return false;
    for (Value* result : loop.results()) pass(result, state[result->index() + 1]);
    return true;
  }

  /// The first runs find what each carried value varies with, and show the races between iterations.
  void summarize(Op& loop) {
    std::vector<InstanceId> initial, next, arguments;
    std::vector<Varies> varies;
    for (Value* operand : loop.operands()) {
      initial.push_back(instanceOf(operand));
      varies.push_back(isFloat(operand->type()) ? kVariesFreely : valuesOf(initial.back()).varies);
    }
    Values written = arraysWrittenIn(loop);
    memory_.forget(written);
    std::function<void()> takeBack = checkpoint();
    for (bool isFirst = true, grows = true; grows && work_ <= kMostWork; isFirst = false) {
      if (!isFirst) takeBack();
      arguments.clear();
      next = evaluate(loop.region(), scope().threads, varies[0], [&] {
        for (Value* argument : loop.region().arguments()) {
          size_t i = argument->index() + 1;
          arguments.push_back(defineOpaque(argument, unknown(argument, varies[i]), {initial[i]}));
        }
      });
      grows = isFirst && analysis::isOrHolds(loop, analysis::isBlockBarrier);
      for (size_t i = 0; i < next.size(); ++i) {
        Varies more = next[i] == kNone ? 0 : valuesOf(next[i]).varies & ~varies[i];
        grows |= more != 0;
        varies[i] |= more;
      }
    }
    memory_.forget(written);
    if (work_ > kMostWork) return;
    for (Value* result : loop.results()) {
      size_t i = result->index() + 1;
      defineOpaque(result, unknown(result, varies[i] | varies[0]), {initial[i], next[i]});
      if (!isFloat(result->type())) continue;
      forEach(scope().threads, [&](unsigned thread) {
        trace_.backEdges.emplace_back(trace_.nodeOf(arguments[i - 1], thread), trace_.nodeOf(next[i], thread));
      });
    }
  }

  Trace& trace_;
  SharedMemory memory_;
  BlockShape block_;
  const analysis::PointsTo& pointsTo_;
  const analysis::Uniformity& uniformity_;
  std::unordered_map<const Value*, InstanceId> instances_;  ///< The latest of each.
  ScopeId scope_ = 0;
  unsigned unrolling_ = 0;  ///< How many loops around the current operation are being unrolled.
  uint64_t unknowns_ = 0;
  size_t work_ = 0;
};

}  // namespace

bool communicates(const Op& op, const analysis::PointsTo& pointsTo) {
  return op.info().shape == Shape::Shuffle || (op.isAccess() && !sharedArraysAt(op.operand(0), pointsTo).empty());
}

std::optional<Trace> traceBlock(Op& launch, const BlockShape& block, const analysis::PointsTo& pointsTo,
                                const analysis::Uniformity& uniformity) {
  std::optional<Trace> trace(std::in_place);
  if (!Tracer(*trace, block, pointsTo, uniformity).run(launch)) trace.reset();
  return trace;
}

}  // namespace unweave::autodiff::raising
