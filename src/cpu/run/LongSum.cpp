#include "cpu/run/LongSum.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

namespace unweave::cpu {
namespace {

/// A buffer of bytes may begin anywhere, and its floats are aligned all the same.
size_t paddingOf(const runtime::Buffer& buffer) {
  return std::min(-reinterpret_cast<uintptr_t>(buffer.data) % sizeof(float), buffer.bytes);
}

}  // namespace

LongSum::LongSum(const runtime::Buffer& floats, bool isShared)
    : floats_(reinterpret_cast<float*>(floats.data + paddingOf(floats))),
      count_((floats.bytes - paddingOf(floats)) / sizeof(float)),
      isShared_(isShared),
      lines_((count_ + kLine - 1) / kLine),
      chosen_(lines_.size()) {
  memory_ = runtime::allocate(lines_.size() * sizeof(Line));
  // A drain cannot throw, since the generated code calls it.
  opened_.reserve(lines_.size());
  if (!isShared) return;
  // Workers must not race to open a line.
  runtime::fillMemory(memory_.get(), 0, lines_.size() * sizeof(Line));
  for (size_t number = 0; number < lines_.size(); ++number) open(number);
}

LongSum::Line& LongSum::open(size_t number) {
  lines_[number] = reinterpret_cast<Line*>(memory_.get()) + opened_.size();
  opened_.push_back(number);
  return *lines_[number];
}

void LongSum::drain(uint64_t address, uint64_t count) {
  if (address % sizeof(float) != 0) return;
  int64_t first = static_cast<int64_t>(address - reinterpret_cast<uintptr_t>(floats_)) / int64_t{sizeof(float)};
  size_t begin = std::max<int64_t>(first, 0);
  size_t end = std::clamp<int64_t>(first + static_cast<int64_t>(count), 0, static_cast<int64_t>(count_));
  while (begin < end) {
    size_t stop = std::min(end, (begin / kLine + 1) * kLine);
    if (isShared_ || choose(begin, stop)) drainLine(begin, stop);
    begin = stop;
  }
}

bool LongSum::choose(size_t begin, size_t end) {
  unsigned bits = ((1U << (end - begin)) - 1) << begin % kLine;
  uint16_t& chosen = chosen_[begin / kLine];
  return (std::exchange(chosen, chosen | bits) & bits) != 0;
}

void LongSum::drainLine(size_t begin, size_t end) {
  size_t number = begin / kLine;
  if (!lines_[number]) open(number).fill(0);
  double* total = &(*lines_[number])[begin % kLine];
  std::span floats(floats_ + begin, end - begin);
  if (isShared_)
    for (float& latest : floats) std::atomic_ref(*total++) += std::atomic_ref(latest).exchange(0);
  else
    for (float& latest : floats) *total++ += std::exchange(latest, 0.0F);
}

void LongSum::restore() const {
  if (!isShared_) return restore(0, opened_.size());
  runtime::inSlices(opened_.size() * sizeof(Line),
                    [&](size_t begin, size_t bytes) { restore(begin / sizeof(Line), (begin + bytes) / sizeof(Line)); });
}

void LongSum::restore(size_t begin, size_t end) const {
  const auto* lines = reinterpret_cast<const Line*>(memory_.get());
  for (size_t place = begin; place < end; ++place) {
    size_t first = opened_[place] * kLine, count = std::min(kLine, count_ - first);
    for (size_t i = 0; i < count; ++i) floats_[first + i] = static_cast<float>(floats_[first + i] + lines[place][i]);
  }
}

}  // namespace unweave::cpu
