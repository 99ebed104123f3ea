// Settings of the whole process. Each may be changed at any time, and applies to what starts afterwards.
#pragma once

#include <cstdint>
#include <filesystem>

namespace unweave {

/// How many threads run kernels on the CPU. By default it is UNWEAVE_NUM_THREADS, or else the number of cores that the
/// process may run on.
unsigned threadCount();
/// From 1 to 1024, or 0 for the default.
void setThreadCount(int64_t count);

/// Whether results on the CPU are the same bit for bit, from run to run and with any number of threads. By default,
/// whether UNWEAVE_DETERMINISTIC is 1.
bool isDeterministic();
void setDeterministic(bool isOn);

}  // namespace unweave
