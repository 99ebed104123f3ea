// A gang touches a cache line or two and moves on, often to another page, and the processor sees no stream in that. But
// where an address is linear in the iteration of a loop, or in the index of the block, it is known well in advance. A
// loop that stays within one row is soon over, so it prefetches for the next block. A wrong guess costs only time.
#include "cpu/plan/Prefetch.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/control/Loops.h"
#include "analysis/control/Nesting.h"
#include "cpu/plan/NonTemporal.h"
#include "ir/Memory.h"
#include "rewrite/build/EmitIndex.h"

namespace unweave::cpu {

using namespace ir;
using analysis::IndexExpr, analysis::Indices;

namespace {

constexpr unsigned kDeepestAddress = 12, kMostDivisions = 4;
/// How far to look ahead. Rows often compete for the same few places in the cache, so further is not better.
constexpr int64_t kStepsOfAGang = 4, kStepsOfABlock = 2, kLeastBytes = 4096;
/// Below the first cost, keeping the carried values in memory would outweigh the rest of a loop's body. Above the
/// second an iteration hides the wait for its rows, and the gangs' values and tapes would only crowd each other out.
constexpr unsigned kCheapestColumnWalk = 24, kDearestColumnWalk = 128;
/// In elements: any fewer share a cache line with the next row.
constexpr int64_t kShortestRow = 16;

/// An iteration of `loop`, or without one a unit of a coordinate.
struct Step {
  const Op* loop = nullptr;
  Opcode coordinate = Opcode::BlockIdx;
  int64_t axis = 0;
};

/// What one step adds to a value, if that is plain to see.
std::optional<IndexExpr> slopeOf(Value* value, Step along, Indices& indices, unsigned divisions = 0) {
  const Op* loop = along.loop;
  const IndexExpr& expr = indices.of(value);
  auto slopeOfAtom = [&](const Value* atom) -> std::optional<IndexExpr> {
    if (loop ? !loop->region().defines(atom) : !atom->definer()) return 0;
    if (auto induction = analysis::inductionOf(atom)) {
      if (!loop) return slopeOf(induction->carried.initial(), along, indices, divisions);
      if (&induction->carried.loop == loop) return indices.of(induction->step) * induction->scale;
    }
    const Op* op = atom->op();
    if (op && (op->is(Opcode::InStepMax) || (op->isPure() && op->operands().empty())))
      return !loop && op->is(along.coordinate) && op->attributes.axis == along.axis;
    // A quotient or a remainder will do, if the dividend moves by whole multiples of the divisor.
    auto division = analysis::divisionOf(atom);
    int64_t divisor = division && division->divisor->isConstant() ? division->divisor->asInteger() : 0;
    if (divisor <= 0 || divisions == kMostDivisions) return std::nullopt;
    std::optional<IndexExpr> slope = slopeOf(division->dividend, along, indices, divisions + 1);
    std::optional<int64_t> step = slope ? slope->asConstant() : std::nullopt;
    if (!step || *step % divisor != 0) return std::nullopt;
    return division->isRemainder ? 0 : *step / divisor;
  };
  IndexExpr sum;
  for (unsigned atom : expr.atoms()) {
    std::optional<IndexExpr> slope = slopeOfAtom(indices.atom(atom).value);
    if (!slope) return std::nullopt;
    sum = sum + expr.slope(atom) * *slope;
  }
  return sum;
}

const Op* innermostLoop(const Op& op) { return analysis::loopAround(op, op); }

/// The object of an address, and the first index that is added to it. Accesses that agree in both share cache lines.
using Track = std::pair<const Value*, const Value*>;
Track trackOf(const Value* address) {
  const Value* index = nullptr;
  for (; address->definedBy(Opcode::PtrAdd); address = address->op()->operand(0))
    if (!address->op()->operand(1)->isConstant()) index = address->op()->operand(1);
  return {address, index};
}

/// Whether `value` is a sum with a term that is `wanted`.
bool hasTerm(const Value* value, const std::function<bool(const Op&)>& wanted, unsigned depth = kDeepestAddress) {
  const Op* op = value->op();
  if (!op || depth == 0) return false;
  if (wanted(*op)) return true;
  bool isSum = op->is(Opcode::Add) || op->is(Opcode::PtrAdd) || op->info().shape == Shape::Cast;
  return isSum &&
         std::ranges::any_of(op->operands(), [&](const Value* term) { return hasTerm(term, wanted, depth - 1); });
}

unsigned costOf(const Op& loop) {
  unsigned cost = 0;
  walk(loop.region(), [&](const Op& op) { cost += op.info().cost; });
  return cost;
}

class Planner {
 public:
  Planner(unsigned lanes, unsigned row, const LanePatterns& patterns) : lanes_(lanes), row_(row), patterns_(patterns) {}

  /// The lanes of `access` are `stride` bytes apart, with no gaps.
  void plan(Op& access, int64_t stride) {
    const Op* loop = innermostLoop(access);
    Track track = trackOf(access.operand(0));
    // Outside loops the tracks of one object are mostly the neighbours of a stencil, which one prefetch serves.
    if (!loop) track.second = nullptr;
    if (!seen_.emplace(loop, track).second) return;
    Value *step = loop ? stepOf(access, {loop}) : nullptr, *toNextBlock = stepOf(access, {});
    bool moves = step && !step->is(0);
    int64_t bytes = lanes_ * stride;
    if (moves && (!step->isConstant() || std::abs(step->asInteger() / 2) > row_ * stride)) {
      // A row seldom starts on a line, so the bytes reach into one more.
      columns_.push_back({&access, step, bytes + 1});
    } else if (!toNextBlock) {
      if (moves) add({&access, step, bytes}, kStepsOfAGang);
    } else if (!toNextBlock->is(0) && !loop) {
      add({&access, toNextBlock, bytes}, kStepsOfABlock);
    } else if (!toNextBlock->is(0)) {
      // A block whose warps have a row each takes long enough by itself.
      bool hasManyRows = moves && std::abs(step->asInteger()) < row_ * stride;
      addPass({track.first, tracksIn_[{loop, track.first}]++}, {&access, toNextBlock, bytes},
              hasManyRows ? 1 : kStepsOfABlock);
    }
  }

  /// Threads that run alone are those at the side of a stencil, and the next are in the rows below.
  void planAlone(Op& access) {
    Track track{trackOf(access.operand(0)).first, nullptr};
    if (innermostLoop(access) || seen_.contains({nullptr, track})) return;
    bool blockHasRows = (*access.function().blockShape)[1] > 1;
    Value* toNextRow = stepOf(access, {nullptr, blockHasRows ? Opcode::ThreadIdx : Opcode::BlockIdx, 1});
    if (!toNextRow || toNextRow->is(0)) return;
    seen_.emplace(nullptr, track);
    add({&access, toNextRow, 1}, kStepsOfAGang);
  }

  /// The passes over a row share the fetching of the next, which keeps memory busy all the time.
  Prefetches finish() {
    addColumns();
    std::multimap<size_t, const Row*> byChoices;
    for (const Row& row : rows_) byChoices.emplace(row.passes.size(), &row);
    std::map<const Op*, int> linesOf;
    for (auto [choices, row] : byChoices) {
      for (int64_t offset = 0; offset < row->passes.front().bytes; offset += kCacheLine) {
        Stream chosen = *std::ranges::max_element(row->passes, {}, [&](const Stream& pass) {
          const Op* loop = innermostLoop(*pass.access);
          return std::pair(-linesOf[loop], costOf(*loop));
        });
        ++linesOf[innermostLoop(*chosen.access)];
        add({chosen.access, chosen.step, kCacheLine, offset}, row->blocksAhead);
      }
    }
    return std::move(prefetches_);
  }

 private:
  struct Stream {
    Op* access;
    Value* step;
    int64_t bytes;
    int64_t offset = 0;
  };
  /// An object, and which of its tracks within a loop is meant.
  using RowKey = std::pair<const Value*, unsigned>;
  struct Row {
    RowKey key;
    int64_t blocksAhead;
    std::vector<Stream> passes;
  };

  /// Emits the slope of its address as an i64. Null unless all lanes agree on it.
  Value* stepOf(Op& access, Step along) const {
    auto isOutside = [&](const Value* value) { return along.loop && !along.loop->region().defines(value); };
    Indices indices({.wrapping = Indices::Wrapping::Ignored, .isClosed = isOutside});
    std::optional<IndexExpr> slope = slopeOf(access.operand(0), along, indices);
    auto isUniform = [&](unsigned atom) { return patterns_.of(indices.atom(atom).value).isUniform(); };
    if (!slope || !std::ranges::all_of(slope->atoms(), isUniform)) return nullptr;
    return rewrite::emitIndex(Builder(access), *slope, indices, Type::I64);
  }

  void add(const Stream& stream, int64_t steps) {
    if (stream.access->hasFlag(flag::NonTemporal)) return;
    if (stream.step->isConstant()) steps = std::max(steps, std::abs(kLeastBytes / stream.step->asInteger()));
    Builder at(*stream.access);
    Value* address = stream.access->operand(0);
    int64_t toLowestLane = std::min<int64_t>(patterns_.of(address).stride, 0) * (lanes_ - 1);
    Value* ahead = at.ptrAdd(address, stream.step, steps);
    prefetches_.prefetches[at.ptrAdd(ahead, at.integer(Type::I64, toLowestLane + stream.offset), 1)->op()] =
        stream.bytes;
  }

  /// One dear loop rules out all the walks: blocks that run together would keep all their tapes until it comes.
  void addColumns() {
    auto costAround = [](const Stream& column) { return costOf(*innermostLoop(*column.access)); };
    bool mayWalk = row_ > lanes_ &&
                   std::ranges::all_of(columns_, [](unsigned cost) { return cost <= kDearestColumnWalk; }, costAround);
    for (const Stream& column : columns_) {
      bool walks = mayWalk && (costAround(column) >= kCheapestColumnWalk || column.access->stores());
      if (walks) prefetches_.columnWalks.push_back(innermostLoop(*column.access));
      add(column, walks ? kStepsOfABlock : kStepsOfAGang);
    }
  }

  void addPass(RowKey key, const Stream& pass, int64_t blocksAhead) {
    auto row = std::ranges::find(rows_, key, &Row::key);
    (row != rows_.end() ? *row : rows_.emplace_back(Row{key, blocksAhead})).passes.push_back(pass);
  }

  unsigned lanes_, row_;
  const LanePatterns& patterns_;
  Prefetches prefetches_;
  std::set<std::pair<const Op*, Track>> seen_;
  std::map<std::pair<const Op*, const Value*>, unsigned> tracksIn_;
  std::vector<Row> rows_;
  std::vector<Stream> columns_;
};

}  // namespace

bool threadsWalkRows(const Function& kernel) {
  auto isThread = [](const Op& op) { return op.is(Opcode::ThreadIdx) && op.attributes.axis == 0; };
  auto startsRow = [&](const Op& op) {
    auto scales = [&](const Value* thread, const Value* length) {
      return (!length->isConstant() || length->asInteger() >= kShortestRow) && hasTerm(thread, isThread);
    };
    return op.is(Opcode::Mul) && (scales(op.operand(0), op.operand(1)) || scales(op.operand(1), op.operand(0)));
  };
  auto walksRow = [&](const Op& op) { return op.isAccess() && innermostLoop(op) && hasTerm(op.operand(0), startsRow); };
  return !collect(kernel.body(), walksRow).empty();
}

Prefetches planPrefetches(Function& kernel, unsigned lanes, const LanePatterns& patterns, const AccessGroups& groups) {
  Planner planner(lanes, (*kernel.blockShape)[0], patterns);
  for (Op* access : collect(kernel.body(), [&](const Op& op) { return groups.contains(&op); })) {
    LanePattern pattern = patterns.of(access->operand(0));
    int64_t width = std::ssize(groups.at(access).fields) * byteSize(accessedType(*access));
    bool isDense = pattern.stride == width || pattern.stride == -width;
    if (!analysis::isGlobal(trackOf(access->operand(0)).first)) continue;
    if (lanes == 1) planner.planAlone(*access);
    if (pattern.isLinear() && isDense) planner.plan(*access, width);
  }
  return planner.finish();
}

}  // namespace unweave::cpu
