// The reverse of a stencil scatters: each thread adds to the gradients of all the neighbours that it read. Away from
// the border those additions form a fixed pattern, so the thread that owns an element can make them all instead:
//
//   launch {                              launch interior { d_u[x] += f(x + 1) + g(x - 1) }
//     d = exchange(d_out[x], 0)           launch border {
//     atomic d_u[max(x - 1, 0)] += f(x)      if 1 <= x < w - 1 { d_out[x] = 0 }
//     atomic d_u[min(x + 1, w - 1)] += g(x)  else { the kernel as it was }
//   }                                     }
//
// Interior.cpp finds the box of threads for which the pattern holds, Offsets.cpp guesses which neighbour owns each
// address, and Gathering.cpp lets that neighbour run the addition. Work is only moved, so the guesses decide the speed
// and not the result. The host checks that the box is valid and that each sum has one owner; if not, it runs the
// original launch.
#include "autodiff/stencil/ScatterToGather.h"

#include <algorithm>

#include "autodiff/stencil/Interior.h"
#include "autodiff/stencil/Unflatten.h"
#include "autodiff/stencil/Writes.h"
#include "rewrite/guards/Ownership.h"
#include "rewrite/simplify/Simplify.h"

namespace unweave::autodiff {

using namespace ir;
using namespace stencil;
using analysis::PointsTo;

namespace {

constexpr size_t kLargestGathering = 4000;
/// The table's cost of an atomic leaves out the traffic of zeroing and merging private copies, or of contention.
constexpr double kWorthOfGathering = 1.5;
constexpr unsigned kCostOfExclusiveAtomic = 5;

/// Of the writes in a region, and what they need.
unsigned costOf(const Region& region) {
  analysis::Slice live(region);
  for (const Op* write : collect(region, &Op::stores)) live.add(*write);
  unsigned cost = 0;
  for (const Op* op : live.ops()) cost += isExclusive(*op) ? kCostOfExclusiveAtomic : op->info().cost;
  return cost;
}

/// Builds the two launches from a substitute for the original one, which may be that launch itself.
class Attempt {
 public:
  Attempt(Op& original, const Substitute& source, const PointsTo& pointsTo)
      : original_(original),
        launch_(source.launch),
        isValid_(source.isValid),
        survey_(surveyOf(launch_.region(), pointsTo)),
        axes_(axesOf(launch_)),
        steering_(launch_.region()),
        border_(addLaunch()),
        assumed_(launch_.function()) {
    for (const Value* buffer : survey_.scattered) {
      for (const Op* addition : additionsTo(buffer, launch_.region(), pointsTo)) {
        steering_.addPlace(*addition);
        steering_.add(addition->operand(0));
      }
    }
    for (auto [test, outcome] : survey_.assumptions) assumed_.map(test, launch_.function().boolean(outcome));
  }

  /// Returns whether they took its place. Otherwise they are gone again.
  bool run() {
    if (!axes_.empty() && build()) return true;
    if (interior_) interior_->erase();
    border_.erase();
    return false;
  }

 private:
  Op& addLaunch() const {
    Op& twin = Builder(launch_).create(Opcode::Launch, launch_.operands(), {}, launch_.attributes);
    twin.addRegion();
    return twin;
  }

  bool build() {
    Builder top = Builder::atEnd(border_.region()).at(launch_.location);
    Values thread;
    for (const Axis& axis : axes_) thread.push_back(axis.emitCoordinate(top));
    Op& split = top.createIf(top.boolean(false));
    const Region& inside = split.region(0);
    auto edges = copyInterior(launch_.region(), Builder::atEnd(inside), axes_, thread, steering_, assumed_);
    if (!edges) return false;

    Stencil stencil{inside, thread};
    Values gathered = planHandovers(stencil, survey_, PointsTo(launch_.function()));
    if (gathered.empty() || sizeOf(stencil) > kLargestGathering) return false;
    auto [least, most] = stencil.reach();
    std::ranges::transform(least, least.begin(), std::negate{});
    auto [box, hasBox] = edges->emitBox(border_, axes_, least, most);
    interior_ = &addLaunch();
    const Region& deep = emitInterior(interior_->region(), axes_, stencil, box);

    unsigned costBefore = costOf(inside);
    for (const auto& [offset, handover] : stencil.handovers)
      for (const auto* writes : {&handover.additions, &handover.others}) std::ranges::for_each(*writes, &Op::erase);
    if (costOf(deep) + costOf(inside) > kWorthOfGathering * costBefore) return false;

    split.setOperand(0, box.emitContains(Builder(split), thread, Offset(axes_.size()), Offset(axes_.size())));
    Cloner(assumed_).inlineRegion(launch_.region(), Builder::atEnd(split.region(1)));
    return install(gathered, hasBox);
  }

  static size_t sizeOf(const Stencil& stencil) {
    size_t size = 0;
    for (const auto& [offset, handover] : stencil.handovers) size += handover.slice.ops().size();
    return size;
  }

  bool install(const Values& gathered, Value* hasBox) {
    Builder host(original_);
    PointsTo pointsTo(launch_.function());
    auto require = [&](Value* test) { isValid_ = host.emit(Opcode::And, {isValid_, test}); };
    require(hasBox);
    for (auto [test, outcome] : survey_.assumptions) require(outcome ? test : host.emit(Opcode::Not, {test}));
    for (const Value* buffer : gathered) {
      Value* isExclusive = rewrite::emitOwnershipTests(*interior_, buffer, pointsTo).isExclusive;
      if (isExclusive->is(0)) return false;
      isExclusive->name = "gathers_" + buffer->name;
      require(isExclusive);
      for (Op* addition : additionsTo(buffer, border_.region(), pointsTo)) addition->attributes.flags |= flag::AtBorder;
    }
    isValid_->name = "has_interior";
    Op& choice = host.createIf(isValid_);
    choice.attributes.flags = flag::Versions;
    for (Op* launch : {interior_, &border_}) launch->moveBefore(choice.region(0).yield());
    original_.moveBefore(choice.region(1).yield());
    return true;
  }

  Op& original_;
  Op& launch_;
  Value* isValid_;
  Survey survey_;
  std::vector<Axis> axes_;
  analysis::Slice steering_;  ///< What decides where the scattered additions go.
  Op& border_;
  Op* interior_ = nullptr;
  Cloner assumed_;
};

}  // namespace

void scatterToGather(Function& function) {
  bool hasTried = false;
  for (Op* launch : collect(function.body(), Opcode::Launch)) {
    if (surveyOf(launch->region(), PointsTo(function)).scattered.empty()) continue;
    hasTried = true;
    auto attempt = [&](const Substitute& source) { return Attempt(*launch, source, PointsTo(function)).run(); };
    std::optional<Substitute> shaped = unflatten(*launch);
    bool isDone = shaped && attempt(*shaped);
    if (shaped) shaped->launch.erase();
    if (!isDone) attempt({*launch, function.boolean(true)});
  }
  if (hasTried) rewrite::simplify(function);
}

}  // namespace unweave::autodiff
