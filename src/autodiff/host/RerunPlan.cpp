#include "autodiff/host/RerunPlan.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// The object that an operation leaves nothing of, if there is one.
Objects replacedBy(const Op& op, const ObjectOffsets& offsets) {
  if (!op.is(Opcode::Alloc) && !op.info().operands[0].length) return {};
  ObjectOffset place = offsets.of(op.is(Opcode::Alloc) ? op.result() : op.operand(0));
  if (!place.isFixed() || !place.offset->is(0)) return {};
  const Op* allocation = offsets.pointsTo()[*place.candidates.begin()]->op();
  return allocation && allocation->operand(0) == op.operands().back() ? place.candidates : Objects{};
}

/// A write that is run again needs all the objects that it may go to, and so does the kernel that it stands in.
Objects findRebuilt(const PrimalProgram& program, Objects rebuilt) {
  std::vector<Op*> writes = collect(program.function->body(), [](const Op& op) { return op.has(trait::Writes); });
  for (size_t known = 0; known != rebuilt.size();) {
    known = rebuilt.size();
    for (const Op* op : hostOps(*program.function))
      if (!(program.writtenBy(*op) & rebuilt).empty()) rebuilt |= program.readBy(*op);
    for (const Op* write : writes)
      if (Objects targets = program.writtenBy(*write); !(targets & rebuilt).empty()) rebuilt |= targets;
  }
  return rebuilt;
}

/// The atomics of a launch must find values there, even in an object that nothing goes on to need.
Objects updatedBy(const Op& op, const PrimalProgram& program) {
  Objects updated;
  if (op.is(Opcode::Launch))
    for (const Op* atomic : collect(op.region(), std::mem_fn(&Op::isAtomic))) updated |= program.writtenBy(*atomic);
  return updated;
}

void trimKernel(const Op& launch, const PrimalProgram& program, const Objects& rebuilt) {
  auto isInKernel = [&](const analysis::Target& target) { return launch.region().defines(target.object); };
  for (Op* op : collect(launch.region(), [](const Op& op) { return op.has(trait::Writes | trait::Acts); })) {
    auto isNeeded = [&](const MemoryEffect& effect) {
      return effect.writes && std::ranges::any_of(program.pointsTo.of(effect.pointer).targets, isInKernel);
    };
    if ((program.writtenBy(*op) & rebuilt).empty() && std::ranges::none_of(memoryEffectsOf(*op), isNeeded)) op->erase();
  }
}

void refuseUnrepeatableWrites(const PrimalProgram& program, const Objects& rebuilt) {
  walk(program.function->body(), [&](const Op& op) {
    if (!program.unrepeatableWrites.contains(&op)) return;
    for (unsigned object : program.writtenBy(op) & rebuilt) {
      refuse(op.location,
             "cannot differentiate: the gradient needs '" + program.offsets.pointsTo()[object]->name +
                 "' again, but what this leaves there depends on the order in which threads run",
             "fill that array in a call of its own, and pass it in");
    }
  });
}

/// A rerun has no messages, and its objects are not where the entry's are.
bool differsInRerun(const Op& op) {
  if (op.is(Opcode::Fail)) return analysis::launchAround(op) != nullptr;
  if (op.isAccess()) return accessedType(op) == Type::Ptr;
  return op.is(Opcode::Print) || op.is(Opcode::PtrToInt) || op.is(Opcode::IntToPtr);
}

bool canStandInForEntry(const PrimalProgram& program) {
  const Function& function = *program.function;
  auto holdsAddresses = [&](const Value* parameter) { return !function.buffer(parameter->index()).pointsInto.empty(); };
  // Nor does its host code fail, and emitted source has no dry run to find out whether the entry's would.
  if (program.request.sparesExtents && !collect(function.body(), Opcode::Fail).empty()) return false;
  bool hasLog = function.parameterWith({Role::Residual}) != nullptr;
  return !hasLog && program.unrepeatableWrites.empty() && collect(function.body(), differsInRerun).empty() &&
         std::ranges::none_of(function.body().arguments(), holdsAddresses);
}

/// Whether the sweep needs what a loop, or a launch outside loops, writes. What is nested in a branch is run again for
/// its sweep anyway.
bool reruns(Opcode opcode, const PrimalProgram& program, const Objects& rebuilt) {
  auto rebuilds = [&](const Op& op) { return !(program.writtenBy(op) & rebuilt).empty(); };
  return std::ranges::any_of(program.function->body().ops(),
                             [&](const Op* op) { return op->is(opcode) && analysis::isOrHolds(*op, rebuilds); });
}

/// The objects that nothing reads, and whose writes go nowhere else.
Objects findOnlyWritten(const PrimalProgram& program) {
  Objects objects = program.written;
  walk(program.function->body(), [&](const Op& op) {
    if (op.is(Opcode::Launch)) return;
    Objects written = program.writtenBy(op);
    objects = objects - program.readBy(op) - (written.size() > 1 ? written : Objects{});
  });
  return objects;
}

/// The arguments that the program writes, if the way forward should run in its place. Otherwise none. The sweep needs
/// the objects in `rebuilt`.
Objects chooseResults(const PrimalProgram& program, const Objects& rebuilt, const Objects& onlyWritten) {
  if (!program.request.keepsValues || !canStandInForEntry(program)) return {};
  Objects results = program.written;
  std::erase_if(results, [&](unsigned object) { return !program.offsets.pointsTo()[object]->isArgument(); });
  // Any other result would have to be copied, which takes its size, and only a loop makes up for that.
  bool addsNoCopy = (results - rebuilt - onlyWritten).empty();
  bool pays = reruns(Opcode::Loop, program, rebuilt) ? addsNoCopy || !program.request.sparesExtents
                                                     : addsNoCopy && reruns(Opcode::Launch, program, rebuilt);
  return pays ? results : Objects{};
}

}  // namespace

LaunchGradients differentiateLaunches(const PrimalProgram& program, const LaunchPass& finish,
                                      std::vector<SavedValues>& saved) {
  LaunchGradients gradients;
  std::vector<Op*> launches = collect(program.function->body(), Opcode::Launch);
  for (size_t i = 0; i < launches.size(); ++i)
    if (!(program.writtenBy(*launches[i]) & program.shadowed).empty())
      gradients.try_emplace(launches[i], *launches[i], program, finish, saved[i]);
  return gradients;
}

RerunPlan planReruns(const PrimalProgram& program, const LaunchGradients& gradients) {
  Objects rebuilt;
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): it only fills a set
  for (const auto& [launch, gradient] : gradients) rebuilt |= gradient.reads();
  rebuilt = findRebuilt(program, rebuilt);
  Objects onlyWritten = findOnlyWritten(program) - rebuilt, results = chooseResults(program, rebuilt, onlyWritten);
  Objects inPlace = results & onlyWritten;
  rebuilt = findRebuilt(program, rebuilt | results);
  refuseUnrepeatableWrites(program, rebuilt);
  std::unordered_map<const Op*, Action> actions;
  for (const Op* op : hostOps(*program.function)) {
    Objects writes = program.writtenBy(*op);
    auto gradient = gradients.find(op);
    auto isActive = [&](const Value* value) { return program.activity.isActive(value); };
    Action action{.reads = program.readBy(*op) | (updatedBy(*op, program) & (rebuilt - inPlace)),
                  .writes = writes & rebuilt,
                  .replaces = replacedBy(*op, program.offsets),
                  .sweepReads = gradient == gradients.end() ? Objects{} : gradient->second.reads(),
                  .isSwept = !(writes & program.shadowed).empty() || std::ranges::any_of(op->results(), isActive)};
    if (!writes.empty() || action.isSwept || !action.replaces.empty()) actions.emplace(op, std::move(action));
    if (op->is(Opcode::Launch)) trimKernel(*op, program, rebuilt);
  }
  return {BufferLiveness(std::move(actions)), rebuilt, results, inPlace,
          Footprints(program, (rebuilt & program.written) - inPlace)};
}

}  // namespace unweave::autodiff
