// The rows of a halo tile are seldom a whole number of gangs. But lanes that count up lie in just two or three rows,
// and within one the quotient is uniform and the remainder counts up:
//
//   v = load x[e / 20 * w + e % 20]     =>     u = in_step_max e / 20
//                                              v = if e - u * 20 >= 0 { load x[u * w + e - u * 20] }
//                                                  else { the same with u - 1 }
//
// The branches around the access that test the row or the column go with it.
#include "cpu/plan/SplitRows.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"
#include "analysis/index/IndexExpr.h"
#include "cpu/plan/LanePatterns.h"
#include "ir/Clone.h"
#include "ir/Expr.h"

namespace unweave::cpu {

using namespace ir;
using enum Opcode;

namespace {

constexpr int64_t kMostRows = 3;
/// A row of so many gangs has few that straddle its end.
constexpr int64_t kGangsInLongRow = 4;
/// These bound the code that is repeated.
constexpr size_t kLargestPart = 64, kLongestIndex = 48, kMostParts = 24;

/// An operation that is to run row by row.
struct Part {
  Op* op;
  Op* quotient;
  Op* check = nullptr;  ///< Of its bounds, if it is an access.
};

bool isSameDivision(const Value* value, const Op& quotient) {
  auto own = analysis::divisionOf(value), other = analysis::divisionOf(quotient.result());
  return own && !value->definedBy(AShr) && own->dividend == other->dividend && own->divisor == other->divisor &&
         (value->definedBy(SDiv) || value->definedBy(SRem)) == quotient.is(SDiv);
}

int64_t widthOf(const Op& quotient) { return analysis::divisionOf(quotient.result())->divisor->asInteger(); }
int64_t rowsOf(const Op& quotient, int64_t lanes) { return (lanes - 2) / widthOf(quotient) + 2; }

/// The arithmetic that leads to a value, operands first, as far back as `isKnown` values.
template <class Predicate>
void addArithmetic(Value* value, const Predicate& isKnown, std::vector<Op*>& ops) {
  Op* op = value->op();
  if (!op || !op->isPure() || isFloat(value->type()) || isKnown(value) || std::ranges::count(ops, op) != 0) return;
  if (ops.size() >= kLongestIndex) return;
  for (Value* operand : op->operands()) addArithmetic(operand, isKnown, ops);
  ops.push_back(op);
}

class Planner {
 public:
  Planner(const Function& kernel, unsigned lanes) : lanes_(lanes), patterns_(kernel, lanes, {}, INT32_MAX) {}

  std::optional<Part> partFor(Op& access) const {
    if (access.hasFlag(flag::Volatile)) return std::nullopt;
    std::vector<Op*> ops = irregularArithmeticOf(access.operand(0));
    auto quotient = std::ranges::find_if(ops, [&](const Op* op) { return isRow(*op); });
    if (quotient == ops.end() || !followsFromRow(access.operand(0), **quotient)) return std::nullopt;
    // Masked stores are slow on some processors, so they lose to a guess that mostly holds.
    if (access.stores() && patterns_.of((*quotient)->result()).kind != LanePattern::Kind::Varying) return std::nullopt;
    Part part{&access, *quotient};
    for (Op* outer = access.parentOp(); outer && outer->is(If) && isSmall(*outer); outer = outer->parentOp()) {
      if (std::ranges::any_of(outer->regions(), [&](const auto& arm) { return arm->defines(part.quotient->result()); }))
        break;
      auto isOfRow = [&](const Op* op) { return isSameDivision(op->result(), **quotient); };
      if (std::ranges::any_of(irregularArithmeticOf(outer->operand(0)), isOfRow)) part.op = outer;
    }
    if (part.op == &access && access.previous() && access.previous()->is(CheckBounds)) part.check = access.previous();
    return part;
  }

 private:
  std::vector<Op*> irregularArithmeticOf(Value* value) const {
    std::vector<Op*> ops;
    addArithmetic(value, [&](const Value* known) { return patterns_.of(known).isLinear(); }, ops);
    return ops;
  }

  bool isRow(const Op& op) const {
    auto division = analysis::divisionOf(op.result());
    if (!division || division->isRemainder || !division->divisor->isConstant() || op.is(AShr) ||
        op.result()->type() != Type::I32 || widthOf(op) < 2 || widthOf(op) >= kGangsInLongRow * lanes_)
      return false;
    LanePattern pattern = patterns_.of(division->dividend);
    return pattern.isLinear() && pattern.stride == 1 && patterns_.extendsExactly(division->dividend, op.is(SDiv)) &&
           rowsOf(op, lanes_) <= kMostRows;
  }

  /// Whether nothing but the division keeps the lanes from lying side by side.
  bool followsFromRow(Value* address, const Op& quotient) const {
    auto isRegular = [&](const Value* value) {
      return patterns_.of(value).kind != LanePattern::Kind::Varying || isSameDivision(value, quotient);
    };
    std::vector<Op*> ops;
    addArithmetic(address, isRegular, ops);
    return std::ranges::all_of(ops, [&](const Op* op) {
      auto isExplained = [&](const Value* x) { return isRegular(x) || std::ranges::count(ops, x->op()) != 0; };
      bool isScaledColumn = (op->is(Mul) || op->is(PtrAdd)) && stretchesColumn(*op, address);
      return !op->operands().empty() && !isScaledColumn && std::ranges::all_of(op->operands(), isExplained);
    });
  }

  /// As where a tile is transposed.
  static bool stretchesColumn(const Op& op, const Value* address) {
    auto isColumn = [](const Value* x) { return analysis::divisionOf(x) && analysis::divisionOf(x)->isRemainder; };
    return std::ranges::any_of(op.operands(), isColumn) && (op.is(Mul) || op.result() != address);
  }

  static bool isSmall(const Op& branch) {
    size_t size = 0;
    for (const auto& arm : branch.regions())
      walk(*arm, [&](const Op& op) { size += op.is(Loop) ? kLargestPart : !op.is(CheckBounds); });
    return size < kLargestPart && (deepTraits(branch) & (trait::Convergent | trait::Orders)) == 0 &&
           !analysis::isOrHolds(branch, [](const Op& op) { return op.is(Push) || op.is(Pop) || op.is(Print); });
  }

  int64_t lanes_;
  LanePatterns patterns_;
};

/// For the lanes of one row.
Values emitInRow(const Part& part, Value* row, const Builder& at) {
  Value* dividend = part.quotient->operand(0);
  Expr column = Expr(at, dividend) - Expr(at, row) * widthOf(*part.quotient);
  auto isOfRow = [&](const Value* value) { return isSameDivision(value, *part.quotient); };
  Cloner cloner(at.function());
  auto mapParts = [&](const Values& values) {
    for (Value* value : values)
      if (isOfRow(value)) cloner.map(value, analysis::divisionOf(value)->isRemainder ? column.value() : row);
  };
  for (Value* value : analysis::valuesUsedBy(*part.op)) {
    mapParts({value});
    std::vector<Op*> ops;
    addArithmetic(value, [&](const Value* known) { return isOfRow(known) || cloner.contains(known); }, ops);
    for (const Op* op : ops) {
      mapParts(op->operands());
      if (std::ranges::any_of(op->operands(), [&](Value* x) { return cloner.contains(x); })) cloner.clone(*op, at);
    }
  }
  if (part.check) cloner.clone(*part.check, at);
  return cloner.clone(*part.op, at).results();
}

/// For the lanes that lie in `row` and the few before it.
Values emitRows(const Part& part, Value* row, int64_t rows, const Builder& at) {
  if (rows == 1) return emitInRow(part, row, at);
  int64_t width = widthOf(*part.quotient);
  // The column is small, while the start of the lowest row is not even an int.
  Expr number(at, row), column = Expr(at, part.quotient->operand(0)) - number * width, least = number.like(0);
  // A signed quotient rounds toward zero.
  if (part.quotient->is(SDiv)) least = select(number > 0, least, number.like(static_cast<double>(1 - width)));
  return at.ifElse(
      least.apply(SLe, column), [&](const Builder& inside) { return emitInRow(part, row, inside); },
      [&](const Builder& before) { return emitRows(part, Expr(before, row) - 1, rows - 1, before); });
}

}  // namespace

void splitRows(Function& kernel, unsigned lanes) {
  if (lanes == 1 || collect(kernel.body(), Shared).empty()) return;
  Planner planner(kernel, lanes);
  std::vector<Part> parts;
  for (Op* access : collect(kernel.body(), &Op::isAccess)) {
    std::optional<Part> part = planner.partFor(*access);
    auto overlaps = [&](const Part& other) {
      return analysis::isOrHolds(*other.op, [&](const Op& op) { return &op == part->op; }) ||
             analysis::isOrHolds(*part->op, [&](const Op& op) { return &op == other.op; });
    };
    if (part && std::ranges::none_of(parts, overlaps)) parts.push_back(*part);
  }
  if (parts.size() > kMostParts) return;
  for (const Part& part : parts) {
    Builder at(*part.op);
    Value* last = at.emit(InStepMax, {part.quotient->result()});
    part.op->replaceWith(emitRows(part, last, rowsOf(*part.quotient, lanes), at));
    if (part.check) part.check->erase();
  }
}

}  // namespace unweave::cpu
