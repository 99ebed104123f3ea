#include "transform/grid/Scratch.h"
#include "ir/Idioms.h"

namespace unweave::transform::grid {

using namespace ir;

Scratch::Scratch(Op& launch) : launch_(launch) {
  Builder at = host();
  auto volume = [&](unsigned first) {
    Expr product = Expr(at, launch.operand(first)) * Expr(at, launch.operand(first + 1));
    // A negative size is for the launch to report.
    return (product * Expr(at, launch.operand(first + 2))).apply(Opcode::SMax, 0);
  };
  Expr blocks = volume(launch_operand::Grid);
  blocks_ = blocks;
  threads_ = blocks * volume(launch_operand::Block);
  blocks_->name = "blocks";
  threads_->name = "threads";
}

Value* Scratch::allocate(std::string name, Value* count, int64_t stride) const {
  Builder at = host();
  Value* bytes = at.emit(Opcode::Mul, {count, at.integer(Type::I64, stride)});
  Value* memory = at.create(Opcode::Alloc, {bytes}, {Type::Ptr}, {.stride = stride}).result();
  memory->name = std::move(name);
  Builder::after(launch_).create(Opcode::Free, {memory});
  return memory;
}

Value* rankInGrid(const Builder& at) {
  Value* rank = threadInGrid(at);
  rank->name = "rank";
  return rank;
}

void storeAny(const Builder& at, Value* address, Value* value) {
  at.store(address, at.resize(value, storedType(value->type()), false)).attributes.flags = flag::Carry;
}

}  // namespace unweave::transform::grid
