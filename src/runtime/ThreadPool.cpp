#include "runtime/ThreadPool.h"

#include <pthread.h>
#include <pthreadpool.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>

namespace unweave::runtime {
namespace {

unsigned findWorkerCount() {
  if (const char* text = std::getenv("UNWEAVE_NUM_THREADS")) {
    unsigned count = 0;
    const char* end = text + std::strlen(text);
    if (std::from_chars(text, end, count).ptr == end && count >= 1 && count <= kMaxWorkers) return count;
  }
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::clamp(std::thread::hardware_concurrency(), 1U, kMaxWorkers);
}

/// Never destroyed, because another thread may be using it while the process exits.
struct Pool {
  std::atomic<unsigned> workers = 0, chosenWorkers = 0;
  std::atomic<bool> isBusy = false;
  pthreadpool_t threads = nullptr;  ///< Belongs to whoever set isBusy.
};

Pool pool;

/// The threads did not survive, so they can be neither used nor joined.
void forgetPoolAfterFork() {
  pool.workers = pool.chosenWorkers.load();
  pool.isBusy = false;
  pool.threads = nullptr;
}

[[maybe_unused]] const int forkHandler = pthread_atfork(nullptr, nullptr, forgetPoolAfterFork);

struct Job {
  const std::function<void(unsigned)>& work;
  std::atomic<bool> hasFailed = false;
  std::exception_ptr failure;
};

void runWorker(void* context, size_t worker) {
  Job& job = *static_cast<Job*>(context);
  // Other libraries set their threads to flush denormals.
  std::fenv_t saved;
  std::fegetenv(&saved);
  std::fesetenv(FE_DFL_ENV);
  try {
    job.work(static_cast<unsigned>(worker));
  } catch (...) {
    if (!job.hasFailed.exchange(true)) job.failure = std::current_exception();
  }
  std::fesetenv(&saved);
}

}  // namespace

unsigned workerCount() {
  unsigned count = pool.workers;
  return count != 0 ? count : pool.workers = findWorkerCount();
}

void setWorkerCount(unsigned count) { pool.workers = pool.chosenWorkers = count; }

void runOnWorkers(unsigned count, const std::function<void(unsigned worker)>& work) {
  Job job{work};
  bool usesPool = count > 1 && workerCount() > 1 && !pool.isBusy.exchange(true);
  if (usesPool && pthreadpool_get_threads_count(pool.threads) != workerCount()) {
    pthreadpool_destroy(pool.threads);
    pool.threads = pthreadpool_create(workerCount());
  }
  // Given no threads, this is a plain loop.
  pthreadpool_parallelize_1d(usesPool ? pool.threads : nullptr, runWorker, &job, count, 0);
  if (usesPool) pool.isBusy = false;
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace unweave::runtime
