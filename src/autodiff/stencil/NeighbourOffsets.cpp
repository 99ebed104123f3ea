// An address is a sum of coordinate * stride, and a rest. Dividing the rest by the strides, coarsest first, gives the
// offset:
//
//   8 * ((y - 1) * w + x + 2) + 4   =   8w * y + 8 * x + (-8w + 20)   =   8w * (y - 1) + 8 * (x + 2) + 4
#include "autodiff/stencil/NeighbourOffsets.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace unweave::autodiff::stencil {

using namespace ir;

namespace {

struct Stride {
  unsigned axis;
  IndexExpr bytes;
  IndexExpr::Monomial leading;
  double factor;  ///< Of the leading monomial.
};

/// Coarsest first.
std::vector<Stride> stridesOf(const IndexExpr& address, size_t axes) {
  std::vector<Stride> strides;
  for (unsigned axis = 0; axis < axes; ++axis) {
    IndexExpr bytes = address.slope(axis);
    if (bytes.terms().empty()) continue;
    auto [leading, factor] =
        *std::ranges::max_element(bytes.terms(), {}, [](const auto& term) { return term.first.size(); });
    strides.push_back({axis, std::move(bytes), leading, static_cast<double>(factor)});
  }
  std::ranges::sort(strides, std::greater{},
                    [](const Stride& s) { return std::tuple(s.leading.size(), std::abs(s.factor), s.axis); });
  return strides;
}

Offset offsetOf(IndexExpr address, size_t axes) {
  Offset offset(axes);
  std::vector<Stride> strides = stridesOf(address, axes);
  for (auto stride = strides.begin(); stride != strides.end(); ++stride) {
    double steps = static_cast<double>(address.factorOf(stride->leading)) / stride->factor;
    // What is left is a finer step, which may be negative, or else a field, which is not.
    bool hasFiner = std::ranges::count(stride + 1, strides.end(), stride->leading, &Stride::leading) != 0;
    steps = hasFiner ? std::floor(steps + 0.5) : stride->factor < 0 ? std::ceil(steps) : std::floor(steps);
    offset[stride->axis] = static_cast<int64_t>(std::clamp<double>(steps, -kLargestCoordinate, kLargestCoordinate));
    address = address - stride->bytes * offset[stride->axis];
  }
  return offset;
}

}  // namespace

std::optional<std::vector<Offset>> guessOffsets(const std::vector<Op*>& additions, const Values& thread) {
  Indices indices({.wrapping = Indices::Wrapping::Ignored, .first = thread});
  std::vector<Offset> offsets;
  offsets.reserve(additions.size());
  for (const Op* addition : additions) offsets.push_back(offsetOf(indices.of(addition->operand(0)), thread.size()));
  std::set<Offset> distinct(offsets.begin(), offsets.end());
  if (distinct.size() < 2) return std::nullopt;

  bool isCentred = distinct.contains(Offset(thread.size()));
  for (size_t axis = 0; axis < thread.size(); ++axis) {
    auto [least, most] = std::ranges::minmax(offsets, {}, [&](const Offset& offset) { return offset[axis]; });
    if (most[axis] - least[axis] > 2 * kWidestBorder) return std::nullopt;
    for (Offset& offset : offsets) offset[axis] -= isCentred ? 0 : (least[axis] + most[axis]) / 2;
  }
  return offsets;
}

}  // namespace unweave::autodiff::stencil
