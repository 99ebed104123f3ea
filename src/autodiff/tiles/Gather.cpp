#include "autodiff/tiles/Gather.h"

#include <algorithm>

#include "analysis/control/Nesting.h"
#include "autodiff/stencil/Regroup.h"
#include "ir/Expr.h"
#include "rewrite/build/EmitIndex.h"

namespace unweave::autodiff::tiles {

using namespace ir;
using enum Opcode;

bool Gather::reaches(const Stage& stage, const Tap& tap, const Sum& sum) const {
  return (sum.least - tap.distance - stage.least) % step == 0 && sum.least <= stage.greatest + tap.distance &&
         stage.least + tap.distance <= sum.greatest;
}

std::pair<int64_t, int64_t> Gather::extentOf(const Stage& stage) const {
  std::pair extent(stage.least, stage.greatest);
  for (const Sum& sum : sums)
    for (const Tap& tap : stage.taps)
      if (reaches(stage, tap, sum))
        extent = {std::min(extent.first, sum.least - tap.distance),
                  std::max(extent.second, sum.greatest - tap.distance)};
  return extent;
}

namespace {

constexpr size_t kMostWeights = 32;

/// The threads of the block share the numbers from 0 to below `count`.
void forEachTogether(const Builder& at, int64_t count, const std::function<void(const Builder&, Value*)>& body) {
  const auto& shape = *at.function().blockShape;
  Expr thread(at, at.zero(Type::I32));
  int64_t threads = 1;
  for (unsigned axis = 0; axis < 3; threads *= shape[axis++])
    if (shape[axis] > 1) thread = thread.with(at.coordinate(ThreadIdx, axis)) * threads + thread;
  // Every thread is in the rounds but the last, which a backend can see only if they are apart.
  int64_t whole = count / threads * threads;
  auto run = [&](const Builder& inside, Value* first) {
    body(inside, inside.emit(Add, {thread, first}, flag::NoSignedWrap));
  };
  if (whole == threads) run(at, thread.like(0));
  if (whole > threads) at.forRange(thread.like(0), thread.like(whole), thread.like(threads), run);
  if (whole != count) at.ifThen(thread < count - whole, [&](const Builder& rest) { run(rest, thread.like(whole)); });
}

/// In the form that addBeforeMultiplying sees through.
Expr scaled(Expr value, int multiple) {
  for (int rest = std::abs(multiple); rest > 1; rest /= 2) value = value + value;
  return multiple < 0 ? -value : value;
}

class Emitter {
 public:
  Emitter(const Gather& gather, const Factors& factors, const analysis::Tiles& tiles)
      : gather_(gather),
        factors_(factors),
        tiles_(tiles),
        stretch_(tiles.stretches[gather.stretch]),
        first_(*gather.additions.front()->op),
        type_(first_.result()->type()) {}

  void run() {
    Builder zeroing = placeToZero();
    for (const Stage& stage : gather_.stages) stageAdjoints(stage, zeroing);
    if (const analysis::TileAccess* take = gather_.sums.front().take) {
      emitWeights(Builder(*tiles_.stretches[take->stretch].ops.front()).at(first_.location));
      for (const Gather::Sum& sum : gather_.sums) sumAtTake(sum);
    } else {
      Builder end = Builder(*stretch_.end).at(first_.location);
      end.create(Barrier, {});
      emitWeights(end);
      for (const Gather::Sum& sum : gather_.sums) sumInLoop(sum, end);
      if (!analysis::isBlockBarrier(*stretch_.end)) end.create(Barrier, {});
    }
    for (const analysis::TileAccess* addition : gather_.additions) addition->op->erase();
  }

 private:
  struct Staged {
    const Stage& stage;
    Value* adjoints;
    int64_t origin;  ///< The point of its first element.
    Value* isUsed;   ///< An i32 that each point sets, if a factor needs a guard.
  };

  /// Once is enough if the same points are stored each time.
  Builder placeToZero() const {
    auto isSame = [](const analysis::TileAccess* addition) { return analysis::isSameInEachRound(*addition->op); };
    bool isOnce = std::ranges::all_of(gather_.additions, isSame);
    Builder at = Builder(isOnce ? tiles_.kernel.body().front() : *stretch_.ops.front()).at(first_.location);
    if (!isOnce) at.create(Barrier, {});
    return Builder(at.create(Barrier, {}));
  }

  Value* declare(const std::string& name, Type type, int64_t count, const Builder& zeroing) const {
    int64_t size = byteSize(type);
    Builder top = Builder::atStart(tiles_.kernel.body()).at(first_.location);
    Value* array =
        top.create(Shared, {top.integer(Type::I64, count * size)}, {Type::Ptr}, {.stride = size, .align = size})
            .result();
    array->name = name;
    forEachTogether(zeroing, count,
                    [&](const Builder& at, Value* i) { at.store(at.ptrAdd(array, i, size), at.zero(type)); });
    return array;
  }

  /// The number of steps from `origin` to the cell of an access.
  Value* stepsTo(const analysis::TileAccess& access, int64_t origin, const Builder& at) const {
    return rewrite::emitIndex(at, *dividedBy(access.index - origin, gather_.step), tiles_.indices, Type::I32);
  }

  void stageAdjoints(const Stage& stage, const Builder& zeroing) {
    auto extent = gather_.extentOf(stage);
    bool needsGuard = hasFactor(stage, [&](Factors::Id id) { return factors_.needsGuard(id); });
    Staged staged{stage, declare(gather_.shadow.array->name, type_, gather_.countOf(extent), zeroing), extent.first,
                  needsGuard ? declare("is_used", Type::I32, 1, zeroing) : nullptr};
    for (auto [adjoint, point, multiple] : stage.sources) {
      Builder at(*point->op);
      Value* address = at.ptrAdd(staged.adjoints, stepsTo(*point, staged.origin, at), byteSize(type_));
      at.store(address, scaled(Expr(at, adjoint), multiple)).attributes.flags = flag::Gradient | flag::Gathered;
      if (needsGuard) at.store(staged.isUsed, at.integer(Type::I32, 1));
    }
    staged_.push_back(staged);
  }

  template <class Predicate>
  static bool hasFactor(const Stage& stage, const Predicate& wanted) {
    return std::ranges::any_of(stage.taps, [&](const Tap& tap) { return std::ranges::any_of(tap.factors, wanted); });
  }

  Value* emitGuard(Factors::Id load, const Builder& at) const {
    Expr isUsed(at, at.zero(Type::I32));
    for (const Staged& staged : staged_)
      if (hasFactor(staged.stage, [&](Factors::Id id) { return factors_.contains(id, load); }) && staged.isUsed)
        isUsed = isUsed | isUsed.with(at.load(Type::I32, staged.isUsed));
    return isUsed.apply(Ne, 0);
  }

  /// The factors that are the same for every cell are computed once, if registers can hold them.
  void emitWeights(const Builder& at) {
    std::set<Factors::Id> weights;
    for (const Stage& stage : gather_.stages)
      for (const Tap& tap : stage.taps)
        for (Factors::Id id : tap.factors)
          if (!factors_.isOfCell(id)) weights.insert(id);
    if (weights.size() > kMostWeights) return;
    Factors::Place place{.at = at, .emitGuard = [&](Factors::Id load) { return emitGuard(load, at); }};
    for (Factors::Id id : weights) factors_.emit(id, place);
    weights_ = std::move(place.emitted);
  }

  /// The one that is so many steps after the least.
  Expr cellOf(const Gather::Sum& sum, Value* steps, const Builder& at) const {
    return (Expr(at, steps) * gather_.step).apply(Add, sum.least);
  }

  Value* emitSum(const Gather::Sum& sum, Value* steps, const Builder& at) const {
    Factors::Place place{
        at,      cellOf(sum, steps, at), sum.least, sum.greatest, [&](Factors::Id load) { return emitGuard(load, at); },
        weights_};
    std::vector<std::pair<const Staged*, const Tap*>> terms;
    for (const Staged& staged : staged_)
      for (const Tap& tap : staged.stage.taps)
        if (gather_.reaches(staged.stage, tap, sum)) terms.emplace_back(&staged, &tap);
    // Guarded loads that stand together share one branch.
    for (auto [staged, tap] : terms)
      for (Factors::Id id : tap->factors) factors_.emit(id, place);

    Value* total = nullptr;
    for (auto [staged, tap] : terms) {
      int64_t ahead = (sum.least - tap->distance - staged->origin) / gather_.step;
      Value* address =
          at.ptrAdd(at.ptrAdd(staged->adjoints, steps, byteSize(type_)), at.integer(Type::I32, ahead), byteSize(type_));
      Expr term = scaled(Expr(at, at.load(type_, address)), tap->multiple);
      for (Factors::Id id : tap->factors) term = term.apply(ZeroWinsMul, term.with(factors_.emit(id, place)));
      total = total ? at.emit(FAdd, {total, term}, flag::Contract | flag::Reassociate) : term.value();
    }
    return total ? stencil::addBeforeMultiplying(at, total) : at.zero(type_);
  }

  void sumAtTake(const Gather::Sum& sum) const {
    Op& take = *sum.take->op;
    Builder at = Builder::after(take);
    Value* total = take.result()->isUnused() ? at.zero(type_) : emitSum(sum, stepsTo(*sum.take, sum.least, at), at);
    if (!total->isLiteral()) total->name = take.result()->name;
    if (sum.replacesTake) return take.replaceWith({total});
    Value* both = at.emit(FAdd, {total, total}, flag::Contract | flag::Reassociate);
    take.result()->replaceUsesWith(both);
    both->op()->setOperand(0, take.result());
  }

  void sumInLoop(const Gather::Sum& sum, const Builder& where) const {
    const analysis::Tile& shadow = gather_.shadow;
    forEachTogether(where, gather_.countOf({sum.least, sum.greatest}), [&](const Builder& each, Value* steps) {
      Expr cell = cellOf(sum, steps, each);
      Value* isInside = shadow.cells()
                            ? each.boolean(true)
                            : (cell < cell.with(emitCellCount(each, *shadow.array->op(), shadow.cellBytes))).value();
      each.ifThen(isInside, [&](const Builder& at) {
        at.emit(AtomicAdd, {at.ptrAdd(shadow.array, cell, shadow.cellBytes), emitSum(sum, steps, at), at.boolean(true)},
                flag::Gradient | flag::Gathered);
      });
    });
  }

  const Gather& gather_;
  const Factors& factors_;
  const analysis::Tiles& tiles_;
  const analysis::Stretches::Stretch& stretch_;
  const Op& first_;
  Type type_;
  std::vector<Staged> staged_;
  std::map<Factors::Id, Value*> weights_;
};

}  // namespace

void emitGather(const Gather& gather, const Factors& factors, const analysis::Tiles& tiles) {
  Emitter(gather, factors, tiles).run();
}

}  // namespace unweave::autodiff::tiles
