#include "unweave/Settings.h"

#include <fmt/core.h>

#include "runtime/Determinism.h"
#include "runtime/Interrupt.h"
#include "runtime/ThreadPool.h"
#include "unweave/Error.h"

namespace unweave {

unsigned threadCount() { return runtime::workerCount(); }

void setThreadCount(int64_t count) {
  if (count < 0 || count > runtime::kMaxWorkers) {
    throw ArgumentError(fmt::format("the number of threads must be from 1 to {}, or 0 for the default, but is {}",
                                    runtime::kMaxWorkers, count));
  }
  runtime::setWorkerCount(count);
}

bool isDeterministic() { return runtime::isDeterministic(); }

void setDeterministic(bool isOn) { runtime::setDeterministic(isOn); }

void setInterruptCheck(bool (*shouldStop)()) { runtime::setInterruptCheck(shouldStop); }

}  // namespace unweave
