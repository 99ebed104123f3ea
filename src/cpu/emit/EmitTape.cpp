// A gang pushes one record for all its lanes, active or not, since the same lanes will pop it. A linear value takes up
// one scalar, and a vector of Bool one bit for each lane.
#include <algorithm>

#include "cpu/emit/Emit.h"
#include "cpu/run/Jit.h"

namespace unweave::cpu {

using namespace ir;

namespace {

const Op* popOf(const Value* tape) {
  for (const Op* user : tape->users())
    if (user->is(Opcode::Pop)) return user;
  return nullptr;
}

bool isMask(Term term) { return term.type == Type::Bool && term.isVector(); }

Term packed(Term term) { return isMask(term) ? term.toBits() : term; }

/// The largest columns come first and the end is padded, so that no vector straddles two cache lines.
struct Record {
  Record(const Gang& gang, const Op& pop) : columns(pop.results()) {
    auto sizeOf = [&](const Value* column) -> int64_t { return packed(gang.zeroFor(column)).bytes(); };
    std::ranges::sort(columns, {}, [&](const Value* column) { return std::pair(-sizeOf(column), column->index()); });
    for (const Value* column : columns) bytes += sizeOf(column);
    int64_t alignment = columns.empty() ? 1 : std::min<int64_t>(sizeOf(columns.front()), hostTarget().vectorBytes);
    bytes += -bytes & (alignment - 1);
  }

  Values columns;
  int64_t bytes = 0;
};

}  // namespace

void emitEmptyTape(Gang& gang, const Op& op) {
  Term cursor = emitValue(gang, op);
  gang.define(op.result(), cursor);
  gang.code.store(cursor + offsetof(TapeCursor, top), gang.code.load(Type::Ptr, cursor + offsetof(TapeCursor, begin)));
}

void emitPush(Gang& gang, const Op& op) {
  const Op* pop = popOf(op.operand(0));
  if (!pop) return;
  LlvmBuilder& code = gang.code;
  Term cursor = gang.held(op.operand(0)), topField = cursor + offsetof(TapeCursor, top);
  Record record(gang, *pop);
  Term bytes = code.i64(record.bytes);
  Variable top(code.load(Type::Ptr, topField));
  auto grow = [&] {
    Term grown = code.call(gang.frameField(Type::Ptr, offsetof(Frame, growTape)), {code.argument(), cursor, bytes});
    code.ifThen(isZero(grown), [&] { gang.fail(op); }, Odds::Unlikely);
    top.set(code.load(Type::Ptr, topField));
  };
  code.ifThen(code.load(Type::Ptr, cursor + offsetof(TapeCursor, end)) < top.get() + bytes, grow, Odds::Unlikely);

  Term next = top.get();
  code.store(topField, next + bytes);
  for (const Value* column : record.columns) {
    Term term = packed(gang.heldAs(column, op.operand(column->index() + 1)));
    code.store(next, term);
    next = next + term.bytes();
  }
}

void emitPop(Gang& gang, const Op& op) {
  LlvmBuilder& code = gang.code;
  Term topField = gang.held(op.operand(0)) + offsetof(TapeCursor, top);
  Record record(gang, op);
  Term next = code.load(Type::Ptr, topField) - record.bytes;
  code.store(topField, next);
  for (const Value* column : record.columns) {
    Term held = gang.zeroFor(column), stored = code.load(packed(held).type, next, packed(held).lanes);
    gang.define(column, isMask(held) ? gang.maskFromBits(stored) : stored);
    next = next + stored.bytes();
  }
}

}  // namespace unweave::cpu
