// Every value of the function gets a slot, the parameters first, and every operation becomes a step between slots.
#include "driver/execute/HostProgram.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "driver/arguments/Buffers.h"
#include "driver/arguments/LaunchLimits.h"
#include "ir/Evaluate.h"
#include "runtime/Interrupt.h"
#include "runtime/Print.h"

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
  bool loadsPointers = false;  ///< Of a launch.
};

class HostProgram::Translator {
 public:
  Translator(const ir::Function& function, const KernelCache& kernels, std::vector<Slot>& initial)
      : pointsTo_(function), kernels_(kernels), initial_(initial) {}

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
      step.site = std::make_unique<LaunchSite>(op, pointsTo_, kernels_);
      for (unsigned slot : slotsOf(step.site->arguments())) step.operands.push_back(slot);
      step.loadsPointers = std::ranges::any_of(ir::collect(op.region(), Opcode::Load), [](const ir::Op* load) {
        return load->result()->type() == ir::Type::Ptr;
      });
    } else {
      for (const auto& region : op.regions()) step.blocks.push_back(translate(*region));
    }
    return step;
  }

  Slots slotsOf(const ir::Values& values) {
    Slots slots;
    for (const ir::Value* value : values) {
      auto [found, isNew] = slots_.try_emplace(value, initial_.size());
      if (isNew) initial_.push_back({{.bits = value->isLiteral() ? value->bits() : 0}});
      slots.push_back(found->second);
    }
    return slots;
  }

  analysis::PointsTo pointsTo_;
  const KernelCache& kernels_;
  std::vector<Slot>& initial_;
  std::unordered_map<const ir::Value*, unsigned> slots_;
};

/// Computes the values that need no memory.
class HostProgram::Walker {
 public:
  Walker(const HostProgram& program, std::span<const Argument> arguments, const runtime::Device& device,
         const Launcher& launcher)
      : slots_(program.initialSlots_), device_(device), launcher_(launcher) {
    if (arguments.size() != program.function().numParameters())
      ir::internalError(fmt::format("'{}' was given {} arguments", program.function().name, arguments.size()));
    std::ranges::transform(arguments, slots_.begin(), [](const Argument& argument) { return Slot{argument}; });
  }

 protected:
  /// Takes a pure operation.
  void compute(const Step& step) {
    const ir::Op& op = *step.op;
    switch (op.opcode()) {
      case Opcode::Extent: result(step) = {{operand(step, 0).buffer.bytes}}; return;
      case Opcode::Select: result(step) = operand(step, operand(step, 0).bits ? 1 : 2); return;
      case Opcode::DeviceAttribute: result(step) = {{attribute(op)}}; return;
      default: break;
    }
    ir::Bits bits = ir::evaluate(op, bitsOf(step));
    if (op.result()->type() == ir::Type::Ptr) result(step) = operand(step, 0);
    result(step).bits = bits;
  }

  LaunchShape shapeOf(const Step& step) const {
    using namespace ir::launch_operand;
    auto sizes = [&](unsigned first) {
      return std::array{size(step, first), size(step, first + 1), size(step, first + 2)};
    };
    return {sizes(Grid), sizes(ir::launch_operand::Block), size(step, SharedBytes)};
  }

  void launch(const Step& step, const LaunchShape& shape, std::span<const runtime::Buffer> reachable = {}) {
    runtime::LaunchRecord record{.sharedBytes = static_cast<size_t>(shape.sharedBytes),
                                 .arguments = argumentsOf(step, ir::launch_operand::Count),
                                 .reachable = reachable,
                                 .device = &device_};
    std::ranges::copy(shape.grid, record.grid.begin());
    std::ranges::copy(shape.block, record.block.begin());
    launcher_(*step.site, record);
  }

  /// All at once, since a loop may swap its values.
  void assign(std::span<const unsigned> to, std::span<const unsigned> from) {
    held_.resize(from.size());
    std::ranges::transform(from, held_.begin(), [&](unsigned slot) { return slots_[slot]; });
    for (size_t i = 0; i < to.size(); ++i) slots_[to[i]] = held_[i];
  }

  /// These two are valid until the next call.
  std::span<const Argument> argumentsOf(const Step& step, size_t first = 0) {
    arguments_.clear();
    for (unsigned slot : std::span(step.operands).subspan(first)) arguments_.push_back(slots_[slot]);
    return arguments_;
  }
  std::span<const ir::Bits> bitsOf(const Step& step) {
    bits_.clear();
    for (unsigned slot : step.operands) bits_.push_back(slots_[slot].bits);
    return bits_;
  }

  const Slot& operand(const Step& step, size_t index) const { return slots_[step.operands[index]]; }
  int64_t size(const Step& step, size_t index) const { return static_cast<int64_t>(operand(step, index).bits); }
  Slot& result(const Step& step) { return slots_[step.results[0]]; }

  std::vector<Slot> slots_;
  const runtime::Device& device_;
  const Launcher& launcher_;

 private:
  ir::Bits attribute(const ir::Op& op) const {
    std::optional<int> value = device_.attribute(op.attributes.code);
    if (!value) failAt(op, fmt::format("the device has no attribute number {}", op.attributes.code));
    return static_cast<uint32_t>(*value);
  }

  std::vector<Slot> held_;
  std::vector<Argument> arguments_;
  std::vector<ir::Bits> bits_;
};

class HostProgram::Runner : Walker {
 public:
  Runner(const HostProgram& program, std::span<const Argument> arguments, const runtime::Device& device,
         const Launcher& launcher)
      : Walker(program, arguments, device, launcher), memory_(device, arguments) {}

  void run(std::span<const Step> steps) {
    for (const Step& step : steps) run(step);
  }

 private:
  void run(const Step& step) {
    const ir::Op& op = *step.op;
    switch (op.opcode()) {
      case Opcode::If: return branch(step);
      case Opcode::Loop: return loop(step);
      case Opcode::Launch: return launch(step);
      case Opcode::Alloc: return allocate(step);
      case Opcode::IntToPtr: result(step) = memory_.pointerAt(operand(step, 0).bits); return;
      case Opcode::FreeMemory: result(step) = {{device_.freeMemory()}}; return;
      case Opcode::Print: return print(step);
      case Opcode::Fail: failAt(op, op.attributes.text);
      default: break;
    }
    if (op.isPure()) return compute(step);
    if (!launcher_.observer || launcher_.observer->permits(op, argumentsOf(step))) access(step);
  }

  void access(const Step& step) {
    const ir::Op& op = *step.op;
    auto target = [&](int64_t bytes) { return memory_.reach(op, "writes", operand(step, 0), bytes); };
    switch (op.opcode()) {
      case Opcode::Free: return memory_.free(op, operand(step, 0));
      case Opcode::Fill: return deviceOf(step).fill(target(size(step, 2)), operand(step, 1).bits, size(step, 2));
      case Opcode::Copy: return copy(step, target(size(step, 2)));
      case Opcode::Store: {
        unsigned bytes = ir::byteSize(op.operand(1)->type());
        return deviceOf(step).write(target(bytes), &operand(step, 1).bits, bytes);
      }
      case Opcode::Load: return load(step);
      default: ir::internalError(fmt::format("'{}' cannot run on the host", op.info().mnemonic));
    }
  }

  const runtime::Device& deviceOf(const Step& access) const {
    return access.op->hasFlag(ir::flag::OnHost) ? *runtime::host() : memory_.deviceOf(operand(access, 0));
  }

  void copy(const Step& step, std::byte* to) {
    int64_t bytes = size(step, 2);
    const std::byte* from = memory_.reach(*step.op, "reads", operand(step, 1), bytes);
    bool isToHost = operand(step, 0).isOnHost;
    if (isToHost == operand(step, 1).isOnHost) return deviceOf(step).copy(to, from, bytes);
    isToHost ? device_.read(to, from, bytes) : device_.write(to, from, bytes);
  }

  void load(const Step& step) {
    ir::Type type = step.op->result()->type();
    ir::Bits bits = 0;
    deviceOf(step).read(&bits, memory_.reach(*step.op, "reads", operand(step, 0), ir::byteSize(type)),
                        ir::byteSize(type));
    result(step) = type == ir::Type::Ptr ? memory_.pointerAt(bits) : Slot{{bits}};
  }

  void print(const Step& step) {
    if (launcher_.isSilent) return;
    runtime::print(step.op->attributes.text, bitsOf(step), step.op->hasFlag(ir::flag::ToStderr) ? stderr : stdout);
  }

  void branch(const Step& step) {
    const Block& taken = step.blocks[operand(step, 0).bits ? 0 : 1];
    run(taken.steps);
    assign(step.results, taken.yielded);
  }

  void loop(const Step& step) {
    const Block& body = step.blocks[0];
    std::span<const unsigned> state = step.operands;  // whether to go on, and then the carried values
    while (slots_[state[0]].bits) {
      pollInterrupt_();
      assign(body.arguments, state.subspan(1));
      run(body.steps);
      state = body.yielded;
    }
    assign(step.results, state.subspan(1));
  }

  void allocate(const Step& step) {
    const Slot& start = result(step) = memory_.allocate(*step.op, size(step, 0));
    if (launcher_.observer) launcher_.observer->allocates(*step.op, start.buffer, memory_.ownerOf(start));
  }

  void launch(const Step& step) {
    LaunchShape shape = shapeOf(step);
    checkShape(step.site->name(), shape, step.op->location);
    if (isEmpty(shape)) return;
    for (size_t i = ir::launch_operand::Count; i < step.operands.size() && !launcher_.observer; ++i) {
      const Slot& argument = operand(step, i);
      if (memory_.isFreed(argument) && !step.site->outlined().parameter(i - ir::launch_operand::Count)->isUnused())
        failAt(*step.op,
               fmt::format("'{}' is given {}, which has been freed", step.site->name(), labelOf(argument.buffer)));
    }
    Walker::launch(step, shape, step.loadsPointers ? memory_.buffers() : std::vector<runtime::Buffer>());
  }

  HostMemory memory_;
  runtime::InterruptPoll pollInterrupt_;
};

/// Goes through both arms of a branch and once through a loop. Memory reads as zeros.
class HostProgram::LaunchSiteVisitor : Walker {
 public:
  using Walker::Walker;

  void visitLaunchSites(const Block& block) {
    for (const Step& step : block.steps) {
      switch (step.op->opcode()) {
        case Opcode::If: branch(step); break;
        case Opcode::Loop: loop(step); break;
        case Opcode::Launch: launch(step, withinLimits(shapeOf(step))); break;
        case Opcode::Alloc: allocate(step); break;
        case Opcode::FreeMemory: result(step) = {{device_.freeMemory()}}; break;
        default:
          if (step.op->isPure()) compute(step);
      }
    }
  }

 private:
  void branch(const Step& step) {
    const Block& taken = step.blocks[operand(step, 0).bits ? 0 : 1];
    for (const Block& arm : step.blocks)
      if (&arm == &taken || !step.op->hasFlag(ir::flag::Versions)) visitLaunchSites(arm);
    assign(step.results, taken.yielded);
  }

  void loop(const Step& step) {
    const Block& body = step.blocks[0];
    assign(body.arguments, std::span(step.operands).subspan(1));
    visitLaunchSites(body);
    assign(step.results, std::span(operand(step, 0).bits ? body.yielded : step.operands).subspan(1));
  }

  /// Allocations lie far apart, at addresses that no process has.
  void allocate(const Step& step) {
    auto* data = reinterpret_cast<std::byte*>((uint64_t{1} << 62) + (uint64_t{step.results[0]} << 40));
    result(step) = {
        pointerTo({data, static_cast<size_t>(std::max<int64_t>(size(step, 0), 0)), step.op->result()->name})};
  }
};

HostProgram::HostProgram(FunctionPtr function, const KernelCache& kernels)
    : function_(std::move(function)),
      body_(std::make_unique<Block>(Translator(*function_, kernels, initialSlots_).translate(function_->body()))) {}

HostProgram::~HostProgram() = default;

void HostProgram::run(std::span<const Argument> arguments, const runtime::Device& device,
                      const Launcher& launcher) const {
  Runner(*this, arguments, device, launcher).run(body_->steps);
}

void HostProgram::visitLaunchSites(std::span<const Argument> arguments, const Launcher& launcher) const {
  LaunchSiteVisitor(*this, arguments, *runtime::host(), launcher).visitLaunchSites(*body_);
}

}  // namespace unweave::driver
