#include "runtime/MemoryPool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

#include "runtime/AvailableMemory.h"
#include "runtime/ThreadPool.h"

namespace unweave::runtime {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;
/// Below this, malloc keeps its own pages warm.
constexpr size_t kSmallestPooled = size_t{32} << 10;
constexpr size_t kMostBlocks = 256;
constexpr size_t kMostBytes = size_t{1} << 30;
/// Less than this is done before another core has woken.
constexpr size_t kBytesPerWorker = size_t{512} << 10;

size_t roundUp(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

size_t alignmentFor(size_t bytes) { return bytes >= kHugePage ? kHugePage : kAlignment; }

/// Eight sizes for each power of two, so that a buffer that grows a little finds the same block.
size_t capacityFor(size_t bytes) {
  return roundUp(std::max<size_t>(bytes, 1), std::max(std::bit_floor(bytes) / 8, alignmentFor(bytes)));
}

/// Freed blocks, oldest first.
class Pool {
 public:
  static Pool& instance() {
    // Never destroyed: arrays that a Python interpreter holds are freed as late as it likes.
    static Pool* const pool = new Pool;
    return *pool;
  }

  std::byte* take(size_t capacity) {
    std::scoped_lock lock(mutex_);
    auto newest = std::find_if(blocks_.rbegin(), blocks_.rend(), [&](Block b) { return b.capacity == capacity; });
    if (newest == blocks_.rend()) return nullptr;
    std::byte* data = newest->data;
    blocks_.erase(std::next(newest).base());
    bytes_ -= capacity;
    return data;
  }

  void give(std::byte* data, size_t capacity) {
    if (capacity > limit_) return std::free(data);
    std::scoped_lock lock(mutex_);
    while (blocks_.size() == kMostBlocks || bytes_ + capacity > limit_) freeOldest();
    blocks_.push_back({data, capacity});
    bytes_ += capacity;
  }

  size_t bytes() {
    std::scoped_lock lock(mutex_);
    return bytes_;
  }

  void clear() {
    std::scoped_lock lock(mutex_);
    while (!blocks_.empty()) freeOldest();
  }

 private:
  struct Block {
    std::byte* data;
    size_t capacity;
  };

  Pool() : limit_(std::min(kMostBytes, availableMemory() / 8)) {
    blocks_.reserve(kMostBlocks);
    // A child must not inherit the mutex from a thread that it does not have.
    auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  void freeOldest() {
    std::free(blocks_.front().data);
    bytes_ -= blocks_.front().capacity;
    blocks_.erase(blocks_.begin());
  }

  std::mutex mutex_;
  std::vector<Block> blocks_;
  size_t bytes_ = 0;
  size_t limit_;
};

std::byte* allocateFresh(size_t capacity) {
  void* data = std::aligned_alloc(alignmentFor(capacity), capacity);
  if (data && capacity >= kHugePage) madvise(data, capacity, MADV_HUGEPAGE);
  return static_cast<std::byte*>(data);
}

}  // namespace

void ReturnToPool::operator()(std::byte* data) const {
  size_t capacity = capacityFor(bytes);
  if (capacity < kSmallestPooled) return std::free(data);
  Pool::instance().give(data, capacity);
}

Allocation allocate(size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
  size_t capacity = capacityFor(bytes);
  std::byte* data = capacity < kSmallestPooled ? nullptr : Pool::instance().take(capacity);
  if (!data) data = allocateFresh(capacity);
  if (!data) {
    Pool::instance().clear();
    data = allocateFresh(capacity);
  }
  if (!data) throw std::bad_alloc();
  return Allocation(data, ReturnToPool{bytes});
}

size_t pooledBytes() { return Pool::instance().bytes(); }

void inSlices(size_t bytes, const std::function<void(size_t, size_t)>& work) {
  if (bytes == 0) return;
  size_t workers = std::min<size_t>(bytes / kBytesPerWorker, workerCount());
  if (workers <= 1) return work(0, bytes);
  size_t slice = roundUp(bytes / workers + 1, kAlignment);
  runOnWorkers(workers, [&](unsigned worker) {
    size_t begin = std::min(bytes, worker * slice);
    work(begin, std::min(slice, bytes - begin));
  });
}

void fillMemory(std::byte* data, uint8_t value, size_t bytes) {
  inSlices(bytes, [=](size_t begin, size_t size) { std::memset(data + begin, value, size); });
}

void copyMemory(std::byte* to, const std::byte* from, size_t bytes) {
  bool overlaps = std::less<>()(to, from + bytes) && std::less<>()(from, to + bytes);
  if (overlaps) {
    std::memmove(to, from, bytes);
    return;
  }
  inSlices(bytes, [=](size_t begin, size_t size) { std::memcpy(to + begin, from + begin, size); });
}

}  // namespace unweave::runtime
