// Short runs of operations that many passes emit.
#pragma once

#include "ir/Expr.h"

namespace unweave::ir {

/// These cast only if the type is another.
inline Value* converted(const Builder& at, Value* number, Type type) {
  return number->type() == type ? number : at.cast(Opcode::FloatCast, number, type);
}
inline Value* reinterpreted(const Builder& at, Value* value, Type type) {
  return value->type() == type ? value : at.cast(Opcode::Bitcast, value, type);
}
inline Value* bitsOf(const Builder& at, Value* value) {
  return isFloat(value->type()) ? reinterpreted(at, value, integerLike(value->type())) : value;
}

/// The type in which a value is kept in memory, which has no Bool.
inline Type storedType(Type type) { return type == Type::Bool ? Type::I8 : type; }

inline Value* loadAny(const Builder& at, Type type, Value* address) {
  Value* stored = at.load(storedType(type), address);
  return type == Type::Bool ? at.emit(Opcode::Ne, {stored, at.zero(Type::I8)}) : stored;
}

/// An array for each thread. `at` must be at the top level of a kernel.
inline Value* declareLocal(const Builder& at, Type type, int64_t count, std::string name) {
  int64_t size = byteSize(type);
  Op& array =
      at.create(Opcode::Local, {at.integer(Type::I64, count * size)}, {Type::Ptr}, {.stride = size, .align = size});
  array.result()->name = std::move(name);
  return array.result();
}

/// The number of the thread in the whole grid, as an i64.
inline Value* threadInGrid(const Builder& at) {
  auto wide = [&](Value* value) { return Expr(at, at.resize(value, Type::I64, false)); };
  Expr first = wide(at.linearIndex(Opcode::BlockIdx));
  first = first * wide(at.threadsPerBlock());
  return first + wide(at.linearIndex(Opcode::ThreadIdx));
}

}  // namespace unweave::ir
