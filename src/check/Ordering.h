// Happens-before between the threads of a launch. One clock ticks at every synchronisation, and each way of
// synchronising records up to which time a thread knows what another has done:
//
//  - a barrier: one time, for the whole block;
//  - a warp barrier: a time for each pair of lanes;
//  - a fence and then an atomic: an entry in a log that belongs to the atomic's address. A thread that reads the
//  address
//    knows the log as it was then, so it keeps just the time, however many blocks have written to the log.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "check/Threads.h"

namespace unweave::check {

using Time = uint64_t;

/// Something that some lanes of one warp did, with no synchronisation in between.
struct Event {
  Time time;
  uint32_t block;
  unsigned warp;
  Lanes lanes;
};

class Ordering {
 public:
  explicit Ordering(size_t threadCount) : threads_(threadCount) {}

  /// What this thread of the current block does now.
  Event now(Thread thread) const { return {now_, block_, warpOf(thread), laneBit(thread)}; }
  /// The lanes whose part in `event` does not happen before what `thread` does now.
  Lanes concurrent(const Event& event, Thread thread) const;
  /// When the thread last passed a fence in this block; 0 if it has not.
  Time lastFence(Thread thread) const { return threads_[thread].fence; }

  /// How many barriers the block has passed.
  uint32_t phase() const { return phase_; }

  void beginBlock(uint32_t block);
  void barrier();
  void warpBarrier(unsigned warp, Lanes lanes);
  void fence(Threads threads);
  /// The thread reads, or writes, an address through which threads synchronise.
  void acquire(Thread thread, uint64_t address);
  void release(Thread thread, uint64_t address);

 private:
  /// What has been published about one source, over time.
  class Log {
   public:
    void add(Time now, Time upTo);
    /// What came before the result had been published at time `when`.
    Time knownAt(Time when) const;

   private:
    std::vector<std::pair<Time, Time>> entries_;
  };

  struct Channel {
    std::unordered_map<uint64_t, Log> strands;  ///< By strandOf: threads, and whole blocks.
    std::map<const Channel*, Log> relayed;      ///< What its writers had read from other channels.
  };
  /// When each channel was last read.
  using View = std::map<const Channel*, Time>;

  struct ThreadState {
    std::array<Time, kWarpSize> lanes{};  ///< What each lane of its warp did before this time happens before.
    Time fence = 0;
    View view;
  };

  static void merge(View& into, const View& from);
  bool isPublishedTo(Thread reader, const Event& event, Thread actor) const;

  Time now_ = 0;
  uint32_t block_ = 0;
  uint32_t phase_ = 0;
  Time lastBarrier_ = 0;
  Time lastFence_ = 0;           ///< By any thread of this block.
  Time fenceBeforeBarrier_ = 0;  ///< The same, as it was at the last barrier.
  std::vector<ThreadState> threads_;
  View blockView_;
  std::unordered_map<uint64_t, Channel> channels_;
};

}  // namespace unweave::check
