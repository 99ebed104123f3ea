#include "driver/execute/Derivatives.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"
#include "driver/arguments/Buffers.h"
#include "driver/execute/DryRun.h"

namespace unweave::driver {
namespace {

using autodiff::contains;
using runtime::Argument;
using runtime::Buffer;
using runtime::Device;

constexpr Buffer SmallestLog = {.bytes = 64 * 1024, .name = "log"};
constexpr Buffer ScalarGradient = {.bytes = sizeof(double), .elementSize = sizeof(double)};

bool overlapsWrittenBuffer(const Call& call, const Buffer& buffer) {
  for (unsigned index = 0; index < call.arguments().size(); ++index)
    if (overlap(call.arguments()[index].buffer, buffer) && call.isWritten(index)) return true;
  return false;
}

autodiff::Request requestFor(const Call& call, const Seeds& tangents) {
  autodiff::Parameters inputs;
  for (const auto& [index, seed] : tangents) inputs.push_back(index);
  return requestFor(call, std::move(inputs));
}

void addTangents(Shadows& shadows, const Call& call, const Seeds& seeds, const autodiff::Request& request) {
  for (unsigned index : autodiff::shadowedParameters(request)) {
    if (contains(request.outputs, index) || overlapsWrittenBuffer(call, seeds.at(index).buffer)) {
      shadows.ownSeeded(index, seeds);
    } else {
      shadows.borrow(index, seeds.at(index));
    }
  }
}

/// For the run that computes an entry's values, beside its derivatives.
Launcher withoutRaces(const Call& call, const Launcher& launcher) {
  return refuseRaces(call.specialization().primal(), call.arguments(), call.device(), launcher);
}

/// Where the tangent of each output stands among the parameters of the forward-mode derivative.
std::map<unsigned, unsigned> placesOfOutputTangents(const Call& call, const autodiff::Request& forward) {
  std::map<unsigned, unsigned> places;
  for (unsigned next = call.arguments().size(); unsigned index : autodiff::shadowedParameters(forward)) {
    if (contains(forward.outputs, index)) places[index] = next;
    ++next;
  }
  return places;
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

Record jvp(const Call& call, const Record& tangents, const Launcher& launcher) {
  Seeds seeds = checkTangents(call, tangents);
  autodiff::Request request = requestFor(call, seeds);
  const HostProgram& program = call.specialization().forwardMode(request);
  Shadows shadows(call, call.device());
  addTangents(shadows, call, seeds, request);
  call.run(program, shadows.arguments, withoutRaces(call, launcher));
  return shadows.results(selectOutputs(call));
}

Record jvpOfJvp(const Call& call, const Record& first, const Record& second, const Launcher& launcher) {
  Seeds innerSeeds = checkTangents(call, first), outerSeeds = checkTangents(call, second);
  autodiff::Request inner = requestFor(call, innerSeeds), outer = requestFor(call, outerSeeds);
  Shadows alongFirst(call, call.device()), alongSecond(call, call.device()), alongBoth(call, call.device());
  addTangents(alongFirst, call, innerSeeds, inner);
  alongSecond.arguments = alongFirst.arguments;
  addTangents(alongSecond, call, outerSeeds, outer);
  alongBoth.arguments = alongSecond.arguments;
  for (auto [output, tangent] : placesOfOutputTangents(call, inner)) {
    outer.outputs.push_back(tangent);
    alongBoth.ownSeeded(output, {});
  }
  call.run(call.specialization().withTangents(inner).forwardMode(outer), alongBoth.arguments,
           withoutRaces(call, launcher));
  return alongBoth.results(selectOutputs(call));
}

Record hvp(Call call, const Record& cotangents, const Record& tangents, VjpOptions options, const Launcher& launcher) {
  Placement placement = call.placement().withAnyStream();
  checkCotangents(call, cotangents, placement);
  if (!options.wrt) std::ranges::transform(tangents, std::back_inserter(options.wrt.emplace()), &NamedValue::name);
  options.copy = false;
  Seeds seeds = checkTangents(call, tangents);
  // The run comes between giving the cotangents and reading them.
  Record kept = cotangents;
  for (NamedValue& cotangent : kept) {
    auto* array = std::get_if<Array>(&cotangent.value);
    if (!array || !overlapsWrittenBuffer(call, {bytesOf(*array), array->bytes()})) continue;
    Scratch copy = Scratch::copyOf(call.device(), {bytesOf(*array), array->bytes()});
    array->data = copy.buffer.data;
    array->owner = copy.owner;
  }
  return ForwardRun(std::move(call), options, launcher, seeds).pullback(kept, launcher);
}

ForwardRun::ForwardRun(Call call, const VjpOptions& options, const Launcher& launcher,
                       const std::optional<Seeds>& tangents, Outputs outputs)
    : call_(std::move(call)),
      inputs_(selectInputs(call_, options.wrt)),
      request_(requestFor(call_, indicesOf(call_, inputs_))),
      run_(call_, call_.device()),
      memoryBudget_(options.memoryBudget.value_or(0)) {
  if (options.memoryBudget && *options.memoryBudget <= 0)
    argumentError(fmt::format("memory_budget must be a positive number of bytes, but is {}", *options.memoryBudget));
  const Specialization& function = tangents ? switchToTangents(*tangents) : call_.specialization();
  // The interpreter is there to find a kernel's faults, and checkpoints would hide where a buffer ends.
  request_.givesResults = outputs == Outputs::Wanted && call_.backend() != Backend::Interpreter;
  request_.keepsOutputs = outputs == Outputs::Wanted && !tangents;
  programs_ = &function.reverseMode(request_, call_.backend());
  Launcher forward = withoutRaces(call_, launcher);
  if (outputs == Outputs::Unwanted && !programs_->recording) return;
  takeSnapshots(options.copy);
  if (programs_->recording) {
    record(forward);
  } else if (!programs_->results.empty() && passesDryRun(function.primal(), run_.arguments, call_.device())) {
    startBackward(forward);
  } else {
    call_.run(function.primal(), run_.arguments, forward);
  }
  for (unsigned index : programs_->readBack)
    if (options.copy || index >= call_.entry().signature().firstGlobal()) takeSnapshot(index);
}

/// The cotangents go to the tangents of the outputs. An output itself stays one only to carry its gradient as an input.
const Specialization& ForwardRun::switchToTangents(const Seeds& tangents) {
  autodiff::Request forward = requestFor(call_, tangents);
  addTangents(run_, call_, tangents, forward);
  std::erase_if(request_.outputs, [&](unsigned output) { return !contains(request_.inputs, output); });
  tangentOf_ = placesOfOutputTangents(call_, forward);
  for (auto [output, tangent] : tangentOf_) request_.outputs.push_back(tangent);
  return call_.specialization().withTangents(forward);
}

bool ForwardRun::isBuffer(unsigned index) const {
  return programs_->backward.function().parameter(index)->type() == ir::Type::Ptr;
}

bool ForwardRun::isWritten(unsigned index) const {
  if (index >= call_.arguments().size()) return contains(request_.outputs, index);
  return isBuffer(index) && call_.bufferOf(index) == index && call_.isWritten(index);
}

void ForwardRun::takeSnapshot(unsigned index) {
  snapshots_.emplace(index, Scratch::copyOf(call_.device(), run_.arguments[index].buffer));
}

void ForwardRun::takeSnapshots(bool copy) {
  unsigned firstGlobal = call_.entry().signature().firstGlobal();
  for (unsigned index = 0; index < run_.arguments.size(); ++index) {
    if (!isBuffer(index) || !programs_->backwardEffects[index].isRead) continue;
    if (contains(programs_->readBack, index)) continue;
    bool isGlobal = index >= firstGlobal && index < call_.arguments().size();
    const frontend::Global* global = isGlobal ? &call_.entry().globals()[index - firstGlobal] : nullptr;
    bool mayChange = isWritten(index) || (copy && !(global && isImmutable(*global)));
    if (mayChange || (global && !global->relocations.empty())) takeSnapshot(index);
  }
  relocate(call_, snapshots_);
}

void ForwardRun::record(const Launcher& launcher) {
  std::map<unsigned, Scratch> initial;
  for (unsigned index = 0; index < run_.arguments.size(); ++index) {
    if (!isWritten(index)) continue;
    bool isKept = snapshots_.contains(index) && index < call_.entry().signature().firstGlobal();
    initial.emplace(index,
                    isKept ? snapshots_.at(index) : Scratch::copyOf(call_.device(), run_.arguments[index].buffer));
  }
  for (Buffer size = SmallestLog;;) {
    // Each run is scheduled anew, and may need more than the last.
    size.bytes = std::max(size.bytes, programs_->logBytes / 8 * 10);
    log_ = Scratch::zeroed(call_.device(), size);
    std::vector<Argument> arguments = run_.arguments;
    arguments.push_back(pointerTo(log_->buffer));
    call_.run(*programs_->recording, arguments, launcher);
    auto needed = call_.device().read<uint64_t>(log_->buffer.data);
    programs_->logBytes = needed;
    if (needed <= size.bytes) return;
    size.bytes *= 2;
    for (const auto& [index, saved] : initial)
      call_.device().copy(arguments[index].buffer.data, saved.buffer.data, saved.buffer.bytes);
  }
}

std::vector<Argument> ForwardRun::argumentsAsTheyWere() const {
  std::vector<Argument> arguments = run_.arguments;
  for (const auto& [index, snapshot] : snapshots_) arguments[index] = pointerTo(snapshot.buffer);
  return arguments;
}

void ForwardRun::startBackward(const Launcher& launcher) {
  std::vector<Argument> arguments = argumentsAsTheyWere();
  arguments.resize(arguments.size() + autodiff::shadowedParameters(request_).size());
  for (unsigned index : programs_->results) arguments.push_back(run_.arguments[index]);
  if (programs_->takesBudget) arguments.push_back({.bits = memoryBudget_});
  paused_ = std::make_unique<HostProgram::Paused>(programs_->backward, programs_->wayForward, std::move(arguments),
                                                  call_.device(), launcher);
  call_.noteRun();
}

/// Takes the arguments up to the last derivative.
void ForwardRun::runBackward(std::vector<Argument> arguments, const Device& device, const Launcher& launcher) const {
  if (log_) arguments.push_back(pointerTo(log_->buffer));
  arguments.resize(arguments.size() + programs_->results.size());
  if (programs_->takesBudget) arguments.push_back({.bits = memoryBudget_});
  std::unique_lock lock(pausedMutex_);
  std::unique_ptr<HostProgram::Paused> paused = std::move(paused_);
  lock.unlock();
  // What it holds is released on the stream of the forward run, so no other may use it.
  if (paused && device.stream() == call_.device().stream()) return paused->finish(arguments, launcher);
  paused = nullptr;
  programs_->backward.run(arguments, device, launcher);
}

Record ForwardRun::pullback(const Record& cotangents, const Launcher& launcher,
                            const Destinations& destinations) const {
  try {
    return computeGradients(cotangents, launcher.speculative ? *launcher.speculative : launcher, destinations);
  } catch (const runtime::MetNan&) {
    return computeGradients(cotangents, launcher, destinations);
  }
}

Record ForwardRun::computeGradients(const Record& cotangents, const Launcher& launcher,
                                    const Destinations& destinations) const {
  Placement placement = call_.placement().withAnyStream();
  Seeds seeds = checkCotangents(call_, cotangents, placement);
  for (auto [output, tangent] : tangentOf_) {
    if (auto seed = seeds.extract(output)) seeds.emplace(tangent, seed.mapped());
  }
  runtime::DevicePtr device = placement.open(call_.backend());
  device->follow(call_.device());
  Shadows shadows(call_, *device);
  shadows.arguments = argumentsAsTheyWere();
  for (unsigned index : autodiff::shadowedParameters(request_)) {
    if (!isBuffer(index)) {
      shadows.own(index, Scratch::zeroed(*device, ScalarGradient));
    } else if (!contains(request_.outputs, index) && destinations.contains(index)) {
      Buffer destination = run_.arguments[index].buffer;
      destination.data = destinations.at(index);
      shadows.own(index, {nullptr, destination});
    } else if (!contains(request_.outputs, index)) {
      shadows.own(index, Scratch::like(*device, run_.arguments[index].buffer));
    } else if (seeds.contains(index) && !contains(request_.inputs, index)) {
      shadows.borrow(index, seeds.at(index));
    } else {
      shadows.ownSeeded(index, seeds);
    }
  }
  runBackward(shadows.arguments, *device, launcher);
  // The snapshots will be released on the stream of the forward run.
  call_.device().follow(*device);
  return shadows.results(inputs_);
}

std::vector<const ir::Function*> visitLaunchSites(const Call& call, ListingOptions::Mode mode,
                                                  const std::optional<Names>& wrt, const Launcher& launcher) {
  using Mode = ListingOptions::Mode;
  std::vector<const ir::Function*> functions;
  auto show = [&](const HostProgram& program, std::vector<Argument> arguments) {
    for (size_t i = arguments.size(); i < program.function().numParameters(); ++i) {
      bool isLog = program.function().parameter(i)->type() == ir::Type::Ptr;
      arguments.push_back(isLog ? pointerTo(SmallestLog) : Argument{});
    }
    program.visitLaunchSites(arguments, launcher);
    functions.push_back(&program.function());
  };
  if (mode == Mode::Primal) {
    show(call.specialization().primal(), call.arguments());
    return functions;
  }

  autodiff::Request request = requestFor(call, indicesOf(call, selectInputs(call, wrt)));
  const Device& host = *runtime::host();
  Shadows shadows(call, host);
  for (unsigned index : autodiff::shadowedParameters(request)) {
    bool isBuffer = call.entry().lowered().parameter(index)->type() == ir::Type::Ptr;
    shadows.own(index, Scratch::like(host, isBuffer ? call.arguments()[index].buffer : ScalarGradient));
  }
  if (mode == Mode::Forward) {
    show(call.specialization().forwardMode(request), shadows.arguments);
  } else {
    request.keepsOutputs = true;
    const ReversePrograms& programs = call.specialization().reverseMode(request, call.backend());
    if (programs.recording) show(*programs.recording, call.arguments());
    show(programs.backward, shadows.arguments);
  }
  return functions;
}

}  // namespace unweave::driver
