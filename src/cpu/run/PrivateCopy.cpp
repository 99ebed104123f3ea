#include "cpu/run/PrivateCopy.h"

#include <algorithm>
#include <bit>

#include "runtime/ThreadPool.h"

namespace unweave::cpu {
namespace {

constexpr size_t kCacheLine = 64;
/// Less than this is merged before another core has woken.
constexpr size_t kBytesPerPart = size_t{512} << 10;

uintptr_t addressOf(const std::byte* data) { return reinterpret_cast<uintptr_t>(data); }

/// Where nothing was added, the original keeps its bits: they may belong to a field of another type.
template <class Number, class Word = Number>
void addAll(std::byte* __restrict to, const std::byte* __restrict from, size_t count) {
  auto* sums = reinterpret_cast<Word*>(to);
  const auto* terms = reinterpret_cast<const Word*>(from);
  for (size_t i = 0; i < count; ++i) {
    auto sum = static_cast<Number>(std::bit_cast<Number>(sums[i]) + std::bit_cast<Number>(terms[i]));
    sums[i] = terms[i] != 0 ? std::bit_cast<Word>(sum) : sums[i];
  }
}

auto adderFor(ir::Type type) {
  switch (type) {
    case ir::Type::F32: return addAll<float, uint32_t>;
    case ir::Type::F64: return addAll<double, uint64_t>;
    case ir::Type::I8: return addAll<uint8_t>;
    case ir::Type::I16: return addAll<uint16_t>;
    case ir::Type::I32: return addAll<uint32_t>;
    default: return addAll<uint64_t>;
  }
}

}  // namespace

PrivateCopy::PrivateCopy(const runtime::Buffer& original, ir::Type type)
    : original_(original),
      type_(type),
      memory_(runtime::allocate(original.bytes + kCacheLine)),
      data_(memory_.get() + addressOf(original.data) % kCacheLine) {
  runtime::fillMemory(data_, 0, original.bytes);
}

runtime::Argument PrivateCopy::inPlaceOf(runtime::Argument argument) const {
  argument.bits = addressOf(data_) + argument.offset();
  argument.buffer.data = data_;
  return argument;
}

void PrivateCopy::merge() const {
  auto parts = static_cast<unsigned>(std::clamp<size_t>(original_.bytes / kBytesPerPart, 1, runtime::workerCount()));
  runtime::runOnWorkers(parts, [&](unsigned part) { merge(part, parts); });
}

void PrivateCopy::merge(unsigned part, unsigned parts) const {
  size_t size = byteSize(type_), unaligned = std::min(-addressOf(data_) % size, original_.bytes);
  size_t count = (original_.bytes - unaligned) / size, begin = count * part / parts, end = count * (part + 1) / parts;
  size_t offset = unaligned + begin * size;
  adderFor(type_)(original_.data + offset, data_ + offset, end - begin);
}

}  // namespace unweave::cpu
