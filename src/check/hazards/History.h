// The past accesses to each word of memory, pruned to those that a later access could be blamed for racing with. For
// each line of source and manner of access, it is enough to keep
//
//  - one from an earlier block, since it is concurrent with all of this block;
//  - from this block, none that happens before a later one, and those of two warps: any thread is outside one of them;
//  - of stores, one whose value has been overwritten, and all that wrote the present value. That is how several threads
//    may store one same value, and each read it back.
#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "check/hazards/Ordering.h"
#include "check/interpreter/AddressSpace.h"

namespace unweave::check {

namespace manner {
using Set = uint8_t;
constexpr Set Writes = 1 << 0;
constexpr Set Atomic = 1 << 1;
constexpr Set Volatile = 1 << 2;
/// A plain store, or a read of the thread's own store: another store of that value makes no difference to it.
constexpr Set HoldsValue = 1 << 3;
/// It is atomic or volatile only for the threads of its own block.
constexpr Set BlockScope = 1 << 4;
}  // namespace manner

/// An earlier access with which the present one races.
struct Rival {
  const ir::Op* op;
  uint32_t block;
  Thread thread;
  bool isInSamePhase;  ///< Its block had passed as many barriers as this one has.
};

class History {
 public:
  explicit History(const Ordering& ordering) : ordering_(ordering) {}

  /// Records an access. The result lasts until the next.
  std::span<const Rival> add(const Access& access, manner::Set manner, bool changes);
  void clear();

 private:
  /// 1 + an index into entries_, or 0 for the end of a list.
  using Link = uint32_t;

  struct Entry {
    const ir::Op* op;
    Time time : 48;
    Time warp : 7;
    Time isStale : 1;  ///< The value that it held has been overwritten.
    Time manner : 8;
    uint32_t phase;
    uint32_t block;
    Lanes lanes;
    Link next;

    Event event() const { return {time, block, static_cast<unsigned>(warp), lanes}; }
  };

  /// A list for each word, newest first. Its words shrink to fit the narrowest access.
  struct Page {
    unsigned wordSize = 0;
    std::vector<Link> lists;
  };

  Entry& at(Link link) { return entries_[link - 1]; }
  Link allocate(const Entry& entry);
  Link copyOf(Link list);
  Link& listAt(uint64_t address, unsigned& wordSize);

  bool followsOwnStore(Link list, const Entry& present);
  void findRivals(Link list, const Entry& present, Thread thread, bool changes);
  void insert(Link& list, const Entry& present, Thread thread);

  const Ordering& ordering_;
  std::unordered_map<uint64_t, Page> pages_;
  std::pair<uint64_t, Page*> lastPage_;
  std::deque<Entry> entries_;
  Link unused_ = 0;
  std::vector<Rival> rivals_;
};

}  // namespace unweave::check
