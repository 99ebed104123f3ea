#include <algorithm>

#include "analysis/control/Groups.h"
#include "check/interpreter/Machine.h"

namespace unweave::check {
namespace {

using enum ir::Opcode;

void addTo(Cell& sum, const Cell& term, ir::Type type) {
  sum.bits = ir::floatBits(ir::asDouble(sum.bits, type) + ir::asDouble(term.bits, type), type);
  sum.taint = std::max(sum.taint, term.taint);
}

}  // namespace

void Machine::barrier(const ir::Op& op, Threads threads) {
  if (observer_ && meetings_.hasWaits()) {
    for (Thread thread : threads)
      if (std::optional<Arrival> waiting = meetings_.waitingFor(thread)) observer_->strays(*waiting, {&op, thread});
  }
  meetings_.clear();
  if (observer_) observer_->reaches(op, threads);
}

void Machine::meet(const Instruction& instruction, unsigned warp, Lanes present) {
  const ir::Op& op = *instruction.op;
  auto arrivalOf = [&](Thread thread) {
    return Arrival{&op, thread, static_cast<Lanes>(decisive(operand(instruction, 0)[thread], op))};
  };
  if (observer_ || meetings_.hasWaits())
    forEachThread(warp, present, [&](Thread thread) { arrive(arrivalOf(thread)); });

  for (Lanes left = present; left != 0;) {
    Arrival first = arrivalOf(threadAt(warp, std::countr_zero(left)));
    Lanes alike = 0;
    forEachThread(warp, present, [&](Thread thread) {
      Arrival other = arrivalOf(thread);
      if (other.mask == first.mask)
        alike |= laneBit(thread);
      else if (observer_ && (first.mask & laneBit(thread)))
        observer_->strays(first, other);
    });
    meetings_.wait(first, alike, first.mask & ~present);
    left &= ~alike;
  }
}

void Machine::arrive(const Arrival& arrival) {
  if (observer_ && !(arrival.mask & laneBit(arrival.thread))) return observer_->isUnnamed(arrival);
  std::optional<Arrival> waiting = meetings_.waitingFor(arrival.thread, arrival.mask);
  if (!waiting) return;
  bool isValid = waiting->op->is(arrival.op->opcode()) && waiting->mask == arrival.mask;
  if (observer_ && !isValid) return observer_->strays(*waiting, arrival);
  ir::Diagnostic diagnostic{arrival.op->location,
                            "this warp collective would meet lanes that ran one in another branch or iteration, which "
                            "is not supported, in " +
                                describeThread(launch_, block_, arrival.thread),
                            "move the collective out of the branch, so that all the lanes of its mask run it together"};
  diagnostic.notes.push_back({waiting->op->location, "the other lanes wait here"});
  throw MeetingAcrossBranches(diagnostic);
}

void Machine::barrierCount(const Instruction& instruction, Threads threads) {
  ir::Bits count = 0;
  for (Thread thread : threads) count += decisive(operand(instruction, 0)[thread], *instruction.op);
  setUniform(instruction.results[0], {count}, threads);
  barrier(*instruction.op, threads);
}

void Machine::warpBarrier(const Instruction& instruction, Threads threads) {
  if (!observer_) return;
  forEachWarp(threads, [&](unsigned warp, Lanes waiting) {
    while (waiting != 0) {
      Thread first = threadAt(warp, std::countr_zero(waiting));
      Lanes group = (decisive(operand(instruction, 0)[first], *instruction.op) & waiting) | laneBit(first);
      observer_->reachesWarpBarrier(warp, group);
      waiting &= ~group;
    }
  });
}

void Machine::vote(const Instruction& instruction, Threads threads) {
  Register result = varying(instruction.results[0]);
  forEachWarp(threads, [&](unsigned warp, Lanes present) {
    if (instruction.op->is(ActiveMask))
      return forEachThread(warp, present, [&](Thread thread) { result[thread] = {present}; });
    Lanes votes = 0;
    forEachThread(warp, present, [&](Thread thread) {
      if (decisive(operand(instruction, 1)[thread], *instruction.op)) votes |= laneBit(thread);
    });
    forEachThread(warp, present,
                  [&](Thread thread) { result[thread] = {votes & operand(instruction, 0)[thread].bits}; });
  });
}

void Machine::shuffle(const Instruction& instruction, unsigned warp, Lanes present) {
  const ir::Op& op = *instruction.op;
  Register mask = operand(instruction, 0), value = operand(instruction, 1), selector = operand(instruction, 2),
           width = operand(instruction, 3), result = varying(instruction.results[0]);
  bool isTransposed = op.hasFlag(ir::flag::Transposed);
  forEachThread(warp, present, [&](Thread thread) { result[thread] = {}; });
  forEachThread(warp, present, [&](Thread reader) {
    unsigned lane = analysis::sourceLane(op.opcode(), laneOf(reader), selector[reader].bits, width[reader].bits);
    Thread source = threadAt(warp, lane);
    bool takesPart = (present & mask[reader].bits & laneBit(source)) != 0;
    if (isTransposed) {
      if (takesPart) addTo(result[source], value[reader], op.result()->type());
      return;
    }
    if (takesPart)
      result[reader] = value[source];
    else if (observer_)
      result[reader].taint = observer_->missesLane(op, reader, lane);
    if (selector[reader].taint) result[reader].taint = selector[reader].taint;
  });
}

void Machine::inStepMax(const Instruction& instruction, Threads threads) {
  ir::Type type = instruction.op->result()->type();
  int64_t most = INT64_MIN;
  for (Thread thread : threads) most = std::max(most, ir::asSigned(operand(instruction, 0)[thread].bits, type));
  setUniform(instruction.results[0], {ir::truncated(most, type)}, threads);
}

}  // namespace unweave::check
