#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

namespace unweave::cpu {

/// Deals out the blocks of a launch. Each share is a range that is taken from its front, in chunks that shrink so that
/// all the workers end together. A worker starts on a share of its own: neighbouring blocks have cache lines in common,
/// and the next launch will find its data in the same core.
class Shares {
 public:
  struct Chunk {
    uint64_t begin, end;
  };

  /// A chunk is one of `parts` of what is left of its share, but at least `least` blocks.
  Shares(uint64_t blocks, unsigned count, uint64_t parts, uint64_t least)
      : shares_(count), parts_(parts), least_(least) {
    uint64_t size = (blocks - 1) / count + 1, begin = 0;
    for (Share& share : shares_) {
      share.next = begin;
      share.end = begin = std::min(begin + size, blocks);
    }
  }

  size_t count() const { return shares_.size(); }

  std::optional<Chunk> take(size_t number) {
    Share& share = shares_[number];
    for (uint64_t begin = share.next; begin < share.end;) {
      uint64_t end = std::min(begin + std::max((share.end - begin) / parts_, least_), share.end);
      if (share.next.compare_exchange_weak(begin, end)) return Chunk{begin, end};
    }
    return std::nullopt;
  }

 private:
  struct alignas(64) Share {
    std::atomic<uint64_t> next;
    uint64_t end;
  };

  std::vector<Share> shares_;
  uint64_t parts_, least_;
};

}  // namespace unweave::cpu
