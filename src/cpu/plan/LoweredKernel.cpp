#include "cpu/plan/LoweredKernel.h"

#include <algorithm>
#include <bit>

#include "analysis/control/Loops.h"
#include "analysis/control/Slice.h"
#include "analysis/control/Uniformity.h"
#include "analysis/control/Waits.h"
#include "cpu/plan/Neighbours.h"
#include "cpu/plan/SplitRows.h"
#include "cpu/run/Jit.h"
#include "ir/Clone.h"
#include "ir/Pass.h"
#include "rewrite/simplify/DeadCode.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// With no more threads than this along x, a thread's index in the grid stays positive.
constexpr int64_t kNarrowGridThreads = INT32_MAX - 2048;
/// Several vectors in a gang hide each other's latency, but multiply the code. A kernel has four up to the first of
/// these costs, and two up to the second.
constexpr unsigned kSmallKernel = 800, kLargeKernel = 1500;

unsigned threadsOf(const Function& kernel) {
  if (!kernel.blockShape) internalError("the kernel '" + kernel.name + "' has no block shape");
  auto [x, y, z] = *kernel.blockShape;
  return x * y * z;
}

bool isWarpCollective(const Op& op) {
  return op.has(trait::Convergent) && !isBlockBarrier(op) && !op.is(Opcode::InStepMax);
}

bool hasAny(const Function& kernel, const std::function<bool(const Op&)>& wanted) {
  return !collect(kernel.body(), wanted).empty();
}

/// Summing the lanes of a wide gang takes little longer than those of a narrow one.
bool sumsLanesInLoop(const Function& kernel) {
  analysis::Uniformity uniformity(kernel, analysis::Uniformity::Group::InStep);
  auto sumsLanes = [&](const Op& op) {
    return isAccumulation(op) && analysis::loopDepth(op) > 0 && uniformity.isUniform(op.operand(0));
  };
  return hasAny(kernel, sumsLanes);
}

/// Whether threads have addresses of their own in the most deeply nested code that touches memory.
bool innermostAccessesVary(const Function& kernel) {
  analysis::Uniformity uniformity(kernel, analysis::Uniformity::Group::InStep);
  std::pair<unsigned, bool> deepest;
  for (const Op* access : collect(kernel.body(), &Op::isAccess))
    deepest = std::max(deepest, {analysis::loopDepth(*access), !uniformity.isUniform(access->operand(0))});
  return deepest.second;
}

/// Whether threads can tell in what order they run. Old code lets those of a warp talk through volatile memory, with
/// no barrier, and threads must draw their numbers from a counter in one same order in a kernel and its derivatives.
bool seesOrder(const Op& op) {
  return op.hasFlag(flag::Volatile) || (op.isAtomic() && !isFloat(op.result()->type()) && !op.result()->isUnused());
}

unsigned chooseLanes(const Function& kernel) {
  if (hasAny(kernel, isWarpCollective)) return kWarpSize;
  if (analysis::hasSpinWait(kernel.body())) return 1;
  if (hasAny(kernel, seesOrder)) return kWarpSize;

  unsigned size = 0;
  walk(kernel.body(),
       [&](const Op& op) { size += op.parentOp() && isRareBranch(*op.parentOp()) ? 0 : op.info().cost; });
  unsigned oneVector = hostTarget().floatLanes(), row = (*kernel.blockShape)[0];
  unsigned vectors = size > kLargeKernel || threadsWalkRows(kernel)    ? 1
                     : size > kSmallKernel && !sumsLanesInLoop(kernel) ? 2
                                                                       : 4;
  unsigned lanes = std::min({vectors * oneVector, unsigned{kWarpSize}, std::bit_ceil(threadsOf(kernel))});
  if (!innermostAccessesVary(kernel)) return lanes;
  // A gang that stays within one row has consecutive addresses.
  constexpr unsigned kShortestRow = 8;
  while (row % kShortestRow == 0 && row % lanes != 0) lanes /= 2;
  return lanes;
}

/// Whether threads have no memory of their own and never meet, so that gangs may run in any order and of any width.
bool areIndependent(const LoweredKernel& kernel) {
  auto ties = [](const Op& op) { return op.has(trait::Allocates | trait::Orders) || isWarpCollective(op); };
  return !kernel.keepsOrder && !hasAny(*kernel.function, ties);
}

/// Other loops may run long, and most kernels see an interrupt only between blocks.
unsigned blocksToRunTogether(const LoweredKernel& kernel) {
  constexpr unsigned kLongestRow = 2048;
  if (!kernel.prefetches.columnWalks.empty()) return kLongestRow / kernel.threads;
  bool hasLoop = !collect(kernel.function->body(), Opcode::Loop).empty();
  return hasLoop ? 1 : kLongestRow / (*kernel.function->blockShape)[0];
}

/// A lane that runs alone loads its values again, and its arm is safe only for those that chose it.
bool mayChangeItsMind(const Op& branch) {
  const Function& kernel = branch.function();
  analysis::Slice condition(kernel.body());
  condition.add(branch.operand(0));
  analysis::PointsTo pointsTo(kernel);
  return condition.containsResultOf([&](const Op& load) {
    return load.loads() && hasAny(kernel, [&](const Op& op) { return op.stores() && pointsTo.mayOverlap(load, op); });
  });
}

/// The branch that holds all the effects of a kernel, if full gangs have a version of it. For a gang of one vector, it
/// must also have work for the lanes that go the other way.
const Op* guardOf(const LoweredKernel& kernel) {
  const Op* last = kernel.function->body().yield().previous();
  if (!last || !last->is(Opcode::If) || !kernel.fullGangs.contains(last)) return nullptr;
  if (kernel.threads % kernel.lanes != 0 || !kernel.prefetches.columnWalks.empty()) return nullptr;
  const Region& border = last->region(1 - usualSide(*last));
  if (kernel.lanes <= hostTarget().floatLanes() && (collect(border, &Op::stores).empty() || mayChangeItsMind(*last)))
    return nullptr;
  auto isEarlierEffect = [&](const Op& op) {
    bool isInside = last->region(0).encloses(&op.parent()) || last->region(1).encloses(&op.parent());
    return op.has(trait::Writes | trait::Acts) && !op.is(Opcode::CheckBounds) && !isInside;
  };
  return hasAny(*kernel.function, isEarlierEffect) ? nullptr : last;
}

bool isReported(const Op& op) {
  return op.is(Opcode::Print) || op.is(Opcode::Fail) || op.is(Opcode::Push) || op.is(Opcode::Loop);
}

}  // namespace

IndexWidth indexWidthFor(const runtime::LaunchRecord& record) {
  auto isSmall = [](const runtime::Buffer& buffer) { return buffer.bytes < kNarrowObjectBytes; };
  bool isNarrow = std::ranges::all_of(record.arguments, isSmall, &runtime::Argument::buffer) &&
                  record.grid[0] <= kNarrowGridThreads / record.block[0];
  return isNarrow ? IndexWidth::Narrow : IndexWidth::Wide;
}

bool isRareBranch(const Op& op) {
  if (!op.is(Opcode::If)) return false;
  const Op *test = op.operand(0)->definedBy(Opcode::FNe), *last = op.region(0).yield().previous();
  return (test && test->operand(0) == test->operand(1)) || (last && last->is(Opcode::Fail)) || holdsExactChecks(op);
}

bool testsForNan(const Op& op) { return op.is(Opcode::If) && op.region(0).front().hasFlag(flag::Restarts); }

LoweredKernel::LoweredKernel(const Function& kernel, IndexWidth width, std::optional<unsigned> givenLanes,
                             std::vector<unsigned> givenSums)
    : function(clone(kernel)),
      threads(threadsOf(kernel)),
      lanes(givenLanes ? *givenLanes : chooseLanes(kernel)),
      keepsOrder(hasAny(kernel, seesOrder) || analysis::hasSpinWait(kernel.body())),
      longSums(std::move(givenSums)) {
  bool isNarrow = width == IndexWidth::Narrow;
  if (!keepsOrder) pass::run("split-rows", splitRows, *function, lanes);
  analysis::PointsTo pointsTo(*function);
  sharing = analyseSharing(*function, pointsTo);
  addressing = pass::run("narrow-addresses", narrowAddresses, *function, pointsTo, lanes, isNarrow);
  pass::run("dead-code", [](Function& narrowed) { rewrite::removeDeadValues(narrowed.body()); }, *function);
  int64_t maxBlocks = isNarrow ? kNarrowGridThreads / (*kernel.blockShape)[0] : INT32_MAX;
  patterns.emplace(*function, lanes, addressing, maxBlocks);
  pass::run("anchor-neighbours", anchorNeighbours, *function, addressing, *patterns);
  patterns.emplace(*function, lanes, addressing, maxBlocks);
  accessGroups = groupAccesses(*function, *patterns);
  prefetches = pass::run("prefetch", planPrefetches, *function, lanes, *patterns, accessGroups);
  patterns.emplace(*function, lanes, addressing, maxBlocks);
  fullGangs = planFullGangs(*function, *patterns);
  walk(function->body(), [&](const Op& op) { blockCost += op.info().cost * frequencyOf(op) * gangs(); });
  if (areIndependent(*this)) {
    mostBlocksTogether = blocksToRunTogether(*this);
    guard = guardOf(*this);
    unsigned fewer = lanes > hostTarget().floatLanes() ? hostTarget().floatLanes() : 1;
    if (guard) atEdge = std::make_unique<LoweredKernel>(kernel, width, fewer, longSums);
  }
  for (const Op* loop : collect(function->body(), Opcode::Loop))
    if (keepsOrder && !waitAround(*loop) && analysis::onlyWaits(*loop, analysis::PointsTo(*function)))
      waits.push_back(loop);

  // Last, since the choices above decide the order of sums, and which accesses are checked depends on earlier launches.
  boundsChecks = BoundsChecks(*function, pointsTo, *patterns, accessGroups);
  if (!boundsChecks.isEmpty()) {
    pass::inspect("lower-bounds-checks", *function);
    patterns.emplace(*function, lanes, addressing, maxBlocks);
  }
  program = splitAtBarriers(*function, prefetches.columnWalks);
  commonWork = findCommonWork(*function, lanes, program, *patterns, accessGroups);
  reported = collect(function->body(), isReported);
  if (atEdge) reported.insert(reported.end(), atEdge->reported.begin(), atEdge->reported.end());
}

const Op* LoweredKernel::waitAround(const Op& op) const {
  auto holds = [&](const Op* loop) { return loop == &op || loop->region().encloses(&op.parent()); };
  auto found = std::ranges::find_if(waits, holds);
  return found != waits.end() ? *found : nullptr;
}

}  // namespace unweave::cpu
