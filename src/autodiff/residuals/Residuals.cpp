#include "autodiff/residuals/Residuals.h"

#include "analysis/memory/Effects.h"

namespace unweave::autodiff {

using namespace ir;

FunctionCopy::FunctionCopy(const Function& original)
    : function(std::make_unique<Function>(original.kind, original.name)), values(*function) {
  function->location = original.location;
  for (const Value* parameter : original.body().arguments()) {
    unsigned index = parameter->index();
    values.map(parameter, function->addParameter(parameter->type(), parameter->name, original.buffer(index),
                                                 original.role(index)));
  }
  values.inlineRegion(original.body(), Builder::atEnd(function->body()));
}

Value* residualParameter(Function& function, const std::vector<Residual>& residuals, unsigned number,
                         const Layout& layout) {
  Value* found = function.parameterWith({Role::Residual, number});
  return found ? found
               : function.addParameter(Type::Ptr, residuals[number].name, {layout, true, {}}, {Role::Residual, number});
}

Value* parameterLike(Function& function, const Value* other) {
  const Function& owner = other->region()->function();
  Role role = owner.role(other->index());
  if (role.kind == Role::Primal) return function.parameter(other->index());
  Value* found = function.parameterWith(role);
  return found ? found : function.addParameter(other->type(), other->name, owner.buffer(other->index()), role);
}

void inlineByRoles(const Function& version, const Builder& at, Cloner values) {
  for (const Value* parameter : version.body().arguments())
    if (!values.contains(parameter) && !parameter->isUnused())
      values.map(parameter, parameterLike(at.function(), parameter));
  values.inlineRegion(version.body(), at);
}

Value* emitIsKept(const Builder& at, Value* residual) {
  Value* isKept = at.emit(Opcode::Ne, {residual, at.zero(Type::Ptr)});
  isKept->name = "has_" + residual->name;
  return isKept;
}

void addArgumentsRead(ReverseMode& mode) {
  std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(*mode.backward);
  for (const Value* parameter : mode.backward->parametersOfKind(Role::Primal))
    if (effects[parameter->index()].isRead)
      mode.residuals.push_back({Residual::Argument, parameter->name, parameter->index()});
}

}  // namespace unweave::autodiff
