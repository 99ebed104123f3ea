// A value is narrowed where it stands, and the simplifier then cancels each extension against the next truncation:
//
//   %j = add %i, %n : i64      =>      %j = sext (add (trunc %i), (trunc %n) : i32)
//
// One test covers the whole kernel, so the hard part is to keep out of it what is wide on purpose, such as a hash or
// the product in (long long)i * stride % m. The choice therefore starts from the subscripts and comparisons that have a
// range at all, and follows their operands back, but not into a dividend. A division is narrowed afterwards, if what it
// divides has turned out to be an index.
#include "transform/finish/Narrow.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/control/Slice.h"
#include "rewrite/guards/LaunchTest.h"

namespace unweave::transform {

using namespace ir;
using enum Opcode;
using analysis::Conditions;

namespace {

bool isWide(const Value* value) { return value->type() == Type::I64; }

bool isAnyOf(const Op& op, std::initializer_list<Opcode> opcodes) { return std::ranges::count(opcodes, op.opcode()); }

bool isExtension(const Value* value) { return value->op() && isAnyOf(*value->op(), {SExt, ZExt}); }

bool hasWideIndex(const Op& op) {
  return op.is(PtrAdd) && isWide(op.operand(1)) && !op.operand(1)->isLiteral() && !isExtension(op.operand(1));
}

/// On operands that fit, it gives the same in 32 bits if its result fits. Extension keeps the unsigned order too.
bool isArithmetic(const Op& op) {
  if (op.is(Shl)) return op.operand(1)->isConstant() && op.operand(1)->bits() < 31;
  return isAnyOf(op, {Add, Sub, Mul, Or, Xor, Select, SMin, SMax, UMin, UMax, InStepMax});
}

/// Its result may be small although its first operand is not.
bool isReducing(const Op& op) { return isAnyOf(op, {SDiv, UDiv, SRem, URem, LShr, AShr, And, SToF, UToF}); }

/// The operands through which a result of an `if`, a `loop` or a `pop` gets its value.
std::vector<std::pair<Op*, size_t>> sourcesOf(const Value* merged) {
  Op& op = *merged->op();
  size_t index = merged->index();
  if (op.is(If)) return {{&op.region(0).yield(), index}, {&op.region(1).yield(), index}};
  if (op.is(Loop)) return {{&op, index + 1}, {&op.region().yield(), index + 1}};
  if (Op* push = op.is(Pop) ? analysis::pushFor(op) : nullptr) return {{push, index + 1}};
  return {};
}

struct Choice {
  std::unordered_set<Op*> operations;
  Values merged;
  Conditions conditions;
};

class Chooser {
 public:
  Chooser(const Region& kernel, analysis::Bounds& bounds) : kernel_(kernel), bounds_(bounds) {}

  Choice run() {
    walk(kernel_, [&](Op& op) {
      if (hasWideIndex(op) || (isAnyOf(op, {SLt, SLe, ULt, ULe}) && variesAndTakesWide(op))) choose(op);
      followIndices();
    });
    walk(kernel_, [&](Op& op) {
      bool comparesIndices = isAnyOf(op, {Eq, Ne}) && isIndex(op.operand(1));
      if ((isReducing(op) || comparesIndices) && isWide(op.operand(0)) && isIndex(op.operand(0))) choose(op);
      followIndices();
    });
    return std::move(choice_);
  }

 private:
  bool variesAndTakesWide(const Op& op) const {
    return isWide(op.operand(0)) && !bounds_.invariants().contains(op.result());
  }

  /// Adds to `conditions` what it takes for the value to fit, or returns false.
  bool fits(Value* value, const Region& place, Conditions& conditions, double least = INT32_MIN) {
    auto needed = bounds_.within(value, place, least, INT32_MAX);
    if (needed) conditions.merge(*needed);
    return needed.has_value();
  }

  static double leastOperand(const Op& op, size_t index) {
    if (index == 1 && isAnyOf(op, {SDiv, UDiv, SRem, URem})) return 1;
    return isAnyOf(op, {UDiv, URem, LShr, UToF}) ? 0 : INT32_MIN;
  }

  void choose(Op& op) {
    Conditions conditions;
    for (size_t i = 0; i < op.operands().size(); ++i)
      if (isWide(op.operand(i)) && !fits(op.operand(i), op.parent(), conditions, leastOperand(op, i))) return;
    if (isArithmetic(op) && !fits(op.result(), op.parent(), conditions)) return;
    choice_.operations.insert(&op);
    choice_.conditions.merge(conditions);
    for (Value* operand : op.operands()) noteIndex(operand);
    noteIndex(op.result());
  }

  void chooseMerged(Value* merged) {
    Conditions conditions;
    auto sources = sourcesOf(merged);
    for (auto [user, index] : sources)
      if (!fits(user->operand(index), user->parent(), conditions)) return;
    if (sources.empty()) return;
    choice_.merged.push_back(merged);
    choice_.conditions.merge(conditions);
    for (auto [user, index] : sources) noteIndex(user->operand(index));
  }

  void noteIndex(Value* value) {
    if (!isWide(value) || !indices_.insert(value).second || !kernel_.defines(value)) return;
    if (value->isArgument()) return noteIndex(value->region()->parentOp()->result(value->index()));
    pending_.push_back(value);
  }

  void followIndices() {
    while (!pending_.empty()) {
      Value* value = pending_.back();
      pending_.pop_back();
      isArithmetic(*value->op()) ? choose(*value->op()) : chooseMerged(value);
    }
  }

  /// Also an expression such as i + n - 1, or a thread's place in the grid.
  bool isIndex(const Value* value, unsigned depth = 4) const {
    if (indices_.contains(value) || value->isLiteral() || isExtension(value)) return true;
    const Op* op = value->op();
    if (!op || depth == 0 || !isAnyOf(*op, {Add, Sub, Mul})) return false;
    auto isModestFactor = [](const Value* factor) {
      return factor->isConstant() || (isExtension(factor) && factor->op()->operand(0)->definedBy(BlockDim));
    };
    if (op->is(Mul) && std::ranges::none_of(op->operands(), isModestFactor)) return false;
    return isIndex(op->operand(0), depth - 1) && isIndex(op->operand(1), depth - 1);
  }

  const Region& kernel_;
  analysis::Bounds& bounds_;
  Choice choice_;
  std::unordered_set<const Value*> indices_;
  Values pending_;
};

Value* truncated(Op& user, Value* value) {
  if (!isWide(value)) return value;
  Value* narrow = Builder(user).cast(Trunc, value, Type::I32);
  narrow->name = value->name;
  return narrow;
}

void replaceByExtension(const Builder& at, Value* wide, Value* narrow) {
  narrow->name = wide->name;
  wide->replaceUsesWith(at.resize(narrow, wide->type(), true));
}

void narrowOperation(Op& op) {
  Values operands;
  for (Value* operand : op.operands()) operands.push_back(truncated(op, operand));
  Builder at(op);
  Op& narrow = at.create(op.opcode(), operands, {isWide(op.result()) ? Type::I32 : op.result()->type()}, op.attributes);
  if (isAnyOf(op, {Add, Sub, Mul})) narrow.attributes.flags |= flag::NoSignedWrap;
  replaceByExtension(at, op.result(), narrow.result());
  op.erase();
}

/// Passes a narrow value beside the wide one, which is left for the simplifier to remove.
void narrowMerged(Value* wide) {
  Op& op = *wide->op();
  for (auto [user, index] : sourcesOf(wide)) user->addOperand(truncated(*user, user->operand(index)));
  replaceByExtension(Builder::after(op), wide, op.addResult(Type::I32));
  if (!op.is(Loop)) return;
  Region& body = op.region();
  replaceByExtension(Builder::atStart(body), body.argument(wide->index()), body.addArgument(Type::I32));
}

void narrowLaunch(Op& launch) {
  rewrite::LaunchTest fits(launch, analysis::Bounds::Sizes::Usual);
  Choice choice = Chooser(launch.region(), fits.bounds()).run();
  if (!choice.conditions.empty()) {
    fits.assume(choice.conditions);
    Value* test = fits.emit();
    if (test->op()) test->name = "indices_fit";
    Builder host(launch);
    Op& branch = host.createIf(host.emit(Specialize, {test}));
    branch.attributes.flags = flag::Versions | flag::IndexWidth;
    Cloner(launch.function()).clone(launch, Builder::atEnd(branch.region(1)));
    launch.moveBefore(branch.region(0).yield());
  }
  for (Value* merged : choice.merged) narrowMerged(merged);
  for (Op* op : collect(launch.region(), [&](Op& op) { return choice.operations.contains(&op); })) narrowOperation(*op);
}

}  // namespace

void narrowIndices(Function& host) {
  for (Op* launch : collect(host.body(), Launch)) narrowLaunch(*launch);
}

unsigned indexBits(const Region& kernel) { return collect(kernel, hasWideIndex).empty() ? 32 : 64; }

}  // namespace unweave::transform
