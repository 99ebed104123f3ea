#include "analysis/block/Tiles.h"

#include <algorithm>
#include <numeric>

#include "analysis/control/Nesting.h"
#include "analysis/control/Slice.h"

namespace unweave::analysis {

using namespace ir;

namespace {

/// Of a kernel. Further accesses are not enumerated.
constexpr size_t kMostTouches = size_t{1} << 21;

/// Whether two divisions of one number round the same way, so that their results give it back.
bool roundAlike(const Value* quotient, const Value* remainder) {
  return (quotient->definedBy(Opcode::SDiv) != nullptr) == (remainder->definedBy(Opcode::SRem) != nullptr);
}

}  // namespace

Cells Cells::all() {
  Cells cells;
  cells.bits_.set();
  return cells;
}

bool TileAccess::mayTouch(const Cells& cells) const {
  if (!isPlaced()) return !cells.isEmpty();
  return std::ranges::any_of(touches, [&](Touch touch) { return cells.contains(touch.cell); });
}

void TileAccess::addTo(Cells& cells) const {
  if (!isPlaced()) cells = Cells::all();
  for (Touch touch : touches) cells.insert(touch.cell);
}

void TileAccess::addCertainTo(Cells& cells) const {
  for (Touch touch : touches)
    if (isPlaced() && touch.isCertain) cells.insert(touch.cell);
}

std::pair<int32_t, int32_t> TileAccess::range() const {
  auto [least, greatest] = std::ranges::minmax(touches, {}, &Touch::cell);
  return {least.cell, greatest.cell};
}

int64_t TileAccess::step() const {
  int64_t common = 0;
  for (const auto& [atoms, factor] : index.terms())
    if (!atoms.empty()) common = std::gcd(common, factor);
  return common;
}

bool TileAccess::isConsecutive(int64_t step) const {
  size_t pairs = 0;
  for (size_t i = 1; i < touches.size(); ++i) pairs += touches[i].cell - touches[i - 1].cell == step;
  return 2 * pairs >= touches.size();
}

Cells repeatedCells(const TileAccesses& accesses) {
  Cells seen, repeated;
  for (const TileAccess* access : accesses) {
    if (!access->isPlaced()) return Cells::all();
    for (Touch touch : access->touches) {
      if (access->mayRepeat || seen.contains(touch.cell)) repeated.insert(touch.cell);
      seen.insert(touch.cell);
    }
  }
  return repeated;
}

Cells contestedCells(const TileAccesses& accesses) {
  std::vector<uint16_t> owners(Cells::kEnd - Cells::kFirst);
  Cells seen, contested;
  for (const TileAccess* access : accesses) {
    for (Touch touch : access->touches) {
      uint16_t& owner = owners[touch.cell - Cells::kFirst];
      if (seen.contains(touch.cell) && owner != touch.thread) contested.insert(touch.cell);
      seen.insert(touch.cell);
      owner = touch.thread;
    }
  }
  return contested;
}

std::optional<int64_t> Tile::cells() const {
  const Value* bytes = array->op()->operand(0);
  return bytes->isConstant() ? std::optional(bytes->asInteger() / cellBytes) : std::nullopt;
}

Tiles::Tiles(const Function& kernel) : kernel(kernel), pointsTo(kernel), uniformity(kernel), stretches(kernel) {
  auto isDivergent = [&](const Op& op) { return isBlockBarrier(op) && !uniformity.isReachedUniformly(op); };
  if (kernel.blockShape && collect(kernel.body(), isDivergent).empty()) values_.emplace(kernel, stretches);
}

std::vector<Tile> Tiles::enumerate(flag::Set flags) {
  std::vector<Tile> tiles;
  if (!values_) return tiles;
  std::vector<Op*> users = collect(kernel.body(), [](const Op& op) { return op.has(trait::Reads | trait::Writes); });
  for (const Op* array : collect(kernel.body(), Opcode::Shared)) {
    Tile tile{array->result(), 0};
    bool isRegular = true, isWanted = flags == 0;
    for (Op* op : users) {
      auto reaches = [&](const MemoryEffect& effect) {
        return pointsTo.of(effect.pointer).isUnknown || pointsTo.of(effect.pointer).contains(tile.array);
      };
      if (std::ranges::none_of(memoryEffectsOf(*op), reaches)) continue;
      isRegular = op->isAccess() && !op->hasFlag(flag::Volatile) && pointsTo.of(op->operand(0)).single() &&
                  (tile.cellBytes == 0 || tile.cellBytes == byteSize(accessedType(*op)));
      if (!isRegular) break;
      tile.cellBytes = byteSize(accessedType(*op));
      tile.accesses.push_back({op, stretches.of(*op)});
      isWanted |= op->hasFlag(flags);
    }
    if (!isRegular || !isWanted || tile.accesses.empty()) continue;
    for (TileAccess& access : tile.accesses) {
      std::optional<IndexExpr> offset = offsetOf(*access.op);
      std::optional<IndexExpr> index = offset ? dividedBy(*offset, tile.cellBytes) : std::nullopt;
      access.index = index.value_or(0);
      access.isEnumerated = index && addTouches(access);
      if (!access.isEnumerated) access.touches.clear();
    }
    tiles.push_back(std::move(tile));
  }
  return tiles;
}

std::optional<IndexExpr> Tiles::offsetOf(const Op& access) {
  Value* array = pointsTo.of(access.operand(0)).single();
  if (!array || !isShared(array) || indices.baseOf(access.operand(0)) != array) return std::nullopt;
  IndexExpr address = indices.of(access.operand(0));
  return rejoined(address - indices.of(array));
}

IndexExpr Tiles::rejoined(IndexExpr expr) {
  for (unsigned low : expr.atoms()) {
    const Value* remainder = indices.atom(low).value;
    auto rest = divisionOf(remainder);
    if (!rest || !rest->isRemainder || !rest->divisor->isConstant() || bitWidth(remainder->type()) < 32) continue;
    for (unsigned high : expr.atoms()) {
      const Value* quotient = indices.atom(high).value;
      auto whole = divisionOf(quotient);
      if (!whole || whole->isRemainder || whole->dividend != rest->dividend || whole->divisor != rest->divisor)
        continue;
      int64_t factor = expr.factorOf({low}), divisor = rest->divisor->asInteger();
      IndexExpr parts = (IndexExpr({high}, divisor) + IndexExpr::atom(low)) * factor;
      if (factor == 0 || expr.factorOf({high}) != parts.factorOf({high}) || !roundAlike(quotient, remainder)) continue;
      return rejoined(expr - parts + indices.of(rest->dividend) * factor);
    }
  }
  return expr;
}

/// An index equals its expression modulo 2^32, so it is the same small number wherever it lies inside the array.
bool Tiles::addTouches(TileAccess& access) {
  const std::vector<BlockValues::Visit>& visits = values_->visitsOf(access.op->parent());
  if (touches_ + visits.size() * values_->threads() > kMostTouches) return false;
  touches_ += visits.size() * values_->threads();
  auto isShift = [&](unsigned atom) {
    const Value* value = indices.atom(atom).value;
    return (value->isLiteral() || stretches.isCut(*value->region())) && uniformity.isUniform(value);
  };
  for (const auto& [atoms, factor] : access.index.terms())
    if (!atoms.empty() && std::ranges::all_of(atoms, isShift)) access.shift = access.shift + IndexExpr(atoms, factor);

  IndexExpr own = access.index - access.shift;
  for (const BlockValues::Visit& visit : visits) {
    access.mayRepeat |= visit.mayRepeat;
    size_t first = access.touches.size();
    for (unsigned thread = 0; thread < values_->threads(); ++thread)
      if (const auto& isPresent = (*visit.isPresent)[thread]; isPresent != Bits{0})
        access.touches.push_back({0, static_cast<uint16_t>(thread), isPresent.has_value()});
    std::span touches = std::span(access.touches).subspan(first);
    std::vector<Bits> sums(touches.size()), products;
    for (const auto& [atoms, factor] : own.terms()) {
      products.assign(touches.size(), factor);
      for (unsigned atom : atoms) {
        const Value* value = indices.atom(atom).value;
        const BlockValues::Column& column = values_->of(value, *visit.frame);
        for (size_t i = 0; i < touches.size(); ++i) {
          if (!column[touches[i].thread]) return false;
          products[i] *= asSigned(*column[touches[i].thread], value->type());
        }
      }
      std::ranges::transform(sums, products, sums.begin(), std::plus{});
    }
    for (size_t i = 0; i < touches.size(); ++i) {
      auto cell = static_cast<int64_t>(sums[i]);
      if (cell < Cells::kFirst || cell >= Cells::kEnd) return false;
      touches[i].cell = static_cast<int32_t>(cell);
    }
  }
  return true;
}

bool Tiles::isSureToRun(const Op& op) {
  return values_ && std::ranges::any_of(values_->visitsOf(op.parent()), [](const BlockValues::Visit& visit) {
           return std::ranges::count(*visit.isPresent, Bits{1}) != 0;
         });
}

std::optional<IndexExpr> dividedBy(const IndexExpr& expr, int64_t divisor) {
  IndexExpr quotient;
  for (const auto& [atoms, factor] : expr.terms()) {
    if (factor % divisor != 0) return std::nullopt;
    quotient = quotient + IndexExpr(atoms, factor / divisor);
  }
  return quotient;
}

bool isSameInEachRound(const Op& access) {
  for (const Op* loop = access.parentOp(); loop && !loop->is(Opcode::Launch); loop = loop->parentOp()) {
    if (!loop->is(Opcode::Loop) || !isOrHolds(*loop, isBlockBarrier)) continue;
    Slice slice(loop->region());
    slice.addPlace(access);
    slice.add(access.operand(0));
    auto isNeeded = [&](const Value* argument) { return slice.contains(argument); };
    auto mayChange = [](const Op& op) { return op.has(trait::AnyEffect) && !op.is(Opcode::InStepMax); };
    if (std::ranges::any_of(loop->region().arguments(), isNeeded) || slice.containsResultOf(mayChange)) return false;
  }
  return true;
}

}  // namespace unweave::analysis
