#include "tools/gradcheck/Trial.h"

#include "tools/gradcheck/Precision.h"

namespace unweave::tools::gradcheck {

using namespace driver;

Trial::Trial(const FlatFunction& reference, uint64_t seed)
    : reference(reference),
      random(seed),
      point(reference.inputs().contentsOf(reference.call())),
      values(reference.values(point)),
      direction(reference.inputs().typicalSizes(point)) {
  for (size_t i = 0; i < point.size(); ++i) {
    double size = direction[i] == 0 ? 1 : std::max(std::fabs(point[i]), direction[i] / 8);
    direction[i] = std::isfinite(point[i]) ? size * randomWeight(random) : 0;
  }
  reference.inputs().round(direction);
  cotangent = drawCotangent();
  gradient = reference.gradient(point, cotangent);
}

Numbers Trial::along(const Variable& input) const {
  Numbers part(direction.size());
  std::ranges::copy(input.in(direction), input.in(part).begin());
  return part;
}

Numbers Trial::drawCotangent() {
  Numbers drawn(values.size());
  for (size_t i = 0; i < values.size(); ++i) drawn[i] = std::isfinite(values[i]) ? randomWeight(random) : 0;
  reference.outputs().round(drawn);
  return drawn;
}

Numbers Trial::jitteredPoint(ir::Type precision, unsigned number) const {
  constexpr double Units = 8;
  double step = (number % 2 == 0 ? Units : -Units) * precisionOf(precision).epsilon;
  Random signs(number / 2);
  Numbers moved = point;
  for (size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction[i] * randomWeight(signs);
  return moved;
}

}  // namespace unweave::tools::gradcheck
