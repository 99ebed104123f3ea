// Shuffles and votes. A kernel that has any runs each warp as one gang.
#include <algorithm>

#include "cpu/emit/Emit.h"
#include "cpu/plan/Butterfly.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The lane that each lane reads. One that would leave its segment reads itself.
Term sourceLanes(const Gang& gang, const Op& op) {
  constexpr int64_t kLaneBits = kWarpSize - 1;
  Term lane = gang.code.ramp(Type::I32, gang.lanes), selector = gang[op.operand(2)] & kLaneBits;
  Term segmentBits = (lane.like(kWarpSize) - gang[op.operand(3)]) & kLaneBits;
  Term first = lane & segmentBits, last = first | (segmentBits ^ kLaneBits);
  switch (op.opcode()) {
    case Opcode::ShuffleIndex: return first | (selector & ~segmentBits);
    case Opcode::ShuffleUp: return select(first + selector <= lane, lane - selector, lane);
    case Opcode::ShuffleDown: return select(lane + selector <= last, lane + selector, lane);
    default: return select((lane ^ selector) <= last, lane ^ selector, lane);
  }
}

/// Sums, for each lane, the lanes that name it. Each round adds those in pairs.
Term sumOfReaders(Term value, const std::vector<int>& sources) {
  std::vector<std::vector<int>> readers(sources.size());
  for (size_t lane = 0; lane < sources.size(); ++lane) readers[sources[lane]].push_back(static_cast<int>(lane));
  while (std::ranges::any_of(readers, [](const auto& group) { return group.size() > 1; })) {
    std::vector<int> partners(sources.size(), -1);
    for (std::vector<int>& group : readers) {
      for (size_t i = 0, pairs = group.size() / 2; i < pairs; ++i) {
        partners[group[i]] = group.back();
        group.pop_back();
      }
    }
    value = value + value.permute(partners);
  }
  std::vector<int> holders(sources.size());
  std::ranges::transform(readers, holders.begin(), [](const auto& group) { return group.empty() ? -1 : group[0]; });
  return value.permute(holders);
}

Term sendBack(Gang& gang, Term value, Term sources) {
  if (auto known = sources.constantLanes(); !known.empty()) return sumOfReaders(value, known);
  LaneArray sums = gang.spill(value.like(0).broadcast(gang.lanes)), values = gang.spill(value);
  LaneArray targets = gang.spill(sources);
  gang.forEachLane(
      [&](Term lane) { gang.code.update(Opcode::AtomicAdd, sums.address(targets[lane]), {values[lane]}); });
  return sums.whole();
}

Term fetch(Gang& gang, Term value, Term sources, bool isUniform) {
  if (auto known = sources.constantLanes(); !known.empty()) return value.permute(known);
  LaneArray values = gang.spill(value);
  if (isUniform) return values[sources.lane(0)];
  Term everyLane = gang.code.constant(Type::Bool, true).broadcast(gang.lanes);
  return gang.code.gather(value.type, values.address(gang.code.i32(0)), sources * byteSize(value.type), everyLane);
}

}  // namespace

Term emitButterfly(const Gang& gang, const Op& op) {
  Butterfly butterfly = butterflyEndingIn(op);
  if (!butterfly.coversWarp() || !butterfly.halves || !gang.mask.isAllOnes() || !gang.isDefined(butterfly.input))
    return {};
  Term partial = gang.vector(butterfly.input);
  for (auto step = butterfly.steps.rbegin(); step != butterfly.steps.rend(); ++step) {
    unsigned half = partial.lanes / 2;
    std::vector operands = {partial.slice(0, half), partial.slice(half, half)};
    if ((*step)->operand(0)->definedBy(Opcode::ShuffleXor)) std::swap(operands[0], operands[1]);
    partial = computeOn(**step, operands);
  }
  return partial;
}

Term emitShuffle(Gang& gang, const Op& op) {
  Term named = gang[op.operand(0)], sources = sourceLanes(gang, op);
  Term zero = gang.code.constant(op.result()->type(), 0), value = select(gang.mask, gang[op.operand(1)], zero);
  Term sourceIsNamed =
      named.isAllOnes() ? gang.code.constant(Type::Bool, true) : isNonZero(apply(Opcode::LShr, {named, sources}) & 1);
  if (op.hasFlag(flag::Transposed)) return sendBack(gang, select(sourceIsNamed, value, zero), sources);
  return select(sourceIsNamed, fetch(gang, value, sources, gang.pattern(op.result()).isUniform()), zero);
}

Term emitVote(Gang& gang, const Op& op) {
  if (op.is(Opcode::ActiveMask)) return gang.mask.toBits();
  if (op.is(Opcode::Ballot)) return (gang.mask & gang[op.operand(1)]).toBits() & gang[op.operand(0)];
  Term value = gang[op.operand(0)];
  if (!value.isVector()) return value;
  Term lowest = gang.code.constant(value.type, Bits{1} << (bitWidth(value.type) - 1));
  return fold(Opcode::SMax, select(gang.mask, value, lowest), 1);
}

}  // namespace unweave::cpu
