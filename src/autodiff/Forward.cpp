// Forward mode computes a tangent beside each active value, and mirrors each access to active memory in its shadow.
#include <algorithm>

#include "analysis/control/Groups.h"
#include "autodiff/Autodiff.h"
#include "autodiff/Chain.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/Shadows.h"
#include "autodiff/raise/GroupRules.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

class Tangents {
 public:
  Tangents(const Activity& activity, const Shadows& shadows, const analysis::PointsTo& pointsTo, Values outputs,
           const std::vector<Op*>& primalOps)
      : activity_(activity),
        shadows_(shadows),
        pointsTo_(pointsTo),
        outputs_(std::move(outputs)),
        primalOps_(primalOps.begin(), primalOps.end()) {}

  void set(const Value* primal, Value* tangent) {
    if (!tangent) return;
    if (tangent->name.empty() && !tangent->isLiteral()) tangent->name = derivativeName(primal);
    tangents_[primal] = tangent;
  }

  void emit(const Region& region) {
    for (Op* op : region.ops())
      if (primalOps_.contains(op)) emit(*op);
  }

 private:
  Value* of(Value* primal, const Builder& at) const {
    auto found = tangents_.find(primal);
    if (found == tangents_.end()) return at.zero(derivativeType(primal->type()));
    // The tangent of a parameter has the parameter's type.
    return isHalf(found->second->type()) ? at.cast(Opcode::FloatCast, found->second, Type::F32) : found->second;
  }

  void emit(Op& op) {
    Builder at = Builder::after(op);
    if (op.is(Opcode::If)) return emitIf(op, at);
    if (op.is(Opcode::Loop)) return emitLoop(op, at);
    if (op.is(Opcode::Launch)) return emit(op.region());
    if (op.stores()) return emitWrite(op, at);
    if (op.is(Opcode::Copy) || op.is(Opcode::Fill) || op.is(Opcode::Free)) return emitForBuffer(op, at);
    if (op.numResults() != 1 || !activity_.isActive(op.result())) return;
    Type type = derivativeType(op.result()->type());
    Value* tangent = nullptr;
    if (op.is(Opcode::Load)) {
      tangent = shadows_.readWhereShadowed(at, op.operand(0), [&](const Builder& inside) {
        return accessShadow(inside, Opcode::Load, {shadows_.of(op.operand(0))}, shadowType(op.result()->type()),
                            op.attributes);
      });
    } else if (op.info().shape == Shape::Shuffle) {
      Values operands = op.operands();
      operands[1] = of(operands[1], at);
      tangent = at.emit(op.opcode(), operands, op.attributes.flags);
    } else if (analysis::isGroupOp(op)) {
      tangent = tangentOfGroup(at, op, [&](Value* x) { return tangents_.contains(x) ? of(x, at) : nullptr; });
    } else {
      for (unsigned i = 0; i < op.operands().size(); ++i)
        if (tangents_.contains(op.operand(i)))
          tangent = sum(at, tangent, chain(at, op, i, of(op.operand(i), at), type));
    }
    set(op.result(), tangent);
  }

  /// The tangent of an output is written wherever the output is, even if no input reaches it.
  bool storesOutput(const Op& store) const {
    return std::ranges::any_of(pointsTo_.of(store.operand(0)).targets, [&](const analysis::Target& target) {
      analysis::ByteSet bytes = pointsTo_.bytesAt(target, byteSize(accessedType(store)));
      auto isDeclared = [&](Type type) { return (pointsTo_.declared(target.object, type) & bytes).any(); };
      return std::ranges::count(outputs_, target.object) != 0 && std::ranges::any_of(kFloatTypes, isDeclared);
    });
  }

  void emitWrite(const Op& op, const Builder& at) const {
    Value *address = op.operand(0), *value = op.operand(1);
    bool isActive = activity_.isActive(value);
    if (op.is(Opcode::AtomicAdd) && isActive && isFloat(value->type()))
      accessShadow(at, Opcode::AtomicAdd, {shadows_.of(address), of(value, at)}, value->type());
    if (!op.is(Opcode::Store) || value->type() == Type::Ptr) return;
    if (!activity_.touchesActive(op) && !storesOutput(op)) return;
    Value* tangent = isActive ? of(value, at) : at.zero(value->type());
    accessShadow(shadows_.whereShadowed(at, address), Opcode::Store, {shadows_.of(address), tangent},
                 isActive ? shadowType(value->type()) : value->type(), op.attributes);
  }

  void emitForBuffer(const Op& op, const Builder& at) const {
    if (!shadows_.mayBeShadowed(op.operand(0))) return;
    Builder inside = shadows_.whereShadowed(at, op.operand(0));
    Value* shadow = shadows_.of(op.operand(0));
    if (op.is(Opcode::Free)) {
      inside.create(Opcode::Free, {shadow});
      return;
    }
    Value *source = op.operand(1), *bytes = op.operand(2);
    Op& choice = inside.createIf(op.is(Opcode::Copy) ? shadows_.emitHasShadow(inside, source) : at.boolean(false));
    if (op.is(Opcode::Copy))
      Builder::atEnd(choice.region(0)).create(Opcode::Copy, {shadow, shadows_.of(source), bytes});
    Builder::atEnd(choice.region(1)).create(Opcode::Fill, {shadow, at.zero(Type::I8), bytes});
  }

  void emitIf(Op& branch, const Builder& at) {
    for (const auto& region : branch.regions()) emit(*region);
    for (const Value* result : branch.results()) {
      auto yielded = [&](unsigned side) { return of(branch.region(side).yield().operand(result->index()), at); };
      if (activity_.isActive(result)) set(result, addIfResult(branch, yielded(0), yielded(1)));
    }
  }

  void emitLoop(Op& loop, const Builder& at) {
    std::vector<std::pair<Carried, Carried>> pairs;
    for (const Value* result : loop.results()) {
      if (!activity_.isActive(result)) continue;
      Carried primal{loop, result->index()}, tangent = addCarried(loop, of(primal.initial(), at));
      set(primal.argument(), tangent.argument());
      set(primal.result(), tangent.result());
      pairs.emplace_back(primal, tangent);
    }
    emit(loop.region());
    for (const auto& [primal, tangent] : pairs) tangent.setNext(of(primal.next(), at));
  }

  const Activity& activity_;
  const Shadows& shadows_;
  const analysis::PointsTo& pointsTo_;
  Values outputs_;
  std::unordered_set<const Op*> primalOps_;
  std::unordered_map<const Value*, Value*> tangents_;
};

}  // namespace

std::unique_ptr<Function> forwardMode(const Function& entry, const Request& request) {
  std::unique_ptr<Function> function = cloneAsPrimal(entry);
  analysis::PointsTo pointsTo(*function);
  Activity activity(*function, request, pointsTo, Nondeterminism(*function, pointsTo));
  Values outputs;
  for (unsigned output : request.outputs) outputs.push_back(function->parameter(output));
  Shadows shadows(*function, pointsTo, activity, outputs);
  Tangents tangents(activity, shadows, pointsTo, outputs, collect(function->body(), [](const Op&) { return true; }));

  addDerivativeParameters(*function, request, false);
  for (Value* parameter : function->parametersOfKind(Role::Primal)) {
    Value* given = derivativeOf(parameter);
    if (activity.isActive(parameter)) tangents.set(parameter, given);
    if (shadows.isShadowed(parameter)) shadows.set(parameter, given ? given : zerosLike(parameter));
  }
  shadows.emitPointers(function->body());
  tangents.emit(function->body());
  return function;
}

}  // namespace unweave::autodiff
