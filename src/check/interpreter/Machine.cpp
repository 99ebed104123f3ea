#include "check/interpreter/Machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <new>
#include <numeric>

#include "check/interpreter/Interpreter.h"
#include "runtime/Print.h"

namespace unweave::check {

using enum ir::Opcode;

namespace {

class Interpreted final : public runtime::Executable {
 public:
  explicit Interpreted(std::unique_ptr<ir::Function> kernel) : kernel_(std::move(kernel)), bytecode_(*kernel_) {}

  void launch(const runtime::LaunchRecord& record) const override { run(bytecode_, record, nullptr); }

 private:
  std::unique_ptr<ir::Function> kernel_;
  Bytecode bytecode_;
};

}  // namespace

std::unique_ptr<runtime::Executable> interpret(std::unique_ptr<ir::Function> kernel) {
  return std::make_unique<Interpreted>(std::move(kernel));
}

void run(const Bytecode& program, const runtime::LaunchRecord& launch, Observer* observer) {
  const ir::Function& kernel = *program.kernel;
  if (launch.arguments.size() != kernel.numParameters() || kernel.blockShape.value_or(launch.block) != launch.block)
    ir::internalError("'" + kernel.name + "' is launched with the wrong arguments or block shape");
  try {
    Machine(program, launch, observer).run();
  } catch (const std::bad_alloc&) {
    throw ir::Error(ir::ErrorKind::Launch,
                    ir::Diagnostic{kernel.location, "out of memory while running '" + kernel.name + "'",
                                   "use smaller blocks or arrays, or split long loops over several launches"});
  }
}

Machine::Machine(const Bytecode& program, const runtime::LaunchRecord& launch, Observer* observer)
    : bytecode_(program),
      launch_(launch),
      observer_(observer),
      watchesNumbers_(observer && observer->watchesNumbers()),
      threadCount_(volumeOf(launch.block)),
      cells_(runtime::allocate(program.registerCount * threadCount_ * sizeof(Cell))),
      registers_(program.registerCount),
      arrays_(launch, observer ? &observer->heap() : nullptr) {
  for (size_t slot = 0; slot < registers_.size(); ++slot)
    registers_[slot].cells = reinterpret_cast<Cell*>(cells_.get()) + slot * threadCount_;
  for (size_t slot = 0; slot < program.literals.size(); ++slot) registers_[slot][0] = {program.literals[slot]};
  for (size_t i = 0; i < launch.arguments.size(); ++i) registers_[program.body.arguments[i]][0] = arrays_.argument(i);
}

void Machine::run() {
  std::vector<Thread> threads(threadCount_);
  std::iota(threads.begin(), threads.end(), 0);
  for (block_ = 0; block_ < volumeOf(launch_.grid); ++block_) {
    pollInterrupt_();
    arrays_.beginBlock();
    meetings_.clear();
    if (observer_) observer_->beginBlock(block_);
    execute(bytecode_.body, threads);
    if (observer_) observer_->endBlock();
  }
}

Machine::Register Machine::varying(Slot slot) {
  registers_[slot].stride = 1;
  return registers_[slot];
}

void Machine::setUniform(Slot slot, const Cell& value, Threads threads) {
  // Threads that take turns would overwrite each other's single cell.
  registers_[slot].stride = bytecode_.hasSpinWait ? 1 : 0;
  for (Thread thread : bytecode_.hasSpinWait ? threads : threads.first(1)) registers_[slot][thread] = value;
}

void Machine::copy(std::span<const Slot> to, std::span<const Slot> from, Threads threads, bool isWhole) {
  for (size_t i = 0; i < to.size(); ++i) {
    Register source = registers_[from[i]];
    if (isWhole && source.isUniform()) {
      setUniform(to[i], source[0], threads);
      continue;
    }
    Register target = varying(to[i]);
    for (Thread thread : threads) target[thread] = source[thread];
  }
}

std::array<std::vector<Thread>, 2> Machine::split(Register condition, const ir::Op& user, Threads threads) {
  std::array<std::vector<Thread>, 2> sides;
  if (condition.isUniform()) {
    sides[decisive(condition[0], user)].assign(threads.begin(), threads.end());
    return sides;
  }
  for (Thread thread : threads) {
    std::vector<Thread>& side = sides[decisive(condition[thread], user)];
    if (side.empty()) side.reserve(threads.size());
    side.push_back(thread);
  }
  return sides;
}

void Machine::execute(const Body& body, Threads threads) {
  bool takeTurns = bytecode_.hasSpinWait && threads.size() > 1;
  for (auto next = body.instructions.begin(); next != body.instructions.end();) {
    if (!takeTurns || next->isCollective) {
      execute(*next++, threads);
      continue;
    }
    std::span turn(next, std::ranges::find_if(next, body.instructions.end(), &Instruction::isCollective));
    for (const Thread& thread : threads)
      for (const Instruction& instruction : turn) execute(instruction, {&thread, 1});
    next += std::ssize(turn);
  }
}

void Machine::execute(const Instruction& instruction, Threads threads) {
  const ir::Op& op = *instruction.op;
  if (op.is(DefinedIf) && observer_) return definedIf(instruction, threads);
  if (instruction.isEvaluable) return compute(instruction, threads);
  if (op.hasFlag(ir::flag::Awaits))
    forEachWarp(threads, [&](unsigned warp, Lanes present) { meet(instruction, warp, present); });
  if (op.isAtomic()) return atomic(instruction, threads);
  if (op.info().shape == ir::Shape::Shuffle)
    return forEachWarp(threads, [&](unsigned warp, Lanes present) { shuffle(instruction, warp, present); });
  switch (op.opcode()) {
    case ThreadIdx:
    case BlockIdx:
    case BlockDim:
    case GridDim: return coordinate(instruction, threads);
    case Local:
    case Shared:
    case Tape: return declare(instruction, threads);
    case Load: return load(instruction, threads);
    case Store: return store(instruction, threads);
    case Push: return push(instruction, threads);
    case Pop: return pop(instruction, threads);
    case Barrier: return barrier(op, threads);
    case Fence:
    case Exit: return observer_ ? observer_->reaches(op, threads) : void();
    case BarrierCount: return barrierCount(instruction, threads);
    case WarpBarrier: return warpBarrier(instruction, threads);
    case Ballot:
    case ActiveMask: return vote(instruction, threads);
    case InStepMax: return inStepMax(instruction, threads);
    case Print: return print(instruction, threads);
    case Fail: fail(op, threads.front(), op.attributes.text);
    case If: return branch(instruction, threads);
    case Loop: return loop(instruction, threads);
    default: ir::internalError(fmt::format("cannot interpret '{}'", op.info().mnemonic));
  }
}

void Machine::compute(const Instruction& instruction, Threads threads) {
  size_t count = instruction.operands.size();
  std::array<Register, 3> sources;
  bool isUniform = true;
  for (size_t i = 0; i < count; ++i) {
    sources[i] = operand(instruction, i);
    isUniform &= sources[i].isUniform();
  }
  std::array<Cell, 3> operands;
  auto valueIn = [&](Thread thread) {
    for (size_t i = 0; i < count; ++i) operands[i] = sources[i][thread];
    Cell value = evaluate(*instruction.op, std::span(operands).first(count));
    if (watchesNumbers_)
      value.taint = observer_->computes(*instruction.op, thread, std::span(operands).first(count), value);
    return value;
  };
  if (isUniform) return setUniform(instruction.results[0], valueIn(threads.front()), threads);
  Register result = varying(instruction.results[0]);
  for (Thread thread : threads) result[thread] = valueIn(thread);
}

void Machine::definedIf(const Instruction& instruction, Threads threads) {
  if (instruction.op->hasFlag(ir::flag::Checking)) return setUniform(instruction.results[0], {1}, threads);
  Register value = operand(instruction, 0), holds = operand(instruction, 1), result = varying(instruction.results[0]);
  for (Thread thread : threads) {
    result[thread] = value[thread];
    if (!holds[thread].bits) result[thread].taint = observer_->isUndefined(*instruction.op, thread);
  }
}

void Machine::coordinate(const Instruction& instruction, Threads threads) {
  Slot slot = instruction.results[0];
  size_t axis = instruction.op->attributes.axis;
  switch (instruction.op->opcode()) {
    case BlockIdx: return setUniform(slot, {coordinateOf(block_, launch_.grid, axis)}, threads);
    case BlockDim: return setUniform(slot, {launch_.block[axis]}, threads);
    case GridDim: return setUniform(slot, {launch_.grid[axis]}, threads);
    default:
      Register result = varying(slot);
      for (Thread thread : threads) result[thread] = {coordinateOf(thread, launch_.block, axis)};
  }
}

void Machine::branch(const Instruction& instruction, Threads threads) {
  auto [ifFalse, ifTrue] = split(operand(instruction, 0), *instruction.op, threads);
  auto take = [&](const Body& body, Threads side) {
    if (side.empty()) return;
    execute(body, side);
    copy(instruction.results, body.yielded, side, side.size() == threads.size());
  };
  // A barrier also waits for the threads that are on their way out of the kernel, so these go first.
  bool falseGoesFirst = instruction.bodies[0].holdsBarrier && !instruction.bodies[1].holdsBarrier;
  if (falseGoesFirst) take(instruction.bodies[1], ifFalse);
  take(instruction.bodies[0], ifTrue);
  if (!falseGoesFirst) take(instruction.bodies[1], ifFalse);
}

void Machine::loop(const Instruction& instruction, Threads threads) {
  const Body& body = instruction.bodies[0];
  std::vector<Thread> active(threads.begin(), threads.end());
  std::span<const Slot> state = instruction.operands;  // whether to go on, then the carried values
  std::optional<uint64_t> changesBefore;
  while (true) {
    pollInterrupt_();
    auto [leaving, staying] = split(registers_[state[0]], *instruction.op, active);
    if (!leaving.empty()) copy(instruction.results, state.subspan(1), leaving, leaving.size() == threads.size());
    if (staying.empty()) return;
    if (leaving.empty() && changesBefore == changes_ && repeatsItself(body, active))
      fail(*instruction.op, active.front(), "this loop never ends",
           "a thread can wait only for those before it, since blocks and threads need not run at the same time");
    active = std::move(staying);
    copy(body.nextArguments, state.subspan(1), active, true);
    for (size_t i = 0; i < body.arguments.size(); ++i)
      std::swap(registers_[body.arguments[i]], registers_[body.nextArguments[i]]);
    changesBefore = changes_;
    execute(body, active);
    state = body.yielded;
  }
}

bool Machine::repeatsItself(const Body& loopBody, Threads threads) const {
  for (size_t i : loopBody.steering)
    for (Thread thread : threads)
      if (registers_[loopBody.arguments[i]][thread].bits != registers_[loopBody.yielded[i + 1]][thread].bits)
        return false;
  return true;
}

void Machine::print(const Instruction& instruction, Threads threads) {
  std::vector<uint64_t> arguments(instruction.operands.size());
  for (Thread thread : threads) {
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments[i] = decisive(operand(instruction, i)[thread], *instruction.op);
    if (!observer_) runtime::print(instruction.op->attributes.text, arguments);
  }
}

void Machine::fail(const ir::Op& op, Thread thread, std::string_view cause, std::string remedy) const {
  std::string message = fmt::format("{}, in {}", cause, describeThread(launch_, block_, thread));
  throw ir::Error(ir::ErrorKind::Launch, ir::Diagnostic{op.location, std::move(message), std::move(remedy)});
}

}  // namespace unweave::check
