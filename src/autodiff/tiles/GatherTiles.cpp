// The reverse of a stencil on a shared tile scatters. Instead each point stores its adjoint in a stage: an array in the
// tile's layout, padded with zeros. After the barrier, a cell's sum is read from there by the transposed stencil:
//
//   atomic_add d[t],     g * w0                store stage[t + 1], g
//   atomic_add d[t + 1], g * w1                barrier
//   barrier                             =>     v = stage[c + 1] * w0 + stage[c] * w1
//   v = atomic_exchange d[c], 0
//
// Stages.cpp finds the adjoints and their taps. The sum stands where the cell's adjoint is taken, if that happens just
// once, and then the shadow often goes. Otherwise a loop over the cells adds it to the shadow, behind one more barrier.
// This file chooses between those two and the scatter, and Gather.cpp emits the choice.
#include "autodiff/tiles/GatherTiles.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analysis/block/SharedBytes.h"
#include "analysis/memory/Effects.h"
#include "autodiff/tiles/Gather.h"
#include "autodiff/tiles/UnrollTaps.h"
#include "ir/Clone.h"
#include "rewrite/simplify/DeadCode.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff {

using namespace ir;
using namespace tiles;
using analysis::Cells, analysis::Tile, analysis::TileAccess, analysis::TileAccesses, analysis::Tiles;

namespace {

/// Costs are in loads by the threads that run in step.
struct Machine {
  unsigned lanes;
  double addition;       ///< On a GPU it is a compare-and-swap loop. On the CPU it waits for the store before it.
  double irregularLoad;  ///< One whose lanes are not known to lie side by side.
  int64_t mostSharedBytes;
};
constexpr Machine kCpu{8, 3, 6, 256 << 10}, kGpu{32, 6, 1, 48 << 10};
/// Of adding a sum to the shadow and taking it from there.
constexpr double kCostOfDetour = 3;
/// These bound the time to compile.
constexpr size_t kMostTerms = 512;
constexpr unsigned kMostRounds = 16;

bool isTake(const Op& op) { return op.is(Opcode::AtomicExchange) && op.hasFlag(flag::TakesAdjoint); }
bool isAddition(const Op& op) { return analysis::isFloatAddition(op) && op.hasFlag(flag::Gradient); }
bool isRead(const Op& op) { return op.loads() && !op.result()->isUnused(); }

/// Whether it holds nothing but the adjoints of one type, and so starts as zeros.
bool isPlainShadow(const Tile& tile) {
  return std::ranges::all_of(tile.accesses, [&](const TileAccess& access) {
    const Op& op = *access.op;
    bool isZeroing = op.is(Opcode::Store) && op.operand(1)->is(0);
    return isZeroing || isAddition(op) || ((isTake(op) || op.is(Opcode::Load)) && isFullFloat(op.result()->type()));
  });
}

template <class Predicate>
TileAccesses accessesOf(const Tile& tile, const Predicate& wanted) {
  TileAccesses found;
  for (const TileAccess& access : tile.accesses)
    if (wanted(access)) found.push_back(&access);
  return found;
}

Cells cellsOf(const TileAccesses& accesses) {
  Cells cells;
  for (const TileAccess* access : accesses) access->addTo(cells);
  return cells;
}

/// As to a channel that no gradient is wanted for. Returns whether there were any.
bool dropUnreadAdditions(const Tile& tile) {
  Cells read = cellsOf(accessesOf(tile, [](const TileAccess& access) { return isRead(*access.op); }));
  TileAccesses unread =
      accessesOf(tile, [&](const TileAccess& access) { return isAddition(*access.op) && !access.mayTouch(read); });
  for (const TileAccess* addition : unread) addition->op->erase();
  return !unread.empty();
}

class Planner {
 public:
  Planner(Tiles& tiles, const Tile& shadow, unsigned stretch, const Machine& machine)
      : tiles_(tiles), machine_(machine), factors_(tiles, shadow, stretch), gather_{shadow, stretch} {}

  /// Returns whether it gathered.
  bool run() {
    if (!chooseAdditions()) return false;
    gather_.stages = stagesOf(gather_.additions, gather_.step, factors_);
    double least = costOfScatter();
    std::vector<Gather::Sum> best;
    for (const std::vector<Gather::Sum>& sums : {sumsAtTakes(), sumsInLoops()}) {
      gather_.sums = sums;
      std::optional<double> cost = sums.empty() || !fits() ? std::nullopt : costOfGather();
      if (!cost || *cost >= least) continue;
      least = *cost;
      best = sums;
    }
    gather_.sums = best;
    if (!best.empty()) emitGather(gather_, factors_, tiles_);
    return !best.empty();
  }

 private:
  /// Those that touch no cell twice. Returns whether threads meet in them, and nothing in the stretch looks there.
  bool chooseAdditions() {
    gather_.additions = accessesOf(gather_.shadow, [&](const TileAccess& access) {
      return access.stretch == gather_.stretch && isAddition(*access.op) && !access.op->hasFlag(flag::Gathered) &&
             access.step() != 0 && !access.touches.empty() && analysis::repeatedCells({&access}).isEmpty();
    });
    if (gather_.additions.empty() || contestedCells(gather_.additions).isEmpty()) return false;
    gather_.step = 0;
    for (const TileAccess* addition : gather_.additions) gather_.step = std::gcd(gather_.step, addition->step());
    targets_ = cellsOf(gather_.additions);
    return observersIn(gather_.stretch).empty();
  }

  TileAccesses observersIn(unsigned stretch) const {
    return accessesOf(gather_.shadow, [&](const TileAccess& access) {
      return access.stretch == stretch && !isAddition(*access.op) && access.mayTouch(targets_);
    });
  }

  /// Whether each term that is ever read is taken just once in that stretch, which is the first to look for it.
  bool takeEachOnce(const TileAccesses& takes, unsigned stretch) const {
    auto isFit = [&](const TileAccess* take) {
      return isTake(*take->op) && take->isPlaced() && take->step() % gather_.step == 0;
    };
    if (!std::ranges::all_of(takes, isFit) || !repeatedCells(takes).isEmpty()) return false;
    Cells taken, left = targets_;
    for (const TileAccess* take : takes) take->addCertainTo(taken);
    left -= taken;
    auto readsLeft = [&](const TileAccess& other) {
      if (!isRead(*other.op) || !other.mayTouch(left)) return false;
      return other.stretch != stretch || !analysis::isSameInEachRound(*other.op);
    };
    return std::ranges::none_of(gather_.shadow.accesses, readsLeft) &&
           (left.isEmpty() ||
            std::ranges::all_of(takes, [](const TileAccess* take) { return analysis::isSameInEachRound(*take->op); }));
  }

  std::vector<Gather::Sum> sumsAtTakes() const {
    const analysis::Stretches& stretches = tiles_.stretches;
    unsigned next = gather_.stretch + 1;
    while (next < stretches.size() && observersIn(next).empty()) ++next;
    if (next == stretches.size() || stretches[next].region != stretches[gather_.stretch].region ||
        stretches.concurrentWith(next)[gather_.stretch])
      return {};
    TileAccesses takes = observersIn(next);
    if (!takeEachOnce(takes, next)) return {};
    for (const Stage& stage : gather_.stages)
      for (const Tap& tap : stage.taps)
        if (!std::ranges::all_of(tap.factors, [&](Factors::Id id) { return factors_.holdsIn(id, next); })) return {};

    Cells addedTo = cellsOf(accessesOf(gather_.shadow, [&](const TileAccess& access) {
      return isAddition(*access.op) && std::ranges::count(gather_.additions, &access) == 0;
    }));
    std::vector<Gather::Sum> sums;
    for (const TileAccess* take : takes)
      sums.push_back({take->range().first, take->range().second, take, !take->mayTouch(addedTo)});
    return sums;
  }

  /// One for each run of cells, a step apart, that the taps reach.
  std::vector<Gather::Sum> sumsInLoops() const {
    int64_t step = gather_.step, end = gather_.shadow.cells().value_or(Cells::kEnd);
    std::vector<Gather::Sum> reached, sums;
    for (const Stage& stage : gather_.stages) {
      for (const Tap& tap : stage.taps) {
        Gather::Sum cells{stage.least + tap.distance, stage.greatest + tap.distance};
        while (cells.least < 0) cells.least += step;
        while (cells.greatest >= end) cells.greatest -= step;
        if (cells.least <= cells.greatest) reached.push_back(cells);
      }
    }
    std::ranges::sort(reached, {}, [&](const Gather::Sum& sum) { return std::pair(sum.least % step, sum.least); });
    for (const Gather::Sum& cells : reached) {
      if (sums.empty() || (cells.least - sums.back().least) % step != 0 || cells.least > sums.back().greatest + step)
        sums.push_back(cells);
      sums.back().greatest = std::max(sums.back().greatest, cells.greatest);
    }
    return sums;
  }

  /// How often threads that run in step make the access.
  double turnsOf(const TileAccess& access) const {
    unsigned turns = 0, last = UINT32_MAX;
    for (analysis::Touch touch : access.touches) {
      turns += touch.thread <= last || touch.thread / machine_.lanes != last / machine_.lanes;
      last = touch.thread;
    }
    return turns;
  }

  /// Whether most threads take the cell after their neighbour's, and the index shows it.
  bool isRegular(const TileAccess& take) const {
    auto hidesIt = [&](unsigned atom) {
      auto division = analysis::divisionOf(tiles_.indices.atom(atom).value);
      return division && division->divisor->bits() % machine_.lanes != 0;
    };
    return take.isConsecutive(gather_.step) && std::ranges::none_of(take.index.atoms(), hidesIt);
  }

  double costOfScatter() const {
    double cost = 0;
    for (const TileAccess* addition : gather_.additions) cost += machine_.addition * turnsOf(*addition);
    for (const Stage& stage : gather_.stages)
      for (const Stage::Source& source : stage.sources) cost += stage.taps.size() * turnsOf(*source.point);
    return cost;
  }

  std::optional<double> costOfGather() const {
    double cost = 0;
    for (const Stage& stage : gather_.stages) {
      cost += static_cast<double>(gather_.countOf(gather_.extentOf(stage))) / machine_.lanes;
      for (const Stage::Source& source : stage.sources) cost += turnsOf(*source.point);
    }
    size_t allTerms = 0;
    for (const Gather::Sum& sum : gather_.sums) {
      if (sum.take && !isRead(*sum.take->op)) continue;
      size_t terms = 0;
      for (const Stage& stage : gather_.stages)
        terms += std::ranges::count_if(stage.taps, [&](const Tap& tap) { return gather_.reaches(stage, tap, sum); });
      allTerms += terms;
      cost += sum.take ? turnsOf(*sum.take) * terms * (isRegular(*sum.take) ? 1 : machine_.irregularLoad)
                       : gather_.countOf({sum.least, sum.greatest}) * (terms + kCostOfDetour) / machine_.lanes;
    }
    return allTerms <= kMostTerms ? std::optional(cost) : std::nullopt;
  }

  /// An array whose size the launch gives is taken to be as long as the shadow's cells reach, and so is its primal.
  bool fits() const {
    const Tile& shadow = gather_.shadow;
    int64_t bytes = 0, reach = 0, placed = 0;
    for (const Stage& stage : gather_.stages)
      bytes += analysis::paddedBytes(gather_.countOf(gather_.extentOf(stage)) * shadow.cellBytes);
    for (const TileAccess& access : shadow.accesses)
      if (!access.touches.empty()) reach = std::max(reach, (access.range().second + 1) * shadow.cellBytes);
    auto isReplaced = [&](const TileAccess& access) {
      auto sum = std::ranges::find(gather_.sums, &access, &Gather::Sum::take);
      return !isRead(*access.op) || (sum != gather_.sums.end() && sum->replacesTake);
    };
    for (const Op* array : collect(tiles_.kernel.body(), Opcode::Shared)) {
      const Value *size = array->operand(0), *offset = offsetOf(*array);
      if (!size->isConstant())
        placed = std::max(placed, (offset && offset->isConstant() ? offset->asInteger() : 0) + 2 * reach);
      else if (array->result() != shadow.array || !std::ranges::all_of(shadow.accesses, isReplaced))
        bytes += analysis::paddedBytes(size->asInteger());
    }
    return bytes + placed <= machine_.mostSharedBytes;
  }

  Tiles& tiles_;
  const Machine& machine_;
  Factors factors_;
  Gather gather_;
  Cells targets_;
};

enum class Progress : uint8_t { None, Dropped, Gathered };

/// The first change that can be made, in program order.
Progress improve(Function& kernel, const Machine& machine) {
  Tiles tiles(kernel);
  std::vector<Tile> shadows = tiles.enumerate(flag::TakesAdjoint);
  std::erase_if(shadows, std::not_fn(isPlainShadow));
  if (std::ranges::count_if(shadows, dropUnreadAdditions) != 0) return Progress::Dropped;
  for (unsigned stretch = 0; stretch < tiles.stretches.size(); ++stretch)
    for (const Tile& shadow : shadows)
      if (Planner(tiles, shadow, stretch, machine).run()) return Progress::Gathered;
  return Progress::None;
}

bool gatherUnrolled(Function& kernel, const Machine& machine) {
  bool hasGathered = false;
  for (unsigned round = 0; round < kMostRounds; ++round) {
    Progress progress = improve(kernel, machine);
    if (progress == Progress::None) break;
    hasGathered |= progress == Progress::Gathered;
    // A gather reads the primal tiles later than the kernel did, when another array may have had their place.
    for (Op* array : collect(kernel.body(), Opcode::Shared))
      if (hasGathered && array->operand(0)->isConstant()) setOffset(*array, nullptr);
    rewrite::removeDeadCode(kernel);
  }
  return hasGathered;
}

void replaceBody(Function& kernel, const Function& other) {
  for (Op* op : kernel.body().ops() | std::views::reverse) op->erase();
  Cloner cloner(kernel);
  for (const Value* parameter : other.body().arguments()) cloner.map(parameter, kernel.parameter(parameter->index()));
  cloner.inlineRegion(other.body(), Builder::atEnd(kernel.body()));
}

}  // namespace

bool gatherTiles(Function& kernel, bool isForCpu) {
  if (collect(kernel.body(), Opcode::Shared).empty() || collect(kernel.body(), isTake).empty()) return false;
  const Machine& machine = isForCpu ? kCpu : kGpu;
  // Taps that are not gathered after all are better off in their loop.
  std::unique_ptr<Function> unrolled = clone(kernel);
  if (!unrollTaps(*unrolled)) return gatherUnrolled(kernel, machine);
  rewrite::simplify(*unrolled);
  if (!gatherUnrolled(*unrolled, machine)) return false;
  replaceBody(kernel, *unrolled);
  return true;
}

}  // namespace unweave::autodiff
