#include "runtime/Interrupt.h"

#include <algorithm>
#include <atomic>
#include <ctime>

namespace unweave::runtime {
namespace {

constexpr int64_t kMillisecondsBetweenChecks = 100;
constexpr unsigned kLongestStride = 32;

std::atomic<bool (*)()> check = nullptr;

/// It moves in steps of a few, and is much cheaper to read than the precise clock.
int64_t milliseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

}  // namespace

void setInterruptCheck(bool (*shouldStop)()) { check = shouldStop; }

void InterruptPoll::poll() {
  thread_local int64_t nextCheck = 0;
  int64_t now = milliseconds();
  callsLeft_ = stride_ = now == lastTime_ ? std::min(2 * stride_, kLongestStride) : 1;
  lastTime_ = now;
  if (now < nextCheck) return;
  nextCheck = now + kMillisecondsBetweenChecks;
  if (auto* shouldStop = check.load(); shouldStop && shouldStop()) throw Interruption();
}

}  // namespace unweave::runtime
