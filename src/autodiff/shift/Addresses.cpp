// The offsets of each access are bounded for every width that the block may have. Accesses whose ranges meet for any of
// them lie in one part.
#include "autodiff/shift/Addresses.h"

#include <algorithm>

#include "analysis/index/Guards.h"
#include "analysis/index/IndexExpr.h"
#include "ir/Builder.h"
#include "ir/Limits.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;

namespace {

/// Of a number that is never negative, and too small to wrap.
struct Range {
  int64_t low, high;
};

class Ranges {
 public:
  explicit Ranges(const Op& access) : guards_(analysis::guardsAround(access.parent())) {}

  /// Of an integer, or of the offset of a pointer into its array.
  std::optional<Range> of(const Value* value, int64_t width, unsigned depth = 0) const {
    constexpr unsigned kDeepest = 10;
    constexpr int64_t kLargest = 1 << 24;
    bool isWide = value->type() == Type::Ptr || (isInteger(value->type()) && bitWidth(value->type()) >= 32);
    std::optional<Range> range = isWide && depth < kDeepest ? unguarded(value, width, depth + 1) : std::nullopt;
    if (!range || range->low < 0 || range->high > kLargest) return std::nullopt;
    for (const analysis::Guard& guard : guards_) {
      if (guard.value != value || !guard.isUpper) continue;
      if (auto limit = of(guard.limit, width, depth + 1))
        range->high = std::min(range->high, limit->high - guard.isStrict);
    }
    return range;
  }

 private:
  std::optional<Range> unguarded(const Value* value, int64_t width, unsigned depth) const {
    if (value->isConstant()) return Range{value->asInteger(), value->asInteger()};
    Op* op = value->definer();
    if (!op) return std::nullopt;
    auto operand = [&](const Value* other) { return of(other, width, depth); };
    if (op->is(Shared)) return Range{0, 0};
    if (op->is(ThreadIdx) && op->attributes.axis == 0) return Range{0, width - 1};
    if (op->is(BlockDim) && op->attributes.axis == 0) return Range{width, width};
    if (op->is(ZExt) || op->is(SExt)) return operand(op->operand(0));
    if (op->is(Loop)) {
      Carried carried{*op, value->index()};
      auto halving = analysis::divisionOf(carried.next());
      bool shrinks = halving && halving->dividend == carried.argument() && isPositive(halving->divisor);
      std::optional<Range> first = shrinks ? operand(carried.initial()) : std::nullopt;
      return first ? std::optional(Range{0, first->high}) : std::nullopt;
    }
    if (auto division = analysis::divisionOf(value)) {
      std::optional<Range> x = isPositive(division->divisor) ? operand(division->dividend) : std::nullopt;
      if (!x) return std::nullopt;
      int64_t by = division->divisor->asInteger();
      return division->isRemainder ? Range{0, std::min(x->high, by - 1)} : Range{x->low / by, x->high / by};
    }
    if (!op->is(Add) && !op->is(Mul) && !op->is(PtrAdd)) return std::nullopt;
    std::optional<Range> x = operand(op->operand(0)), y = operand(op->operand(1));
    int64_t scale = op->is(PtrAdd) ? op->attributes.scale : 1;
    if (!x || !y || scale < 0 || scale > INT32_MAX) return std::nullopt;
    if (op->is(Mul)) return Range{x->low * y->low, x->high * y->high};
    return Range{x->low + scale * y->low, x->high + scale * y->high};
  }

  static bool isPositive(const Value* value) { return value->isConstant() && value->asInteger() > 0; }

  std::vector<analysis::Guard> guards_;
};

}  // namespace

Addresses::Addresses(const Op& launch) : pointsTo_(launch.function()) {
  for (const Op* array : collect(launch.region(), Shared))
    findParts(launch, collect(launch.region(), [&](const Op& op) {
                return op.isAccess() && of(op.operand(0)).contains(array->result());
              }));
}

void Addresses::findParts(const Op& launch, const std::vector<Op*>& accesses) {
  std::vector<Ranges> ranges;
  std::vector<const Op*> parts(accesses.begin(), accesses.end());
  for (const Op* access : accesses) {
    if (!of(access->operand(0)).single()) return;
    ranges.emplace_back(*access);
  }
  const Value* fixed = launch.operand(launch_operand::Block);
  int64_t least = fixed->isConstant() ? std::max<int64_t>(fixed->asInteger(), 1) : 1;
  for (int64_t width = fixed->isConstant() ? least : kMostThreadsInBlock; width >= least; --width) {
    std::vector<std::tuple<int64_t, int64_t, size_t>> spans;
    for (size_t i = 0; i < accesses.size(); ++i) {
      std::optional<Range> range = ranges[i].of(accesses[i]->operand(0), width);
      if (!range) return;
      // The guards may rule the access out for this width.
      if (range->low <= range->high)
        spans.emplace_back(range->low, range->high + byteSize(accessedType(*accesses[i])), i);
    }
    std::ranges::sort(spans);
    int64_t reached = 0;
    const Op* part = nullptr;
    for (auto [begin, end, i] : spans) {
      if (begin >= reached) part = parts[i];
      if (const Op* own = parts[i]; own != part) std::ranges::replace(parts, own, part);
      reached = std::max(reached, end);
    }
    if (std::ranges::adjacent_find(parts, std::not_equal_to()) == parts.end()) return;
  }
  for (size_t i = 0; i < accesses.size(); ++i) parts_[accesses[i]] = parts[i];
}

bool Addresses::mayOverlap(const Op& a, const Op& b) const {
  auto first = parts_.find(&a), second = parts_.find(&b);
  if (first != parts_.end() && second != parts_.end() && first->second != second->second) return false;
  return pointsTo_.mayOverlap(a, b);
}

}  // namespace unweave::autodiff
