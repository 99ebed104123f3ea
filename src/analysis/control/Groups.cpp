#include "analysis/control/Groups.h"

namespace unweave::analysis {

using namespace ir;
using enum Opcode;

unsigned sourceLane(Opcode shuffle, unsigned lane, unsigned selector, unsigned width) {
  unsigned segmentBits = (kWarpSize - width) % kWarpSize;
  unsigned first = lane & segmentBits, last = first | (~segmentBits % kWarpSize);
  selector %= kWarpSize;
  switch (shuffle) {
    case ShuffleIndex: return first | (selector & ~segmentBits);
    case ShuffleUp: return lane >= first + selector ? lane - selector : lane;
    case ShuffleDown: return lane + selector <= last ? lane + selector : lane;
    default: return (lane ^ selector) <= last ? lane ^ selector : lane;
  }
}

std::optional<std::array<unsigned, 3>> fixedBlockOf(const Op& launch) {
  std::array<unsigned, 3> block{};
  int64_t room = kMostThreadsInBlock;
  for (unsigned axis = 0; axis < 3; ++axis) {
    const Value* size = launch.operand(launch_operand::Block + axis);
    if (!size->isConstant() || size->asInteger() < 1 || size->asInteger() > room) return std::nullopt;
    block[axis] = size->asInteger();
    room /= block[axis];
  }
  return block;
}

}  // namespace unweave::analysis
