#include "check/hazards/Heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace unweave::check {
namespace {

/// Gives the whole pages of a buffer back to the system, and keeps their addresses.
void discardPages(const runtime::Buffer& buffer) {
  void* first = buffer.data;
  size_t bytes = buffer.bytes, page = sysconf(_SC_PAGESIZE);
  if (std::align(page, page, first, bytes)) madvise(first, bytes / page * page, MADV_DONTNEED);
}

}  // namespace

Lifetime::Lifetime(const runtime::Buffer& buffer, bool isWritten)
    : buffer_(buffer), isUnwritten_(isWritten ? 0 : buffer.bytes, 1) {}

std::optional<uint64_t> Lifetime::firstUnwritten(uint64_t address, size_t size) const {
  if (isUnwritten_.empty()) return std::nullopt;
  std::span bytes = std::span(isUnwritten_).subspan(offsetOf(address), size);
  auto found = std::ranges::find(bytes, 1);
  return found == bytes.end() ? std::nullopt : std::optional(address + (found - bytes.begin()));
}

void Lifetime::setWritten(uint64_t address, size_t size, bool isWritten) {
  if (isWritten && isUnwritten_.empty()) return;
  isUnwritten_.resize(buffer_.bytes);
  std::ranges::fill(std::span(isUnwritten_).subspan(offsetOf(address), size), !isWritten);
}

void Lifetime::copyWritten(uint64_t to, const Lifetime& source, uint64_t from, size_t size) {
  if (!source.firstUnwritten(from, size)) return setWritten(to, size, true);
  isUnwritten_.resize(buffer_.bytes);
  std::memmove(&isUnwritten_[offsetOf(to)], &source.isUnwritten_[source.offsetOf(from)], size);
}

void Heap::allocate(const runtime::Buffer& buffer, std::shared_ptr<std::byte> memory, bool isZeroed,
                    ir::Location where) {
  Lifetime& allocation = buffers_.try_emplace(buffer.data, buffer, isZeroed).first->second;
  allocation.allocatedAt = where;
  allocation.memory_ = std::move(memory);
}

void Heap::free(Lifetime& allocation, ir::Location where) {
  allocation.freedAt = where;
  allocation.isUnwritten_ = std::vector<uint8_t>();
  discardPages(allocation.buffer_);
}

void Heap::watch(const runtime::Buffer& argument) { buffers_.try_emplace(argument.data, argument, true); }

Lifetime* Heap::find(const void* address) {
  auto next = buffers_.upper_bound(address);
  if (next == buffers_.begin()) return nullptr;
  Lifetime& before = std::prev(next)->second;
  size_t offset = before.offsetOf(reinterpret_cast<uint64_t>(address));
  return offset == 0 || offset < before.buffer_.bytes ? &before : nullptr;
}

void explainUnwritten(ir::Diagnostic& diagnostic, const Lifetime& memory) {
  if (memory.spoiledAt) diagnostic.notes.push_back({*memory.spoiledAt, "unwritten bytes are copied into it here"});
  if (memory.allocatedAt) diagnostic.notes.push_back({*memory.allocatedAt, "allocated here"});
  diagnostic.help = "an allocation does not start as zeros: write it first, or clear it with cudaMemset";
}

void explainFreed(ir::Diagnostic& diagnostic, const Lifetime& memory) {
  diagnostic.notes.push_back({*memory.freedAt, "freed here"});
  diagnostic.help = "free it once, after its last use";
}

}  // namespace unweave::check
