// A term is linear in the adjoints that it is made from. Following its sums and its products by factors backwards
// leads to values that several additions share, and those are the ones to stage:
//
//   atomic_add d[t],     (g * w0) * x[t]                 g at t:  {0: w0, x}  {1: w1, x}
//   atomic_add d[t + 1], (g * w1) * x[t + 1] + h   =>    h at t + 1:  {0}
//
// Stopping anywhere is right. At worst each term is staged as it is.
#include "autodiff/tiles/Stages.h"

#include <algorithm>

namespace unweave::autodiff::tiles {

using namespace ir;
using analysis::TileAccess;
using enum Opcode;

namespace {

/// For each addition. Shared subexpressions could otherwise make a term exponentially long.
constexpr unsigned kMostSteps = 96;
constexpr int kLargestMultiple = 16;

/// A value is the sum of its parts.
struct Part {
  Value* adjoint;
  int multiple = 1;
  std::optional<Factors::Id> factor;
};

class Splitter {
 public:
  explicit Splitter(Factors& factors) : factors_(factors) {}

  void count(const TileAccess& addition) {
    std::unordered_set<const Value*> seen;
    Values pending{addition.op->operand(1)};
    for (size_t i = 0; i < pending.size() && i < kMostSteps; ++i) {
      if (!seen.insert(pending[i]).second) continue;
      ++additions_[pending[i]];
      for (const Part& part : partsOf(pending[i], addition)) pending.push_back(part.adjoint);
    }
  }

  /// Call it once all additions are counted. The distances are left at 0.
  std::vector<std::pair<Value*, Tap>> split(const TileAccess& addition) {
    steps_ = 0;
    return split(addition.op->operand(1), {0, 1, {}}, addition);
  }

 private:
  /// None if it cannot be taken apart. The sums of the user's program stay whole, and `chain` puts a partial second.
  std::vector<Part> partsOf(const Value* value, const TileAccess& addition) {
    const Op* op = value->op();
    if (!op || op->operands().empty() || !op->isPure()) return {};
    Value *x = op->operand(0), *last = op->operands().back();
    bool isSum = op->hasFlag(flag::PartialSum);
    if (op->is(FNeg)) return {{x, -1}};
    if (op->is(FAdd) && x == last) return {{x, 2}};
    if (op->is(FAdd) && isSum) return {{x}, {last}};
    bool isScaled = (op->is(FMul) || (op->is(Fma) && isSum)) && op->operand(1)->isConstant();
    auto factor = isScaled || op->is(ZeroWinsMul) ? factors_.of(op->operand(1), addition) : std::nullopt;
    if (!factor) return {};
    return op->is(Fma) ? std::vector<Part>{{x, 1, factor}, {last}} : std::vector<Part>{{x, 1, factor}};
  }

  /// `tap` says what becomes of the value. It stays whole unless more additions share something in it.
  std::vector<std::pair<Value*, Tap>> split(Value* value, const Tap& tap, const TileAccess& addition) {
    std::vector<std::pair<Value*, Tap>> found;
    if (++steps_ > kMostSteps || std::abs(tap.multiple) >= kLargestMultiple) return {{value, tap}};
    for (const Part& part : partsOf(value, addition)) {
      Tap inner = tap;
      inner.multiple *= part.multiple;
      if (part.factor) inner.factors.insert(inner.factors.begin(), *part.factor);
      std::ranges::move(split(part.adjoint, inner, addition), std::back_inserter(found));
    }
    auto isSharedMore = [&](const auto& leaf) { return additions_[leaf.first] > additions_[value]; };
    if (std::ranges::none_of(found, isSharedMore)) return {{value, tap}};
    return found;
  }

  Factors& factors_;
  std::unordered_map<const Value*, unsigned> additions_;  ///< How many have each value in their terms.
  unsigned steps_ = 0;
};

/// One stage for each adjoint, in each region and with each way of indexing.
std::vector<Stage> separateStages(const analysis::TileAccesses& additions, Factors& factors) {
  Splitter splitter(factors);
  for (const TileAccess* addition : additions) splitter.count(*addition);
  std::vector<Stage> stages;
  for (const TileAccess* addition : additions) {
    for (auto& [adjoint, tap] : splitter.split(*addition)) {
      auto stage = std::ranges::find_if(stages, [&](const Stage& other) {
        const Stage::Source& source = other.sources[0];
        return source.adjoint == adjoint && &source.point->op->parent() == &addition->op->parent() &&
               (addition->index - source.point->index).asConstant();
      });
      if (stage == stages.end()) stage = stages.insert(stage, {{}, {{adjoint, addition}}});
      const TileAccess*& point = stage->sources[0].point;
      tap.distance = *(addition->index - point->index).asConstant();
      stage->taps.push_back(tap);
      if (tap.distance >= 0) continue;
      for (Tap& other : stage->taps) other.distance -= tap.distance;
      point = addition;
    }
  }
  for (Stage& stage : stages) {
    int multiple = stage.taps[0].multiple;
    if (std::ranges::count(stage.taps, multiple, &Tap::multiple) == std::ssize(stage.taps)) {
      stage.sources[0].multiple = multiple;
      for (Tap& tap : stage.taps) tap.multiple = 1;
    }
    std::ranges::sort(stage.taps);
    std::tie(stage.least, stage.greatest) = stage.sources[0].point->range();
  }
  return stages;
}

}  // namespace

std::vector<Stage> stagesOf(const analysis::TileAccesses& additions, int64_t step, Factors& factors) {
  std::vector<Stage> stages;
  for (Stage& single : separateStages(additions, factors)) {
    analysis::Cells points;
    single.sources[0].point->addTo(points);
    auto overlaps = [&](const Stage::Source& source) { return source.point->mayTouch(points); };
    auto stage = std::ranges::find_if(stages, [&](const Stage& other) {
      return other.taps == single.taps && (other.least - single.least) % step == 0 &&
             std::ranges::none_of(other.sources, overlaps);
    });
    if (stage == stages.end()) {
      stages.push_back(std::move(single));
      continue;
    }
    stage->sources.push_back(single.sources[0]);
    stage->least = std::min(stage->least, single.least);
    stage->greatest = std::max(stage->greatest, single.greatest);
  }
  return stages;
}

}  // namespace unweave::autodiff::tiles
