#include <algorithm>
#include <limits>

#include "analysis/LoopGuard.h"
#include "autodiff/Activity.h"
#include "autodiff/Entry.h"
#include "autodiff/Log.h"
#include "autodiff/ReverseLaunch.h"
#include "autodiff/host/HostSweep.h"
#include "ir/Clone.h"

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
    if (!analysis::launchAround(*loop)) analysis::absorbGuard(*loop, std::numeric_limits<unsigned>::max());
}

}  // namespace

ReverseMode reverseMode(const Function& source, const Request& request, const LaunchPass& finishLaunch) {
  std::unique_ptr<Function> copy = clone(source);
  absorbGuardsOfHostLoops(*copy);
  const Function& entry = *copy;
  // The refusals must come first: a logged value no longer shows what it depended on.
  analysis::Origins origins(entry);
  Scheduling scheduling(entry, origins);
  Activity refusals(entry, request, origins, scheduling);

  ReverseMode mode;
  if (std::vector<Op*> logged = unrepeatableOps(entry, scheduling); !logged.empty()) {
    mode.logBytesPerThread = logBytesPerThread(logged);
    mode.recording = clone(entry);
    recordResults(*mode.recording);
  }
  if (!isJustKernel(entry, request)) {
    reverseHostProgram(entry, request, finishLaunch, mode);
    return mode;
  }
  mode.backward = clone(entry);
  Values derivatives = addDerivativeParameters(*mode.backward, request, true);
  if (mode.recording) recallResults(*mode.backward);
  mode.toClear = reverseLaunch(*mode.backward, request, std::move(derivatives));
  if (finishLaunch) finishLaunch(*mode.backward);
  return mode;
}

}  // namespace unweave::autodiff
