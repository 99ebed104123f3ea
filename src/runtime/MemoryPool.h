#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace unweave::runtime {

/// Returns memory to the pool that it came from.
struct ReturnToPool {
  size_t bytes = 0;
  void operator()(std::byte* data) const;
};

using Allocation = std::unique_ptr<std::byte[], ReturnToPool>;

/// Uninitialised memory, aligned to 256 bytes and never null. It comes from a bounded pool, because touching fresh
/// pages costs more than most kernels do. Throws std::bad_alloc.
Allocation allocate(size_t bytes);

/// What the pool holds, and would give up if memory ran out.
size_t pooledBytes();

/// These use every core when there is enough to do. Each slice begins at a multiple of 256 bytes.
void inSlices(size_t bytes, const std::function<void(size_t begin, size_t bytes)>& work);
void fillMemory(std::byte* data, uint8_t value, size_t bytes);
void copyMemory(std::byte* to, const std::byte* from, size_t bytes);

}  // namespace unweave::runtime
