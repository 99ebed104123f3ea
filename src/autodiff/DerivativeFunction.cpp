#include "autodiff/DerivativeFunction.h"

#include <algorithm>
#include <set>

#include "autodiff/Shadows.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

Op& allocateLike(const Builder& at, const Builder& until, const Value* parameter, Value* bytes) {
  Op& allocation = *at.emit(Opcode::Alloc, {bytes})->op();
  allocation.attributes.stride = static_cast<int64_t>(at.function().buffer(parameter->index()).layout.size);
  allocation.result()->name = parameter->name;
  until.create(Opcode::Free, {allocation.result()});
  return allocation;
}

}  // namespace

Parameters shadowedParameters(const Request& request) {
  std::set<unsigned> all(request.inputs.begin(), request.inputs.end());
  all.insert(request.outputs.begin(), request.outputs.end());
  return {all.begin(), all.end()};
}

Op* onlyLaunch(const Function& function) {
  std::vector<Op*> actions = function.body().ops();
  auto isPointer = [](const Value* value) { return value->type() == Type::Ptr; };
  std::erase_if(actions, [&](const Op* op) {
    bool seesAddress =
        op->is(Opcode::PtrToInt) || (op->info().shape == Shape::IntCompare && !op->has(trait::Commutative));
    return op->isPure() && !(seesAddress && std::ranges::any_of(op->operands(), isPointer));
  });
  if (actions.size() != 1 || !actions[0]->is(Opcode::Launch)) return nullptr;
  auto isComputedPointer = [&](const Value* value) { return isPointer(value) && !value->isArgument(); };
  return std::ranges::any_of(freeValues(actions[0]->region()), isComputedPointer) ? nullptr : actions[0];
}

Values addDerivativeParameters(Function& function, const Request& request, bool scalarsByAddress) {
  Values derivatives(function.numParameters());
  for (unsigned index : shadowedParameters(request)) {
    const Value* primal = function.parameter(index);
    Type type = scalarsByAddress ? Type::Ptr : primal->type();
    BufferInfo buffer;
    if (type == Type::Ptr)
      buffer = {primal->type() == Type::Ptr ? function.buffer(index).layout : Layout::of(Type::F64), true, {}};
    derivatives[index] = function.addParameter(type, derivativeName(primal), std::move(buffer));
  }
  return derivatives;
}

Value* zerosLike(Value* parameter) {
  Builder start = Builder::atStart(*parameter->region()), end = Builder::atEnd(*parameter->region());
  Op& allocation = allocateLike(start, end, parameter, start.emit(Opcode::Extent, {parameter}));
  allocation.attributes.flags |= flag::Zeroed;
  allocation.result()->name = derivativeName(parameter);
  return allocation.result();
}

Value* copyOf(Op& launch, Value* parameter, Value* isSpared) {
  Builder before(launch);
  Value* bytes = before.select(isSpared, before.zero(Type::I64), before.emit(Opcode::Extent, {parameter}));
  Value* copy = allocateLike(before, Builder::after(launch), parameter, bytes).result();
  before.create(Opcode::Copy, {copy, parameter, bytes});
  return copy;
}

}  // namespace unweave::autodiff
