#include "autodiff/DerivativeFunction.h"

#include <algorithm>

#include "autodiff/Shadows.h"
#include "ir/Clone.h"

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

std::unique_ptr<Function> cloneAsPrimal(const Function& function) {
  std::unique_ptr<Function> copy = clone(function);
  for (size_t i = 0; i < copy->numParameters(); ++i) copy->role(i) = {};
  return copy;
}

void addDerivativeParameters(Function& function, const Request& request, bool scalarsByAddress) {
  for (const Value* primal : function.parametersOfKind(Role::Primal)) {
    unsigned index = primal->index();
    if (!contains(request.inputs, index) && !contains(request.outputs, index)) continue;
    Type type = scalarsByAddress ? Type::Ptr : primal->type();
    BufferInfo buffer;
    if (type == Type::Ptr)
      buffer = {primal->type() == Type::Ptr ? function.buffer(index).layout : Layout::of(Type::F64), true, {}};
    function.addParameter(type, derivativeName(primal), std::move(buffer), {Role::DerivativeOf, index});
  }
}

Value* derivativeOf(const Value* parameter) {
  return parameter->region()->function().parameterWith({Role::DerivativeOf, parameter->index()});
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
