#include "driver/Derivatives.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "driver/Buffers.h"
#include "driver/Errors.h"

namespace unweave::driver {
namespace {

using runtime::Argument;
using runtime::Buffer;
using runtime::Device;

constexpr Buffer SmallestLog = {.bytes = 64 * 1024, .name = "log"};
constexpr Buffer ScalarGradient = {.bytes = sizeof(double), .elementSize = sizeof(double)};

bool contains(const autodiff::Parameters& parameters, unsigned index) {
  return std::ranges::binary_search(parameters, index);
}

bool isBuffer(const Call& call, unsigned index) {
  return call.entry().lowered().parameter(index)->type() == ir::Type::Ptr;
}

/// The arguments of a derivative: the entry's, and then the shadows.
class Shadows {
 public:
  Shadows(const Call& call, const Device& device) : arguments(call.arguments()), call_(call), device_(device) {}

  void borrow(unsigned index, Argument shadow) {
    shadow.buffer.name = names_.emplace_back("d_" + call_.entry().lowered().parameter(index)->name);
    arguments.push_back(shadow);
  }

  void own(unsigned index, Scratch shadow) {
    borrow(index, pointerTo(shadow.buffer));
    owned_.emplace(index, std::move(shadow));
  }

  /// A shadow that the derivative writes, which starts as the seed or as zeros.
  void ownSeeded(unsigned index, const Seeds& seeds) {
    auto seed = seeds.find(index);
    own(index, seed != seeds.end() ? Scratch::copyOf(device_, seed->second.buffer)
                                   : Scratch::zeroed(device_, call_.arguments()[index].buffer));
  }

  Record results(const Selection& selection) const {
    Record record;
    for (const Parameter* parameter : selection) record.push_back({parameter->name, resultFor(*parameter)});
    return record;
  }

  std::vector<Argument> arguments;

 private:
  /// In the form in which the argument was given. What holds no floats is null in a sequence, and left out of a record.
  Value resultFor(const Parameter& parameter) const {
    if (parameter.isLeaf()) return call_.holdsFloats(parameter) ? resultForLeaf(parameter) : nullptr;
    Sequence sequence;
    Record record;
    bool isInOrder = parameter.type->kind == SourceType::Kind::Array || call_.wasGivenInOrder(parameter);
    for (const Parameter& member : parameter.members) {
      if (isInOrder) {
        sequence.push_back(resultFor(member));
      } else if (!indicesOf(call_, {&member}).empty()) {
        record.push_back({member.type->name, resultFor(member)});
      }
    }
    return isInOrder ? Value(std::move(sequence)) : Value(std::move(record));
  }

  Value resultForLeaf(const Parameter& leaf) const {
    const Scratch& shadow = owned_.at(call_.bufferOf(leaf.index));
    if (!leaf.isPointer()) return device_.read<double>(shadow.buffer.data);
    Array result = *call_.array(leaf.index);
    result.data = shadow.buffer.data;
    result.owner = shadow.owner;
    result.isReadOnly = false;
    result.stream = device_.stream();
    return result;
  }

  const Call& call_;
  const Device& device_;
  std::map<unsigned, Scratch> owned_;
  std::list<std::string> names_;
};

bool overlapsWrittenBuffer(const Call& call, const Buffer& buffer) {
  for (unsigned index = 0; index < call.arguments().size(); ++index)
    if (overlap(call.arguments()[index].buffer, buffer) && call.isWritten(index)) return true;
  return false;
}

}  // namespace

Scratch Scratch::like(const Device& device, const Buffer& buffer) {
  size_t skew = reinterpret_cast<uintptr_t>(buffer.data) % MaxAlignment;
  std::shared_ptr<std::byte> memory = device.allocate(buffer.bytes + skew);
  Scratch scratch{memory, buffer};
  scratch.buffer.data = memory.get() + skew;
  return scratch;
}

Scratch Scratch::zeroed(const Device& device, const Buffer& like) {
  Scratch scratch = Scratch::like(device, like);
  device.zero(scratch.buffer.data, like.bytes);
  return scratch;
}

Scratch Scratch::copyOf(const Device& device, const Buffer& buffer) {
  Scratch scratch = like(device, buffer);
  device.copy(scratch.buffer.data, buffer.data, buffer.bytes);
  return scratch;
}

void relocate(const Call& call, const std::map<unsigned, Scratch>& copies) {
  unsigned firstGlobal = call.entry().signature().firstGlobal();
  for (auto holder = copies.lower_bound(firstGlobal); holder != copies.end(); ++holder) {
    for (const auto& relocation : call.entry().globals()[holder->first - firstGlobal].relocations) {
      std::byte* place = holder->second.buffer.data + relocation.offset;
      for (const auto& [index, copy] : copies) {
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
  autodiff::Parameters inputs;
  for (const auto& [index, seed] : seeds) inputs.push_back(index);
  autodiff::Request request = requestFor(call, std::move(inputs));
  const HostProgram& program = call.specialization().forwardMode(request);

  Shadows shadows(call, call.device());
  for (unsigned index : autodiff::shadowedParameters(request)) {
    if (contains(request.outputs, index) || overlapsWrittenBuffer(call, seeds.at(index).buffer)) {
      shadows.ownSeeded(index, seeds);
    } else {
      shadows.borrow(index, seeds.at(index));
    }
  }
  call.run(program, shadows.arguments, launcher);
  return shadows.results(selectOutputs(call));
}

ForwardRun::ForwardRun(Call call, const VjpOptions& options, const Launcher& launcher)
    : call_(std::move(call)),
      inputs_(selectInputs(call_, options.wrt)),
      request_(requestFor(call_, indicesOf(call_, inputs_))),
      programs_(call_.specialization().reverseMode(request_, call_.backend())),
      memoryBudget_(options.memoryBudget.value_or(0)) {
  if (options.memoryBudget && *options.memoryBudget <= 0)
    argumentError(fmt::format("memory_budget must be a positive number of bytes, but is {}", *options.memoryBudget));
  takeSnapshots(options.copy);
  if (programs_.recording) {
    record(launcher);
  } else {
    call_.run(call_.specialization().primal(), call_.arguments(), launcher);
  }
}

void ForwardRun::takeSnapshots(bool copy) {
  unsigned firstGlobal = call_.entry().signature().firstGlobal();
  for (unsigned index = 0; index < call_.arguments().size(); ++index) {
    if (!isBuffer(call_, index) || !programs_.backwardEffects[index].isRead) continue;
    const frontend::Global* global = index >= firstGlobal ? &call_.entry().globals()[index - firstGlobal] : nullptr;
    bool mayChange = call_.isWritten(index) || (copy && !(global && isImmutable(*global)));
    if (mayChange || (global && !global->relocations.empty()))
      snapshots_.emplace(index, Scratch::copyOf(call_.device(), call_.arguments()[index].buffer));
  }
  relocate(call_, snapshots_);
}

void ForwardRun::record(const Launcher& launcher) {
  std::map<unsigned, Scratch> initial;
  for (unsigned index = 0; index < call_.arguments().size(); ++index) {
    if (!isBuffer(call_, index) || call_.bufferOf(index) != index || !call_.isWritten(index)) continue;
    bool isKept = snapshots_.contains(index) && index < call_.entry().signature().firstGlobal();
    initial.emplace(index,
                    isKept ? snapshots_.at(index) : Scratch::copyOf(call_.device(), call_.arguments()[index].buffer));
  }
  for (Buffer size = SmallestLog;;) {
    // Each run is scheduled anew, and may need more than the last.
    size.bytes = std::max(size.bytes, programs_.logBytes / 8 * 10);
    log_ = Scratch::zeroed(call_.device(), size);
    std::vector<Argument> arguments = call_.arguments();
    arguments.push_back(pointerTo(log_->buffer));
    call_.run(*programs_.recording, arguments, launcher);
    auto needed = call_.device().read<uint64_t>(log_->buffer.data);
    programs_.logBytes = needed;
    if (needed <= size.bytes) return;
    size.bytes *= 2;
    for (const auto& [index, saved] : initial)
      call_.device().copy(arguments[index].buffer.data, saved.buffer.data, saved.buffer.bytes);
  }
}

Record ForwardRun::pullback(const Record& cotangents, const Launcher& launcher) const {
  Placement placement = call_.placement().withAnyStream();
  Seeds seeds = checkCotangents(call_, cotangents, placement);
  runtime::DevicePtr device = placement.open(call_.backend());
  device->follow(call_.device());
  Shadows shadows(call_, *device);
  for (const auto& [index, snapshot] : snapshots_) shadows.arguments[index] = pointerTo(snapshot.buffer);
  for (unsigned index : autodiff::shadowedParameters(request_)) {
    if (!isBuffer(call_, index)) {
      shadows.own(index, Scratch::zeroed(*device, ScalarGradient));
    } else if (!contains(request_.outputs, index)) {
      shadows.own(index, Scratch::like(*device, call_.arguments()[index].buffer));
    } else if (seeds.contains(index) && !contains(request_.inputs, index)) {
      shadows.borrow(index, seeds.at(index));
    } else {
      shadows.ownSeeded(index, seeds);
    }
  }
  if (log_) shadows.arguments.push_back(pointerTo(log_->buffer));
  if (programs_.takesBudget) shadows.arguments.push_back({.bits = memoryBudget_});
  programs_.backward.run(shadows.arguments, *device, launcher);
  // The snapshots will be released on the stream of the forward run.
  call_.device().follow(*device);
  return shadows.results(inputs_);
}

std::vector<const ir::Function*> rehearse(const Call& call, ListingOptions::Mode mode, const std::optional<Names>& wrt,
                                          const Launcher& launcher) {
  using Mode = ListingOptions::Mode;
  std::vector<const ir::Function*> functions;
  auto show = [&](const HostProgram& program, std::vector<Argument> arguments) {
    for (size_t i = arguments.size(); i < program.function().numParameters(); ++i) {
      bool isLog = program.function().parameter(i)->type() == ir::Type::Ptr;
      arguments.push_back(isLog ? pointerTo(SmallestLog) : Argument{});
    }
    program.rehearse(arguments, launcher);
    functions.push_back(&program.function());
  };
  if (mode == Mode::Primal) {
    show(call.specialization().primal(), call.arguments());
    return functions;
  }

  autodiff::Request request = requestFor(call, indicesOf(call, selectInputs(call, wrt)));
  const Device& host = *runtime::host();
  Shadows shadows(call, host);
  for (unsigned index : autodiff::shadowedParameters(request))
    shadows.own(index, Scratch::like(host, isBuffer(call, index) ? call.arguments()[index].buffer : ScalarGradient));
  if (mode == Mode::Forward) {
    show(call.specialization().forwardMode(request), shadows.arguments);
  } else {
    const ReversePrograms& programs = call.specialization().reverseMode(request, call.backend());
    if (programs.recording) show(*programs.recording, call.arguments());
    show(programs.backward, shadows.arguments);
  }
  return functions;
}

}  // namespace unweave::driver
