#include "cpu/plan/Butterfly.h"

#include <bit>

namespace unweave::cpu {

using namespace ir;

namespace {

const Op* shuffleIn(const Op& step) {
  for (size_t i = 0; step.has(trait::Commutative) && i < 2; ++i) {
    const Op* shuffle = step.operand(1 - i)->definedBy(Opcode::ShuffleXor);
    if (shuffle && shuffle->operand(1) == step.operand(i) && &shuffle->parent() == &step.parent() &&
        shuffle->operand(0)->is(-1) && shuffle->operand(3)->is(32) && std::has_single_bit(shuffle->operand(2)->bits()))
      return shuffle;
  }
  return nullptr;
}

}  // namespace

Butterfly butterflyEndingIn(const Op& op) {
  Butterfly butterfly;
  for (const Op* step = &op; step && &step->parent() == &op.parent() && !butterfly.coversWarp();) {
    const Op* shuffle = shuffleIn(*step);
    if (!shuffle) break;
    Bits bit = shuffle->operand(2)->bits();
    // The order in which adjoints are summed is not defined.
    bool isFreeOfOrder = shuffle->hasFlag(flag::Transposed) && step->is(Opcode::FAdd) && op.is(Opcode::FAdd);
    butterfly.halves &= isFreeOfOrder ? (butterfly.bits & bit) == 0 : bit == Bits{1} << butterfly.steps.size();
    butterfly.bits |= bit;
    butterfly.steps.push_back(step);
    butterfly.input = shuffle->operand(1);
    step = butterfly.input->op();
  }
  return butterfly;
}

}  // namespace unweave::cpu
