// How threads enter and leave the extension: the GIL, Ctrl-C, forks, and the end of the process.
#pragma once

#include <nanobind/nanobind.h>

#include <future>

namespace unweave::python {

/// Whether another thread is ending the interpreter. This one must then leave Python alone.
bool isShutOut();

/// Counts a thread as inside the extension, which a fork and the end of the process wait for.
class Presence {
 public:
  Presence();
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence();
};

/// A call from Python. Each binding that runs Python code or releases the GIL holds one from start to end, and so a
/// thread that is shut out stops here.
class Visit {
 public:
  Visit();
  ~Visit();

 private:
  Presence presence_;
};

/// A call from a library, on one of Python's threads or on one of its own. At the end the latter is only held for a
/// while, since the library may wait for it.
class ForeignVisit {
 public:
  ForeignVisit();
  ~ForeignVisit();

 private:
  Presence presence_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil();

 private:
  Visit visit_;
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil();
  ~WithGil();

 private:
  Presence presence_;
  PyGILState_STATE state_;
};

using Visiting = nanobind::call_guard<Visit>;
using Releasing = nanobind::call_guard<WithoutGil>;

template <class Work>
auto withoutGil(Work&& work) {
  WithoutGil released;
  return work();
}

/// Runs it on a thread of its own. If Ctrl-C ends the wait, it is left to finish alone.
void runAbandonably(std::packaged_task<void()> task);

/// For work that cannot be stopped, such as Clang's. It must own all that it uses, and none of that may be Python's.
template <class Work>
auto abandonably(Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  runAbandonably(std::packaged_task<void()>(std::move(task)));
  return result.get();
}

/// Sets Python's error to what the signal handler raised that stopped a run.
void raisePendingSignal();

void watchProcess();

}  // namespace unweave::python
