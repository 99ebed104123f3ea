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
  /// OpenMP hangs in the child of a fork, so there this is true for good.
  std::atomic<bool> hasTeam = false;
  WorkerThreads* besideTeam = nullptr;  ///< Belongs to whoever set hasTeam.
};

Pool pool;
thread_local bool leadsTeam = false;

WorkerThreads& withHelpers(WorkerThreads*& threads, unsigned helpers) {
  if (!threads || threads->helpers() != helpers) delete std::exchange(threads, new WorkerThreads(helpers));
  return *threads;
}

/// The threads did not survive, so they can be neither used nor joined.
void forgetPoolAfterFork() {
  pool.workers = pool.chosenWorkers.load();
  pool.isBusy = false;
  pool.threads = nullptr;
  pool.hasTeam = true;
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
    (leadsTeam ? *pool.besideTeam : withHelpers(pool.threads, workerCount() - 1)).run(count, task, [&] {
      if (stop && !*stop) job.attempt(InterruptPoll());
    });
    pool.isBusy = false;
  } else {
    for (unsigned worker = 0; worker < count; ++worker) task(worker);
  }
  if (job.isInterrupted) throw Interruption();
  if (job.failure) std::rethrow_exception(job.failure);
}

// One region lasts for all of the work. The end of a region waits for every thread, which is slow on a busy machine.
void runWithOpenMp(GompParallel parallel, unsigned teamSize, const std::function<void()>& work) {
  unsigned workers = workerCount();
  if (!parallel || teamSize <= 1 || teamSize > workers || pool.hasTeam.exchange(true)) return work();
  WorkerThreads& threads = withHelpers(pool.besideTeam, workers - teamSize);
  std::atomic<bool> isOver = false;
  std::exception_ptr failure;
  leadsTeam = true;
  auto member = [&] {
    if (!leadsTeam) return threads.helpUntil(isOver);
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    threads.dismiss(isOver);
  };
  parallel([](void* run) { (*static_cast<decltype(member)*>(run))(); }, &member, teamSize, 0);
  leadsTeam = false;
  pool.hasTeam = false;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace unweave::runtime
