#include "driver/execute/Derivatives.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"
#include "driver/execute/DryRun.h"

namespace unweave::driver {
namespace {

using autodiff::contains;
using autodiff::Residual;
using runtime::Argument;
using runtime::Buffer;
using runtime::Device;

constexpr Buffer ScalarGradient = {.bytes = sizeof(double), .elementSize = sizeof(double)};

bool overlapsWrittenBuffer(const Call& call, const Buffer& buffer) {
  for (unsigned index = 0; index < call.arguments().size(); ++index)
    if (overlap(call.arguments()[index].buffer, buffer) && call.isWritten(index)) return true;
  return false;
}

autodiff::Request requestFor(const Call& call, const Shadows& tangents) {
  autodiff::Parameters inputs;
  for (const auto& [index, tangent] : tangents) inputs.push_back(index);
  return requestFor(call, std::move(inputs));
}

/// Copies the seeds that running the entry would change.
void copyOverwritten(const Call& call, Shadows& seeds) {
  for (auto& [index, seed] : seeds)
    if (overlapsWrittenBuffer(call, seed.argument.buffer))
      seed = Scratch::copyOf(call.device(), seed.argument.buffer).asShadow();
}

/// A shadow that a derivative may write, which starts as the seed or as zeros.
Shadow writableShadow(const Device& device, const Shadows& seeds, unsigned index, const Buffer& primal) {
  auto seed = seeds.find(index);
  if (seed == seeds.end()) return Scratch::zeroed(device, primal).asShadow();
  return Scratch::copyOf(device, seed->second.argument.buffer).asShadow();
}

/// All the derivatives that forward mode takes.
Shadows shadowsForTangents(const Call& call, Shadows tangents, const autodiff::Request& request) {
  for (unsigned output : request.outputs)
    tangents[output] = writableShadow(call.device(), tangents, output, call.arguments()[output].buffer);
  copyOverwritten(call, tangents);
  return tangents;
}

/// For the run that computes an entry's values, beside its derivatives.
Launcher withoutRaces(const Call& call, const Launcher& launcher) {
  return refuseRaces(call.specialization().primal(), call.arguments(), call.device(), launcher);
}

Residuals buffersOf(const std::vector<Scratch>& residuals) {
  Residuals buffers;
  std::ranges::transform(residuals, std::back_inserter(buffers), &Scratch::buffer);
  return buffers;
}

/// Where the tangent of an argument stands among the parameters of the forward-mode derivative.
unsigned indexOfTangent(const Specialization& withTangents, unsigned index) {
  return withTangents.prepared().parameterWith({ir::Role::DerivativeOf, index})->index();
}

}  // namespace

void relocate(const Call& call, const std::map<unsigned, Scratch>& copies) {
  unsigned firstGlobal = call.entry().signature().firstGlobal();
  for (auto holder = copies.lower_bound(firstGlobal); holder != copies.lower_bound(call.arguments().size()); ++holder) {
    for (const auto& relocation : call.entry().globals()[holder->first - firstGlobal].relocations) {
      std::byte* place = holder->second.buffer.data + relocation.offset;
      for (const auto& [index, copy] : copies) {
        if (index >= call.arguments().size()) break;
        const Argument& original = call.arguments()[index];
        uint64_t offset = call.device().read<uint64_t>(place) - original.bits;
        if (offset >= original.buffer.bytes) continue;
        uint64_t moved = pointerTo(copy.buffer).bits + offset;
        call.device().write(place, &moved, sizeof moved);
      }
    }
  }
}

Shadows jvp(const Call& call, const Shadows& tangents, const Launcher& launcher) {
  autodiff::Request request = requestFor(call, tangents);
  const HostProgram& program = call.specialization().forwardMode(request);
  Shadows shadows = shadowsForTangents(call, tangents, request);
  call.run(program, argumentsFor(program, call.arguments(), shadows), withoutRaces(call, launcher));
  return shadows;
}

Shadows jvpOfJvp(const Call& call, const Shadows& first, const Shadows& second, const Launcher& launcher) {
  autodiff::Request inner = requestFor(call, first), outer = requestFor(call, second);
  const Specialization& function = call.specialization().withTangents(inner);
  Shadows alongFirst = shadowsForTangents(call, first, inner), alongSecond = shadowsForTangents(call, second, outer);
  Shadows alongBoth;
  for (unsigned output : inner.outputs) {
    unsigned tangent = outer.outputs.emplace_back(indexOfTangent(function, output));
    alongSecond[tangent] = alongBoth[output] =
        Scratch::zeroed(call.device(), call.arguments()[output].buffer).asShadow();
  }
  const HostProgram& program = function.forwardMode(outer);
  std::vector<Argument> primals = argumentsFor(function.primal(), call.arguments(), alongFirst);
  call.run(program, argumentsFor(program, primals, alongSecond), withoutRaces(call, launcher));
  return alongBoth;
}

Shadows hvp(const Call& call, Shadows cotangents, const Shadows& tangents, const GradientOptions& options,
            const Device& device, const Launcher& launcher) {
  // The run comes between giving the cotangents and reading them.
  copyOverwritten(call, cotangents);
  return ForwardRun(call, options, launcher, &tangents).pullback(cotangents, device, launcher);
}

ForwardRun::ForwardRun(Call call, const GradientOptions& options, const Launcher& launcher, const Shadows* tangents)
    : call_(std::move(call)),
      request_(requestFor(call_, options.inputs)),
      primals_(call_.arguments()),
      memoryBudget_(options.memoryBudget.value_or(0)) {
  if (options.memoryBudget && *options.memoryBudget <= 0)
    argumentError(fmt::format("memory_budget must be a positive number of bytes, but is {}", *options.memoryBudget));
  const Specialization& function = tangents ? switchToTangents(*tangents) : call_.specialization();
  if (options.wantsOutputs || options.residuals) request_ = keepingRequest(request_);
  request_.keepsOutputs &= !tangents;
  request_.isPulledOnce = options.wantsOutputs;
  programs_ = &function.reverseMode(request_, call_.backend());
  residuals_.resize(programs_->residuals.size());
  for (size_t i = 0; options.residuals && i < residuals_.size(); ++i) residuals_[i].buffer = options.residuals->at(i);
  Launcher forward = withoutRaces(call_, launcher);
  if (!options.wantsOutputs && !programs_->hasLog()) return;
  keepArguments(options.copy);
  runForward(function, forward);
  keepOutputs(options.copy);
}

/// The cotangents go to the tangents of the outputs. An output itself stays one only to carry its gradient as an input.
const Specialization& ForwardRun::switchToTangents(const Shadows& tangents) {
  autodiff::Request forward = requestFor(call_, tangents);
  const Specialization& function = call_.specialization().withTangents(forward);
  tangents_ = shadowsForTangents(call_, tangents, forward);
  primals_ = argumentsFor(function.primal(), call_.arguments(), tangents_);
  std::erase_if(request_.outputs, [&](unsigned output) { return !contains(request_.inputs, output); });
  for (unsigned output : forward.outputs)
    request_.outputs.push_back(tangentOf_[output] = indexOfTangent(function, output));
  return function;
}

bool ForwardRun::isBuffer(unsigned index) const {
  return programs_->backward.function().parameter(index)->type() == ir::Type::Ptr;
}

bool ForwardRun::isWritten(unsigned index) const {
  if (index >= call_.arguments().size()) return contains(request_.outputs, index);
  return isBuffer(index) && call_.bufferOf(index) == index && call_.isWritten(index);
}

bool ForwardRun::isGlobal(unsigned index) const {
  return index >= call_.entry().signature().firstGlobal() && index < call_.arguments().size();
}

void ForwardRun::keepArguments(bool copy) {
  for (const auto& [kind, name, index] : programs_->residuals) {
    if (kind != Residual::Argument) continue;
    const frontend::Global* global =
        isGlobal(index) ? &call_.entry().globals()[index - call_.entry().signature().firstGlobal()] : nullptr;
    bool mayChange = isWritten(index) || (copy && !(global && isImmutable(*global)));
    if (mayChange || (global && !global->relocations.empty()))
      copies_.emplace(index, Scratch::copyOf(call_.device(), primals_[index].buffer));
  }
  relocate(call_, copies_);
}

void ForwardRun::keepOutputs(bool copy) {
  for (size_t number = 0; number < residuals_.size(); ++number) {
    const auto& [kind, name, index] = programs_->residuals[number];
    if (kind != Residual::Output) continue;
    const Buffer& output = primals_[index].buffer;
    residuals_[number] = copy || isGlobal(index) ? Scratch::copyOf(call_.device(), output) : Scratch{nullptr, output};
  }
}

void ForwardRun::runForward(const Specialization& function, const Launcher& launcher) {
  const Device& device = call_.device();
  if (!programs_->forward || !mayKeep(*programs_, function, primals_, call_.backend(), device))
    return call_.run(function.primal(), primals_, launcher);
  if (memoryBudget_ == 0 && programs_->keeps(Residual::Buffer) && programs_->hasCheckpoints())
    memoryBudget_ = std::max<uint64_t>(device.freeMemory() / autodiff::kDefaultShareOfMemory, 1);
  std::vector<size_t> sizes = measureResiduals(*programs_, primals_, memoryBudget_, device);
  if (programs_->keeps(Residual::UnboundedLog)) return runWithUnboundedLog(sizes[0], launcher);
  for (size_t number = 0; number < sizes.size(); ++number)
    if (sizes[number] != 0) residuals_[number] = allocateResidual(*programs_, number, sizes[number], device);
  runKeeping(launcher);
}

void ForwardRun::runKeeping(const Launcher& launcher) const {
  const HostProgram& forward = *programs_->forward;
  call_.run(forward, argumentsFor(forward, primals_, {}, {buffersOf(residuals_), memoryBudget_}), launcher);
}

void ForwardRun::runWithUnboundedLog(size_t guess, const Launcher& launcher) {
  std::map<unsigned, Scratch> initial;
  for (unsigned index = 0; index < primals_.size(); ++index) {
    if (!isWritten(index)) continue;
    bool isKept = copies_.contains(index) && index < call_.entry().signature().firstGlobal();
    initial.emplace(index, isKept ? copies_.at(index) : Scratch::copyOf(call_.device(), primals_[index].buffer));
  }
  for (size_t bytes = guess;; bytes *= 2) {
    // Each run is scheduled anew, and may need more than the last.
    bytes = std::max(bytes, programs_->logBytes / 8 * 10);
    residuals_[0] = allocateResidual(*programs_, 0, bytes, call_.device());
    runKeeping(launcher);
    auto needed = call_.device().read<uint64_t>(residuals_[0].buffer.data);
    programs_->logBytes = needed;
    if (needed <= bytes) return;
    for (const auto& [index, saved] : initial)
      call_.device().copy(primals_[index].buffer.data, saved.buffer.data, saved.buffer.bytes);
  }
}

std::vector<Argument> ForwardRun::argumentsAsTheyWere() const {
  std::vector<Argument> arguments = primals_;
  for (const auto& [index, copy] : copies_) arguments[index] = pointerTo(copy.buffer);
  return arguments;
}

std::vector<Scratch> ForwardRun::takeResiduals() const {
  std::scoped_lock lock(residualsMutex_);
  std::vector<Scratch> taken = residuals_;
  for (size_t number = 0; number < taken.size() && request_.isPulledOnce; ++number)
    if (programs_->residuals[number].kind == Residual::Buffer) residuals_[number] = {};
  return taken;
}

Shadows ForwardRun::startingShadows(const HostProgram& backward, const Shadows& cotangents, const Device& device,
                                    const Destinations& destinations) const {
  Shadows shadows;
  for (unsigned output : request_.outputs) {
    if (!contains(request_.inputs, output) &&
        backward.function().parameterWith({ir::Role::DerivativeOf, output})->isUnused()) {
      shadows[output] = {};
      continue;
    }
    bool isOnlyRead = cotangents.contains(output) && !contains(request_.inputs, output);
    shadows[output] =
        isOnlyRead ? cotangents.at(output) : writableShadow(device, cotangents, output, primals_[output].buffer);
  }
  for (unsigned input : request_.inputs) {
    if (shadows.contains(input)) continue;
    Buffer buffer = primals_[input].buffer;
    if (auto destination = destinations.find(input); destination != destinations.end()) {
      buffer.data = destination->second;
      shadows[input] = {pointerTo(buffer)};
    } else {
      shadows[input] =
          (isBuffer(input) ? Scratch::like(device, buffer) : Scratch::zeroed(device, ScalarGradient)).asShadow();
    }
  }
  return shadows;
}

Shadows ForwardRun::pullback(Shadows cotangents, const Device& device, const Launcher& launcher,
                             const Destinations& destinations) const {
  for (auto [output, tangent] : tangentOf_)
    if (auto seed = cotangents.extract(output)) cotangents.emplace(tangent, std::move(seed.mapped()));
  autodiff::Parameters absent = request_.outputs;
  std::erase_if(absent,
                [&](unsigned output) { return cotangents.contains(output) || contains(request_.inputs, output); });
  const HostProgram& backward = programs_->backwardWithout(absent);
  auto runWith = [&](const Launcher& chosen) {
    device.follow(call_.device());
    Shadows shadows = startingShadows(backward, cotangents, device, destinations);
    std::vector<Scratch> residuals = takeResiduals();
    backward.run(argumentsFor(backward, argumentsAsTheyWere(), shadows, {buffersOf(residuals), memoryBudget_}), device,
                 chosen);
    // The residuals will be released on the stream of the forward run.
    call_.device().follow(device);
    return shadows;
  };
  try {
    return runWith(launcher.speculative ? *launcher.speculative : launcher);
  } catch (const runtime::MetNan&) {
    return runWith(launcher);
  }
}

std::vector<const ir::Function*> visitLaunchSites(const Call& call, ListingOptions::Mode mode,
                                                  const std::optional<Names>& wrt, const Launcher& launcher) {
  using Mode = ListingOptions::Mode;
  std::vector<const ir::Function*> functions;
  auto show = [&](const HostProgram& program, const Residuals& residuals = {}) {
    Shadows shadows;
    for (const ir::Value* derivative : program.function().parametersOfKind(ir::Role::DerivativeOf)) {
      unsigned index = program.function().role(derivative->index()).of;
      bool isBuffer = program.function().parameter(index)->type() == ir::Type::Ptr;
      shadows[index] =
          Scratch::like(*runtime::host(), isBuffer ? call.arguments()[index].buffer : ScalarGradient).asShadow();
    }
    program.visitLaunchSites(argumentsFor(program, call.arguments(), shadows, {residuals}), launcher);
    functions.push_back(&program.function());
  };
  if (mode == Mode::Primal) {
    show(call.specialization().primal());
    return functions;
  }

  autodiff::Request request = requestFor(call, indicesOf(call, selectInputs(call, wrt)));
  if (mode == Mode::Forward) {
    show(call.specialization().forwardMode(request));
  } else {
    request = keepingRequest(request);
    request.isPulledOnce = true;
    const ReversePrograms& programs = call.specialization().reverseMode(request, call.backend());
    Residuals residuals = imaginedResiduals(programs, call);
    if (programs.hasLog()) show(*programs.forward, residuals);
    show(programs.backward, residuals);
  }
  return functions;
}

}  // namespace unweave::driver
