#include "api/frameworks/Evaluation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "api/frameworks/PackedResiduals.h"
#include "api/frameworks/Paths.h"
#include "driver/Errors.h"
#include "runtime/Determinism.h"

namespace unweave::frameworks {

using namespace driver;

namespace {

/// Less than this is filled in about the time that it takes to ask whether it has to be.
constexpr size_t LeastTestedBytes = 64 << 10;

runtime::DevicePtr deviceOf(const Array& array) {
  return array.device.empty() ? runtime::host() : openStream(array.device, array.stream);
}

Array onHost(Array array, bool isTrial) {
  if (array.device.empty() && !isTrial) return array;
  auto copy = std::make_shared<std::vector<std::byte>>(array.bytes());
  if (!isTrial) deviceOf(array)->read(copy->data(), bytesOf(array), copy->size());
  return {.data = copy->data(), .type = array.type, .shape = array.shape, .owner = copy};
}

}  // namespace

Evaluation::Evaluation(const detail::Operation& operation, const std::shared_ptr<const CompiledEntry>& entry,
                       const std::optional<LaunchShape>& shape, std::span<const Array> operands, bool isTrial)
    : operation_(operation),
      operands_(operands),
      slots_(slotsOf(*entry, isTrial)),
      call_(entry, shape, arguments(*entry, isTrial), aliases(*entry)) {}

std::vector<Evaluation::Slot> Evaluation::slotsOf(const CompiledEntry& entry, bool isTrial) const {
  std::vector<Slot> slots;
  for (const detail::Slot& given : operation_.slots) {
    Slot slot{parameterAt(entry.signature(), given.paths.front()), operands_[slots.size()]};
    if (given.isDeclared) {
      slot.array.shape.erase(slot.array.shape.begin());
      slot.array.data = nullptr;
    }
    if (slot.parameter && !slot.isBuffer()) slot.array = onHost(slot.array, isTrial);
    slots.push_back(std::move(slot));
  }
  return slots;
}

Arguments Evaluation::arguments(const CompiledEntry& entry, bool isTrial) const {
  Arguments arguments;
  for (const auto& [path, value] : operation_.constants) place(arguments, path, value);
  for (size_t i = 0; i < slots_.size(); ++i) {
    Array array = slots_[i].array;
    if (slots_[i].isBuffer()) array.data = nullptr;
    if (slots_[i].isBuffer() && isTrial && entry.backend() == Backend::Cuda) array.device = "cuda:0";
    for (const detail::Path& path : operation_.slots[i].paths) place(arguments, path, array);
  }
  return arguments;
}

Call::Aliases Evaluation::aliases(const CompiledEntry& entry) const {
  Call::Aliases aliases;
  for (size_t i = 0; i < slots_.size(); ++i) {
    for (const detail::Path& path : std::span(operation_.slots[i].paths).subspan(1)) {
      const Parameter* other = parameterAt(entry.signature(), path);
      if (slots_[i].isBuffer() && other && other->isPointer())
        aliases.emplace_back(slots_[i].parameter->index, other->index);
    }
  }
  return aliases;
}

/// A framework may hand over a slice that starts anywhere.
Array Evaluation::aligned(Array array, const Slot& slot) {
  unsigned alignment = 1;
  for (const Parameter* leaf : call_.entry().signature().leaves())
    if (call_.bufferOf(leaf->index) == bufferOf(slot))
      alignment = std::max(alignment, call_.entry().effects(leaf->index).alignment);
  return aligned(std::move(array), std::min(alignment, MaxAlignment));
}

Array Evaluation::aligned(Array array, unsigned alignment) {
  if (reinterpret_cast<uintptr_t>(array.data) % alignment == 0) return array;
  std::byte* copy = allocate(call_.device(), array.bytes());
  call_.device().copy(copy, bytesOf(array), array.bytes());
  array.data = copy;
  return array;
}

std::byte* Evaluation::allocate(const runtime::Device& device, size_t bytes) {
  std::shared_ptr<std::byte> memory = device.allocate(bytes);
  memory_.push_back(memory);
  return memory.get();
}

autodiff::Parameters Evaluation::inputsAmong(const std::vector<size_t>& slots) const {
  Selection inputs;
  for (size_t slot : slots) checkInput(call_, *inputs.emplace_back(slots_[slot].parameter));
  return indicesOf(call_, inputs);
}

const ReversePrograms& Evaluation::keepingPrograms(const std::vector<size_t>& inputs) const {
  return call_.specialization().reverseMode(keepingRequest(requestFor(call_, inputsAmong(inputs))), call_.backend());
}

bool Evaluation::usesResiduals() const {
  return operation_.residuals && operation_.residuals->inputs == operation_.groups[1];
}

const ReversePrograms& Evaluation::gradientPrograms() const {
  return usesResiduals() ? keepingPrograms(operation_.groups[1])
                         : call_.specialization().reverseMode(firstRequest(), call_.backend());
}

/// A log has no size that a framework could know in advance, so its gradient runs the entry again.
std::optional<detail::Residuals> Evaluation::planResiduals(const std::vector<size_t>& inputs) const {
  const ReversePrograms& programs = keepingPrograms(inputs);
  if (programs.hasLog() || !(programs.forward || programs.keeps(autodiff::Residual::Output))) return std::nullopt;
  detail::Residuals residuals{inputs, {}, bytesToPack(programs, call_, operation_.memoryBudget)};
  for (const autodiff::Residual& residual : programs.residuals)
    for (size_t slot : operation_.groups[0])
      if (residual.kind == autodiff::Residual::Output && residual.of == bufferOf(slots_[slot]))
        residuals.outputs.push_back(slot);
  return residuals;
}

Residuals Evaluation::givenResiduals(const ReversePrograms& programs) {
  const auto& [inputs, outputs, bytes] = *operation_.residuals;
  std::span<const Array> given = operands_.last(outputs.size() + (bytes != 0));
  Residuals residuals(programs.residuals.size());
  if (bytes != 0) residuals = unpackResiduals(programs, call_, aligned(given.back(), MaxAlignment));
  for (size_t number = 0; number < residuals.size(); ++number) {
    const autodiff::Residual& residual = programs.residuals[number];
    for (size_t i = 0; i < outputs.size() && residual.kind == autodiff::Residual::Output; ++i)
      if (const Slot& slot = slots_[outputs[i]]; bufferOf(slot) == residual.of)
        residuals[number] = {bytesOf(aligned(given[i], slot)), given[i].bytes()};
  }
  return residuals;
}

/// Of the closed groups, in order.
std::vector<Shadows> Evaluation::seeds() {
  std::vector<Shadows> all;
  size_t next = slots_.size() + (operation_.influences.stateBytes != 0);
  for (size_t group = 0; group < operation_.groups.size(); ++group) {
    if (group == operation_.open) continue;
    Seeds seeds(call_, group == 0 ? Seeds::Cotangents : Seeds::Tangents);
    for (size_t index : operation_.groups[group]) {
      const Slot& slot = slots_[index];
      const Array& seed = operands_[next++];
      seeds.add(*slot.parameter, slot.isBuffer() ? aligned(seed, slot) : onHost(seed, false));
    }
    all.push_back(seeds.shadows());
  }
  return all;
}

/// Gives `memory` the initial contents of a buffer, and has the call use it.
void Evaluation::start(const Slot& slot, std::byte* memory) {
  if (slot.array.data) {
    call_.device().copy(memory, bytesOf(slot.array), slot.array.bytes());
  } else {
    call_.device().zero(memory, slot.array.bytes());
  }
  call_.moveBuffer(bufferOf(slot), memory);
}

/// An output that the entry replaces needs no initial contents.
void Evaluation::placeOutputs(std::span<const Array> results) {
  const std::vector<size_t>& outputs = operation_.groups[0];
  std::vector<std::byte> isReplaced(call_.arguments().size());
  if (std::ranges::any_of(outputs, [&](size_t slot) { return slots_[slot].array.bytes() >= LeastTestedBytes; })) {
    const HostProgram& tests = call_.specialization().overwriteTests();
    Residuals answers = {{isReplaced.data(), isReplaced.size()}};
    for (size_t i = 0; i < outputs.size(); ++i) call_.moveBuffer(bufferOf(slots_[outputs[i]]), bytesOf(results[i]));
    tests.run(argumentsFor(tests, call_.arguments(), {}, {answers}), call_.device(), {});
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    if (const Slot& slot = slots_[outputs[i]]; isReplaced[bufferOf(slot)] == std::byte{0})
      start(slot, bytesOf(results[i]));
}

/// A backward program writes none of the entry's buffers, and may not even read them.
void Evaluation::placeBuffers(const ReversePrograms* onlyBackward) {
  for (const Slot& slot : slots_) {
    if (!slot.isBuffer()) continue;
    unsigned index = bufferOf(slot);
    if (!call_.isWritten(index) || (onlyBackward && slot.array.data)) {
      call_.moveBuffer(index, bytesOf(aligned(slot.array, slot)));
    } else if (onlyBackward && !onlyBackward->reads(index)) {
      // It is still compared with null and with other pointers. Memory of the host that nothing touches costs nothing.
      call_.moveBuffer(index, allocate(*runtime::host(), slot.array.bytes()));
    } else if (order() > 0) {
      start(slot, allocate(call_.device(), slot.array.bytes()));
    }
  }
}

void Evaluation::transferState(const Array& state, Transfer transfer) const {
  std::byte* next = bytesOf(state);
  for (unsigned index = call_.entry().signature().firstGlobal(); const auto& global : call_.entry().globals()) {
    const runtime::Buffer& variable = call_.arguments()[index++].buffer;
    if (isImmutable(global)) continue;
    if (transfer == Transfer::Save) {
      call_.device().copy(next, variable.data, variable.bytes);
    } else {
      call_.device().copy(variable.data, next, variable.bytes);
    }
    next += variable.bytes;
  }
}

void Evaluation::restoreState() {
  if (operation_.influences.stateBytes == 0) return;
  std::map<unsigned, Scratch> copies;
  std::byte* next = bytesOf(operands_[slots_.size()]);
  for (unsigned index = call_.entry().signature().firstGlobal(); const auto& global : call_.entry().globals()) {
    const runtime::Buffer& variable = call_.arguments()[index].buffer;
    if (!isImmutable(global)) {
      Scratch& copy = copies[index] = Scratch::like(call_.device(), variable);
      call_.device().copy(copy.buffer.data, std::exchange(next, next + variable.bytes), variable.bytes);
    } else if (!global.relocations.empty()) {
      copies[index] = Scratch::copyOf(call_.device(), variable);
    }
    ++index;
  }
  relocate(call_, copies);
  for (const auto& [index, copy] : copies) {
    call_.moveBuffer(index, copy.buffer.data);
    memory_.push_back(copy.owner);
  }
}

void Evaluation::compile() const {
  if (order() != 1) return;
  if (operation_.open == 0) {
    call_.specialization().forwardMode(firstRequest());
  } else {
    gradientPrograms();
  }
}

void Evaluation::run(std::span<const Array> results) {
  bool isOrdered = operation_.influences.isOrdered, isOnGpu = call_.backend() == Backend::Cuda;
  // A derivative runs the entry again, and must find its threads in the same order.
  runtime::DeterministicScope scope(operation_.isDeterministic || (isOrdered && !isOnGpu));
  if (order() == 0) return runEntry(results);
  if (isOrdered && isOnGpu && call_.specialization().reverseMode(firstRequest(), Backend::Cuda).hasLog()) {
    ir::refuse(call_.entry().lowered().location,
               fmt::format("'{}' uses the result of an atomic, which a GPU would not give again", call_.entry().name()),
               "do that part in a call of its own, or use vjp, which keeps those results");
  }
  restoreState();
  std::vector<Shadows> given = seeds();
  Shadows found = order() == 1 && operation_.open == 1 ? gradients(given[0], results) : otherDerivative(given);
  for (size_t i = 0; i < results.size(); ++i) deliver(slots_[operation_.groups[operation_.open][i]], found, results[i]);
}

void Evaluation::runEntry(std::span<const Array> results) {
  placeBuffers(nullptr);
  placeOutputs(results);
  const Array* state = operation_.influences.stateBytes != 0 ? &results[operation_.groups[0].size()] : nullptr;
  if (state) transferState(*state, Transfer::Save);
  try {
    Launcher launcher = launcherFor(call_.backend());
    if (operation_.residuals && operation_.residuals->bytes != 0) return runKeeping(results.back(), launcher);
    call_.run(call_.specialization().primal(), call_.arguments(), launcher);
  } catch (const ir::Error&) {
    if (state && operation_.isDeterministic) transferState(*state, Transfer::PutBack);
    throw;
  }
}

void Evaluation::runKeeping(const Array& residuals, const Launcher& launcher) const {
  const ReversePrograms& programs = keepingPrograms(operation_.residuals->inputs);
  std::optional<Residuals> places = packResiduals(programs, call_, residuals);
  const HostProgram& program = places ? *programs.forward : call_.specialization().primal();
  // It keeps every state of a loop, so it has no use for a budget.
  call_.run(program, argumentsFor(program, call_.arguments(), {}, {places.value_or(Residuals()), 1}), launcher);
}

Shadows Evaluation::gradients(const Shadows& cotangents, std::span<const Array> results) {
  const ReversePrograms& programs = gradientPrograms();
  placeBuffers(programs.hasLog() ? nullptr : &programs);
  GradientOptions options{.inputs = inputsIn(1), .memoryBudget = operation_.memoryBudget, .wantsOutputs = false};
  if (usesResiduals()) options.residuals = givenResiduals(programs);
  ForwardRun::Destinations destinations;
  for (size_t i = 0; i < results.size(); ++i)
    if (const Slot& slot = slots_[operation_.groups[1][i]]; slot.isBuffer())
      destinations[bufferOf(slot)] = bytesOf(results[i]);
  Launcher launcher = launcherFor(call_.backend());
  return ForwardRun(call_, options, launcher).pullback(cotangents, call_.device(), launcher, destinations);
}

Shadows Evaluation::otherDerivative(const std::vector<Shadows>& seeds) {
  placeBuffers(nullptr);
  Launcher launcher = launcherFor(call_.backend());
  if (operation_.open != 0)
    return hvp(call_, seeds[0], seeds[1], {inputsIn(operation_.open), operation_.memoryBudget}, call_.device(),
               launcher);
  return order() == 1 ? jvp(call_, seeds[0], launcher) : jvpOfJvp(call_, seeds[0], seeds[1], launcher);
}

void Evaluation::deliver(const Slot& slot, const Shadows& found, const Array& result) const {
  auto dataOf = [&](const Parameter& leaf) { return found.at(call_.bufferOf(leaf.index)).argument.buffer.data; };
  if (slot.isBuffer()) {
    std::byte* data = dataOf(*slot.parameter);
    if (data != result.data) call_.device().copy(bytesOf(result), data, result.bytes());
    return;
  }
  std::vector<double> scalars;
  for (const Parameter* leaf : slot.parameter->leaves())
    scalars.push_back(call_.holdsFloats(*leaf) ? call_.device().read<double>(dataOf(*leaf)) : 0);
  std::optional<ir::Type> type = irTypeOf(result.type);
  if (!type || scalars.size() != result.count()) ir::internalError("a derivative is not like its argument");
  std::vector<std::byte> bytes(result.bytes());
  for (size_t i = 0; i < scalars.size(); ++i) {
    ir::Bits bits = ir::floatBits(scalars[i], *type);
    std::memcpy(&bytes[i * result.type.size], &bits, result.type.size);
  }
  deviceOf(result)->write(bytesOf(result), bytes.data(), bytes.size());
}

}  // namespace unweave::frameworks
