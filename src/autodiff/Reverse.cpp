#include <algorithm>
#include <limits>
#include <ranges>
#include <set>

#include "autodiff/Activity.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/host/HostSweep.h"
#include "autodiff/kernel/ReadBack.h"
#include "autodiff/kernel/ReplayLog.h"
#include "autodiff/kernel/ReverseLaunch.h"
#include "autodiff/residuals/SavedValues.h"
#include "autodiff/residuals/Sizes.h"
#include "ir/Clone.h"
#include "rewrite/build/LoopGuard.h"
#include "rewrite/guards/Ownership.h"

namespace unweave::autodiff {

using namespace ir;

namespace {

/// Whether the function is a single launch, to which the inputs go straight.
bool isJustKernel(const Function& entry, const Request& request) {
  return onlyLaunch(entry) && std::ranges::all_of(request.inputs, [&](unsigned input) {
           return std::ranges::all_of(entry.parameter(input)->users(),
                                      [](const Op* user) { return analysis::launchAround(*user) != nullptr; });
         });
}

/// The branch between two versions of a launch that raiseSections has made, if the function does nothing else.
Op* choiceOfVersion(const Function& function) {
  std::vector<Op*> actions = function.body().ops();
  std::erase_if(actions, [](const Op* op) { return op->isPure(); });
  return actions.size() == 1 && actions[0]->hasFlag(flag::Versions) ? actions[0] : nullptr;
}

void keepVersion(Function& function, unsigned side) {
  Op& choice = *choiceOfVersion(function);
  for (Op* op : choice.region(side).ops()) op->moveBefore(choice);
  choice.erase();
}

std::unique_ptr<Function> versionOf(const Function& entry, unsigned side) {
  std::unique_ptr<Function> version = clone(entry);
  keepVersion(*version, side);
  return version;
}

bool isKernelInVersions(const Function& entry, const Request& request) {
  return choiceOfVersion(entry) && isJustKernel(*versionOf(entry, 0), request) &&
         isJustKernel(*versionOf(entry, 1), request);
}

/// What stands in a branch is run once for what follows and again for its sweep, but a loop only once for both.
void absorbGuardsOfHostLoops(Function& entry) {
  for (Op* loop : collect(entry.body(), Opcode::Loop))
    if (!analysis::launchAround(*loop)) rewrite::absorbGuard(*loop, std::numeric_limits<unsigned>::max());
}

/// Gives the backward function of a single launch.
using LaunchReverser = std::function<std::unique_ptr<Function>(bool readsBack, bool savesValues)>;

/// Null unless a loop can read its states back from outputs. Whether each state is stored to a place of its own depends
/// on the arguments, and the caller may not have kept the outputs, so there are two versions.
std::unique_ptr<Function> readingBack(const Function& entry, const Request& request, const LaunchReverser& reverse,
                                      std::vector<Residual>& residuals) {
  std::unique_ptr<Function> both = clone(entry);
  addDerivativeParameters(*both, request, true);
  Op& launch = *onlyLaunch(*both);
  analysis::PointsTo pointsTo(*both);
  Builder host(launch);
  Value* areIntact = host.boolean(true);
  std::set<unsigned> buffers;
  for (const Op* store : storesOfStates(launch, pointsTo)) {
    const Value* buffer = pointsTo.of(store->operand(0)).single();
    Value* isIntact = rewrite::emitOwnershipTests(launch, buffer, pointsTo).isTouchedOnce;
    if (isIntact->is(0)) return nullptr;
    areIntact = host.emit(Opcode::And, {areIntact, isIntact});
    buffers.insert(buffer->index());
  }
  if (buffers.empty()) return nullptr;

  std::unique_ptr<Function> reading = reverse(true, true);
  Cloner outputs(*both);
  for (unsigned index : buffers) {
    auto isOutput = [&](const Residual& kept) { return kept.kind == Residual::Output && kept.of == index; };
    size_t number = std::ranges::find_if(residuals, isOutput) - residuals.begin();
    if (number == residuals.size())
      residuals.push_back({Residual::Output, entry.parameter(index)->name + "_after", index});
    Value* output = residualParameter(*both, residuals, number, entry.buffer(index).layout);
    outputs.map(reading->parameter(index), output);
    areIntact = host.emit(Opcode::And, {areIntact, emitIsKept(host, output)});
  }
  Op& choice = host.createIf(areIntact);
  choice.attributes.flags = flag::Versions;
  launch.erase();
  inlineByRoles(*reading, Builder::atEnd(choice.region(0)), outputs);
  inlineByRoles(*reverse(false, false), Builder::atEnd(choice.region(1)), Cloner(*both));
  return both;
}

std::unique_ptr<Function> reverseKernel(const Function& entry, const Request& request, const LaunchPass& finishLaunch,
                                        SavedValues& saved, ReverseMode& mode) {
  bool hasLog = std::ranges::any_of(mode.residuals, &Residual::isLog);
  auto reverse = [&](bool readsBack, bool savesValues) {
    std::unique_ptr<Function> function = clone(entry);
    addDerivativeParameters(*function, request, true);
    if (hasLog) recallResults(*function);
    auto sweep = [&] {
      for (unsigned input : reverseLaunch(*function, request, readsBack))
        if (!contains(mode.toClear, input)) mode.toClear.push_back(input);
    };
    savesValues ? saved.chooseAround(*function, sweep) : sweep();
    if (finishLaunch) finishLaunch(*function);
    return function;
  };
  std::unique_ptr<Function> backward;
  if (request.keepsOutputs && !hasLog) backward = readingBack(entry, request, reverse, mode.residuals);
  return backward ? std::move(backward) : reverse(false, true);
}

/// Each is reversed as a single launch, so that the caller need give no more than for that.
std::unique_ptr<Function> reverseVersions(const Function& entry, const Request& request, const LaunchPass& finishLaunch,
                                          std::vector<SavedValues>& saved, ReverseMode& mode) {
  std::unique_ptr<Function> both = clone(entry);
  addDerivativeParameters(*both, request, true);
  const Op& choice = *choiceOfVersion(*both);
  for (unsigned side : {0, 1}) {
    for (Op* op : choice.region(side).ops() | std::views::reverse) op->erase();
    inlineByRoles(*reverseKernel(*versionOf(entry, side), request, finishLaunch, saved[side], mode),
                  Builder::atEnd(choice.region(side)), Cloner(*both));
  }
  return both;
}

bool needsLog(const Function& entry) {
  analysis::PointsTo pointsTo(entry);
  return !unrepeatableOps(entry, Nondeterminism(entry, pointsTo)).empty();
}

/// Has a forward function run another instead, which needs the buffers among the residuals, if it is given those.
void preferKeepingBuffers(Function& forward, const ForwardFunction& keeping) {
  std::vector<Op*> plain = forward.body().ops();
  const Value* first = keeping.function->parameterWith({Role::Residual, keeping.demands[0].sizes[0].residual});
  Builder start = Builder::atStart(forward.body());
  Op& choice = start.createIf(emitIsKept(start, parameterLike(forward, first)));
  choice.attributes.flags = flag::Versions;
  inlineByRoles(*keeping.function, Builder::atEnd(choice.region(0)), Cloner(forward));
  for (Op* op : plain) op->moveBefore(choice.region(1).yield());
}

}  // namespace

ReverseMode reverseMode(const Function& source, const Request& request, const LaunchPass& finishLaunch) {
  std::unique_ptr<Function> copy = cloneAsPrimal(source);
  absorbGuardsOfHostLoops(*copy);
  bool hasLog = needsLog(*copy);
  // Only a single launch has a log of a known size.
  if (hasLog && isKernelInVersions(*copy, request)) keepVersion(*copy, 1);
  const Function& entry = *copy;
  // The refusals must come first: a logged value no longer shows what it depended on.
  analysis::PointsTo pointsTo(entry);
  Nondeterminism nondeterminism(entry, pointsTo);
  Activity refusals(entry, request, pointsTo, nondeterminism);

  ReverseMode mode;
  ForwardFunction forward{clone(entry)};
  if (hasLog) forward.demands.push_back(recordResults(*forward.function, mode.residuals));
  std::vector saved = SavedValues::ofLaunches(entry, request, mode.residuals, request.keepsValues && !hasLog);
  ForwardFunction keepingBuffers;
  if (isJustKernel(entry, request)) {
    mode.backward = reverseKernel(entry, request, finishLaunch, saved.front(), mode);
  } else if (isKernelInVersions(entry, request)) {
    mode.backward = reverseVersions(entry, request, finishLaunch, saved, mode);
  } else {
    keepingBuffers = reverseHostProgram(entry, request, finishLaunch, saved, mode);
  }

  for (size_t i = 0; Op* launch : collect(forward.function->body(), Opcode::Launch))
    saved[i++].emitStores(*launch, forward.demands);
  const ForwardFunction& measured = keepingBuffers.function ? keepingBuffers : forward;
  if (measured.demands.empty()) return mode;
  mode.sizes = measureResiduals(measured, mode.residuals, request);
  if (keepingBuffers.function) preferKeepingBuffers(*forward.function, keepingBuffers);
  mode.forward = std::move(forward.function);
  if (!hasLog) removeWorkForDerivatives(*mode.forward);
  return mode;
}

}  // namespace unweave::autodiff
