// Happens-before between the threads of a launch. One clock ticks at every synchronisation, and each way of
// synchronising records up to which time a thread knows what another has done:
//
//  - a barrier: one time, for the whole block;
//  - a warp barrier: a time for each pair of lanes;
//  - a fence and then an atomic: an entry in a log that belongs to the atomic's address. A thread that reads the
//    address knows the log as it was then, so it keeps just the time, however many blocks have written to the log.
//    What only a fence of block scope has published goes to a second log, which other blocks do not read.
#pragma once

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

#include "check/interpreter/Threads.h"

namespace unweave::check {

using Time = uint64_t;

/// Something that some lanes of one warp did, with no synchronisation in between.
struct Event {
  Time time;
  uint32_t block;
  unsigned warp;
  Lanes lanes;
};

enum class Scope : uint8_t { Block, Device };

class Ordering {
 public:
  explicit Ordering(size_t threadCount) : threads_(threadCount) {}

  /// What this thread of the current block does now.
  Event now(Thread thread) const { return {now_, block_, warpOf(thread), laneBit(thread)}; }
  /// The lanes whose part in `event` does not happen before what `thread` does now.
  Lanes concurrent(const Event& event, Thread thread) const;
  /// When the thread last passed a fence in this block; 0 if it has not.
  Time lastFence(Thread thread) const { return threads_[thread].fence[Scope::Block]; }

  /// How many barriers the block has passed.
  uint32_t phase() const { return phase_; }

  void beginBlock(uint32_t block);
  void barrier();
  void warpBarrier(unsigned warp, Lanes lanes);
  void fence(Threads threads, Scope scope);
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

  /// When the last fence was that reaches at least as far as each scope; 0 if there was none.
  struct Fenced {
    std::array<Time, 2> times{};

    Time operator[](Scope scope) const { return times[static_cast<size_t>(scope)]; }
    void pass(Scope scope, Time now) { std::fill_n(times.begin(), static_cast<size_t>(scope) + 1, now); }
  };

  struct ThreadState {
    std::array<Time, kWarpSize> lanes{};  ///< What each lane of its warp did before this time happens before.
    Fenced fence;
    View view;
  };

  static void merge(View& into, const View& from);
  bool isPublishedTo(Thread reader, const Event& event, Thread actor) const;
  void publish(Thread thread, Scope scope, Channel& channel);

  Time now_ = 0;
  uint32_t block_ = 0;
  uint32_t phase_ = 0;
  Time lastBarrier_ = 0;
  Fenced lastFence_;           ///< By any thread of this block.
  Fenced fenceBeforeBarrier_;  ///< The same, as it was at the last barrier.
  std::vector<ThreadState> threads_;
  View blockView_;
  std::unordered_map<uint64_t, Channel> channels_;
  std::map<std::pair<uint32_t, uint64_t>, Channel> blockChannels_;  ///< By block and address.
  bool hasBlockFence_ = false;  ///< Until this block passes one, the device's channels say it all.
};

}  // namespace unweave::check
