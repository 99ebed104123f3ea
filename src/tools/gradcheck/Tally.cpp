#include "tools/gradcheck/Tally.h"

#include <algorithm>
#include <cmath>

namespace unweave::tools::gradcheck {
namespace {

constexpr size_t MostKept = 5;

double sizeOf(const Mismatch& mismatch) {
  double size = std::fabs(mismatch.got - mismatch.expected);
  return std::isnan(size) ? INFINITY : size;
}

}  // namespace

void countError(Comparison& comparison, double got, double expected, const std::function<std::string()>& element) {
  ++comparison.errors;
  std::vector<Mismatch>& worst = comparison.worst;
  auto place = std::ranges::upper_bound(worst, sizeOf({"", got, expected}), std::greater(), sizeOf);
  if (place == worst.end() && worst.size() == MostKept) return;
  worst.insert(place, {element(), got, expected});
  if (worst.size() > MostKept) worst.pop_back();
}

}  // namespace unweave::tools::gradcheck
