#include "autodiff/shift/EmitStandIn.h"

#include <cmath>

#include "ir/Clone.h"
#include "ir/Expr.h"
#include "rewrite/build/Export.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

class Emitter {
 public:
  Emitter(const StandIn& plan, const Proof& proof) : plan_(plan), proof_(proof), copies_(plan.position->function()) {}

  std::vector<std::pair<Use, Value*>> run() {
    Builder at(*plan_.position);
    // If every term is masked, they must all come to 0.
    Expr maximum(at, plan_.maximum);
    maximum_ =
        select(maximum.equals(plan_.direction == Direction::Up ? -INFINITY : INFINITY), maximum.like(0), maximum);
    maximum_->name = plan_.maximum->name;
    emit(plan_.position->parent(), at);
    std::vector<std::pair<Use, Value*>> sums;
    sums.reserve(plan_.exits.size());
    for (Use exit : plan_.exits) sums.emplace_back(exit, sumAt(exit));
    return sums;
  }

 private:
  Value* sumAt(Use exit) {
    Value* sum = exit.value();
    if (Op* load = sum->definedBy(Load)) {
      Builder before(*load);
      sum = before.load(sum->type(), inCopy(before, load->operand(0)));
    } else {
      sum = rewrite::visibleIn(plan_.position->parent(), copies_[sum]);
    }
    if (plan_.final == plan_.maximum) return sum;
    Builder at(*exit.op);
    Expr own(at, plan_.final);
    Expr difference = select(own.equals(own.with(plan_.maximum)), own.like(0), own - own.with(maximum_));
    return emitRescaled(at, sum, plan_.rate.emit(at, own.type()), difference);
  }

  Value* of(const Builder& at, Value* value) const {
    return plan_.replaced.contains(value) ? convertedFloat(at, maximum_, value->type()) : copies_[value];
  }

  Value* of(const Builder& at, Use use) const {
    Value* value = of(at, use.value());
    auto hidden = proof_.hiddenFactors.find(use);
    if (hidden == proof_.hiddenFactors.end()) return value;
    for (const auto& [start, rate] : hidden->second) {
      Type type = maximum_->type();
      Expr first(at, convertedFloat(at, of(at, start), type)), difference = first.with(maximum_) - first;
      // A sum that starts beside an infinite maximum stays as it is, if that is the final one.
      if (!start->isLiteral()) {
        Expr isKept = first.equals(first.with(plan_.maximum));
        difference = select(isKept, first.like(0), difference).apply(Surrogate, difference);
      }
      value = emitRescaled(at, value, rate.emit(at, type, [&](Value* symbol) { return copies_[symbol]; }), difference);
    }
    return value;
  }

  void define(const Value* original, Value* copy) {
    if (copy->name.empty() && !copy->isLiteral()) copy->name = original->name;
    copies_.map(original, copy);
  }

  Value* inCopy(const Builder& at, Value* address) {
    if (const Op* step = address->definedBy(PtrAdd))
      return at.create(PtrAdd, {inCopy(at, step->operand(0)), step->operand(1)}, {Type::Ptr}, step->attributes)
          .result();
    Value*& copy = arrays_[address];
    if (!copy) copy = Cloner(at.function()).clone(*address->op(), Builder::after(*address->op())).result();
    return copy;
  }

  void emit(const Region& region, const Builder& where) {
    for (Op* op : region.ops()) {
      if (!plan_.ops.contains(op)) continue;
      Builder at = where.at(op->location);
      if (auto taken = plan_.takenArms.find(op); taken != plan_.takenArms.end()) {
        emit(op->region(taken->second), at);
      } else if (op->is(If)) {
        emitBranch(*op, at);
      } else if (op->is(Loop)) {
        emitLoop(*op, at);
      } else if (op->numResults() != 1 || !plan_.shortcuts.contains(op->result())) {
        emitSimple(*op, at);
      }
      for (const Value* result : op->results())
        if (auto shortcut = plan_.shortcuts.find(result); shortcut != plan_.shortcuts.end())
          define(result, of(at, shortcut->second));
    }
  }

  void emitBranch(const Op& branch, const Builder& at) {
    Op& copy = at.createIf(copies_[branch.operand(0)]);
    std::array ends = {Builder::atEnd(copy.region(0)).at(at.location), Builder::atEnd(copy.region(1)).at(at.location)};
    for (unsigned side : {0, 1}) emit(branch.region(side), ends[side]);
    for (const Value* result : branch.results()) {
      if (!plan_.values.contains(result)) continue;
      std::vector<Use> sides = usesBehind(result);
      Value *ifTrue = of(ends[0], sides[0]), *ifFalse = of(ends[1], sides[1]);
      define(result, ifTrue == ifFalse ? ifTrue : addIfResult(copy, ifTrue, ifFalse));
    }
  }

  void emitLoop(const Op& loop, const Builder& at) {
    Op& copy = at.createLoop(copies_[loop.operand(0)]);
    std::vector<std::pair<Carried, Use>> carried;
    for (const Value* result : loop.results()) {
      if (!plan_.values.contains(result)) continue;
      std::vector<Use> ways = usesBehind(result);
      Carried slot = addCarried(copy, of(Builder(copy), ways[0]));
      define(loop.region().argument(result->index()), slot.argument());
      define(result, slot.result());
      carried.emplace_back(slot, ways[1]);
    }
    Builder end = Builder::atEnd(copy.region()).at(at.location);
    emit(loop.region(), end);
    for (const auto& [slot, next] : carried) slot.setNext(of(end, next));
    copy.region().yield().setOperand(0, copies_[loop.region().yield().operand(0)]);
  }

  void emitSimple(Op& op, const Builder& at) {
    if (op.numResults() == 1 && plan_.ones.contains(op.result()))
      return define(op.result(), at.number(op.result()->type(), 1));
    Values operands;
    for (unsigned i = 0; i < op.operands().size(); ++i) operands.push_back(of(at, Use{&op, i}));
    if (Value* simpler = withoutOnes(at, op, operands)) return define(op.result(), simpler);
    if (plan_.redirected.contains(&op)) operands[0] = inCopy(at, operands[0]);
    std::vector<Type> types;
    for (const Value* result : op.results()) types.push_back(result->type());
    Op& copy = at.create(op.opcode(), operands, types, op.attributes);
    for (const Value* result : op.results()) define(result, copy.result(result->index()));
  }

  /// What is left must look like a plain sum to the next passes.
  static Value* withoutOnes(const Builder& at, const Op& op, const Values& operands) {
    if (op.is(Select) && operands[1] == operands[2]) return operands[1];
    if (op.is(FloatCast) && operands[0]->is(1)) return at.number(op.result()->type(), 1);
    if (!(op.is(FMul) || op.is(Fma)) || !(operands[0]->is(1) || operands[1]->is(1))) return nullptr;
    Value* other = operands[operands[0]->is(1)];
    return op.is(Fma) ? at.emit(FAdd, {other, operands[2]}) : other;
  }

  const StandIn& plan_;
  const Proof& proof_;
  Cloner copies_;
  Value* maximum_ = nullptr;
  std::unordered_map<const Value*, Value*> arrays_;
};

}  // namespace

std::vector<std::pair<Use, Value*>> emitStandIn(const StandIn& plan, const Proof& proof) {
  return Emitter(plan, proof).run();
}

Value* emitRescaled(const Builder& at, Value* value, Value* rate, Value* difference) {
  Value* factor = at.emit(Exp, {at.emit(FMul, {difference, rate})});
  Type type = isHalf(value->type()) ? Type::F32 : value->type();
  Value* product = at.emit(FMul, {convertedFloat(at, value, type), convertedFloat(at, factor, type)});
  return convertedFloat(at, product, value->type());
}

}  // namespace unweave::autodiff
