// The residuals follow a header, whose first byte says on the CPU whether they were filled. On a GPU they are whenever
// the size is right, so nobody has to wait for that byte.
#include "api/frameworks/PackedResiduals.h"

#include <algorithm>

#include "driver/arguments/Buffers.h"

namespace unweave::frameworks {

using namespace driver;

namespace {

/// A line of the cache, and the size of the header.
constexpr size_t Alignment = 64;
constexpr uint64_t LargestDefaultBudget = uint64_t{1} << 30, AmpleBudget = uint64_t{1} << 62;

size_t padded(size_t bytes) { return (bytes + Alignment - 1) / Alignment * Alignment; }

size_t totalOf(const std::vector<size_t>& sizes) {
  size_t total = 0;
  for (size_t bytes : sizes) total += padded(bytes);
  return total == 0 ? 0 : Alignment + total;
}

/// A graph may hold many calls, and one that is run again must keep as much as before. So this never changes.
uint64_t defaultBudget() {
  static const uint64_t budget =
      std::min(LargestDefaultBudget, runtime::host()->freeMemory() / autodiff::kDefaultShareOfMemory + 1);
  return budget;
}

std::optional<Residuals> placesIn(const Array& array, const ReversePrograms& programs, const Call& call) {
  std::vector<size_t> sizes = measureResiduals(programs, call.arguments(), AmpleBudget, call.device());
  if (totalOf(sizes) != array.bytes()) return std::nullopt;
  Residuals places;
  for (std::byte* next = bytesOf(array) + Alignment; size_t bytes : sizes) {
    places.push_back({bytes == 0 ? nullptr : next, bytes});
    next += padded(bytes);
  }
  return places;
}

}  // namespace

size_t bytesToPack(const ReversePrograms& programs, const Call& call, std::optional<int64_t> budget) {
  return totalOf(predictResiduals(programs, call, budget ? std::max<int64_t>(*budget, 1) : defaultBudget()));
}

std::optional<Residuals> packResiduals(const ReversePrograms& programs, const Call& call, const Array& array) {
  bool isSafe = mayKeep(programs, call.specialization(), call.arguments(), call.backend(), call.device());
  std::optional<Residuals> places = isSafe ? placesIn(array, programs, call) : std::nullopt;
  if (call.device().isHost()) *bytesOf(array) = std::byte{places.has_value()};
  return places;
}

Residuals unpackResiduals(const ReversePrograms& programs, const Call& call, const Array& array) {
  bool mayBeFilled = !call.device().isHost() || *bytesOf(array) != std::byte{0};
  std::optional<Residuals> places = mayBeFilled ? placesIn(array, programs, call) : std::nullopt;
  return places.value_or(Residuals(programs.residuals.size()));
}

}  // namespace unweave::frameworks
