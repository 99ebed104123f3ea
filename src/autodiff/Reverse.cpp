#include <algorithm>
#include <limits>
#include <set>

#include "autodiff/Activity.h"
#include "autodiff/DerivativeFunction.h"
#include "autodiff/host/HostSweep.h"
#include "autodiff/kernel/ReadBack.h"
#include "autodiff/kernel/ReplayLog.h"
#include "autodiff/kernel/ReverseLaunch.h"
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

/// What stands in a branch is run once for what follows and again for its sweep, but a loop only once for both.
void absorbGuardsOfHostLoops(Function& entry) {
  for (Op* loop : collect(entry.body(), Opcode::Loop))
    if (!analysis::launchAround(*loop)) rewrite::absorbGuard(*loop, std::numeric_limits<unsigned>::max());
}

/// Whether each state is stored to a place of its own depends on the arguments, so both versions are kept.
void preferReadingBack(const Function& entry, const Request& request,
                       const std::function<std::unique_ptr<Function>()>& readingBack, ReverseMode& mode) {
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
    if (isIntact->is(0)) return;
    areIntact = host.emit(Opcode::And, {areIntact, isIntact});
    buffers.insert(buffer->index());
  }
  if (buffers.empty()) return;

  Op& choice = host.createIf(areIntact);
  choice.attributes.flags = flag::Versions;
  launch.erase();
  auto inlineInto = [&](const Region& side, const Function& version) {
    Cloner inliner(*both);
    for (const Value* parameter : version.body().arguments())
      inliner.map(parameter, both->parameter(parameter->index()));
    inliner.inlineRegion(version.body(), Builder::atEnd(side));
  };
  inlineInto(choice.region(0), *readingBack());
  inlineInto(choice.region(1), *mode.backward);
  mode.backward = std::move(both);
  mode.readBack = {buffers.begin(), buffers.end()};
}

}  // namespace

ReverseMode reverseMode(const Function& source, const Request& request, const LaunchPass& finishLaunch) {
  std::unique_ptr<Function> copy = cloneAsPrimal(source);
  absorbGuardsOfHostLoops(*copy);
  const Function& entry = *copy;
  // The refusals must come first: a logged value no longer shows what it depended on.
  analysis::PointsTo pointsTo(entry);
  Nondeterminism nondeterminism(entry, pointsTo);
  Activity refusals(entry, request, pointsTo, nondeterminism);

  ReverseMode mode;
  if (std::vector<Op*> logged = unrepeatableOps(entry, nondeterminism); !logged.empty()) {
    mode.logBytesPerThread = logBytesPerThread(logged);
    mode.recording = clone(entry);
    recordResults(*mode.recording);
  }
  if (!isJustKernel(entry, request)) {
    reverseHostProgram(entry, request, finishLaunch, mode);
    return mode;
  }
  auto backward = [&](bool readsBack) {
    std::unique_ptr<Function> function = clone(entry);
    addDerivativeParameters(*function, request, true);
    if (mode.recording) recallResults(*function);
    mode.toClear = reverseLaunch(*function, request, readsBack);
    if (finishLaunch) finishLaunch(*function);
    return function;
  };
  mode.backward = backward(false);
  if (request.keepsOutputs && !mode.recording) preferReadingBack(entry, request, [&] { return backward(true); }, mode);
  return mode;
}

}  // namespace unweave::autodiff
