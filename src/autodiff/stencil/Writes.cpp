// The gathering launch runs before all the rest, so it finds memory as the kernel did. It may therefore repeat any read
// that comes before the thread's own writes to that address, and make the writes to any buffer that nothing reads.
#include "autodiff/stencil/Writes.h"

#include <algorithm>

#include "analysis/control/Loops.h"
#include "analysis/memory/Effects.h"
#include "autodiff/stencil/NeighbourOffsets.h"
#include "ir/Memory.h"

namespace unweave::autodiff::stencil {

using namespace ir;
using enum Opcode;
using analysis::PointsTo;

namespace {

bool isAddition(const Op& op) { return analysis::isFloatAddition(op) && op.hasFlag(flag::Gradient); }

bool isRead(const Op& op) { return op.is(Load) || (op.isAtomic() && !op.result()->isUnused()); }

Value* exclusiveFlagOf(const Op& atomic) {
  return exclusiveOf(atomic) ? exclusiveOf(atomic) : atomic.function().boolean(false);
}

std::vector<Op*> writesTo(const Value* buffer, const Region& region, const PointsTo& pointsTo) {
  return collect(region, [&](const Op& op) { return op.stores() && pointsTo.of(op.operand(0)).contains(buffer); });
}

bool isIndependent(const Op& op, const PointsTo& pointsTo) {
  if (op.has(trait::Orders | trait::Convergent | trait::Allocates | trait::Acts) || op.is(Exit) ||
      op.hasFlag(flag::Volatile | flag::Shadow))
    return false;
  if (!op.isAccess()) return true;
  const analysis::PointsToSet& address = pointsTo.of(op.operand(0));
  return !address.isUnknown && std::ranges::all_of(address.targets, [&](const analysis::Target& target) {
    return !target.object->isArgument() || op.function().buffer(target.object->index()).noAlias;
  });
}

/// Assumes that the host's test around an operation leads elsewhere, if there is one.
bool avoid(const Op& op, const Region& kernel, Assumptions& assumptions) {
  const Op* branch = op.parentOp();
  while (branch->is(If) && kernel.defines(branch->operand(0))) branch = branch->parentOp();
  if (!branch->is(If)) return false;
  assumptions.emplace_back(branch->operand(0), !branch->region(0).encloses(&op.parent()));
  return true;
}

bool isScattered(const Value* buffer, const Region& kernel, const PointsTo& pointsTo, Assumptions& assumptions) {
  std::vector<Op*> additions = additionsTo(buffer, kernel, pointsTo);
  if (additions.empty()) return false;
  auto hasOtherAddress = [&](const Op* op) {
    return op->operand(0) != additions[0]->operand(0) || analysis::loopDepth(*op) != 0;
  };
  if (std::ranges::none_of(additions, hasOtherAddress)) return false;
  return std::ranges::all_of(writesTo(buffer, kernel, pointsTo), [&](const Op* write) {
    return std::ranges::count(additions, write) != 0 || avoid(*write, kernel, assumptions);
  });
}

/// Tells the reads of a straight kernel that find memory as it was when the launch began.
class FirstReads {
 public:
  FirstReads(const Stencil& stencil, const PointsTo& pointsTo)
      : pointsTo_(pointsTo), indices_({.first = stencil.thread}) {
    std::vector<const Op*> writes;
    visit(stencil.interior, writes);
  }

  bool areAllIn(const analysis::Slice& slice) const {
    return std::ranges::none_of(later_, [&](const Op* read) { return slice.contains(read->result()); });
  }

 private:
  /// `writes` are those that the thread may have made so far.
  void visit(const Region& region, std::vector<const Op*>& writes) {
    for (const Op* op : region.ops()) {
      auto disturbs = [&](const Op* write) { return mayOverlap(*op, *write); };
      bool isRepeatable = op->is(Load) || (op->is(AtomicExchange) && exclusiveFlagOf(*op)->is(1));
      if (isRead(*op) && (!isRepeatable || std::ranges::any_of(writes, disturbs))) later_.push_back(op);
      if (op->stores()) writes.push_back(op);
      if (!op->is(If)) continue;
      std::vector<const Op*> otherwise = writes;
      size_t before = writes.size();
      visit(op->region(0), writes);
      visit(op->region(1), otherwise);
      writes.insert(writes.end(), otherwise.begin() + before, otherwise.end());
    }
  }

  bool mayOverlap(const Op& a, const Op& b) {
    if (!pointsTo_.mayOverlap(a, b)) return false;
    auto distance = (indices_.of(b.operand(0)) - indices_.of(a.operand(0))).asConstant();
    auto size = [](const Op& access) { return int64_t{byteSize(accessedType(access))}; };
    return !distance || (*distance < size(a) && *distance > -size(b));
  }

  const PointsTo& pointsTo_;
  Indices indices_;
  std::vector<const Op*> later_;
};

class Planner {
 public:
  Planner(Stencil& stencil, const PointsTo& pointsTo)
      : stencil_(stencil), pointsTo_(pointsTo), firstReads_(stencil, pointsTo) {}

  bool gather(const Value* buffer) {
    std::vector<Op*> additions = writesTo(buffer, stencil_.interior, pointsTo_);
    auto isRegular = [&](const Op* op) {
      return isAddition(*op) && analysis::arithmeticOf(op->operand(0), stencil_.interior);
    };
    if (!std::ranges::all_of(additions, isRegular) || !canMove(additions)) return false;
    auto offsets = guessOffsets(additions, stencil_.thread);
    for (size_t i = 0; offsets && i < additions.size(); ++i) {
      Handover& handover = handoverAt((*offsets)[i]);
      handover.additions.push_back(additions[i]);
      handover.slice.addPlace(*additions[i]);
      handover.slice.add(additions[i]->operand(1));
    }
    return offsets.has_value();
  }

  /// The gathering thread has loaded most of what its own writes need.
  void bringAlong(const Value* buffer) {
    std::vector<Op*> writes = writesTo(buffer, stencil_.interior, pointsTo_);
    if (!canMove(writes)) return;
    for (Op* write : writes) {
      Handover& handover = handoverAt(Offset(stencil_.thread.size()));
      handover.others.push_back(write);
      handover.slice.add(*write);
    }
  }

 private:
  bool canMove(const std::vector<Op*>& writes) const {
    analysis::Slice slice(stencil_.interior);
    for (const Op* write : writes) {
      if (!(write->is(Store) || write->is(AtomicAdd)) || !pointsTo_.of(write->operand(0)).single()) return false;
      slice.add(*write);
    }
    return firstReads_.areAllIn(slice);
  }

  Handover& handoverAt(const Offset& offset) {
    return stencil_.handovers.try_emplace(offset, Handover{.slice = analysis::Slice(stencil_.interior)}).first->second;
  }

  Stencil& stencil_;
  const PointsTo& pointsTo_;
  FirstReads firstReads_;
};

Values buffersOf(const std::vector<Op*>& accesses, const PointsTo& pointsTo) {
  Values buffers;
  for (const Op* access : accesses)
    for (const analysis::Target& target : pointsTo.of(access->operand(0)).targets)
      if (std::ranges::count(buffers, target.object) == 0) buffers.push_back(target.object);
  return buffers;
}

}  // namespace

std::vector<Op*> additionsTo(const Value* buffer, const Region& region, const PointsTo& pointsTo) {
  return collect(region, [&](const Op& op) { return isAddition(op) && pointsTo.of(op.operand(0)).single() == buffer; });
}

Survey surveyOf(const Region& kernel, const PointsTo& pointsTo) {
  if (!collect(kernel, [&](const Op& op) { return !isIndependent(op, pointsTo); }).empty()) return {};
  Survey survey{.read = buffersOf(collect(kernel, isRead), pointsTo)};
  for (const Op* exchange : collect(kernel, AtomicExchange)) {
    Value* isExclusive = exclusiveFlagOf(*exchange);
    if (isExclusive->is(0)) avoid(*exchange, kernel, survey.assumptions);
    if (!isExclusive->isLiteral() && !kernel.defines(isExclusive)) survey.assumptions.emplace_back(isExclusive, true);
  }
  for (Value* buffer : buffersOf(collect(kernel, isAddition), pointsTo))
    if (std::ranges::count(survey.read, buffer) == 0 && isScattered(buffer, kernel, pointsTo, survey.assumptions))
      survey.scattered.push_back(buffer);
  return survey;
}

Values planHandovers(Stencil& stencil, const Survey& survey, const PointsTo& pointsTo) {
  Planner planner(stencil, pointsTo);
  Values gathered;
  std::ranges::copy_if(survey.scattered, std::back_inserter(gathered), [&](Value* b) { return planner.gather(b); });
  if (gathered.empty()) return {};
  for (const Value* buffer : buffersOf(collect(stencil.interior, &Op::stores), pointsTo))
    if (std::ranges::count(gathered, buffer) + std::ranges::count(survey.read, buffer) == 0) planner.bringAlong(buffer);
  return gathered;
}

}  // namespace unweave::autodiff::stencil
