#include "autodiff/host/LaunchGradient.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/memory/Distinct.h"
#include "analysis/memory/Effects.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/kernel/ReverseLaunch.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

bool haveOneObject(const ObjectOffset& a, const ObjectOffset& b) {
  return a.which == b.which && a.candidates == b.candidates && a.mayBeNull == b.mayBeNull;
}

/// The buffers may be parts of larger allocations by the time that the function runs.
void takeExtentAsParameter(Function& function, Value* buffer) {
  Value* bytes = function.addParameter(Type::I64, buffer->name + "_bytes", {}, {Role::ExtentOf, buffer->index()});
  for (const Value* name : {buffer, derivativeOf(buffer)})
    for (Op* user : name ? name->users() : std::vector<Op*>())
      if (user->is(Opcode::Extent)) user->replaceWith({bytes});
}

}  // namespace

/// Makes one version.
class LaunchGradient::Extractor {
 public:
  Extractor(const Op& launch, const PrimalProgram& program, bool isGeneral)
      : launch_(launch),
        program_(program),
        isGeneral_(isGeneral),
        function_(std::make_unique<Function>(Function::Kind::Host, launch.function().name)),
        values_(*function_) {
    function_->location = launch.function().location;
  }

  Version extract(const LaunchPass& finish, SavedValues* saved = nullptr) {
    Values used = freeValues(launch_.region()), pointers;
    std::ranges::copy_if(used, std::back_inserter(pointers), [](const Value* v) { return v->type() == Type::Ptr; });
    for (Value* scalar : launch_.operands()) addScalar(scalar);
    for (Value* scalar : scalarsAmong(used)) addScalar(scalar);
    for (Value* pointer : pointers) {
      ObjectOffset place = program_.offsets.of(pointer);
      addScalar(place.offset);
      if (isGeneral_) addScalar(place.which);
    }
    for (Value* pointer : pointers) addBuffers(pointer);
    addLinks();
    cloneLaunch(pointers);
    differentiate(finish, saved);
    return std::move(version_);
  }

 private:
  ObjectOffset placeOf(unsigned object) const {
    return {{object}, false, program_.function->integer(Type::I32, object), program_.function->integer(Type::I64, 0)};
  }

  /// An integer that may carry a float is passed as the float.
  void addScalar(Value* scalar) {
    if (scalar->isLiteral() || values_.contains(scalar)) return;
    bool isActive = program_.activity.isActive(scalar);
    Type type = isActive && !isFloat(scalar->type()) ? derivativeType(scalar->type()) : scalar->type();
    Value* parameter = function_->addParameter(type, scalar->name);
    if (isActive) request_.inputs.push_back(parameter->index());
    Builder host = Builder::atEnd(function_->body());
    values_.map(scalar, type == scalar->type() ? parameter : host.cast(Opcode::Bitcast, parameter, scalar->type()));
    version_.scalars.emplace(parameter->index(), scalar);
  }

  void addBuffers(Value* pointer) {
    ObjectOffset place = program_.offsets.of(pointer);
    if (!isGeneral_ && !place.isFixed()) {
      bufferFor(place, pointer->name);
      return;
    }
    for (unsigned object : place.candidates) bufferFor(object);
  }

  Value* bufferFor(unsigned object) { return bufferFor(placeOf(object), program_.offsets.pointsTo()[object]->name); }

  Value* bufferFor(const ObjectOffset& place, const std::string& name) {
    for (const auto& [index, known] : version_.buffers)
      if (haveOneObject(place, known)) return function_->parameter(index);
    Layout layout = place.candidates.empty() ? Layout{} : program_.activeLayout(place.candidates);
    Value* parameter = function_->addParameter(Type::Ptr, name, {std::move(layout), true, {}});
    version_.buffers.emplace(parameter->index(), place);
    if (!(place.candidates & program_.shadowed).empty()) {
      if ((place.candidates & program_.cotangentsInPlace).empty()) request_.inputs.push_back(parameter->index());
      if (!(place.candidates & program_.writtenBy(launch_)).empty()) request_.outputs.push_back(parameter->index());
    }
    return parameter;
  }

  /// Says where the pointers that the kernel finds in buffers lead. That must be to something that never moves.
  void addLinks() {
    for (const Op* load : collect(launch_.region(), Opcode::Load)) {
      Objects holders = program_.offsets.reachedBy(load->operand(0));
      for (unsigned target : holders.empty() ? Objects{} : program_.offsets.reachedBy(load->result())) {
        const Value* origin = program_.offsets.pointsTo()[target];
        if (!origin->isArgument() || program_.written.contains(target) || program_.shadowed.contains(target)) {
          refuse(load->location,
                 fmt::format("cannot differentiate through a pointer to '{}' that is kept in memory", origin->name),
                 "keep an index there, and pass the array to the kernel");
        }
        unsigned index = bufferFor(target)->index();
        for (const auto& [holder, place] : version_.buffers)
          if (!(place.candidates & holders).empty()) function_->buffer(holder).pointsInto.push_back(index);
      }
    }
  }

  void cloneLaunch(const Values& pointers) {
    Values shape;
    for (Value* operand : launch_.operands()) shape.push_back(values_[operand]);
    Op& launch =
        Builder::atEnd(function_->body()).at(launch_.location).create(Opcode::Launch, shape, {}, launch_.attributes);
    if (!launch.attributes.text.empty()) launch.attributes.text += "_backward";
    Builder inside = Builder::atEnd(launch.addRegion()).at(launch_.location);
    for (auto [index, scalar] : version_.scalars)
      if (const Op* cast = values_[scalar]->op()) values_.map(scalar, Cloner(*function_).clone(*cast, inside).result());
    for (Value* pointer : pointers) {
      ObjectOffset place = program_.offsets.of(pointer), here = place.in(values_);
      Value* start = isGeneral_ ? here.choose(inside, Type::Ptr, [&](unsigned object) { return bufferFor(object); })
                                : bufferFor(place.isFixed() ? placeOf(*place.candidates.begin()) : place, "");
      values_.map(pointer, here.offset->is(0) ? start : inside.ptrAdd(start, here.offset, 1));
    }
    values_.inlineRegion(launch_.region(), inside);
  }

  void differentiate(const LaunchPass& finish, SavedValues* saved) {
    request_.sparesExtents = program_.request.sparesExtents;
    request_.isForCheckpoints = program_.request.isForCheckpoints;
    addDerivativeParameters(*function_, request_, true);
    Parameters toZero;
    if (auto zeroed = program_.zeroedBy.find(&launch_.region()); zeroed != program_.zeroedBy.end())
      for (const auto& [index, place] : version_.buffers)
        if (!(place.candidates & zeroed->second).empty()) toZero.push_back(index);
    auto sweep = [&] { reverseLaunch(*function_, request_, false, toZero); };
    saved ? saved->chooseAround(*function_, sweep) : sweep();
    if (finish) finish(*function_);
    for (const auto& [index, place] : version_.buffers) takeExtentAsParameter(*function_, function_->parameter(index));
    version_.backward = std::move(function_);
  }

  const Op& launch_;
  const PrimalProgram& program_;
  bool isGeneral_;
  std::unique_ptr<Function> function_;
  Cloner values_;
  Request request_;
  Version version_;
};

LaunchGradient::LaunchGradient(const Op& launch, const PrimalProgram& program, const LaunchPass& finish,
                               SavedValues& saved)
    : apart_(Extractor(launch, program, false).extract(finish, &saved)) {
  Objects changed = program.writtenBy(launch) | program.shadowed;
  Values used = freeValues(launch.region());
  std::erase_if(used, [](const Value* value) { return value->type() != Type::Ptr; });
  for (size_t i = 0; i < used.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      ObjectOffset a = program.offsets.of(used[i]), b = program.offsets.of(used[j]);
      bool mayClash = !haveOneObject(a, b) && !(a.candidates & b.candidates & changed).empty();
      if (mayClash && !analysis::areDistinct(used[i], used[j], program.pointsTo)) mustDiffer_.emplace_back(a, b);
    }
  }
  if (!mustDiffer_.empty()) general_ = Extractor(launch, program, true).extract(finish);

  for (const Version* version : {&apart_, general_ ? &*general_ : &apart_}) {
    std::vector<analysis::BufferEffects> effects = analysis::bufferEffects(*version->backward);
    for (const auto& [index, place] : version->buffers)
      if (effects[index].isRead) reads_ |= place.candidates;
  }
}

void LaunchGradient::emit(const Builder& at, const Setting& setting) const {
  if (!general_) return emit(at, apart_, setting);
  Value* areApart = at.boolean(true);
  for (const auto& [a, b] : mustDiffer_) {
    Value* differ = at.emit(Opcode::Ne, {setting.rerun.values[a.which], setting.rerun.values[b.which]});
    areApart = at.emit(Opcode::And, {areApart, differ});
  }
  Op& choice = at.createIf(areApart);
  choice.attributes.flags = flag::Versions;
  emit(Builder::atEnd(choice.region(0)), apart_, setting);
  emit(Builder::atEnd(choice.region(1)), *general_, setting);
}

void LaunchGradient::emit(const Builder& at, const Version& version, const Setting& setting) const {
  const Function& backward = *version.backward;
  bool needsPromise = !std::ranges::all_of(version.buffers, [](const auto& buffer) { return buffer.second.isFixed(); });
  auto argumentFor = [&](unsigned index) {
    Role role = backward.role(index);
    if (role.kind == Role::Residual) return parameterLike(at.function(), backward.parameter(index));
    bool isPrimal = role.kind == Role::Primal;
    unsigned primal = isPrimal ? index : role.of;
    if (auto scalar = version.scalars.find(primal); scalar != version.scalars.end())
      return isPrimal ? setting.rerun.values[scalar->second] : setting.sumFor(scalar->second);
    ObjectOffset place = version.buffers.at(primal).in(setting.rerun.values);
    if (role.kind == Role::ExtentOf) return setting.memory.bytesOf(at, place);
    Value* start = (isPrimal ? setting.primals : setting.shadows).start(at, place);
    return needsPromise ? at.emit(Opcode::Restrict, {start}) : start;
  };

  Cloner inliner(at.function());
  for (const Value* parameter : backward.body().arguments()) {
    Value* argument = argumentFor(parameter->index());
    if (argument->type() != parameter->type()) argument = at.cast(Opcode::Bitcast, argument, parameter->type());
    if (argument->name.empty() && !argument->isLiteral()) argument->name = parameter->name;
    inliner.map(parameter, argument);
  }
  inliner.inlineRegion(backward.body(), at);
}

}  // namespace unweave::autodiff
