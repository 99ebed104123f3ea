// Each arm of a branch is run with its condition assumed, which narrows the values that the condition is made of, and
// so all that is computed from those. With 4 blocks of 256 threads and n = 1000:
//
//   i = blockIdx.x * blockDim.x + threadIdx.x      0 to 1023
//   if (i < n) y[2 * i + 1] = 0                    i: 0 to 999, so the index is 1 to 1999
//
// A loop's inductions follow from a bound on its trips. Its other carried values are widened until they hold.
#include "analysis/launch/Evaluator.h"

#include <numeric>

namespace unweave::analysis {

using namespace ir;
using Node = IndexSlice::Node;

namespace {

/// These protect the stack, and keep nested selects from taking exponential time. Beyond them, less is known.
constexpr unsigned kDeepestValue = 200, kDeepestAssumption = 8, kDeepestChoice = 2;
constexpr uint64_t kWorkAllowed = 1'000'000;
constexpr int64_t kEndless = INT64_MAX;
constexpr Interval kTrue = {1, 1}, kFalse = {0, 0};

Interval multiplesIn(Interval interval, unsigned zeroBits) {
  int64_t rest = (int64_t{1} << zeroBits) - 1;
  if (interval.low > INT64_MAX - rest) return {};
  return {(interval.low + rest) & ~rest, interval.high & ~rest};
}

int64_t saturated(Wide number) { return static_cast<int64_t>(std::clamp<Wide>(number, INT64_MIN, INT64_MAX)); }

}  // namespace

class Evaluator::Scope {
 public:
  explicit Scope(Evaluator& evaluator) : evaluator_(evaluator), size_(evaluator.assumed_.size()) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    for (auto& assumed = evaluator_.assumed_; assumed.size() > size_; assumed.pop_back())
      evaluator_.set(assumed.back().first, assumed.back().second);
  }

 private:
  Evaluator& evaluator_;
  size_t size_;
};

class Evaluator::LoopEvaluator {
 public:
  LoopEvaluator(Evaluator& evaluator, const Step& step)
      : e_(evaluator), step_(step), loop_(evaluator.slice_.loops[step.number]), carries_(loop_.carries) {}

  void run(Path path) {
    Interval enters = e_.valueOf(step_.node);
    std::vector<Interval> results(carries_.size());
    for (size_t i = 0; i < carries_.size() && !enters.is(1); ++i) results[i] = e_.valueOf(carries_[i].initial);
    path.isCertain &= enters.is(1);
    if (Scope scope(e_); e_.assume(step_.node, kTrue)) enter(path, results);
    for (size_t i = 0; i < carries_.size(); ++i) e_.set(carries_[i].result, results[i]);
  }

 private:
  Type typeOf(size_t carry) const { return e_.slice_.nodes[carries_[carry].argument].type; }
  bool isCounted(size_t carry) const { return carries_[carry].step && trips_.high != kEndless; }

  void enter(Path path, std::vector<Interval>& results) {
    for (const IndexSlice::Carry& carry : carries_) {
      initial_.push_back(e_.valueOf(carry.initial));
      steps_.push_back(carry.step ? e_.valueOf(*carry.step) : Interval::exactly(0));
      if (initial_.back().isEmpty() || steps_.back().isEmpty()) return;
    }
    countTrips();
    Interval all = {0, trips_.high - 1}, iterations = all & (*e_.box_)[side::Loop + step_.number];
    bool isPartial = iterations != all;
    path.isCertain &= iterations.low < trips_.low;
    path.skipsIterations |= isPartial;
    path.visits *= static_cast<double>(trips_.high);
    e_.lastIterations_[step_.number] = std::max(e_.lastIterations_[step_.number], all.high);
    e_.loopCosts_[step_.number] = path.visits * loop_.cost;

    std::vector<Interval> arguments = initial_;
    for (size_t i = 0; i < carries_.size() && !iterations.isEmpty(); ++i) {
      if (isCounted(i)) arguments[i] = after(i, iterations);
      if (!isCounted(i) && iterations.low > 0) arguments[i] = Interval::of(typeOf(i));
    }
    if (trips_.high != kEndless) arguments[loop_.counter] = arguments[loop_.counter] & counter_;
    for (unsigned round = 0; !iterations.isEmpty(); ++round) {
      for (size_t i = 0; i < carries_.size(); ++i) e_.set(carries_[i].argument, arguments[i]);
      e_.run(step_.regions[0], path);
      if (iterations.is(0) || !widen(arguments, round)) break;
    }
    if (iterations.isEmpty()) skipPushes(step_);

    for (size_t i = 0; i < carries_.size(); ++i) {
      results[i] = results[i] | (isCounted(i) ? after(i, trips_)
                                 : isPartial  ? Interval::of(typeOf(i))
                                              : e_.valueOf(carries_[i].next));
    }
  }

  /// Iterations that are left out push too.
  void skipPushes(const Step& step) {
    if (step.op->is(Opcode::Push)) e_.move(step, {.skipsIterations = true});
    for (const std::vector<Step>& region : step.regions)
      for (const Step& nested : region) skipPushes(nested);
  }

  /// An induction after so many iterations.
  Interval after(size_t carry, Interval count) const {
    Wide scale = carries_[carry].scale;
    auto [least, most] = std::minmax({steps_[carry].low * scale, steps_[carry].high * scale});
    if (least < INT64_MIN || most > INT64_MAX) return Interval::of(typeOf(carry));
    return wrapped(initial_[carry].low + std::min(least * count.low, least * count.high),
                   initial_[carry].high + std::max(most * count.low, most * count.high), typeOf(carry));
  }

  /// A counter that counts down is taken as its negative.
  void countTrips() {
    if (!loop_.limit) return;
    const LoopLimit& limit = *loop_.limit;
    Wide sign = limit.countsDown ? -1 : 1, gap = !limit.isInclusive;
    auto oriented = [](Interval interval, Wide by) { return std::minmax({interval.low * by, interval.high * by}); };
    Interval range = Interval::of(typeOf(loop_.counter)), end = e_.valueOf(loop_.last);
    if (!limit.isSigned) range.low = 0;
    if (end.isEmpty() || !range.contains(end) || !range.contains(initial_[loop_.counter])) return;
    auto [firstLow, firstHigh] = oriented(initial_[loop_.counter], sign);
    auto [lastLow, lastHigh] = oriented(end, sign);
    auto [strideLow, strideHigh] = oriented(steps_[loop_.counter], sign * carries_[loop_.counter].scale);
    Wide furthest = std::max(firstHigh, lastHigh - gap);
    if (strideLow <= 0 || furthest + strideHigh > oriented(range, sign).second) return;
    trips_.high = saturated(1 + std::max<Wide>(lastHigh - gap - firstLow, 0) / strideLow);
    if (limit.isOnlyExit) trips_.low = saturated(1 + std::max<Wide>(lastLow - gap - firstHigh, 0) / strideHigh);
    auto [low, high] = std::minmax({firstLow * sign, furthest * sign});
    counter_ = {saturated(low), saturated(high)};
  }

  /// What the next iteration gets, if there is one.
  std::vector<Interval> nextArguments() {
    std::vector<Interval> next(carries_.size());
    if (Scope scope(e_); e_.assume(loop_.repeats, kTrue))
      for (size_t i = 0; i < carries_.size(); ++i) next[i] = e_.valueOf(carries_[i].next);
    return next;
  }

  /// Returns whether any had to grow. An end that moves first goes as far as the loop's condition lets it.
  bool widen(std::vector<Interval>& arguments, unsigned round) {
    std::vector<Interval> next = nextArguments();
    auto grows = [&](size_t i) { return !isCounted(i) && !arguments[i].contains(next[i]); };
    bool hasGrown = false;
    for (size_t i = 0; i < carries_.size(); ++i) {
      if (!grows(i)) continue;
      hasGrown = true;
      Interval reach = Interval::of(typeOf(i));
      if (round > 1 || e_.isSpent()) {
        arguments[i] = reach;
        continue;
      }
      if (round == 0) {
        e_.set(carries_[i].argument, reach);
        reach = nextArguments()[i] | next[i];
      }
      if (next[i].low < arguments[i].low) arguments[i].low = reach.low;
      if (next[i].high > arguments[i].high) arguments[i].high = reach.high;
    }
    return hasGrown;
  }

  Evaluator& e_;
  const Step& step_;
  const IndexSlice::Loop& loop_;
  const std::vector<IndexSlice::Carry>& carries_;
  std::vector<Interval> initial_, steps_;
  Interval trips_ = {1, kEndless}, counter_;
};

Evaluator::Evaluator(const IndexSlice& slice, const runtime::LaunchRecord& launch)
    : slice_(slice),
      whole_(side::Loop + slice.loops.size(), {0, kEndless}),
      lastIterations_(slice.loops.size()),
      loopCosts_(slice.loops.size()),
      memos_(slice.nodes.size()) {
  for (const Node& node : slice.nodes) known_.push_back(Interval::of(node.type));
  for (auto [value, id] : slice.nodeOf) {
    bool isParameter = value->region() == &slice.kernel.body() && value->isArgument();
    if (value->type() == Type::Ptr) {
      if (isParameter || (value->op() && value->op()->has(trait::Allocates))) known_[id] = Interval::exactly(0);
    } else if (isParameter || value->isConstant()) {
      known_[id] = Interval::of(isParameter ? launch.arguments[value->index()].bits : value->bits(), value->type());
    }
  }
  for (unsigned axis = 0; axis < 3; ++axis) {
    for (auto [first, size] : {std::pair(side::Thread, launch.block[axis]), {side::Block, launch.grid[axis]}}) {
      whole_[first + axis] = {0, size - int64_t{1}};
      known_[side::Loop + first + axis] = Interval::exactly(size);
    }
  }

  ofWhole_ = of(whole_);
  loopCost_ = std::reduce(loopCosts_.begin(), loopCosts_.end());
  for (size_t loop = 0; loop < slice.loops.size(); ++loop) whole_[side::Loop + loop].high = lastIterations_[loop];
  for (const Value* parameter : slice.kernel.body().arguments()) {
    const runtime::Argument& argument = launch.arguments[parameter->index()];
    if (parameter->type() == Type::Ptr)
      extents_[parameter] = {static_cast<int64_t>(argument.offset()), argument.buffer};
  }
  for (const Op& op : slice.kernel.body()) {
    if (!op.is(Opcode::Local) && !op.is(Opcode::Shared)) continue;
    size_t bytes = std::max<int64_t>(valueOf(slice.nodeOf.at(op.operand(0))).low, 0);
    extents_[op.result()] = {0, {nullptr, bytes, op.result()->name, static_cast<size_t>(op.attributes.stride)}};
  }
}

bool Evaluator::isSpent() const { return work_ > kWorkAllowed; }

const std::vector<Sighting>& Evaluator::of(const Box& box) {
  box_ = &box;
  hasFailed_ = false;
  sightings_.assign(slice_.accesses.size(), {});
  for (NodeId coordinate = 0; coordinate < side::Loop; ++coordinate) set(coordinate, box[coordinate]);
  for (NodeId column : slice_.tapeColumns) set(column, {});
  run(slice_.steps, {});
  return sightings_;
}

void Evaluator::set(NodeId id, Interval interval) {
  known_[id] = interval;
  epoch_ = ++epochs_;
}

Interval Evaluator::valueOf(NodeId id) {
  const Node& node = slice_.nodes[id];
  if (node.kind == Node::Kind::Given || depth_ == kDeepestValue) return multiplesIn(known_[id], node.zeroBits);
  if (memos_[id].epoch == epoch_) return memos_[id].interval;
  ++depth_, ++work_;
  Interval interval = multiplesIn(known_[id] & compute(node), node.zeroBits);
  --depth_;
  memos_[id] = {epoch_, interval};
  return interval;
}

Interval Evaluator::compute(const Node& node) {
  if (node.kind != Node::Kind::Computed) return choose(node);
  std::array<Interval, 3> operands;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    operands[i] = valueOf(node.operands[i]);
    if (operands[i].isEmpty()) return {};
  }
  return resultOf(*node.op, std::span(operands).first(node.operands.size()));
}

/// Each side of `i > 0 ? i - 1 : 0` is taken where it is chosen.
Interval Evaluator::choose(const Node& select) {
  Interval condition = valueOf(select.operands[0]);
  if (condition.isEmpty()) return {};
  if (condition.isExact()) return valueOf(select.operands[condition.is(1) ? 1 : 2]);
  if (select.kind == Node::Kind::Joined || choices_ == kDeepestChoice || isSpent())
    return valueOf(select.operands[1]) | valueOf(select.operands[2]);
  Interval either;
  ++choices_;
  uint64_t epoch = epoch_;
  for (bool isTrue : {true, false})
    if (Scope scope(*this); assume(select.operands[0], isTrue ? kTrue : kFalse))
      either = either | valueOf(select.operands[isTrue ? 1 : 2]);
  epoch_ = epoch;
  --choices_;
  return either;
}

bool Evaluator::assume(NodeId id, Interval interval, unsigned depth) {
  Interval before = valueOf(id), after = before & interval;
  if (after.isEmpty()) return false;
  if (after == before) return true;
  const Node& node = slice_.nodes[id];
  std::array<Interval, 3> operands;
  size_t count = node.kind == Node::Kind::Computed && depth < kDeepestAssumption ? node.operands.size() : 0;
  for (size_t i = 0; i < count; ++i) operands[i] = valueOf(node.operands[i]);
  assumed_.emplace_back(id, known_[id]);
  set(id, after);
  if (count == 0 || std::any_of(operands.begin(), operands.begin() + count, std::mem_fn(&Interval::isEmpty)))
    return true;
  std::array narrowed = operands;
  narrowOperands(*node.op, after, std::span(narrowed).first(count));
  for (size_t i = 0; i < count; ++i)
    if (narrowed[i] != operands[i] && !assume(node.operands[i], narrowed[i], depth + 1)) return false;
  return true;
}

void Evaluator::run(const std::vector<Step>& steps, Path path) {
  for (const Step& step : steps) {
    ++work_;
    if (step.op->isAccess()) {
      sightings_[step.number] = {valueOf(step.node), path.isCertain && !hasFailed_, path.visits};
    } else if (step.op->is(Opcode::If)) {
      branch(step, path);
    } else if (step.op->is(Opcode::Loop)) {
      LoopEvaluator(*this, step).run(path);
    } else if (step.op->is(Opcode::Fail)) {
      hasFailed_ |= path.isCertain;
    } else {
      move(step, path);
    }
  }
}

void Evaluator::branch(const Step& step, Path path) {
  path.isCertain &= valueOf(step.node).isExact();
  for (size_t arm : {0, 1}) {
    if (step.regions[arm].empty() && step.moves[arm].empty()) continue;
    Scope scope(*this);
    bool isTaken = assume(step.node, arm == 0 ? kTrue : kFalse);
    if (isTaken) run(step.regions[arm], path);
    for (auto [to, from] : step.moves[arm]) set(to, isTaken ? valueOf(from) : Interval{});
  }
}

void Evaluator::move(const Step& step, Path path) {
  for (auto [to, from] : step.moves[0]) {
    Interval any = Interval::of(slice_.nodes[to].type), given = valueOf(from);
    if (step.op->is(Opcode::Push)) {
      set(to, path.skipsIterations ? any : known_[to] | given);
    } else if (step.op->is(Opcode::Pop)) {
      set(to, given.isEmpty() ? any : given);
    } else {
      // The maximum is over threads outside the box too.
      if (box_ == &whole_) maxima_[to] = maxima_[to] | given;
      set(to, {given.low, maxima_[to].isEmpty() ? any.high : maxima_[to].high});
    }
  }
}

}  // namespace unweave::analysis
