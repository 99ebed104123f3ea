#include "autodiff/bits/Provenance.h"

#include <algorithm>

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr Bit kZero{nullptr, 0}, kOne{nullptr, 1};

/// The number of bits below the leading zeros.
int lengthOf(const BitRow& row) {
  return static_cast<int>(row.rend() - std::find_if(row.rbegin(), row.rend(), [](Bit bit) { return bit != kZero; }));
}

/// A row of `width` bits whose first is bit `first` of `row`, with zeros below that row and `fill` above it.
BitRow windowOf(const BitRow& row, int64_t first, unsigned width, Bit fill) {
  BitRow window;
  for (int64_t i = first; i < first + width; ++i) window.push_back(i < 0 ? kZero : i < std::ssize(row) ? row[i] : fill);
  return window;
}

Bit combined(Opcode opcode, Bit a, Bit b, Bit unknown) {
  if (a.isConstant() && b.isConstant())
    return {nullptr, opcode == And ? a.index & b.index : opcode == Or ? a.index | b.index : a.index ^ b.index};
  if (a.isConstant()) std::swap(a, b);
  if (b == (opcode == And ? kOne : kZero)) return a;
  return b.isConstant() && opcode != Xor ? b : unknown;
}

BitRow sumOf(BitRow a, BitRow b, BitRow unknown) {
  if (lengthOf(a) < lengthOf(b)) std::swap(a, b);
  int width = static_cast<int>(a.size()), shorter = lengthOf(b), longer = lengthOf(a);
  // A float fills its word, though its sign may have been cleared.
  bool mayBeFloat = longer >= width - 1;
  for (int i = shorter; i < width; ++i)
    if (i > longer || (mayBeFloat && !a[i].isConstant())) unknown[i] = a[i];
  return unknown;
}

bool isZeroOrOne(const Value* value) {
  const Op* op = value->op();
  if (!op) return false;
  return (op->is(ZExt) && op->operand(0)->type() == Type::Bool) || (op->is(And) && op->operand(1)->is(1)) ||
         (op->is(LShr) && op->operand(1)->is(bitWidth(value->type()) - 1));
}

bool isMask(const Value* value) {
  const Op* op = value->op();
  if (!op) return value->is(0) || value->is(-1);
  switch (op->opcode()) {
    case SExt: return op->operand(0)->type() == Type::Bool || isMask(op->operand(0));
    case Not: return isMask(op->operand(0));
    case Sub: return op->operand(0)->is(0) && isZeroOrOne(op->operand(1));
    case Add: return op->operand(1)->is(-1) && isZeroOrOne(op->operand(0));
    case AShr: return op->operand(1)->is(bitWidth(value->type()) - 1);
    case Select: return op->operand(1)->isConstant() && isMask(op->operand(1)) && isMask(op->operand(2));
    default: return false;
  }
}

/// `x & mask`, in either order.
std::optional<MaskedChoice> asMasked(const Op* op) {
  for (unsigned side = 0; side < 2 && op && op->is(And); ++side)
    if (isMask(op->operand(side)))
      return MaskedChoice{op->operand(side), op->operand(1 - side), op->function().integer(op->result()->type(), 0)};
  return std::nullopt;
}

}  // namespace

Provenance::Provenance(const Function& function) {
  walk(function.body(), [&](const Op& op) {
    const Op* outer = op.parentOp();
    if (outer && outer->is(If) && &op == &outer->region(1).yield()) {
      for (size_t i = 0; i < outer->numResults(); ++i)
        traceChoice(outer->result(i), outer->region(0).yield().operand(i), op.operand(i));
    } else if (op.is(Select)) {
      traceChoice(op.result(), op.operand(1), op.operand(2));
    } else if (std::optional<MaskedChoice> choice = asMaskedChoice(op)) {
      traceChoice(op.result(), choice->ifSet, choice->ifClear);
    } else if (op.isPure() && !op.operands().empty() && isInteger(op.result()->type()) &&
               isInteger(op.operand(0)->type())) {
      rows_[op.result()] = trace(op);
    }
  });
}

/// Only the constants that both sides agree on are known.
void Provenance::traceChoice(Value* result, Value* a, Value* b) {
  if (!isInteger(result->type())) return;
  BitRow own = of(result), first = of(a), second = of(b);
  for (size_t i = 0; i < own.size(); ++i)
    if (first[i].isConstant() && first[i] == second[i]) own[i] = first[i];
  rows_[result] = std::move(own);
}

BitRow Provenance::of(Value* integer) const {
  if (auto found = rows_.find(integer); found != rows_.end()) return found->second;
  BitRow row;
  for (int i = 0; i < static_cast<int>(bitWidth(integer->type())); ++i)
    row.push_back(integer->isLiteral() ? Bit{nullptr, static_cast<int>(integer->bits() >> i & 1)} : Bit{integer, i});
  return row;
}

BitRow Provenance::trace(const Op& op) const {
  BitRow own = of(op.result()), a = of(op.operand(0));
  unsigned width = own.size();
  if (op.is(Trunc) || op.is(ZExt) || op.is(SExt)) return windowOf(a, 0, width, op.is(SExt) ? a.back() : kZero);
  if (op.is(Not)) {
    for (unsigned i = 0; i < width; ++i) own[i] = combined(Xor, a[i], kOne, own[i]);
    return own;
  }
  if (op.info().shape != Shape::IntBinary) return own;

  const Value* amount = op.operand(1);
  auto distance = static_cast<int64_t>(std::min<Bits>(amount->bits(), width));
  if (op.is(Shl) && amount->isConstant()) return windowOf(a, -distance, width, kZero);
  if ((op.is(LShr) || op.is(AShr)) && amount->isConstant())
    return windowOf(a, distance, width, op.is(AShr) ? a.back() : kZero);

  BitRow b = of(op.operand(1));
  auto hasZero = [](Bit x, Bit y) { return x == kZero || y == kZero; };
  if (op.is(Add) && !std::ranges::equal(a, b, hasZero)) return sumOf(a, b, own);
  if (op.is(And) || op.is(Or) || op.is(Xor) || op.is(Add))
    for (unsigned i = 0; i < width; ++i) own[i] = combined(op.is(Add) ? Or : op.opcode(), a[i], b[i], own[i]);
  return own;
}

std::optional<MaskedChoice> asMaskedChoice(const Op& op) {
  if (!op.is(Or) && !op.is(Xor) && !op.is(Add)) return asMasked(&op);
  for (unsigned side : {0, 1}) {
    Value* rest = op.operand(1 - side);
    std::optional<MaskedChoice> first = asMasked(op.operand(side)->op()), second = asMasked(rest->op());
    if (!first) continue;
    // (a & mask) | (b & ~mask)
    const Op* opposite = second ? second->selector->definedBy(Not) : nullptr;
    if (opposite && opposite->operand(0) == first->selector)
      return MaskedChoice{first->selector, first->ifSet, second->ifSet};
    // ((a ^ b) & mask) ^ b
    const Op* difference = first->ifSet->definedBy(Xor);
    if (op.is(Xor) && difference && std::ranges::count(difference->operands(), rest) != 0)
      return MaskedChoice{first->selector, difference->operand(difference->operand(0) == rest), rest};
  }
  return std::nullopt;
}

}  // namespace unweave::autodiff
