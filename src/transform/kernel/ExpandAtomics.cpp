#include "transform/kernel/ExpandAtomics.h"
#include "ir/Idioms.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;

namespace {

/// What the atomic leaves in place of `old`.
Value* updated(const Builder& at, const Op& atomic, Value* old) {
  Value* value = atomic.operand(1);
  if (atomic.is(AtomicExchange)) return value;
  Opcode opcode = atomic.is(AtomicAdd) ? FAdd : atomic.is(AtomicFMul) ? FMul : atomic.is(AtomicFMin) ? FMin : FMax;
  if (!isHalf(value->type())) return at.emit(opcode, {old, value});
  // A gradient's term was rounded only for the atomic's sake.
  const Op* rounding = atomic.hasFlag(flag::Gradient) ? value->definedBy(FloatCast) : nullptr;
  Value* term = rounding ? rounding->operand(0) : at.cast(FloatCast, value, Type::F32);
  Value* result = at.emit(opcode, {at.cast(FloatCast, old, Type::F32), term});
  return at.cast(FloatCast, result, value->type());
}

Value* updatePlainly(const Builder& at, const Op& atomic) {
  Value* old = at.load(atomic.result()->type(), atomic.operand(0));
  at.store(atomic.operand(0), updated(at, atomic, old)).attributes.flags = atomic.attributes.flags;
  return old;
}

/// The first guess is not loaded, since that would race with the other threads' updates.
Value* updateBySwapping(const Builder& at, const Op& atomic) {
  Type type = atomic.result()->type(), bits = integerLike(type);
  Op& loop = at.createLoop(at.boolean(true));
  Carried guess = addCarried(loop, at.zero(bits));
  guess.argument()->name = "guess";
  Builder body = Builder::atEnd(loop.region()).at(at.location);
  Value* desired = reinterpreted(body, updated(body, atomic, reinterpreted(body, guess.argument(), type)), bits);
  Value* found = body.emit(AtomicCas, {atomic.operand(0), guess.argument(), desired});
  found->name = "found";
  guess.setNext(found);
  loop.region().yield().setOperand(0, body.emit(Ne, {found, guess.argument()}));
  return reinterpreted(at, guess.result(), type);
}

}  // namespace

void expandAtomics(Function& function, bool addsHalves) {
  auto isMissing = [&](const Op& op) {
    if (op.is(AtomicFMin) || op.is(AtomicFMax) || op.is(AtomicFMul)) return true;
    return op.is(AtomicExchange) ? bitWidth(op.result()->type()) == 16
                                 : op.is(AtomicAdd) && isHalf(op.result()->type());
  };
  for (Op* atomic : collect(function.body(), isMissing)) {
    Builder at(*atomic);
    auto plainly = [&](const Builder& b) { return Values{updatePlainly(b, *atomic)}; };
    auto atomically = [&](const Builder& b) {
      bool isKept = addsHalves && atomic->is(AtomicAdd);
      return Values{isKept ? b.emit(AtomicAdd, {atomic->operand(0), atomic->operand(1)}, atomic->attributes.flags)
                           : updateBySwapping(b, *atomic)};
    };
    Value* exclusive = exclusiveOf(*atomic);
    atomic->replaceWith(exclusive ? at.ifElse(exclusive, plainly, atomically) : atomically(at));
  }
}

}  // namespace unweave::transform
