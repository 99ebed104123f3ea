// On a GPU, a warp collective waits for every living lane that its mask names, wherever that lane is. Here it runs at
// once, with the lanes of its own branch. That is the same if the others just exit, so they are followed to see that
// they do.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "check/interpreter/Threads.h"
#include "ir/Diagnostic.h"
#include "ir/IR.h"

namespace unweave::check {

/// One thread's part in a warp collective.
struct Arrival {
  const ir::Op* op = nullptr;
  Thread thread = 0;
  Lanes mask = 0;
};

/// Lanes would meet from different branches, as valid code may. What was found until then may be our own doing.
class MeetingAcrossBranches : public ir::Error {
 public:
  explicit MeetingAcrossBranches(const ir::Diagnostic& diagnostic) : Error(ir::ErrorKind::Launch, diagnostic) {}
};

class Meetings {
 public:
  explicit Meetings(size_t threadCount) : awaited_((threadCount + kWarpSize - 1) / kWarpSize * kWarpSize) {}

  /// Some lanes, of which `first` is one, run a collective without the lanes `absent` that their mask names.
  void wait(const Arrival& first, Lanes waiting, Lanes absent) {
    hasWaits_ |= absent != 0;
    forEachThread(warpOf(first.thread), absent, [&](Thread thread) {
      if (awaited_[thread].by == 0) awaited_[thread].first = first;
      awaited_[thread].by |= waiting;
    });
  }

  /// The first arrival that waited for this thread, if any of these lanes did.
  std::optional<Arrival> waitingFor(Thread thread, Lanes lanes = ~Lanes{0}) const {
    return (awaited_[thread].by & lanes) != 0 ? std::optional(awaited_[thread].first) : std::nullopt;
  }

  bool hasWaits() const { return hasWaits_; }
  void clear() {
    if (std::exchange(hasWaits_, false)) std::ranges::fill(awaited_, Awaited{});
  }

 private:
  struct Awaited {
    Lanes by = 0;
    Arrival first;
  };

  std::vector<Awaited> awaited_;
  bool hasWaits_ = false;
};

}  // namespace unweave::check
