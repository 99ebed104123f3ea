#include "cpu/emit/Gang.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "cpu/run/Jit.h"

namespace unweave::cpu {

using namespace ir;

namespace {

constexpr uint64_t kMostAlignment = 256;

uint64_t roundUp(uint64_t bytes, uint64_t step) { return (bytes + step - 1) / step * step; }

}  // namespace

Term fold(Opcode opcode, Term vector, unsigned lanes) {
  for (unsigned half = vector.lanes / 2; half >= lanes; half /= 2)
    vector = apply(opcode, {vector.slice(0, half), vector.slice(half, half)});
  return vector;
}

Term any(Term mask) {
  return mask.isVector() ? isNonZero(fold(Opcode::Or, mask, hostTarget().floatLanes()).toBits()) : mask;
}

Term all(Term mask) {
  if (!mask.isVector()) return mask;
  Term folded = fold(Opcode::And, mask, hostTarget().floatLanes());
  return equal(folded.toBits(), mask.code->i32((int64_t{1} << folded.lanes) - 1));
}

void countTo(Term count, const std::function<void(Term)>& body) {
  if (equal(count, count.like(1)).isAllOnes()) return body(count.like(0));
  Variable counter(count.like(0));
  count.code->repeat([&] {
    Term current = counter.get();
    body(current);
    counter.set(current + 1);
    return current + 1 < count;
  });
}

Gang::Gang(LlvmBuilder& code, const LoweredKernel& kernel, bool polls, const Gang* wider)
    : code(code),
      kernel(kernel),
      lanes(kernel.lanes),
      polls(polls),
      reported_(wider ? wider->reported_ : kernel.reported),
      copies_(kernel.program.phases.size() == 1 ? 1 : kernel.gangs() * kernel.mostBlocksTogether),
      storage_(frameField(Type::Ptr, offsetof(Frame, storage))),
      tapes_(frameField(Type::Ptr, offsetof(Frame, tapes))),
      nans_(wider ? wider->nans_
                  : Variable(code.constant(Type::Bool, false).broadcast(std::min(lanes, hostTarget().floatLanes())))) {
  Term arguments = frameField(Type::Ptr, offsetof(Frame, arguments));
  for (const Value* parameter : kernel.function->body().arguments())
    defineForBlock(parameter, code.load(parameter->type(), arguments + parameter->index() * sizeof(uint64_t)));
  Term owned = frameField(Type::Ptr, offsetof(Frame, ownsBuffer));
  for (const SummedBuffer& buffer : kernel.sharing.summed)
    ownedBuffers_[buffer.parameter] = code.load(Type::Bool, owned + buffer.parameter);
}

void Gang::enter(Term block, Term index) {
  block_ = block;
  index_ = index;
  copy_ = copies_ == 1 ? code.i64(0) : (block * kernel.gangs() + index).resize(Type::I64, false);
  values_.clear();
  mask = kernel.threads % lanes == 0 ? code.constant(Type::Bool, true).broadcast(lanes)
                                     : code.ramp(Type::I32, lanes) < code.i32(kernel.threads) - firstThread();
}

bool Gang::isDefined(const Value* value) const {
  return value->isLiteral() || values_.contains(value) || blockValues_.contains(value);
}

Term Gang::held(const Value* value) const {
  if (value->isLiteral()) return code.constant(value->type(), value->bits());
  auto found = values_.find(value);
  return found != values_.end() ? found->second : blockValues_.at(value);
}

Term Gang::operator[](const Value* value) const {
  Term term = held(value);
  LanePattern lanePattern = pattern(value);
  if (!lanePattern.isLinear() || lanePattern.isUniform()) return term;
  return term + code.ramp(term.type, lanes, lanePattern.stride);
}

Term Gang::heldAs(const Value* target, const Value* source) const {
  return pattern(target).isLinear() ? held(source).lane(0) : vector(source);
}

Term Gang::zeroFor(const Value* value) const {
  return code.constant(value->type(), 0).broadcast(pattern(value).isLinear() ? 0 : lanes);
}

void Gang::define(const Value* value, Term term) {
  values_[value] = pattern(value).isLinear() ? term.lane(0) : term.broadcast(lanes);
}

Term Gang::ownsSums(const std::vector<const Op*>& ops) const {
  std::set<unsigned> parameters;
  auto note = [&](const Op& op) {
    auto summed = kernel.sharing.summedInto.find(&op);
    if (summed != kernel.sharing.summedInto.end()) parameters.insert(summed->second);
  };
  for (const Op* op : ops) {
    note(*op);
    for (const auto& region : op->regions()) walk(*region, note);
  }
  Term owns = code.constant(Type::Bool, true);
  for (unsigned parameter : parameters) owns = owns & ownsBuffer(parameter);
  return owns;
}

Term Gang::ownsBuffer(unsigned parameter) const {
  return ownsSums_ ? code.constant(Type::Bool, true) : ownedBuffers_.at(parameter);
}

void Gang::withAllLanes(const LlvmBuilder::Body& body) {
  Term outer = std::exchange(mask, code.constant(Type::Bool, true).broadcast(lanes));
  bool owned = std::exchange(ownsSums_, true);
  body();
  ownsSums_ = owned;
  mask = outer;
}

void Gang::asRemainder(const LlvmBuilder::Body& body) {
  bool was = std::exchange(isRemainder_, true);
  body();
  isRemainder_ = was;
}

Term Gang::maskFromBits(Term bits) const {
  Term own = apply(Opcode::Shl, {code.i32(1), code.ramp(Type::I32, lanes)});
  return equal(bits & own, own);
}

void Gang::forEachLane(const std::function<void(Term)>& body) const {
  if (lanes == 1) return body(code.i32(0));
  Variable waiting(mask.toBits());
  code.repeat([&] {
    Term bits = waiting.get();
    body(trailingZeros(bits));
    waiting.set(bits & (bits - 1));
    return isNonZero(waiting.get());
  });
}

void Gang::forEachLaneFromBothEnds(const std::function<void(Term)>& body) const {
  if (lanes == 1) return body(code.i32(0));
  Variable waiting(mask.toBits());
  code.repeat([&] {
    Term bits = waiting.get(), others = bits & (bits - 1);
    body(trailingZeros(bits));
    waiting.set(others);
    auto takeHighest = [&] {
      Term highest = apply(Opcode::LeadingZeros, {others}) ^ 31;
      body(highest);
      waiting.set(others ^ apply(Opcode::Shl, {code.i32(1), highest}));
    };
    code.ifThen(isNonZero(others), takeHighest, Odds::Likely);
    return isNonZero(waiting.get());
  });
}

LaneArray Gang::spill(Term term) {
  if (!term.isVector()) return {term, {}};
  if (scratchInUse_ == scratch_.size()) scratch_.push_back(code.stackMemory(lanes * kMostFields * sizeof(uint64_t)));
  Term memory = scratch_[scratchInUse_++];
  code.store(memory, term);
  return {term, memory, term.lanes / lanes};
}

Slot Gang::reserve(uint64_t bytes) {
  uint64_t alignment = std::min(std::bit_ceil(bytes), kMostAlignment);
  Slot slot{roundUp(needs.storageBytes, alignment), roundUp(bytes, alignment)};
  needs.storageBytes = std::min(slot.offset + slot.stride * copies_, kUnmappableBytes);
  return slot;
}

Term Gang::address(Slot slot) const { return storage_ + copy_ * slot.stride + slot.offset; }

Term Gang::addressOfLocal(const Op& local) {
  if (!locals_.contains(&local)) locals_[&local] = reserve(paddedSize(local) * lanes);
  return address(locals_[&local]);
}

Term Gang::addressOfTape(const Op& tape) {
  if (firstTape_.try_emplace(&tape, needs.tapes).second) needs.tapes += copies_;
  return tapes_ + (copy_ + firstTape_[&tape]) * sizeof(TapeCursor);
}

Term Gang::numberOf(const Op& op) const { return code.i64(std::ranges::find(reported_, &op) - reported_.begin()); }

void Gang::repeat(const Op& loop, const std::function<Term()>& iteration) const {
  if (!polls) return code.repeat(iteration);
  const Op* wait = kernel.waitAround(loop);
  if (wait == &loop) code.store(code.argument() + offsetof(Frame, isNewWait), code.constant(Type::I8, 1));
  code.repeat([&] {
    Term countdown = code.argument() + offsetof(Frame, iterationsUntilPoll), left = code.load(Type::I32, countdown) - 1;
    code.store(countdown, left);
    auto ask = [&] {
      Term stops =
          code.call(frameField(Type::Ptr, offsetof(Frame, poll)), {code.argument(), numberOf(wait ? *wait : loop)});
      code.ifThen(isNonZero(stops), [&] { code.leave(code.i32(static_cast<int>(Outcome::Stopped))); });
    };
    code.ifThen(isZero(left), ask, Odds::Unlikely);
    return iteration();
  });
}

void Gang::fail(const Op& op) {
  for (size_t i = 0; op.is(Opcode::Fail) && i < op.operands().size(); ++i)
    code.store(code.argument() + offsetof(Frame, failedOperands) + i * sizeof(uint64_t),
               spill((*this)[op.operand(i)])[firstActiveLane()]);
  code.store(code.argument() + offsetof(Frame, failedOp), numberOf(op));
  code.store(code.argument() + offsetof(Frame, failedThread),
             block_ * kernel.threads + firstThread() + firstActiveLane());
  code.leave(code.i32(static_cast<int>(Outcome::Failed)));
}

void Gang::noteNan(Term isNan) const {
  Term earlier = nans_.get(), met = mask & isNan;
  nans_.set(earlier | (lanes == 1 ? met.lane(0) : fold(Opcode::Or, met, earlier.lanes)));
}

}  // namespace unweave::cpu
