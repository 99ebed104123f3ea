// The additions to long sums count down, and the one that passes zero is drained. See run/LongSum.h.
#include <algorithm>
#include <bit>

#include "cpu/emit/Emit.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// Countdowns are no shorter than a gang is wide. They vary, so that no pattern of addresses stays out of step with
/// them.
Term drawCountdown(LlvmBuilder& code) {
  constexpr int64_t kMultiplier = 6364136223846793005, kSpreadBits = 6;
  Term address = code.argument() + offsetof(Frame, randomState);
  Term state = code.load(Type::I64, address) * kMultiplier + 1;
  code.store(address, state);
  return apply(Opcode::LShr, {state, state.like(64 - kSpreadBits)}).resize(Type::I32, false) + kWarpSize;
}

/// Floats that are known to lie in their array are usually drained without a call.
void drain(const Gang& gang, unsigned parameter, Term first, unsigned floats, bool areInside) {
  LlvmBuilder& code = gang.code;
  auto call = [&] {
    code.call(gang.frameField(Type::Ptr, offsetof(Frame, drain)),
              {code.argument(), code.i64(parameter), first, code.i64(floats)});
  };
  if (!areInside) return call();

  constexpr size_t kLineBytes = LongSumView::kLine * sizeof(float);
  Term view = gang.frameField(Type::Ptr, offsetof(Frame, longSums)) + parameter * sizeof(LongSumView);
  Term distance = first - code.loadConstant(Type::Ptr, view + offsetof(LongSumView, floats));
  Term within = distance & (kLineBytes - 1);
  auto findLine = [&] {
    Term lines = code.loadConstant(Type::Ptr, view + offsetof(LongSumView, lines));
    return code.load(Type::Ptr, lines + (distance >> std::countr_zero(kLineBytes)) * sizeof(void*));
  };
  Term isSimple = gang.ownsBuffer(parameter) & isZero(within & (sizeof(float) - 1)) &
                  (within <= kLineBytes - floats * sizeof(float));
  Term line = code.choose(isSimple, findLine, [&] { return code.i64(0); }, Odds::Likely);
  auto move = [&] {
    code.update(Opcode::AtomicAdd, line + within * 2,
                {code.load(Type::F32, first, floats).cast(Opcode::FloatCast, Type::F64)});
    code.store(first, code.constant(Type::F32, 0).broadcast(floats));
  };
  code.ifElse(isNonZero(line), move, call, Odds::Likely);
}

}  // namespace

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
  auto drainAll = [&] {
    LaneArray offsets;
    for (const Added& added : additions) {
      // Neighbours share their offsets.
      if (isScattered && added.offsets.value != offsets.term.value) offsets = gang.spill(added.offsets);
      Term first = isScattered ? added.base + offsets[~left].resize(Type::I64, true) : added.base;
      drain(gang, summedInto.at(added.addition), first, added.floats, !added.isSpan);
    }
  };
  auto expire = [&] {
    code.store(countdown, left + drawCountdown(code));
    isScattered ? code.ifThen(isNonZero(gang.mask.toBits() >> ~left & 1), drainAll, Odds::Likely) : drainAll();
  };
  code.ifThen(left < 0, expire, Odds::Unlikely);
}

}  // namespace unweave::cpu
