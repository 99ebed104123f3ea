#include "runtime/WorkerThreads.h"

#include <chrono>
#include <system_error>

namespace unweave::runtime {
namespace {

/// Long enough to span the gap between two launches, which is much shorter than falling asleep and waking.
constexpr std::chrono::microseconds kPatience(300);
constexpr std::chrono::milliseconds kLongestSleep(50);

/// Polls by yielding, which lets whoever is awaited run if the two share a core.
template <class Condition>
bool soon(Condition&& holds) {
  auto until = std::chrono::steady_clock::now() + kPatience;
  while (!holds() && std::chrono::steady_clock::now() < until) std::this_thread::yield();
  return holds();
}

}  // namespace

WorkerThreads::WorkerThreads(unsigned helpers) : helpers_(helpers) {
  try {
    while (threads_.size() < helpers) threads_.emplace_back([this] { helpUntil(isDismissed_); });
  } catch (const std::system_error&) {
    return;
  }
}

WorkerThreads::~WorkerThreads() { dismiss(isDismissed_); }

void WorkerThreads::dismiss(std::atomic<bool>& isOver) {
  isOver = true;
  ++round_;
  round_.notify_all();
}

void WorkerThreads::run(unsigned count, const std::function<void(unsigned)>& task,
                        const std::function<void()>& whileWaiting) {
  task_ = &task;
  count_ = count;
  unfinished_ = count;
  // The caller keeps the first task, so that it meets the same data in each round.
  unclaimed_ = count - 1;
  ++round_;
  round_.notify_all();
  task(0);
  --unfinished_;
  takeTasks();
  auto isDone = [&] { return unfinished_ == 0; };
  if (soon(isDone)) return;
  for (std::unique_lock lock(mutex_); !finished_.wait_for(lock, kLongestSleep, isDone);) whileWaiting();
}

void WorkerThreads::helpUntil(const std::atomic<bool>& isOver) {
  for (uint32_t seen = round_; !isOver; seen = round_) {
    takeTasks();
    if (!soon([&] { return round_ != seen; })) round_.wait(seen);
  }
}

/// A round cannot end while a task of it is claimed, so only then are its other members read.
void WorkerThreads::takeTasks() {
  for (uint32_t left = unclaimed_; left != 0; left = unclaimed_) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    (*task_)(count_ - left);
    if (--unfinished_ != 0) continue;
    std::scoped_lock lock(mutex_);
    finished_.notify_one();
  }
}

}  // namespace unweave::runtime
