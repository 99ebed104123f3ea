// In normal form a sum has one constant, which is added last, and no terms that cancel. So (i + 1) + j, i + (j + 1) and
// (i + 3 + j) - 2 all become (i + j) + 1, and are shared.
//
// Each rule holds for unbounded integers, and so for those that wrap. But none may hide what later passes look for:
//  - `nsw`. It carries over if every operation that was matched has it, and a single one replaces them. Otherwise a sum
//    that has it stays as it is: that (x + 1) + y does not wrap says nothing of x + y.
//  - A guard. In `if (x + 1 < w) a[y * w + (x + 1)]`, the guard bounds the index only while x + 1 is a part of it.
//  - An induction. A loop that yields i + (n + 1) has one, and a loop that yields (i + n) + 1 has none.
// Nor may a rule add work, as it would by taking apart an x + 1 that has other users.
#include "rewrite/simplify/Sums.h"

#include <algorithm>

#include "ir/Builder.h"

namespace unweave::rewrite {

using namespace ir;
using enum Opcode;

namespace {

/// X, Y and Z match any value, and C0 and C1 any constant.
enum Name : uint8_t { X, Y, Z, C0, C1, Zero };
using Bindings = std::array<Value*, Zero + 1>;

struct Pattern {
  Name name = X;  ///< If it has no operands.
  Opcode opcode = Add;
  std::vector<Pattern> operands;

  bool isConstant() const {
    return operands.empty() ? name >= C0 : std::ranges::all_of(operands, &Pattern::isConstant);
  }
  bool needsOperation() const { return !operands.empty() && !isConstant(); }
};

Pattern operator+(const Pattern& a, const Pattern& b) { return {.opcode = Add, .operands = {a, b}}; }
Pattern operator-(const Pattern& a, const Pattern& b) { return {.opcode = Sub, .operands = {a, b}}; }
Pattern operator*(const Pattern& a, const Pattern& b) { return {.opcode = Mul, .operands = {a, b}}; }
Pattern operator-(const Pattern& a) { return Pattern{Zero} - a; }

/// The first that applies is taken.
std::vector<std::pair<Pattern, Pattern>> makeRules() {
  const Pattern x{X}, y{Y}, z{Z}, c0{C0}, c1{C1};
  return {
      // Terms cancel.
      {(x + y) - y, x},
      {(x + y) - x, y},
      {(x - y) + y, x},
      {y + (x - y), x},
      {x - (x - y), y},
      {x - (x + y), -y},
      {y - (x + y), -x},
      {(x - y) - x, -y},
      {(x + y) - (x + z), y - z},
      {(x + y) - (z + x), y - z},
      {(y + x) - (x + z), y - z},
      {(y + x) - (z + x), y - z},
      // Constants gather.
      {x - c0, x + -c0},
      {(x + c0) + c1, x + (c0 + c1)},
      {(c0 - x) + c1, (c0 + c1) - x},
      {c0 - (x + c1), (c0 - c1) - x},
      {c0 - (c1 - x), x + (c0 - c1)},
      {(x * c0) * c1, x * (c0 * c1)},
      // Constants move outward.
      {(x + c0) + y, (x + y) + c0},
      {x + (y + c0), (x + y) + c0},
      {(x + c0) - y, (x - y) + c0},
      {x - (y + c0), (x - y) + -c0},
      {(c0 - x) + y, (y - x) + c0},
      {x + (c0 - y), (x - y) + c0},
      {(c0 - x) - y, c0 - (x + y)},
      {x - (c0 - y), (x + y) + -c0},
      {(x + c0) * c1, x * c1 + c0 * c1},
  };
}

bool isCompared(const Value* value) {
  return std::ranges::any_of(value->users(), [](const Op* user) {
    return user->info().shape == Shape::IntCompare ||
           ((user->is(SExt) || user->is(ZExt)) && isCompared(user->result()));
  });
}

/// One attempt to apply a rule.
class Match {
 public:
  explicit Match(Op& root) : root_(root) {}

  Value* rewrite(const Pattern& from, const Pattern& to) {
    if (!matches(from, root_.result())) return nullptr;
    bindings_[Zero] = root_.function().integer(type(), 0);
    bool isSingle = std::ranges::none_of(to.operands, &Pattern::needsOperation);
    auto wraps = [&](const Pattern& part) {
      return part.isConstant() && numberOf(part) != asSigned(truncated(numberOf(part), type()), type());
    };
    bool isPromiseKept = isPromised_ && isSingle && std::ranges::none_of(to.operands, wraps);
    if (to.needsOperation() && root_.hasFlag(flag::NoSignedWrap) && !isPromiseKept) return nullptr;
    bool isYielded = std::ranges::count(root_.result()->users(), Yield, &Op::opcode) != 0;
    if (!isSingle && (isYielded || hasSharedPart_)) return nullptr;
    return build(to);
  }

 private:
  Type type() const { return root_.result()->type(); }

  bool matches(const Pattern& pattern, Value* value) {
    if (pattern.operands.empty()) {
      Value*& bound = bindings_[pattern.name];
      if (!bound) bound = value;
      return bound == value && (value->isConstant() || !pattern.isConstant());
    }
    const Op* op = value->definedBy(pattern.opcode);
    if (!op || !matches(pattern.operands[0], op->operand(0)) || !matches(pattern.operands[1], op->operand(1)))
      return false;
    isPromised_ &= op->hasFlag(flag::NoSignedWrap);
    if (op == &root_) return true;
    hasSharedPart_ |= value->users().size() > 1;
    return !isCompared(value);
  }

  __int128 numberOf(const Pattern& constant) const {
    if (constant.operands.empty()) return bindings_[constant.name]->asInteger();
    __int128 a = numberOf(constant.operands[0]), b = numberOf(constant.operands[1]);
    return constant.opcode == Add ? a + b : constant.opcode == Sub ? a - b : a * b;
  }

  Value* build(const Pattern& pattern) const {
    if (pattern.isConstant()) return root_.function().constant(type(), numberOf(pattern));
    if (pattern.operands.empty()) return bindings_[pattern.name];
    Values operands = {build(pattern.operands[0]), build(pattern.operands[1])};
    return Builder(root_).emit(pattern.opcode, operands, root_.attributes.flags);
  }

  Op& root_;
  Bindings bindings_{};
  bool isPromised_ = true;  ///< Whether all that was matched has `nsw`.
  bool hasSharedPart_ = false;
};

}  // namespace

Value* foldSum(Op& op) {
  static const auto rules = makeRules();
  for (const auto& [from, to] : rules)
    if (Value* simpler = op.is(from.opcode) ? Match(op).rewrite(from, to) : nullptr) return simpler;
  return nullptr;
}

}  // namespace unweave::rewrite
