#include "autodiff/raise/EmitSection.h"

#include <algorithm>
#include <cmath>

#include "autodiff/Chain.h"
#include "ir/Idioms.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff::raising {

using namespace ir;
using enum Opcode;

namespace {

class Emitter {
 public:
  Emitter(const Section& section, const EmitOptions& options, const Builder& at)
      : section_(section),
        options_(options),
        at_(at),
        type_(isHalf(section.result->type()) ? Type::F32 : section.result->type()) {
    for (const Leaf& leaf : section.leaves) leaves_.push_back(valueOf(leaf));
  }

  Value* emit() const {
    switch (section_.kind) {
      case Section::Sum: return sums();
      case Section::Product: return over(section_.ranges[0], ReduceMul, ScanMul, leaves_);
      case Section::Affine:
        if (section_.ranges[0] != Range::All) return over(section_.ranges[0], ScanAffine, ScanAffine, leaves_);
        return ofLast(group(ScanAffine, leaves_));
      case Section::Minimum: return extremum(ReduceMin);
      case Section::Maximum: return extremum(ReduceMax);
      case Section::Broadcast: return broadcast(leaves_[0], section_.holder);
      case Section::Mean: return mean();
      default: return spread();
    }
  }

 private:
  /// It is zero in the threads that do not compute it.
  Value* valueOf(const Leaf& leaf) const {
    Value* value = leaf.value ? leaf.value : addIfResult(*leaf.branch, leaf.arms[0], leaf.arms[1]);
    if (!value->isLiteral())
      value = rewrite::passOut(*value->region(), at_.position().parent(), value, at_.zero(value->type()));
    if (isInteger(value->type())) return at_.cast(SToF, value, type_);
    return converted(at_, isHalf(value->type()) ? converted(at_, value, Type::F32) : value, type_);
  }

  Expr size() const {
    bool isBlock = section_.grouping.size == options_.blockSize;
    return {at_, isBlock ? at_.threadsPerBlock() : at_.integer(Type::I32, section_.grouping.size)};
  }

  Expr group(Opcode opcode, Values operands, Attributes attributes = {}) const {
    operands.insert(operands.begin(), {size(), at_.integer(Type::I32, section_.grouping.step)});
    return {at_, at_.create(opcode, operands, {type_}, std::move(attributes)).result()};
  }

  Value* over(Range range, Opcode reduction, Opcode scan, const Values& operands) const {
    if (range == Range::Own) return operands[0];
    if (range == Range::All)
      return group(reduction, operands,
                   section_.onlyUser ? Attributes{.flags = flag::ToOne, .code = *section_.onlyUser} : Attributes{});
    bool isBackward = range == Range::From || range == Range::After;
    bool isExclusive = range == Range::Before || range == Range::After;
    return group(scan, operands, {.flags = (isBackward ? flag::Transposed : 0) | (isExclusive ? flag::Exclusive : 0)});
  }

  /// Leaves with the same range share one operation, and an inclusive scan joins an exclusive one.
  Value* sums() const {
    std::map<Range, Value*> terms;
    for (size_t i = 0; i < leaves_.size(); ++i) {
      Range range = section_.ranges[i];
      bool joins = range == Range::UpTo && std::ranges::count(section_.ranges, Range::Before) != 0;
      for (Range part : joins ? std::vector{Range::Own, Range::Before} : std::vector{range})
        terms[part] = sum(at_, terms[part], leaves_[i]);
    }
    Value* total = nullptr;
    for (auto [range, term] : terms) total = sum(at_, total, over(range, ReduceAdd, ScanAdd, {term}));
    return total;
  }

  Expr place() const {
    Expr thread(at_, at_.linearIndex(ThreadIdx));
    if (section_.grouping.size == options_.blockSize) return thread;
    return thread.apply(URem, section_.grouping.span()).apply(UDiv, section_.grouping.step);
  }

  Value* broadcast(Value* value, unsigned holder) const {
    Value* own = at_.select(place().equals(holder), value, at_.zero(type_));
    return group(ReduceAdd, {own}, {.flags = flag::FromOne, .code = holder});
  }

  Value* ofLast(Value* value) const {
    if (section_.grouping.size != options_.blockSize) return broadcast(value, section_.grouping.size - 1);
    Expr last = size() - 1;
    return group(ReduceAdd, {at_.select(place().equals(last), value, at_.zero(type_))});
  }

  Expr stopped(Value* value) const { return {at_, at_.emit(Surrogate, {value, at_.zero(type_)})}; }

  Value* extremum(Opcode opcode) const {
    Attributes attributes = section_.ties.value_or(analysis::TieRule()).attributes();
    Expr x(at_, leaves_[0]);
    if (options_.isProvisional) {
      attributes.flags = flag::Provisional;
    } else if (section_.compares) {
      // What beats the source's result was dropped along with a NaN.
      Expr result = stopped(section_.result);
      if (section_.onlyUser) result = x.with(broadcast(result, *section_.onlyUser));
      x = select(opcode == ReduceMax ? result < x : x < result, x.like(NAN), x);
    }
    return group(opcode, {x}, attributes);
  }

  /// An empty set may have any mean, or a NaN.
  Expr mean() const {
    Expr count(at_, leaves_[0]);
    Expr total = group(ReduceAdd, {count}),
         weighted = group(ReduceAdd, {count.apply(ZeroWinsMul, count.with(leaves_[1]))});
    return weighted.apply(ZeroWinsMul, 1 / total);
  }

  /// The deviations from the mean add up to zero, so the mean's own slope matters only to a second derivative.
  Value* spread() const {
    Expr centre = options_.isForSecondOrder ? mean() : stopped(mean());
    Expr deviation = centre.with(leaves_[1]) - centre;
    Value* squares = centre.with(leaves_[0]).apply(ZeroWinsMul, deviation).apply(ZeroWinsMul, deviation);
    return over(Range::All, ReduceAdd, ScanAdd, {sum(at_, leaves_.size() > 2 ? leaves_[2] : nullptr, squares)});
  }

  const Section& section_;
  const EmitOptions& options_;
  const Builder& at_;
  Type type_;
  Values leaves_;
};

}  // namespace

void emitSection(const Section& section, const EmitOptions& options) {
  Value* result = section.result;
  std::vector<Op*> users = result->users();
  Builder after = Builder::after(*result->op());
  Builder at = section.position == result->op() ? after : Builder(*section.position).at(after.location);
  Value* raised = converted(at, Emitter(section, options, at).emit(), result->type());
  Value* joined = after.emit(Surrogate, {result, raised}, section.isSameInGroup ? flag::SameInGroup : 0);
  joined->name = result->name;
  for (Op* user : users)
    for (size_t i = 0; i < user->operands().size(); ++i)
      if (user->operand(i) == result) user->setOperand(i, joined);
}

}  // namespace unweave::autodiff::raising
