#include "autodiff/shift/Lanes.h"

#include <algorithm>
#include <bit>

#include "analysis/control/Groups.h"
#include "analysis/control/Slice.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::Grouping;
using enum Opcode;

namespace {

unsigned constantOr(const Value* value, unsigned otherwise) { return value->isConstant() ? value->bits() : otherwise; }

/// Nothing for the whole block.
std::optional<Grouping> groupOf(const Op& exchange) {
  if (exchange.info().shape == Shape::Shuffle) {
    unsigned width = constantOr(exchange.operand(3), kWarpSize), distance = constantOr(exchange.operand(2), kWarpSize);
    // A butterfly may read from the segments before its own.
    return Grouping{exchange.is(ShuffleXor) ? std::bit_ceil(std::min<unsigned>(distance, kWarpSize - 1) + 1) : width,
                    1};
  }
  if (!analysis::isGroupOp(exchange) || !exchange.operand(0)->isConstant()) return std::nullopt;
  Grouping group{constantOr(exchange.operand(0), 1), constantOr(exchange.operand(1), 1)};
  auto block = analysis::fixedBlockOf(*analysis::launchAround(exchange));
  return block && group.size == (*block)[0] * (*block)[1] * (*block)[2] ? std::nullopt : std::optional(group);
}

/// Whether the threads that one operation connects all lie in one group of another.
bool liesWithin(const Op& inner, const Op& outer) {
  std::optional<Grouping> small = groupOf(inner), large = groupOf(outer);
  if (!large || !small) return !large;
  return small->span() != 0 && small->step % large->step == 0 && large->span() % small->span() == 0;
}

}  // namespace

bool Lanes::agreeOn(Value* value, const Op& exchange) const {
  // A whole group reaches a reduction together.
  auto keepsTogether = [&](const Op& control) {
    return std::any_of(control.region().begin(), control.region().end(),
                       [&](const Op& op) { return analysis::isGroupOp(op) && liesWithin(exchange, op); });
  };
  bool agree = true;
  analysis::closureOf({value}, [&](Value* part) -> Values {
    if (!kernel_.defines(part) || (isUniform(part) && !ownSlopes_.contains(part))) return {};
    if (const Op* reduction = maxima_.reductionOf(part, true); reduction && liesWithin(exchange, *reduction)) return {};
    if (Value* original = maxima_.originalOf(part)) return {original};
    Op& op = *part->definer();
    Values sources = analysis::sourcesOf(part);
    if (op.is(If) || op.is(Loop)) {
      if (keepsTogether(op) || (op.is(If) && std::ranges::any_of(sources, &Value::isUndefined))) return sources;
      sources.push_back(op.operand(0));
      if (op.is(Loop)) sources.push_back(op.region().yield().operand(0));
      return sources;
    }
    if (op.is(ShuffleIndex) && !op.hasFlag(flag::Transposed) && op.operand(3)->isConstant() && liesWithin(exchange, op))
      return {op.operand(0), op.operand(2)};
    agree &= (op.isPure() && !op.is(ThreadIdx)) || op.is(Shared) || op.is(Load);
    return agree ? sources : Values{};
  });
  return agree;
}

}  // namespace unweave::autodiff
