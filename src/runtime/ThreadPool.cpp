#include "runtime/ThreadPool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cfenv>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>
#include <utility>

#include "runtime/Interrupt.h"
#include "runtime/WorkerThreads.h"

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
  WorkerThreads* threads = nullptr;  ///< Belongs to whoever set isBusy.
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
  std::atomic<bool>* stop;
  std::atomic<bool> hasFailed = false, isInterrupted = false;
  std::exception_ptr failure;

  /// An interrupt outranks any error, since its signal has been taken.
  template <class Action>
  void attempt(Action&& action) {
    try {
      action();
    } catch (const Interruption&) {
      isInterrupted = true;
    } catch (...) {
      if (!hasFailed.exchange(true)) failure = std::current_exception();
    }
    if (stop && (isInterrupted || hasFailed)) *stop = true;
  }
};

void runWorker(Job& job, unsigned worker) {
  // Other libraries set their threads to flush denormals.
  std::fenv_t saved;
  std::fegetenv(&saved);
  std::fesetenv(FE_DFL_ENV);
  job.attempt([&] { job.work(worker); });
  std::fesetenv(&saved);
}

}  // namespace

unsigned workerCount() {
  unsigned count = pool.workers;
  return count != 0 ? count : pool.workers = findWorkerCount();
}

void setWorkerCount(unsigned count) { pool.workers = pool.chosenWorkers = count; }

void runOnWorkers(unsigned count, const std::function<void(unsigned worker)>& work, std::atomic<bool>* stop) {
  Job job{work, stop};
  std::function task = [&](unsigned worker) { runWorker(job, worker); };
  if (count > 1 && workerCount() > 1 && !pool.isBusy.exchange(true)) {
    if (!pool.threads || pool.threads->helpers() != workerCount() - 1)
      delete std::exchange(pool.threads, new WorkerThreads(workerCount() - 1));
    pool.threads->run(count, task, [&] {
      if (stop && !*stop) job.attempt(InterruptPoll());
    });
    pool.isBusy = false;
  } else {
    for (unsigned worker = 0; worker < count; ++worker) task(worker);
  }
  if (job.isInterrupted) throw Interruption();
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace unweave::runtime
