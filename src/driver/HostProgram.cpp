// Every value of the function gets a slot, the parameters first. A pointer's slot also says which buffer it came from,
// so that a kernel is told of the whole buffer wherever in it the pointer stands.
#include "driver/HostProgram.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "driver/Errors.h"
#include "driver/Limits.h"
#include "ir/Evaluate.h"

namespace unweave::driver {

using ir::Opcode;
using runtime::Argument;
using Slots = std::vector<unsigned>;

struct HostProgram::Block {
  Slots arguments;
  std::vector<Step> steps;
  Slots yielded;
};

struct HostProgram::Step {
  const ir::Op* op;
  Slots operands;  ///< Of a launch, followed by the kernel's arguments.
  Slots results;
  std::vector<Block> blocks;
  std::unique_ptr<LaunchSite> site;
};

class HostProgram::Translator {
 public:
  Translator(const ir::Function& function, std::vector<Argument>& initial) : origins_(function), initial_(initial) {}

  Block translate(const ir::Region& region) {
    Block block{.arguments = slotsOf(region.arguments())};
    for (const ir::Op* op : region.ops()) block.steps.push_back(translate(*op));
    block.yielded = slotsOf(region.yield().operands());
    return block;
  }

 private:
  Step translate(const ir::Op& op) {
    Step step{.op = &op, .operands = slotsOf(op.operands()), .results = slotsOf(op.results())};
    if (op.is(Opcode::Launch)) {
      step.site = std::make_unique<LaunchSite>(op, origins_);
      for (unsigned slot : slotsOf(step.site->arguments())) step.operands.push_back(slot);
    } else {
      for (const auto& region : op.regions()) step.blocks.push_back(translate(*region));
    }
    return step;
  }

  Slots slotsOf(const ir::Values& values) {
    Slots slots;
    for (const ir::Value* value : values) {
      auto [found, isNew] = slots_.try_emplace(value, initial_.size());
      if (isNew) initial_.push_back({.bits = value->isLiteral() ? value->bits() : 0});
      slots.push_back(found->second);
    }
    return slots;
  }

  analysis::Origins origins_;
  std::vector<Argument>& initial_;
  std::unordered_map<const ir::Value*, unsigned> slots_;
};

class HostProgram::Runner {
 public:
  Runner(const HostProgram& program, std::span<const Argument> arguments, const runtime::Device& device,
         const Launcher& launcher, bool isRehearsal)
      : slots_(program.initialSlots_), device_(device), launcher_(launcher), isRehearsal_(isRehearsal) {
    if (arguments.size() != program.function().numParameters())
      ir::internalError(fmt::format("'{}' was given {} arguments", program.function().name, arguments.size()));
    std::ranges::copy(arguments, slots_.begin());
  }

  void run(const Block& block) {
    for (const Step& step : block.steps) run(step);
  }

 private:
  void run(const Step& step) {
    switch (step.op->opcode()) {
      case Opcode::If: return branch(step);
      case Opcode::Loop: return loop(step);
      case Opcode::Launch: return launch(step);
      case Opcode::Alloc: return allocate(step);
      case Opcode::Free: allocations_.erase(address(step, 0)); return;
      case Opcode::Extent: result(step) = {.bits = operand(step, 0).buffer.bytes}; return;
      case Opcode::Select: result(step) = operand(step, operand(step, 0).bits ? 1 : 2); return;
      default: break;
    }
    if (ir::isEvaluable(*step.op)) return evaluate(step);
    if (!isRehearsal_) act(step);
  }

  void evaluate(const Step& step) {
    bits_.clear();
    for (unsigned slot : step.operands) bits_.push_back(slots_[slot].bits);
    result(step) = {ir::evaluate(*step.op, bits_), operand(step, 0).buffer};
  }

  void act(const Step& step) {
    const ir::Op& op = *step.op;
    switch (op.opcode()) {
      case Opcode::Copy: return device_.copy(address(step, 0), address(step, 1), operand(step, 2).bits);
      case Opcode::Fill: return device_.fill(address(step, 0), operand(step, 1).bits, operand(step, 2).bits);
      case Opcode::Load:
        result(step) = {};
        device_.read(&result(step).bits, address(step, 0), ir::byteSize(op.result()->type()));
        return;
      case Opcode::Store:
        device_.write(address(step, 0), &operand(step, 1).bits, ir::byteSize(op.operand(1)->type()));
        return;
      case Opcode::Fail: throw ir::Error(ir::ErrorKind::Launch, ir::Diagnostic{op.location, op.attributes.text});
      default: ir::internalError(fmt::format("'{}' cannot run on the host", op.info().mnemonic));
    }
  }

  void branch(const Step& step) {
    const Block& taken = step.blocks[operand(step, 0).bits ? 0 : 1];
    run(taken);
    assign(step.results, taken.yielded);
  }

  void loop(const Step& step) {
    const Block& body = step.blocks[0];
    std::span<const unsigned> state = step.operands;  // whether to go on, and then the carried values
    while (slots_[state[0]].bits) {
      assign(body.arguments, state.subspan(1));
      run(body);
      state = body.yielded;
      if (isRehearsal_) break;
    }
    assign(step.results, state.subspan(1));
  }

  void allocate(const Step& step) {
    const ir::Op& op = *step.op;
    size_t bytes = operand(step, 0).bits;
    std::shared_ptr<std::byte> memory = device_.allocate(bytes);
    std::byte* data = memory.get();
    if (op.hasFlag(ir::flag::Zeroed) && !isRehearsal_) device_.zero(data, bytes);
    allocations_.emplace(data, std::move(memory));
    size_t elementSize = std::max<int64_t>(op.attributes.stride, 1);
    result(step) = {reinterpret_cast<uintptr_t>(data), {data, bytes, op.result()->name, elementSize}};
  }

  void launch(const Step& step) {
    using namespace ir::launch_operand;
    auto size = [&](unsigned index) { return static_cast<int64_t>(operand(step, index).bits); };
    auto sizes = [&](unsigned first) { return std::array{size(first), size(first + 1), size(first + 2)}; };
    LaunchShape shape{sizes(Grid), sizes(ir::launch_operand::Block), size(SharedBytes)};
    checkShape(step.site->name(), shape);
    if (isEmpty(shape) && !isRehearsal_) return;

    runtime::LaunchRecord record{.sharedBytes = static_cast<size_t>(shape.sharedBytes), .device = &device_};
    for (size_t axis = 0; axis < 3; ++axis) {
      record.grid[axis] = std::max<int64_t>(shape.grid[axis], 1);
      record.block[axis] = std::max<int64_t>(shape.block[axis], 1);
    }
    record.arguments = gather(std::span(step.operands).subspan(Count));
    launcher_(*step.site, record);
  }

  /// All at once, since a loop may swap its values.
  void assign(std::span<const unsigned> to, std::span<const unsigned> from) {
    std::span<const Argument> values = gather(from);
    for (size_t i = 0; i < to.size(); ++i) slots_[to[i]] = values[i];
  }

  /// Valid until the next call.
  std::span<const Argument> gather(std::span<const unsigned> slots) {
    gathered_.resize(slots.size());
    std::ranges::transform(slots, gathered_.begin(), [&](unsigned slot) { return slots_[slot]; });
    return gathered_;
  }

  const Argument& operand(const Step& step, size_t index) const { return slots_[step.operands[index]]; }
  std::byte* address(const Step& step, size_t index) const {
    return reinterpret_cast<std::byte*>(operand(step, index).bits);
  }
  Argument& result(const Step& step) { return slots_[step.results[0]]; }

  std::vector<Argument> slots_;
  const runtime::Device& device_;
  const Launcher& launcher_;
  bool isRehearsal_;
  std::unordered_map<std::byte*, std::shared_ptr<std::byte>> allocations_;
  std::vector<Argument> gathered_;
  std::vector<ir::Bits> bits_;
};

HostProgram::HostProgram(FunctionPtr function)
    : function_(std::move(function)),
      body_(std::make_unique<Block>(Translator(*function_, initialSlots_).translate(function_->body()))) {}

HostProgram::~HostProgram() = default;

void HostProgram::run(std::span<const Argument> arguments, const runtime::Device& device,
                      const Launcher& launcher) const {
  Runner(*this, arguments, device, launcher, false).run(*body_);
}

void HostProgram::rehearse(std::span<const Argument> arguments, const Launcher& launcher) const {
  Runner(*this, arguments, *runtime::host(), launcher, true).run(*body_);
}

}  // namespace unweave::driver
