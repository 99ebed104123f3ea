// Once Python is finalising, it ends each thread that asks for the GIL by unwinding its stack, which C++ frames do not
// survive. After that, static destructors take LLVM apart under whoever is still compiling. So just before, the other
// threads are shut out: their runs are interrupted, and each sleeps for good where it would enter or leave.
//
// PyTorch and JAX do not survive that unwinding either, so a daemon that calls us through them is given a moment to get
// here, and one that waits for a thread of XLA is kept waiting.
#include "Threads.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "unweave/Error.h"

namespace nb = nanobind;

namespace unweave::python {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto Nap = 1ms, BetweenSignalChecks = 100ms;
constexpr auto TimeToArrive = 200ms;
constexpr auto PatienceAtExit = 2s, LongestHold = 10s, PatienceAtFork = 10s;
constexpr size_t StackBytes = 16 << 20;

/// Python's numbers of threads, or 0. It handles signals on its main thread alone.
std::atomic<unsigned long> mainThread = 0, exitingThread = 0, forkingThread = 0;
std::atomic<int> threadsInside = 0;
std::atomic<bool> isDestroyingStatics = false, hasHadOtherThreads = false;
std::atomic<Clock::time_point> endOfHold;
thread_local int depth = 0;
bool hasRunExitHandlers = false, hasDaemons = false, isCrowdedFork = false, isUnsoundFork = false;
/// What a handler raised, until the run has unwound.
PyObject* pendingSignal = nullptr;

bool isAnother(unsigned long thread) { return thread != 0 && thread != PyThread_get_thread_ident(); }

int othersInside() { return threadsInside - (depth > 0); }

bool isPythonsThread() { return PyGILState_GetThisThreadState() != nullptr; }

bool holdsGil() { return Py_IsInitialized() && PyGILState_Check(); }

/// The thread must be present.
void stopIfShutOut() {
  if (!isShutOut()) return;
  if (holdsGil()) PyEval_SaveThread();
  --threadsInside;
  while (true) pause();
}

/// The other thread may have held a lock.
void requireSoundFork() {
  if (!isUnsoundFork) return;
  throw LaunchError(
      "this process was forked while another thread was in a long call of unweave\n"
      "help: fork before that call or after it, or start processes by \"spawn\"");
}

void nap() {
  PyThreadState* state = holdsGil() ? PyEval_SaveThread() : nullptr;
  std::this_thread::sleep_for(Nap);
  if (state) PyEval_RestoreThread(state);
}

void awaitOthers(Clock::duration least, Clock::duration most) {
  Clock::time_point start = Clock::now();
  while (Clock::now() - start < (othersInside() > 0 ? most : least)) nap();
}

/// The thread must be present.
void holdIfShutOut() {
  if (!isShutOut()) return;
  if (isPythonsThread()) stopIfShutOut();
  --threadsInside;
  std::this_thread::sleep_until(endOfHold.load());
  ++threadsInside;
}

bool shouldStop() {
  if (isShutOut()) return isPythonsThread();
  if (isAnother(mainThread)) return false;
  WithGil held;
  if (PyErr_CheckSignals() == 0) return false;
  pendingSignal = nb::python_error().value().inc_ref().ptr();
  return true;
}

/// They are skipped if anyone is still inside.
void beforeStaticDestructors(int status, void* /*unused*/) {
  isDestroyingStatics = true;
  if (othersInside() == 0) return;
  std::fflush(nullptr);
  _exit(status);
}

void shutOthersOut(void* /*unused*/) noexcept {
  if (!hasRunExitHandlers) return;
  if (hasDaemons) endOfHold = Clock::now() + LongestHold;
  exitingThread = PyThread_get_thread_ident();
  awaitOthers(hasDaemons && hasHadOtherThreads ? TimeToArrive : 0ms, PatienceAtExit);
  // What is registered last runs first.
  Py_AtExit([] { on_exit(beforeStaticDestructors, nullptr); });
}

void watchExit() {
  auto handler = [](nb::handle /*capsule*/) {
    hasRunExitHandlers = true;
    hasDaemons = nb::cast<int>(nb::module_::import_("threading").attr("active_count")()) > 1;
  };
  // Other exit handlers may yet wait for their threads. Python drops the arguments of all once the last has run.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(handler),
                                                  nb::capsule(&hasRunExitHandlers, shutOthersOut));
}

void watchForks() {
  auto before = [] {
    forkingThread = PyThread_get_thread_ident();
    awaitOthers(0s, PatienceAtFork);
    isCrowdedFork = othersInside() > 0;
  };
  auto inParent = [] { forkingThread = 0; };
  auto inChild = [] {
    isUnsoundFork |= isCrowdedFork;
    threadsInside = depth > 0;
    forkingThread = 0;
    mainThread = PyThread_get_thread_ident();
  };
  nb::module_::import_("os").attr("register_at_fork")(nb::arg("before") = nb::cpp_function(before),
                                                      nb::arg("after_in_parent") = nb::cpp_function(inParent),
                                                      nb::arg("after_in_child") = nb::cpp_function(inChild));
}

void* runAndLeave(void* task) {
  (*std::unique_ptr<std::packaged_task<void()>>(static_cast<std::packaged_task<void()>*>(task)))();
  --threadsInside;
  return nullptr;
}

}  // namespace

bool isShutOut() { return isAnother(exitingThread); }

Presence::Presence() {
  if (depth++ > 0) return;
  if (isAnother(mainThread)) hasHadOtherThreads = true;
  for (++threadsInside; isAnother(forkingThread); ++threadsInside) {
    --threadsInside;
    nap();
  }
}

Presence::~Presence() {
  if (--depth == 0) --threadsInside;
}

Visit::Visit() {
  stopIfShutOut();
  requireSoundFork();
}

Visit::~Visit() { stopIfShutOut(); }

ForeignVisit::ForeignVisit() {
  holdIfShutOut();
  if (isDestroyingStatics) throw Interrupted("the process is ending");
  requireSoundFork();
}

ForeignVisit::~ForeignVisit() { holdIfShutOut(); }

WithoutGil::~WithoutGil() {
  stopIfShutOut();
  PyEval_RestoreThread(state_);
}

WithGil::WithGil() {
  stopIfShutOut();
  state_ = PyGILState_Ensure();
}

WithGil::~WithGil() {
  stopIfShutOut();
  PyGILState_Release(state_);
}

void runAbandonably(std::packaged_task<void()> task) {
  WithoutGil released;
  std::future<void> end = task.get_future();
  auto* handed = new std::packaged_task<void()>(std::move(task));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, StackBytes);
  pthread_t thread = 0;
  ++threadsInside;
  bool isStarted = pthread_create(&thread, &attributes, runAndLeave, handed) == 0;
  pthread_attr_destroy(&attributes);
  if (!isStarted) {
    runAndLeave(handed);
    return;
  }
  while (end.wait_for(BetweenSignalChecks) != std::future_status::ready) {
    if (!shouldStop()) continue;
    pthread_detach(thread);
    throw Interrupted("the compilation was interrupted");
  }
  pthread_join(thread, nullptr);
}

void raisePendingSignal() {
  nb::object raised = nb::steal(std::exchange(pendingSignal, nullptr));
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

void watchProcess() {
  mainThread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  setInterruptCheck(shouldStop);
  watchExit();
  watchForks();
}

}  // namespace unweave::python
