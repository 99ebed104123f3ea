#include "autodiff/host/BackwardFunction.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/Shadows.h"
#include "ir/Expr.h"

namespace unweave::autodiff {

using namespace ir;

BackwardFunction::BackwardFunction(const PrimalProgram& program, const RerunPlan& plan)
    : program_(program),
      plan_(plan),
      function_(std::make_unique<Function>(Function::Kind::Host, program.function->name)),
      variables(*function_),
      rerun(*function_, program.offsets, plan.needs, program.recalled),
      memory({}) {
  function_->location = program.function->location;
  addParameters();
  memory = ObjectMemory(describeObjects());
  divider_ = end().emit(Opcode::Not, {end().boolean(true)})->op();

  if (!plan.results.empty()) turn_.keepsAllStates = start().emit(Opcode::Not, {start().boolean(true)});

  primals = shadows = parameters();
  for (unsigned object = 0; object < primals.starts.size(); ++object) {
    if (program.offsets.pointsTo()[object]->isArgument()) {
      if (!plan.resultsInPlace.contains(object)) primals.pinned.insert(object);
    } else {
      // A kernel may test a pointer that it never reads through.
      Value* bytes = plan.rebuilt.contains(object) ? memory[object].bytes : start().integer(Type::I64, 1);
      primals.starts[object] = scope.allocate(start(), memory[object], bytes);
    }
  }
}

Builder BackwardFunction::end() const { return Builder::atEnd(function_->body()).at(function_->location); }

Value* BackwardFunction::derivativeOf(const Value* parameter) const {
  return function_->parameterWith({Role::DerivativeOf, parameter->index()});
}

void BackwardFunction::addParameters() {
  const Function& source = *program_.function;
  for (unsigned i = 0; i < source.numParameters(); ++i) {
    const Value* parameter = source.parameter(i);
    rerun.values.map(parameter,
                     function_->addParameter(parameter->type(), parameter->name, source.buffer(i), source.role(i)));
  }
  addDerivativeParameters(*function_, program_.request, true);
}

/// Allocations are null in it.
Locations BackwardFunction::parameters() const {
  Locations locations;
  for (const Value* origin : program_.offsets.pointsTo())
    locations.starts.push_back(origin->isArgument() ? function_->parameter(origin->index()) : end().zero(Type::Ptr));
  return locations;
}

/// Goes through the program once without its actions, to see how large each allocation gets.
std::vector<ObjectMemory::Object> BackwardFunction::describeObjects() {
  const Values& pointsTo = program_.offsets.pointsTo();
  std::unordered_map<const Value*, rewrite::Variable> sizes;
  for (const Value* origin : pointsTo)
    if (!origin->isArgument() && !sizes.contains(origin)) sizes.emplace(origin, variables.declare(Type::I64, ""));
  rerun.onAction = [&](const Builder& at, const Op& allocation, Locations&) {
    if (!allocation.is(Opcode::Alloc)) return;
    const rewrite::Variable& size = sizes.at(allocation.result());
    Value* bytes = rerun.values[allocation.operand(0)];
    size.set(at, analysis::loopDepth(allocation) == 0 ? bytes : at.emit(Opcode::SMax, {size.get(at), bytes}));
  };
  Builder at = end();
  rerun.emit(at, program_.function->body(), parameters(), {});
  rerun.onAction = nullptr;

  std::vector<ObjectMemory::Object> objects;
  for (const Value* origin : pointsTo) {
    if (!origin->isArgument()) {
      objects.push_back({origin->name, origin->op()->attributes.stride, sizes.at(origin).get(at), at.zero(Type::I64)});
      continue;
    }
    Value* parameter = function_->parameter(origin->index());
    objects.push_back({origin->name, static_cast<int64_t>(function_->buffer(parameter->index()).layout.size),
                       at.emit(Opcode::Extent, {parameter}),
                       program_.offsets.seesAddresses() ? emitSkew(at, parameter) : at.zero(Type::I64)});
  }
  return objects;
}

Value* BackwardFunction::shadowFor(unsigned object) {
  const Value* origin = program_.offsets.pointsTo()[object];
  Value* given = origin->isArgument() ? derivativeOf(origin) : nullptr;
  if (given && (contains(program_.request.inputs, origin->index()) || program_.cotangentsInPlace.contains(object)))
    return given;
  ObjectMemory::Object shadow = memory[object];
  shadow.name = derivativeName(origin);
  Value* own =
      scope.allocate(end(), shadow, shadow.bytes, given || program_.zeroedLate.contains(object) ? 0 : flag::Zeroed);
  if (given) end().create(Opcode::Copy, {own, given, shadow.bytes});
  return own;
}

Value* BackwardFunction::budgetForLoop() {
  if (budget_) return budget_;
  Builder at = start();
  Expr given(at, function_->addParameter(Type::I64, "memory_budget", {}, {Role::Budget}));
  auto share = [](const Builder& b) {
    return Values{Expr(b, b.create(Opcode::FreeMemory, {}, {Type::I64}).result()) / kDefaultShareOfMemory};
  };
  Expr total(at, at.ifElse(given > 0, [&](const Builder&) { return Values{given}; }, share)[0]);
  // The checkpoints of a loop stay while those of later and of inner loops are made.
  auto loops = std::ranges::count_if(hostOps(*program_.function), [&](const Op* op) {
    return op->is(Opcode::Loop) && plan_.needs.isSwept(*op) && !plan_.needs.writtenBy(*op).empty();
  });
  budget_ = loops > 1 ? total / static_cast<double>(loops) : total;
  budget_->name = "budget";
  return budget_;
}

/// Returns those that are left to the caller.
Parameters BackwardFunction::clearGradients() const {
  const Request& request = program_.request;
  Parameters left;
  for (unsigned input : request.overwrites ? request.inputs : Parameters{}) {
    auto isIt = [&](unsigned object) {
      return program_.offsets.pointsTo()[object] == program_.function->parameter(input);
    };
    if (contains(request.outputs, input) || std::ranges::any_of(program_.zeroedLate, isIt)) continue;
    Builder at = end();
    if (request.sparesExtents) {
      left.push_back(input);
    } else if (Value* primal = function_->parameter(input); primal->type() == Type::Ptr) {
      at.create(Opcode::Fill, {derivativeOf(primal), at.zero(Type::I8), at.emit(Opcode::Extent, {primal})});
    }
  }
  return left;
}

Effect BackwardFunction::effectOf(const Builder& at, const Op& action, unsigned object) const {
  return plan_.footprints.effectOf(at, action, object, memory[object].bytes, rerun.values);
}

Value* BackwardFunction::keepsAllStates(const Builder& at, const Op& loop, Value* allFit) {
  if (!sparesResiduals() || loop.parentOp()) return allFit;
  keepNoBuffersIf(at.emit(Opcode::Not, {allFit}));
  return at.emit(Opcode::Or, {allFit, turn_.keepsAllStates});
}

Locations BackwardFunction::sparingResiduals(const Op& op, Locations locations) const {
  if (sparesResiduals() && !op.parentOp()) locations.pinned |= plan_.rebuilt - plan_.resultsInPlace;
  return locations;
}

/// What the sweep computes in its own loops and branches is about its own memory.
void BackwardFunction::keepNoBuffersIf(Value* overwrites) {
  if (sparesResiduals() && (overwrites->isLiteral() || overwrites->region() == &function_->body()))
    overwrites_.push_back(overwrites);
}

void BackwardFunction::turn(const Locations& last, ReverseMode& mode) {
  for (unsigned object : plan_.results - plan_.resultsInPlace) {
    Value* result = function_->parameter(program_.offsets.pointsTo()[object]->index());
    end().create(Opcode::Copy, {result, last.starts[object], memory[object].bytes});
  }
  if (!plan_.results.empty()) turn_.marker = end().emit(Opcode::Not, {end().boolean(true)})->op();
  for (unsigned object : program_.shadowed) shadows.starts[object] = shadowFor(object);
  mode.toClear = clearGradients();
}

ForwardFunction BackwardFunction::finish(ReverseMode& mode) {
  scope.release(end());
  divider_->erase();
  for (Value* overwrites : overwrites_) {
    Builder at(*turn_.marker);
    turn_.marker->setOperand(0, Expr(at, turn_.marker->operand(0)) & !Expr(at, overwrites));
  }
  variables.promote();
  if (turn_.marker) return splitAtTurn(std::move(function_), turn_, mode);
  mode.backward = std::move(function_);
  return {};
}

}  // namespace unweave::autodiff
