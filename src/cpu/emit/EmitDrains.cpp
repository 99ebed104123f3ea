// The additions to long sums count down, and the one that passes zero is drained. See run/LongSum.h.
#include <algorithm>

#include "cpu/emit/Emit.h"

namespace unweave::cpu {

using namespace ir;

void emitDrains(Gang& gang, std::vector<Added> additions) {
  const auto& summedInto = gang.kernel.sharing.summedInto;
  std::erase_if(additions, [&](const Added& added) {
    return !summedInto.contains(added.addition) || !gang.kernel.isLongSum(summedInto.at(added.addition));
  });
  if (additions.empty()) return;

  // Scattered lanes may all add to one element, so each of them counts.
  bool isScattered = additions.front().offsets.isVector();
  LlvmBuilder& code = gang.code;
  Term countdown = code.argument() + offsetof(Frame, additionsUntilDrain);
  Term left = code.load(Type::I32, countdown) - (isScattered ? gang.lanes : 1);
  code.store(countdown, left);
  auto drain = [&] {
    Term lane = ~left, isActive = isScattered ? gang.mask.toBits() >> lane & 1 : code.i32(1);
    LaneArray offsets;
    for (const Added& added : additions) {
      // Neighbours share their offsets.
      if (isScattered && added.offsets.value != offsets.term.value) offsets = gang.spill(added.offsets);
      Term first = isScattered ? added.base + offsets[lane].resize(Type::I64, true) : added.base;
      code.call(gang.frameField(Type::Ptr, offsetof(Frame, drain)),
                {code.argument(), code.i64(summedInto.at(added.addition)), first, isActive * added.floats});
    }
  };
  code.ifThen(left < 0, drain, Odds::Unlikely);
}

}  // namespace unweave::cpu
