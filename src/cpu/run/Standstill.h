#pragma once

#include <chrono>
#include <mutex>
#include <optional>

namespace unweave::cpu {

/// Finds that all the workers of a launch are in loops that only wait, so that none will ever go on. Only a worker that
/// is not waiting writes what the others look at, and it will later either finish or begin to wait. If since the last
/// such change each has gone round its loop many times, then nothing is left for any of them to see.
class Standstill {
 public:
  /// One worker, for as long as it runs.
  class Member {
   public:
    explicit Member(Standstill& all) : all_(all) { all_.change(1); }
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member() { all_.change(-1); }

    /// Is called every so many iterations of a wait. Returns whether all are stuck.
    bool waits(bool isNewWait) {
      if (isNewWait) all_.change(0);
      std::scoped_lock lock(all_.mutex_);
      calls_ = changeSeen_ == all_.changes_ ? calls_ + 1 : 0;
      changeSeen_ = all_.changes_;
      all_.stuck_ += calls_ == 1;
      if (all_.stuck_ != all_.running_) return false;
      if (!all_.since_) all_.since_ = Clock::now();
      return Clock::now() - *all_.since_ > kGrace;
    }

   private:
    Standstill& all_;
    uint64_t changeSeen_ = 0, calls_ = 0;
  };

 private:
  using Clock = std::chrono::steady_clock;
  /// A worker that has yet to start may take the block that is waited for.
  static constexpr std::chrono::milliseconds kGrace{200};

  void change(int running) {
    std::scoped_lock lock(mutex_);
    running_ += running;
    ++changes_;
    stuck_ = 0;
    since_.reset();
  }

  std::mutex mutex_;
  int running_ = 0, stuck_ = 0;
  uint64_t changes_ = 0;
  std::optional<Clock::time_point> since_;
};

}  // namespace unweave::cpu
