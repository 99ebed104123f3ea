#include "analysis/index/LinearForm.h"

#include <algorithm>

#include "analysis/control/Loops.h"

namespace unweave::analysis {

using namespace ir;

class Linearizer::Expansion {
 public:
  explicit Expansion(const Linearizer& linearizer) : linearizer_(linearizer) {}

  LinearForm of(Value* value) {
    if (value->type() == Type::Ptr) {
      addPointer(value);
    } else if (auto induction = inductionInKernel(value)) {
      add(induction->carried.initial(), {});
      addSteps(*induction);
    } else if (linearizer_.isInvariant(value) || !open(value, {})) {
      addLeaf(value, {});
    }
    return std::move(form_);
  }

 private:
  /// Shared subexpressions could otherwise make a form exponentially long.
  static constexpr unsigned kMostSteps = 128;
  static constexpr int64_t kLargestFactor = int64_t{1} << 31;

  static bool isModest(int64_t factor) { return factor >= -kLargestFactor && factor <= kLargestFactor; }

  static Term times(Term term, int64_t factor) {
    term.factor *= factor;
    return term;
  }

  static Term times(Term term, Value* invariant) {
    if (invariant->isLiteral() && isModest(invariant->asInteger()) && isModest(term.factor))
      return times(std::move(term), invariant->asInteger());
    term.invariants.push_back(invariant);
    return term;
  }

  /// The counter of a host loop has one value throughout the launch.
  std::optional<Induction> inductionInKernel(const Value* value) const {
    auto induction = linearizer_.isInvariant(value) ? std::nullopt : inductionOf(value);
    return induction && linearizer_.isInvariant(induction->step) ? induction : std::nullopt;
  }

  void addPointer(Value* pointer) {
    auto induction = inductionInKernel(pointer);
    if (const Op* step = pointer->definedBy(Opcode::PtrAdd)) {
      addPointer(step->operand(0));
      if (step->operand(1)->type() != Type::I64) form_.widened.push_back({step->operand(1), false});
      add(step->operand(1), {.factor = step->attributes.scale});
    } else if (induction) {
      addPointer(induction->carried.initial());
      addSteps(*induction);
    } else {
      form_.base = pointer;
    }
  }

  void addSteps(const Induction& induction) {
    form_.terms.push_back(
        times({.factor = induction.scale, .digit = {.loop = &induction.carried.loop}}, induction.step));
  }

  void addLeaf(Value* value, Term scale) {
    if (linearizer_.isInvariant(value)) {
      scale = times(std::move(scale), value);
    } else {
      scale.digit.value = value;
    }
    if (scale.factor != 0) form_.terms.push_back(std::move(scale));
  }

  void add(Value* value, const Term& scale) {
    bool isLeaf = linearizer_.isInvariant(value) || linearizer_.opaque_.contains(value) || ++steps_ > kMostSteps;
    if (isLeaf || !open(value, scale)) addLeaf(value, scale);
  }

  bool open(const Value* value, const Term& scale) {
    const Op* op = value->op();
    if (!op || op->operands().empty()) return false;
    Value *x = op->operands().front(), *y = op->operands().back();
    switch (op->opcode()) {
      case Opcode::Add:
      case Opcode::Sub:
        add(x, scale);
        add(y, times(scale, op->is(Opcode::Sub) ? -1 : 1));
        return true;
      case Opcode::Mul:
        if (linearizer_.isInvariant(x)) std::swap(x, y);
        if (!linearizer_.isInvariant(y)) return false;
        add(x, times(scale, y));
        return true;
      case Opcode::Shl:
        if (!y->isConstant() || y->bits() > 30) return false;
        add(x, times(scale, op->function().integer(Type::I64, int64_t{1} << y->bits())));
        return true;
      case Opcode::SExt:
      case Opcode::ZExt:
        if (x->type() != Type::I32) return false;
        form_.widened.push_back({x, op->is(Opcode::ZExt)});
        [[fallthrough]];
      case Opcode::Trunc: add(x, scale); return true;
      default: return false;
    }
  }

  const Linearizer& linearizer_;
  LinearForm form_;
  unsigned steps_ = 0;
};

Linearizer::Linearizer(const Op& launch, std::unordered_set<const Value*> opaque)
    : kernel_(&launch.region()), opaque_(std::move(opaque)) {
  walk(*kernel_, [&](const Op& op) {
    if (!op.isPure() || op.is(Opcode::ThreadIdx) || op.is(Opcode::BlockIdx) || op.has(trait::Library)) return;
    if (std::ranges::all_of(op.operands(), [&](const Value* v) { return isInvariant(v); }))
      invariant_.insert(op.result());
  });
}

bool Linearizer::isInvariant(const Value* value) const {
  return !kernel_->defines(value) || invariant_.contains(value);
}

LinearForm Linearizer::expand(Value* value) const { return Expansion(*this).of(value); }

std::optional<Division> divisionOf(const Value* value, const Linearizer& linearizer) {
  std::optional<Division> division = divisionOf(value);
  return division && linearizer.isInvariant(division->divisor) ? division : std::nullopt;
}

std::optional<Division> divisionOf(const Value* value) {
  const Op* op = value->op();
  if (!op || op->info().shape != Shape::IntBinary) return std::nullopt;
  Value *x = op->operand(0), *y = op->operand(1);
  auto constant = [&](Bits bits) { return op->function().constant(y->type(), bits); };
  switch (op->opcode()) {
    case Opcode::SDiv:
    case Opcode::UDiv: return Division{x, y, false};
    case Opcode::SRem:
    case Opcode::URem: return Division{x, y, true};
    case Opcode::LShr:
    case Opcode::AShr:
      if (y->isConstant() && y->bits() + 1 < bitWidth(y->type()))
        return Division{x, constant(Bits{1} << y->bits()), false};
      return std::nullopt;
    case Opcode::And:
      if (y->isConstant() && std::has_single_bit(y->bits() + 1)) return Division{x, constant(y->bits() + 1), true};
      return std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace unweave::analysis
