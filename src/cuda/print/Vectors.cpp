// The front end splits a float4 into four accesses, of which the first promises the alignment of all. They are fused
// again if each lane is there and nothing between them is in the way: loads at the first, and stores at the last.
#include <algorithm>

#include "analysis/index/IndexExpr.h"
#include "analysis/memory/PointsTo.h"
#include "cuda/lower/PrintForm.h"
#include "cuda/print/CExpression.h"
#include "ir/Builder.h"

namespace unweave::cuda {

using namespace ir;
using analysis::Displaced, analysis::splitAddress;

namespace {

/// How far to look for the other lanes, in operations.
constexpr unsigned kFurthest = 256;

std::optional<size_t> laneOf(const Op& op, const Op& leader, size_t count) {
  if (!op.is(leader.opcode()) || op.hasFlag(flag::Volatile)) return std::nullopt;
  Displaced place = splitAddress(op), start = splitAddress(leader);
  Type type = accessedType(leader);
  uint64_t distance = static_cast<uint64_t>(place.offset) - start.offset;
  if (place.base != start.base || accessedType(op) != type) return std::nullopt;
  if (distance % byteSize(type) != 0 || distance / byteSize(type) >= count) return std::nullopt;
  return distance / byteSize(type);
}

/// The accesses of the vector that starts with `leader`, in the order in which they stand. Empty if there is none.
std::vector<Op*> findLanes(Op& leader, size_t count, const analysis::PointsTo& pointsTo) {
  auto isInTheWay = [&](const Op& op) {
    trait::Set harmful = trait::Writes | (leader.is(Opcode::Store) ? trait::Reads : 0), traits = deepTraits(op);
    if (traits & (trait::Orders | trait::Acts)) return true;
    if (!(traits & harmful) || laneOf(op, leader, count)) return false;
    if (!op.regions().empty()) return true;
    const Value *a = pointsTo.of(op.operand(0)).single(), *b = pointsTo.of(leader.operand(0)).single();
    auto mayAlias = [&](const Value* v) { return v->isArgument() && !op.function().buffer(v->index()).noAlias; };
    return !a || !b || a == b || (mayAlias(a) && mayAlias(b));
  };
  Op* from = &leader;
  for (unsigned i = 0; i < kFurthest && from->previous() && !isInTheWay(*from->previous()); ++i)
    from = from->previous();
  std::vector<Op*> found;
  unsigned lanes = 0;
  for (unsigned i = 0; from && i < 2 * kFurthest && !isInTheWay(*from); ++i, from = from->next()) {
    std::optional<size_t> lane = laneOf(*from, leader, count);
    if (!lane) continue;
    if (lanes >> *lane & 1) break;
    lanes |= 1U << *lane;
    found.push_back(from);
    if (found.size() == count) return std::ranges::count(found, &leader) ? found : std::vector<Op*>{};
  }
  return {};
}

/// The leader's address, computed at `access`.
Value* addressAt(Op& access, const Op& leader) {
  if (&access == &leader || access.is(Opcode::Store)) return leader.operand(0);
  Builder at(access);
  Displaced start = splitAddress(leader);
  return start.offset == 0 ? start.base : at.ptrAdd(start.base, at.integer(Type::I64, start.offset), 1);
}

void fuse(std::vector<Op*> lanes, Op& leader) {
  bool isLoad = leader.is(Opcode::Load);
  Op& place = isLoad ? *lanes.front() : *lanes.back();
  std::ranges::sort(lanes, {}, [&](const Op* op) { return splitAddress(*op).offset; });
  Op& vector =
      Builder(place).create(leader.opcode(), {addressAt(place, leader)}, {}, {.align = leader.attributes.align});
  for (Op* lane : lanes) {
    if (isLoad) {
      vector.addResult(lane->result()->type())->name = lane->result()->name;
      lane->result()->replaceUsesWith(vector.results().back());
    } else {
      vector.addOperand(lane->operand(1));
    }
  }
  for (Op* lane : lanes) lane->erase();
}

}  // namespace

void fuseVectorAccesses(Function& kernel) {
  analysis::PointsTo pointsTo(kernel);
  for (size_t count : {4, 2}) {
    auto mayLead = [&](const Op& op) {
      if (!op.is(Opcode::Load) && !op.is(Opcode::Store)) return false;
      ElementRef vector = Element::vector(accessedType(op), count);
      return vector && op.attributes.align >= static_cast<int64_t>(vector->size);
    };
    std::vector<Op*> leaders = collect(kernel.body(), mayLead);
    for (Op*& leader : leaders) {
      std::vector<Op*> lanes = leader ? findLanes(*leader, count, pointsTo) : std::vector<Op*>{};
      if (lanes.empty()) continue;
      fuse(lanes, *leader);
      for (Op* lane : lanes) std::ranges::replace(leaders, lane, nullptr);
    }
  }
}

}  // namespace unweave::cuda
