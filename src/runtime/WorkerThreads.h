#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace unweave::runtime {

/// Threads that help one caller at a time. The caller never waits for a thread that has not taken a task, so a core
/// that is busy with something else costs no more than its help would have saved.
class WorkerThreads {
 public:
  /// It makes do with fewer if the system refuses a thread.
  explicit WorkerThreads(unsigned helpers);
  WorkerThreads(const WorkerThreads&) = delete;
  WorkerThreads& operator=(const WorkerThreads&) = delete;
  ~WorkerThreads();

  unsigned helpers() const { return helpers_; }

  /// Runs the tasks from 0 to `count` - 1, which begin in that order and must not throw. Nor must `whileWaiting`, which
  /// the caller runs now and then once it has none left.
  void run(unsigned count, const std::function<void(unsigned)>& task, const std::function<void()>& whileWaiting);

  /// Has the calling thread help too, until it is dismissed through `isOver`.
  void helpUntil(const std::atomic<bool>& isOver);
  void dismiss(std::atomic<bool>& isOver);

 private:
  void takeTasks();

  unsigned helpers_;
  const std::function<void(unsigned)>* task_ = nullptr;
  unsigned count_ = 0;
  std::atomic<uint32_t> round_ = 0, unclaimed_ = 0, unfinished_ = 0;
  std::atomic<bool> isDismissed_ = false;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::jthread> threads_;
};

}  // namespace unweave::runtime
