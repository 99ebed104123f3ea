#include "autodiff/tiles/Factors.h"

#include <algorithm>

#include "analysis/control/Moves.h"
#include "analysis/control/Slice.h"
#include "ir/Expr.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff::tiles {

using namespace ir;
using analysis::TileAccess;

namespace {

constexpr unsigned kDeepest = 12;

/// The value in the branch, if the sweep merely passes it out of one.
Value* beforeExport(Value* value) {
  while (value->definedBy(Opcode::If)) {
    Values choices = analysis::choicesOf(value);
    if (choices[0]->isUndefined() == choices[1]->isUndefined()) break;
    value = choices[choices[0]->isUndefined()];
  }
  return value;
}

/// Whether `op` runs only if each branch that passes the value out has made it.
bool isMadeFor(Value* value, const Op& op) {
  for (const Value* made = beforeExport(value); value != made;) {
    Values choices = analysis::choicesOf(value);
    bool side = choices[0]->isUndefined();
    const Value* condition = beforeExport(value->op()->operand(0));
    auto isSameArm = [&](const Op& inner) {
      const Op& outer = *inner.parentOp();
      return outer.is(Opcode::If) && beforeExport(outer.operand(0)) == condition &&
             &inner.parent() == &outer.region(side);
    };
    const Op* inner = &op;
    while (inner->parentOp() && !isSameArm(*inner)) inner = inner->parentOp();
    if (!inner->parentOp()) return false;
    value = choices[side];
  }
  return true;
}

}  // namespace

Factors::Factors(analysis::Tiles& tiles, const analysis::Tile& shadow, unsigned stretch)
    : tiles_(tiles),
      cellBytes_(shadow.cellBytes),
      stretch_(stretch),
      writes_(collect(tiles.kernel.body(), &Op::stores)) {}

std::optional<Factors::Id> Factors::of(Value* value, const TileAccess& addition) {
  if (auto found = known_.find({value, &addition}); found != known_.end()) return found->second;
  const Op* op = beforeExport(value)->op();
  std::optional<Factor> factor = ++depth_ <= kDeepest && op ? describe(*op, addition) : std::nullopt;
  --depth_;
  if (isInEveryThread(value)) {
    // What a branch passes out may be undefined, so it cannot stand for the same operation elsewhere.
    if (!factor || beforeExport(value) != value) factor.emplace();
    factor->value = value;
  } else if (factor && needsGuard(*factor) && !isMadeFor(value, *addition.op)) {
    factor.reset();
  }
  return known_[{value, &addition}] = factor ? std::optional(intern(*factor)) : std::nullopt;
}

std::optional<Factors::Factor> Factors::describe(const Op& op, const TileAccess& addition) {
  Factor factor{.model = &op};
  if (op.is(Opcode::Load)) {
    if (op.hasFlag(flag::Volatile) || !isUnchangedUntil(op, stretch_)) return std::nullopt;
    auto offset = tiles_.offsetOf(op);
    auto index = offset ? dividedBy(*offset, cellBytes_) : std::nullopt;
    if (auto distance = index ? (*index - addition.index).asConstant() : std::nullopt) {
      factor.tile = tiles_.pointsTo.of(op.operand(0)).single();
      factor.distance = *distance;
      factor.isOfCell = true;
      return byteSize(op.result()->type()) == cellBytes_ ? std::optional(factor) : std::nullopt;
    }
    const Region& region = *tiles_.stretches[tiles_.stretches.of(op)].region;
    factor.isSafe = (offset && liesInside(*offset, op)) ||
                    (region.encloses(tiles_.stretches[stretch_].region) && tiles_.isSureToRun(op));
  } else if (!op.isPure() || op.is(Opcode::ThreadIdx)) {
    return std::nullopt;
  }
  for (Value* operand : op.operands()) {
    std::optional<Id> id = of(operand, addition);
    // A cell to which nothing was added may hold anything, so it must not lead to an address.
    if (!id || (factors_[*id].isOfCell && op.is(Opcode::Load))) return std::nullopt;
    factor.isOfCell |= factors_[*id].isOfCell;
    factor.operands.push_back(*id);
  }
  return factor;
}

bool Factors::liesInside(const analysis::IndexExpr& offset, const Op& load) const {
  const Value* bytes = tiles_.pointsTo.of(load.operand(0)).single()->op()->operand(0);
  int64_t first = offset.asConstant().value_or(-1);
  return bytes->isConstant() && first >= 0 && first + byteSize(load.result()->type()) <= bytes->asInteger();
}

Factors::Id Factors::intern(const Factor& factor) {
  auto same = std::ranges::find_if(factors_, [&](const Factor& other) {
    if (!factor.model || !other.model) return factor.model == other.model && factor.value == other.value;
    return rewrite::areSameOperation(*factor.model, *other.model) && factor.operands == other.operands &&
           factor.tile == other.tile && factor.distance == other.distance;
  });
  if (same == factors_.end()) same = factors_.insert(same, factor);
  if (factor.value) same->value = factor.value;
  same->isSafe |= factor.isSafe;
  return same - factors_.begin();
}

/// A value that a branch passes out counts as uniform even if only some threads have it.
bool Factors::isInEveryThread(Value* value) const {
  if (value->isLiteral()) return true;
  if (!tiles_.uniformity.isUniform(value) || !value->region()->encloses(tiles_.stretches[stretch_].region))
    return false;
  auto sources = analysis::closureOf({value}, [](const Value* made) {
    Values from = analysis::sourcesOf(made);
    if (const Op* control = made->definer(); control && !control->regions().empty())
      from.push_back(control->operand(0));
    return from;
  });
  return std::ranges::none_of(sources, [&](const Value* source) {
    return source->definedBy(Opcode::If) && !tiles_.uniformity.hasUniformCondition(*source->op());
  });
}

bool Factors::isUnchangedUntil(const Op& load, unsigned stretch) const {
  const analysis::Stretches& stretches = tiles_.stretches;
  analysis::Stretches::Set isBetween = stretches.between(stretches.of(load), stretch);
  analysis::Stretches::Set isConcurrent = stretches.concurrentWith(stretch);
  return std::ranges::none_of(writes_, [&](const Op* write) {
    return tiles_.pointsTo.mayOverlap(load, *write) &&
           (isBetween[stretches.of(*write)] || isConcurrent[stretches.of(*write)]);
  });
}

bool Factors::contains(Id id, Id part) const {
  return id == part || std::ranges::any_of(factors_[id].operands, [&](Id operand) { return contains(operand, part); });
}

bool Factors::needsGuard(const Factor& factor) const {
  if (factor.value || factor.tile) return false;
  return (factor.model->is(Opcode::Load) && !factor.isSafe) ||
         std::ranges::any_of(factor.operands, [&](Id operand) { return needsGuard(operand); });
}

bool Factors::holdsIn(Id id, unsigned stretch) const {
  const Factor& factor = factors_[id];
  return factor.value || ((!factor.model->is(Opcode::Load) || isUnchangedUntil(*factor.model, stretch)) &&
                          std::ranges::all_of(factor.operands, [&](Id operand) { return holdsIn(operand, stretch); }));
}

Value* Factors::emit(Id id, Place& place) const {
  const Factor& factor = factors_[id];
  if (factor.value) return factor.value;
  if (place.emitted.contains(id)) return place.emitted[id];
  if (factor.tile) return place.emitted[id] = emitTileLoad(factor, place);
  const Op& model = *factor.model;
  Values operands;
  for (Id operand : factor.operands) operands.push_back(emit(operand, place));
  auto copy = [&](const Builder& at) {
    return at.at(model.location).create(model.opcode(), operands, {model.result()->type()}, model.attributes).results();
  };
  auto zero = [&](const Builder& at) { return Values{at.zero(model.result()->type())}; };
  bool isGuarded = model.is(Opcode::Load) && needsGuard(id);
  Value* result = (isGuarded ? place.at.ifElse(place.emitGuard(id), copy, zero) : copy(place.at))[0];
  result->name = model.result()->name;
  return place.emitted[id] = result;
}

/// A cell that has no such element has no terms either.
Value* Factors::emitTileLoad(const Factor& factor, const Place& place) const {
  const Builder& at = place.at;
  Type type = factor.model->result()->type();
  Value* bytes = factor.tile->op()->operand(0);
  Expr index = Expr(at, place.cell).apply(Opcode::Add, factor.distance);
  auto load = [&](const Builder& inside) {
    return Values{inside.load(type, inside.ptrAdd(factor.tile, index, cellBytes_))};
  };
  if (bytes->isConstant() && place.least + factor.distance >= 0 &&
      place.greatest + factor.distance < bytes->asInteger() / cellBytes_)
    return load(at)[0];
  Expr isInside = index.apply(Opcode::ULt, index.with(emitCellCount(at, *factor.tile->op(), cellBytes_)));
  return at.ifElse(isInside, load, [&](const Builder& outside) { return Values{outside.zero(type)}; })[0];
}

Value* emitCellCount(const Builder& at, const Op& array, int64_t cellBytes) {
  return Expr(at, at.resize(array.operand(0), Type::I32, false)).apply(Opcode::UDiv, cellBytes);
}

}  // namespace unweave::autodiff::tiles
