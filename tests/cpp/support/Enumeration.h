// Runs a small host function thread by thread and lists every access, for tests that compare an analysis with what
// really happens. It knows pure operations, branches, loops, launches, allocations, loads, stores and atomics.
#pragma once

#include <cstdlib>
#include <functional>
#include <map>
#include <unordered_map>

#include "ir/Evaluate.h"

namespace unweave::test {

/// How many random cases a test draws. UNWEAVE_SEEDS asks for another number.
inline unsigned seedCount(unsigned usual) {
  const char* asked = std::getenv("UNWEAVE_SEEDS");
  return asked ? std::stoul(asked) : usual;
}

class Enumeration {
 public:
  struct Access {
    const ir::Op* op;
    const ir::Op* launch;
    int64_t thread;
    int64_t begin, end;  ///< Addresses, which are offsets in the buffer whose pointer is 0.
  };

  /// Each allocation starts at its own multiple of this, far above the first few.
  static constexpr int64_t kAllocationsApart = int64_t{1} << 32;

  Enumeration(const ir::Function& host, const std::vector<int64_t>& arguments) : host_(host) {
    for (const ir::Value* parameter : host.body().arguments())
      values_[parameter] = ir::truncated(arguments.at(parameter->index()), parameter->type());
  }

  /// Computes a value of the host from the arguments and `extent`. It needs no run.
  ir::Bits hostValue(const ir::Value* value) {
    if (!value->isLiteral() && !values_.contains(value)) {
      for (const ir::Value* operand : value->op()->operands()) hostValue(operand);
      values_[value] = resultOf(*value->op());
    }
    return bitsOf(value);
  }

  /// Returns false if the run proves nothing: it took too long, or a kernel broke a promise not to overflow.
  bool run() {
    run(host_.body());
    return isValid();
  }
  bool hasOverflowed() const { return hasOverflowed_; }

  /// In the thread that runs now.
  ir::Bits bitsOf(const ir::Value* value) const { return value->isLiteral() ? value->bits() : values_.at(value); }

  int64_t extent = 0;  ///< Of every buffer, in bytes.
  int64_t stepsLeft = 200'000;
  /// Called before each operation of a kernel.
  std::function<void(const ir::Op&)> beforeOperation = [](const ir::Op&) {};
  std::vector<Access> accesses;
  /// What was written, by address. Anywhere else there is a small whole number that depends on the address.
  std::map<int64_t, ir::Bits> memory;

 private:
  using Opcode = ir::Opcode;

  bool isValid() const { return stepsLeft > 0 && !hasOverflowed_; }

  std::vector<ir::Bits> operandsOf(const ir::Op& op) const {
    std::vector<ir::Bits> bits;
    bits.reserve(op.operands().size());
    for (const ir::Value* operand : op.operands()) bits.push_back(bitsOf(operand));
    return bits;
  }

  void assign(const ir::Values& values, std::span<const ir::Bits> bits) {
    for (size_t i = 0; i < values.size(); ++i) values_[values[i]] = bits[i];
  }

  /// Returns what the region yields.
  std::vector<ir::Bits> run(const ir::Region& region) {
    for (const ir::Op& op : region) {
      if (--stepsLeft; !isValid()) break;
      if (launch_) beforeOperation(op);
      if (op.is(Opcode::Yield)) return operandsOf(op);
      step(op);
    }
    return std::vector<ir::Bits>(region.yield().operands().size());
  }

  void step(const ir::Op& op) {
    if (op.is(Opcode::If)) {
      assign(op.results(), run(op.region(bitsOf(op.operand(0)) ? 0 : 1)));
    } else if (op.is(Opcode::Loop)) {
      std::vector<ir::Bits> state = operandsOf(op);
      for (; state[0]; state = run(op.region())) assign(op.region().arguments(), std::span(state).subspan(1));
      assign(op.results(), std::span(state).subspan(1));
    } else if (op.is(Opcode::Launch)) {
      launch(op);
    } else if (op.has(ir::trait::Reads | ir::trait::Writes)) {
      access(op);
    } else {
      values_[op.result()] = resultOf(op);
    }
  }

  void launch(const ir::Op& op) {
    std::vector<ir::Bits> shape = operandsOf(op);
    double threads = 1;
    for (unsigned i = 0; i < ir::launch_operand::SharedBytes; ++i) threads *= static_cast<double>(shape[i]);
    launch_ = &op;
    for (thread_ = 0; static_cast<double>(thread_) < threads && isValid(); ++thread_) {
      ir::Bits rest = thread_;
      for (unsigned i = 0; i < coordinates_.size(); rest /= shape[i++]) coordinates_[i] = rest % shape[i];
      run(op.region());
    }
    launch_ = nullptr;
  }

  void access(const ir::Op& op) {
    std::vector<ir::Bits> operands = operandsOf(op);
    ir::Type type = op.is(Opcode::Store) ? op.operand(1)->type() : op.result()->type();
    auto address = static_cast<int64_t>(operands[0]);
    accesses.push_back({&op, launch_, thread_, address, static_cast<int64_t>(operands[0] + byteSize(type))});
    if (op.is(Opcode::Store)) {
      memory[address] = operands[1];
      return;
    }
    auto found = memory.find(address);
    auto usual = static_cast<double>((operands[0] * 0x9e3779b97f4a7c15) >> 60);
    ir::Bits old = found != memory.end() ? found->second : op.function().number(type, usual)->bits();
    if (op.isAtomic()) memory[address] = evaluateAtomic(op, old, std::span(operands).subspan(1));
    values_[op.result()] = old;
  }

  ir::Bits resultOf(const ir::Op& op) {
    using namespace ir::launch_operand;
    int64_t axis = op.attributes.axis;
    switch (op.opcode()) {
      case Opcode::ThreadIdx: return coordinates_[Block + axis];
      case Opcode::BlockIdx: return coordinates_[Grid + axis];
      case Opcode::BlockDim: return bitsOf(launch_->operand(Block + axis));
      case Opcode::GridDim: return bitsOf(launch_->operand(Grid + axis));
      case Opcode::Extent: return extent;
      case Opcode::Alloc: return nextAllocation_++ * kAllocationsApart;
      default: break;
    }
    std::vector<ir::Bits> operands = operandsOf(op);
    ir::Bits result = evaluate(op, operands);
    if (launch_ && op.hasFlag(ir::flag::NoSignedWrap)) hasOverflowed_ |= wraps(op, operands, result);
    return result;
  }

  static bool wraps(const ir::Op& op, const std::vector<ir::Bits>& operands, ir::Bits result) {
    ir::Type type = op.result()->type();
    int64_t x = ir::asSigned(operands.front(), type), y = ir::asSigned(operands.back(), type), exact = 0;
    bool isTooWide = op.is(Opcode::Add)   ? __builtin_add_overflow(x, y, &exact)
                     : op.is(Opcode::Sub) ? __builtin_sub_overflow(x, y, &exact)
                                          : __builtin_mul_overflow(x, op.is(Opcode::Shl) ? int64_t{1} << y : y, &exact);
    return isTooWide || exact != ir::asSigned(result, type);
  }

  const ir::Function& host_;
  std::unordered_map<const ir::Value*, ir::Bits> values_;
  const ir::Op* launch_ = nullptr;
  int64_t thread_ = 0, nextAllocation_ = 1024;
  std::array<ir::Bits, 6> coordinates_{};  ///< In the order of a launch's operands.
  bool hasOverflowed_ = false;
};

}  // namespace unweave::test
