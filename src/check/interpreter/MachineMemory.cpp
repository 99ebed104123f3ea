#include <utility>

#include "analysis/launch/Overruns.h"
#include "check/interpreter/Machine.h"
#include "ir/Evaluate.h"

namespace unweave::check {

using enum ir::Opcode;

void Machine::declare(const Instruction& instruction, Threads threads) {
  const ir::Op& op = *instruction.op;
  if (op.is(Tape)) {
    auto& stacks = tapes_[instruction.results[0]];
    stacks.resize(threadCount_);
    for (std::vector<Cell>& stack : stacks) stack.clear();
    return;
  }
  std::optional<uint64_t> offset;
  if (instruction.operands.size() > 1) offset = operand(instruction, 1)[0].bits;
  Origin origin = arrays_.declare(op, operand(instruction, 0)[0].bits, offset);
  if (op.is(Shared)) return setUniform(instruction.results[0], {arrays_[origin].start(0), origin}, threads);
  Register result = varying(instruction.results[0]);
  for (Thread thread : threads) result[thread] = {arrays_[origin].start(thread), origin};
}

std::optional<Access> Machine::resolve(const Instruction& instruction, Thread thread, ir::Type type) {
  const Cell& pointer = operand(instruction, 0)[thread];
  Access access{*instruction.op, thread, decisive(pointer, *instruction.op), ir::byteSize(type),
                arrays_.find(pointer, thread)};
  bool isInside = access.array && access.array->holds(access.address, access.size, thread);
  bool isFreed = access.array && access.array->isFreed();
  if (isInside && !isFreed && (access.address & (alignmentOf(access) - 1)) == 0) return access;

  Fault fault = isFreed ? Fault::Freed : isInside ? Fault::Misaligned : Fault::OutOfBounds;
  if (!observer_)
    throw ir::Error(ir::ErrorKind::Launch,
                    describe(fault, access, describeThread(launch_, block_, thread), analysis::verbOf(access.op)));
  observer_->faults(fault, access);
  return std::nullopt;
}

Taint Machine::announce(const Access& access, bool changes, bool isExclusive) {
  changes_ += changes;
  return observer_ && access.array->space != Space::Local ? observer_->accesses(access, changes, isExclusive) : 0;
}

void Machine::load(const Instruction& instruction, Threads threads) {
  ir::Type type = instruction.op->result()->type();
  Register result = varying(instruction.results[0]);
  for (Thread thread : threads) {
    std::optional<Access> access = resolve(instruction, thread, type);
    result[thread] = access ? arrays_.load(*access, type) : Cell{};
    if (Taint taint = access ? announce(*access, false) : 0) result[thread].taint = taint;
  }
}

void Machine::store(const Instruction& instruction, Threads threads) {
  ir::Type type = instruction.op->operand(1)->type();
  for (Thread thread : threads) {
    std::optional<Access> access = resolve(instruction, thread, type);
    if (!access) continue;
    Cell value = operand(instruction, 1)[thread];
    announce(*access, arrays_.load(*access, type).bits != value.bits);
    Space space = access->array->space;
    if (value.taint && (space == Space::Global || (space == Space::Shared && access->op.hasFlag(ir::flag::Carry))))
      observer_->leaves(std::exchange(value.taint, 0), *access);
    arrays_.store(*access, value);
  }
}

void Machine::atomic(const Instruction& instruction, Threads threads) {
  const ir::Op& op = *instruction.op;
  ir::Type type = op.result()->type();
  size_t valueCount = op.is(AtomicCas) ? 2 : 1;
  bool mayBeExclusive = instruction.operands.size() > valueCount + 1;
  Register result = varying(instruction.results[0]);
  for (Thread thread : threads) {
    std::optional<Access> access = resolve(instruction, thread, type);
    result[thread] = access ? arrays_.load(*access, type) : Cell{};
    if (!access) continue;
    Cell& old = result[thread];
    std::array<ir::Bits, 2> values{};
    for (size_t i = 0; i < valueCount; ++i) values[i] = decisive(operand(instruction, i + 1)[thread], op);
    Cell updated{ir::evaluateAtomic(op, old.bits, std::span(values).first(valueCount))};
    bool isExclusive = mayBeExclusive && operand(instruction, valueCount + 1)[thread].bits;
    if (Taint taint = announce(*access, updated.bits != old.bits, isExclusive)) old.taint = taint;
    if (op.is(AtomicExchange))
      updated.origin = operand(instruction, 1)[thread].origin;
    else
      decisive(old, op);
    if (watchesNumbers_)
      decisive({0, 0, observer_->computes(op, thread, std::array{old, Cell{values[0]}}, updated)}, op);
    arrays_.store(*access, updated);
  }
}

void Machine::push(const Instruction& instruction, Threads threads) {
  auto& stacks = tapes_.at(instruction.operands[0]);
  for (Thread thread : threads)
    for (size_t i = 1; i < instruction.operands.size(); ++i) stacks[thread].push_back(operand(instruction, i)[thread]);
}

void Machine::pop(const Instruction& instruction, Threads threads) {
  auto& stacks = tapes_.at(instruction.operands[0]);
  size_t count = instruction.results.size();
  for (Thread thread : threads) {
    std::vector<Cell>& stack = stacks[thread];
    if (stack.size() < count) ir::internalError(describeThread(launch_, block_, thread) + " pops an empty tape");
    for (size_t i = 0; i < count; ++i) varying(instruction.results[i])[thread] = stack[stack.size() - count + i];
    stack.resize(stack.size() - count);
  }
  ++changes_;
}

}  // namespace unweave::check
