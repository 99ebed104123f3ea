#include "autodiff/bits/Offsets.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analysis/control/Loops.h"
#include "analysis/control/Moves.h"

namespace unweave::autodiff {

using namespace ir;
using enum Opcode;
using analysis::IndexExpr, analysis::Indices;

namespace {

/// Shared subexpressions could otherwise make the search exponentially long.
constexpr unsigned kMostSteps = 256;

bool isModest(int64_t number) { return number > INT32_MIN && number <= INT32_MAX; }

/// An index that counts down, or begins below zero as in `a[i - 1]`, tells only which field of its array is meant.
Offset firstElementOf(const Start& start) {
  const auto& [array, element] = start;
  bool beginsBelow = element.stride != 0 && element.sizes == array.sizes && element.bytes < array.bytes;
  if (!element.runsBackward && !beginsBelow) return element;
  Offset first = array;
  IndexExpr distance = element.sizes - array.sizes;
  for (const auto& [sizes, factor] : distance.terms()) first.stride = std::gcd(first.stride, factor);
  first.bytes += ((element.bytes - array.bytes) % first.stride + first.stride) % first.stride;
  return first;
}

}  // namespace

Offsets::Offsets()
    : affine_({.wrapping = Indices::Wrapping::Ignored,
               .isClosed = std::bind_front(&Offsets::isSize, this),
               .isSize = std::bind_front(&Offsets::isSize, this)}),
      expanded_({.wrapping = Indices::Wrapping::Ignored}) {}

std::vector<Start> Offsets::of(const Value* pointer) {
  budget_ = kMostSteps;
  std::vector<Start> starts;
  std::set<const Value*> path;
  if (!follow(pointer, starts, path) || budget_ == 0) return {};
  for (Start& start : starts) {
    start.array.stride = start.element.stride;
    start.element = firstElementOf(start);
  }
  return starts;
}

bool Offsets::follow(const Value* pointer, std::vector<Start>& starts, std::set<const Value*>& path) {
  if (pointer->isLiteral() || path.contains(pointer)) return true;
  Op* op = pointer->definer();
  if (!op || op->has(trait::Allocates) || (op->is(IntToPtr) && isSize(pointer))) {
    Offset& offset = starts.emplace_back().element;
    if (op && op->is(IntToPtr)) offset.sizes = expanded_.of(op->result());
    starts.back().array = offset;
    return true;
  }
  Values sources;
  if (op->is(PtrAdd) || op->is(Restrict)) sources.push_back(op->operand(0));
  for (auto [from, to] : analysis::movesOf(*op))
    if (to == pointer) sources.push_back(from);
  if (sources.empty() || budget_ == 0) return false;
  --budget_;

  size_t first = starts.size();
  path.insert(pointer);
  bool isKnown = std::ranges::all_of(sources, [&](const Value* source) { return follow(source, starts, path); });
  path.erase(pointer);
  for (Start& start : std::span(starts).subspan(first)) {
    if (op->is(Loop)) start.element.stride = 1;
    if (!op->is(PtrAdd)) continue;
    if (start.element.stride == 0) start.array = start.element;
    add(start.element, op->operand(1), {op->attributes.scale});
  }
  return isKnown;
}

void Offsets::add(Offset& offset, Value* index, const analysis::Term& scale) {
  for (analysis::Term term : affine_.termsOf(affine_.of(index))) {
    if (!isModest(term.factor) || !isModest(scale.factor)) budget_ = 0;
    if (budget_ == 0) return;
    --budget_;
    term.factor *= scale.factor;
    term.sizes.insert(term.sizes.end(), scale.sizes.begin(), scale.sizes.end());
    if (!term.digit) {
      IndexExpr bytes = term.factor;
      for (Value* size : term.sizes) bytes = bytes * expanded_.of(size);
      if (!std::ranges::all_of(std::views::values(bytes.terms()), isModest)) budget_ = 0;
      if (budget_ != 0) offset.bytes += bytes.factorOf({});
      offset.sizes = offset.sizes + bytes - bytes.factorOf({});
      continue;
    }
    offset.stride = std::gcd(offset.stride, term.factor);
    offset.runsBackward |= term.factor < 0;
    std::optional<analysis::Induction> counter = analysis::inductionOf(term.digit.value);
    if (counter && (!counter->step->isLiteral() || (counter->step->asInteger() > 0) == (counter->scale > 0)))
      add(offset, counter->carried.initial(), term);
  }
}

bool Offsets::isSize(const Value* value) {
  const Op* op = value->op();
  if (!op) return value->isLiteral() || !value->region()->parentOp();
  if (auto found = sizes_.find(value); found != sizes_.end()) return found->second;
  Values inputs = op->has(trait::Allocates) ? Values{} : op->operands();
  if (op->is(If))
    for (const auto& side : op->regions()) inputs.push_back(side->yield().operand(value->index()));
  bool isSteady = op->isPure() ? !op->is(ThreadIdx) && !op->is(BlockIdx)
                               : (op->is(If) || op->is(Load) || op->has(trait::Allocates)) && !op->is(Local) &&
                                     analysis::loopDepth(*op) == 0;
  return sizes_[value] = isSteady && std::ranges::all_of(inputs, [&](const Value* input) { return isSize(input); });
}

}  // namespace unweave::autodiff
