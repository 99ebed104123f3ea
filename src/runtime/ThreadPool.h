#pragma once

#include <atomic>
#include <functional>

namespace unweave::runtime {

constexpr unsigned kMaxWorkers = 1024;

/// How many threads work at once. Unless it has been set, it is found once in each process: UNWEAVE_NUM_THREADS if that
/// is a number from 1 to kMaxWorkers, or else the number of cores that the process may run on.
unsigned workerCount();
/// Zero has it found again. A forked child keeps what was set.
void setWorkerCount(unsigned count);

/// Calls `work` once for each worker from 0 to `count` - 1, and returns when all have finished, throwing what the first
/// to fail threw. Each call sees the default floating-point environment, with denormals.
///
/// The caller takes part. While the pool is busy, with another thread's work or with an enclosing call, the caller
/// does it all: so no worker may wait for one that has not begun.
///
/// Work that may be long should watch `stop`. That is set when a worker fails, or the caller is interrupted.
void runOnWorkers(unsigned count, const std::function<void(unsigned worker)>& work, std::atomic<bool>* stop = nullptr);

using GompParallel = void (*)(void (*task)(void*), void* data, unsigned threads, unsigned flags);

/// Calls `work`. Meanwhile the others of an OpenMP team of this size take the places of as many of our threads: they
/// spin after each of their own regions, and would keep ours from the cores. Does without if `parallel` is null.
void runWithOpenMp(GompParallel parallel, unsigned teamSize, const std::function<void()>& work);

}  // namespace unweave::runtime
