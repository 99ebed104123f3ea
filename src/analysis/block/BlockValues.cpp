// Values are computed on demand, a column of threads at a time. Under a guard that is not known, a thread is neither
// present nor absent, and its values are those that it would have there.
#include "analysis/block/BlockValues.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "ir/Evaluate.h"

namespace unweave::analysis {

using namespace ir;
using Column = BlockValues::Column;

struct BlockValues::Frame {
  const Op* loop;  ///< Null outside any.
  Frame* outer;
  bool mayRepeat = false;
  std::unordered_map<const Value*, Column> values;  ///< A column without entries is unknown in all threads.
  std::unordered_map<const Region*, Column> presence;
  std::unordered_map<const Op*, std::vector<Frame*>> iterations;
};

namespace {

constexpr size_t kMostIterations = 128;
/// The entries of all columns together. Beyond them nothing is known.
constexpr size_t kMostWork = size_t{1} << 21;
/// Protects the stack from a long chain of operations.
constexpr unsigned kDeepest = 200;

/// The threads that are present, and in which the condition has this truth.
Column narrowed(Column isPresent, const Column& condition, bool truth) {
  for (size_t thread = 0; thread < isPresent.size(); ++thread) {
    if (condition[thread] == Bits{!truth}) isPresent[thread] = 0;
    if (!condition[thread] && isPresent[thread] != Bits{0}) isPresent[thread].reset();
  }
  return isPresent;
}

bool isAnyKnown(const Column& column) {
  return std::ranges::any_of(column, [](const auto& entry) { return entry.has_value(); });
}

}  // namespace

BlockValues::BlockValues(const Function& kernel, const Stretches& stretches)
    : stretches_(stretches),
      shape_(*kernel.blockShape),
      unknown_(size_t{shape_[0]} * shape_[1] * shape_[2]),
      everyone_(unknown_.size(), 1) {
  addFrame(nullptr, nullptr);
}

BlockValues::~BlockValues() = default;

BlockValues::Frame& BlockValues::addFrame(const Op* loop, Frame* outer) {
  work_ += threads();
  return *frames_.emplace_back(std::make_unique<Frame>(Frame{loop, outer}));
}

const Column& BlockValues::of(const Value* value, Frame& frame) {
  if (!isInteger(value->type()) || value->isUndefined()) return unknown_;
  if (frame.outer && !frame.loop->region().defines(value)) return of(value, *frame.outer);
  auto found = frame.values.find(value);
  if (found == frame.values.end()) {
    Column column = ++depth_ < kDeepest && work_ < kMostWork ? compute(value, frame) : Column{};
    --depth_;
    work_ += column.size();
    found = frame.values.emplace(value, isAnyKnown(column) ? std::move(column) : Column{}).first;
  }
  return found->second.empty() ? unknown_ : found->second;
}

Column BlockValues::compute(const Value* value, Frame& frame) {
  if (value->isConstant()) return Column(threads(), value->bits());
  const Op* op = value->op();
  if (!op) return {};
  switch (op->opcode()) {
    case Opcode::ThreadIdx: {
      unsigned finer = 1;
      for (int64_t axis = 0; axis < op->attributes.axis; ++axis) finer *= shape_[axis];
      Column column(threads());
      for (unsigned thread = 0; thread < threads(); ++thread)
        column[thread] = thread / finer % shape_[op->attributes.axis];
      return column;
    }
    case Opcode::BlockDim: return Column(threads(), shape_[op->attributes.axis]);
    case Opcode::If:
    case Opcode::Select: return ofChoice(op->operand(0), choicesOf(value), frame);
    case Opcode::Loop: return stretches_.isCut(op->region()) ? Column{} : ofLoopResult(*op, value->index(), frame);
    case Opcode::InStepMax: return ofMaximum(*op, frame);
    default: return isEvaluable(*op) ? ofArithmetic(*op, frame) : Column{};
  }
}

Column BlockValues::ofArithmetic(const Op& op, Frame& frame) {
  // One side decides these.
  bool isLogical = op.result()->type() == Type::Bool && (op.is(Opcode::And) || op.is(Opcode::Or));
  Bits decisive = op.is(Opcode::Or);
  std::vector<const Column*> columns;
  for (const Value* operand : op.operands()) {
    columns.push_back(&of(operand, frame));
    if (isUnknownInAll(*columns.back()) && !isLogical) return {};
  }
  Column result(threads());
  std::vector<Bits> operands;
  for (unsigned thread = 0; thread < threads(); ++thread) {
    operands.clear();
    for (const Column* column : columns)
      if (const auto& entry = (*column)[thread]) operands.push_back(*entry);
    if (operands.size() == columns.size())
      result[thread] = evaluate(op, operands);
    else if (isLogical && std::ranges::count(operands, decisive) != 0)
      result[thread] = decisive;
  }
  return result;
}

Column BlockValues::ofChoice(const Value* condition, const Values& choices, Frame& frame) {
  for (size_t side : {0, 1})
    if (choices[side]->isUndefined()) return of(choices[1 - side], frame);
  const Column &truth = of(condition, frame), &ifTrue = of(choices[0], frame), &ifFalse = of(choices[1], frame);
  Column result(threads());
  for (unsigned thread = 0; thread < threads(); ++thread)
    if (truth[thread] || ifTrue[thread] == ifFalse[thread])
      result[thread] = (truth[thread] == Bits{1} ? ifTrue : ifFalse)[thread];
  return result;
}

Column BlockValues::ofLoopResult(const Op& loop, unsigned index, Frame& frame) {
  Column result(threads());
  std::vector<bool> hasLeft(threads());
  // The loop and its yield have the same operands.
  auto leave = [&](const Op& from, Frame& where) {
    const Column &go = of(from.operand(0), where), &value = of(from.operand(index + 1), where);
    for (unsigned thread = 0; thread < threads(); ++thread) {
      if (hasLeft[thread] || go[thread] == Bits{1}) continue;
      hasLeft[thread] = true;
      if (go[thread]) result[thread] = value[thread];
    }
  };
  leave(loop, frame);
  for (Frame* iteration : iterationsOf(loop, frame)) leave(loop.region().yield(), *iteration);
  return result;
}

/// Any number of threads may run in step, so the whole block may.
Column BlockValues::ofMaximum(const Op& op, Frame& frame) {
  const Column &isPresent = presenceIn(op.parent(), frame), &counts = of(op.operand(0), frame);
  Type type = op.result()->type();
  std::optional<Bits> most;
  for (unsigned thread = 0; thread < threads(); ++thread) {
    if (isPresent[thread] == Bits{0}) continue;
    if (!counts[thread]) return {};
    if (!most || asSigned(*counts[thread], type) > asSigned(*most, type)) most = counts[thread];
  }
  return Column(threads(), most);
}

const Column& BlockValues::presenceIn(const Region& region, Frame& frame) {
  if (stretches_.isCut(region)) return everyone_;
  if (auto found = frame.presence.find(&region); found != frame.presence.end()) return found->second;
  const Op& branch = *region.parentOp();
  work_ += threads();
  Column isPresent =
      narrowed(presenceIn(branch.parent(), frame), of(branch.operand(0), frame), &region == &branch.region(0));
  return frame.presence[&region] = std::move(isPresent);
}

const std::vector<BlockValues::Frame*>& BlockValues::iterationsOf(const Op& loop, Frame& outer) {
  if (auto found = outer.iterations.find(&loop); found != outer.iterations.end()) return found->second;
  const Region& body = loop.region();
  const Column entering = narrowed(presenceIn(loop.parent(), outer), of(loop.operand(0), outer), true);
  std::vector<Frame*> frames;
  for (Column isPresent = entering; std::ranges::count(isPresent, Bits{0}) != std::ssize(isPresent);) {
    Frame &frame = addFrame(&loop, &outer), &before = frames.empty() ? outer : *frames.back();
    for (const Value* argument : body.arguments()) {
      const Column& column = of((frames.empty() ? loop : body.yield()).operand(argument->index() + 1), before);
      if (!isUnknownInAll(column)) frame.values[argument] = column;
    }
    frame.presence[&body] = isPresent;
    frames.push_back(&frame);
    const Column& go = of(body.yield().operand(0), frame);
    if (isUnknownInAll(go) || frames.size() > kMostIterations || work_ >= kMostWork) {
      frames = {&addFrame(&loop, &outer)};
      frames[0]->mayRepeat = true;
      frames[0]->presence[&body] = narrowed(entering, unknown_, true);
      break;
    }
    isPresent = narrowed(std::move(isPresent), go, true);
  }
  return outer.iterations[&loop] = std::move(frames);
}

const std::vector<BlockValues::Visit>& BlockValues::visitsOf(const Region& region) {
  if (auto found = visits_.find(&region); found != visits_.end()) return found->second;
  if (stretches_.isCut(region)) return visits_[&region] = {{frames_[0].get(), &everyone_, false}};
  const Op& owner = *region.parentOp();
  std::vector<Visit> visits;
  for (const Visit& outer : visitsOf(owner.parent()))
    for (Frame* frame : owner.is(Opcode::Loop) ? iterationsOf(owner, *outer.frame) : std::vector{outer.frame})
      visits.push_back({frame, &presenceIn(region, *frame), outer.mayRepeat || frame->mayRepeat});
  return visits_[&region] = std::move(visits);
}

}  // namespace unweave::analysis
