#include "autodiff/bits/Steps.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

constexpr Bits kAll = ~Bits{0};

/// A carry goes only upward.
Bits fromLowestOf(Bits bits) { return bits | -bits; }

/// A round of a hash, after which neighbouring steps give unrelated numbers, as lattice noise wants: a product with a
/// huge odd number, or an xorshift that reaches the top bits.
bool scrambles(const Op& op) {
  Bits width = bitWidth(op.result()->type());
  if (width < 32) return false;
  if (const Value* factor = op.operands().back(); op.is(Mul) && factor->isConstant()) {
    int64_t huge = int64_t{1} << (width - 12);
    return factor->bits() % 2 == 1 && (factor->asInteger() >= huge || factor->asInteger() <= -huge);
  }
  auto shiftsOther = [&](unsigned side) {
    const Op* shift = op.operand(side)->op();
    if (!shift || !(shift->is(Shl) || shift->is(LShr)) || shift->operand(0) != op.operand(1 - side)) return false;
    return shift->operand(1)->isConstant() && shift->operand(1)->bits() <= width / (shift->is(Shl) ? 2 : 4);
  };
  return op.is(Xor) && (shiftsOther(0) || shiftsOther(1));
}

Bits shifted(const Op& shift, Bits bits) {
  Type type = shift.result()->type();
  Bits distance = shift.operand(1)->bits();
  // The sign alone is a comparison.
  if (distance >= bitWidth(type) - (shift.is(Shl) ? 0 : 1)) return 0;
  return shift.is(Shl) ? bits << distance : shift.is(LShr) ? bits >> distance : asSigned(bits, type) >> distance;
}

Bits bitsThrough(const Op& op, unsigned operand, Bits bits) {
  if (bits == 0 || scrambles(op)) return 0;
  const Value* other = op.operand(op.operands().size() - 1 - operand);
  switch (op.opcode()) {
    case And: return other->isConstant() ? bits & other->bits() : bits;
    case Or: return other->isConstant() ? bits & ~other->bits() : bits;
    case Xor:
    case Not:
    case Trunc:
    case ZExt: return bits;
    case SExt: return asSigned(bits, other->type());
    case Mul: return fromLowestOf(other->isConstant() ? fromLowestOf(bits) * other->bits() : bits);
    case Add:
    case Sub:
    case SMin:
    case SMax:
    case UMin:
    case UMax: return fromLowestOf(bits);
    case Shl:
    case LShr:
    case AShr: return operand == 0 && other->isConstant() ? shifted(op, bits) : kAll;
    default: return kAll;
  }
}

bool isMisaligned(const Op& access) {
  return access.attributes.align != 0 && access.attributes.align < byteSize(accessedType(access));
}

}  // namespace

bool Steps::merge(const Steps& other) {
  if (bits == 0) origin = other.origin;
  bool grows = (other.bits & ~bits) != 0;
  bits |= other.bits;
  return grows;
}

Steps Steps::through(const Op& op, unsigned operand) const {
  return {truncated(bitsThrough(op, operand, bits), op.result()->type()), origin};
}

Steps Steps::storedBy(const Op& write) const {
  Bits word = bits != 0 && isMisaligned(write) ? kAll : bits;
  for (unsigned width = bitWidth(accessedType(write)); width < 64; width *= 2) word |= word << width;
  return {word, origin};
}

Steps Steps::loadedBy(const Op& read) const {
  Type type = accessedType(read);
  return bits != 0 && isMisaligned(read) ? inAllOf(type, origin) : loadedAs(type);
}

Steps Steps::loadedAs(Type type) const {
  Bits word = bits;
  for (unsigned width = 32; width >= bitWidth(type); width /= 2) word |= word >> width;
  return {truncated(word, type), origin};
}

}  // namespace unweave::autodiff
