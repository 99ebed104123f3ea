// Loads, stores and atomics. Each has a fast way for lanes whose addresses are evenly spaced, and a general one.
// A group of accesses moves one long vector, in the order of memory: all the fields of lane 0, then those of lane 1...
// Where the addresses fall, the last lane comes first in memory, and the lanes of that vector are reversed.
#include <algorithm>
#include <bit>
#include <deque>

#include "cpu/emit/Emit.h"
#include "cpu/plan/NonTemporal.h"
#include "cpu/run/Jit.h"
#include "ir/Memory.h"

namespace unweave::cpu {

using namespace ir;

namespace {

/// The address of each lane: a scalar and a vector of signed offsets from it.
struct Addresses {
  Term base;
  Term offsets;
};

Addresses addressesOf(const Gang& gang, const Value* pointer) {
  LlvmBuilder& code = gang.code;
  LanePattern pattern = gang.pattern(pointer);
  if (pattern.isLinear()) {
    Type type = std::abs(pattern.stride / 2) < INT32_MAX / 2 / gang.lanes ? Type::I32 : Type::I64;
    return {gang.held(pointer), code.ramp(type, gang.lanes, pattern.stride)};
  }
  const Op* step = pointer->definedBy(Opcode::PtrAdd);
  if (step && gang.isDefined(step->operand(0)) && gang.isDefined(step->operand(1))) {
    const Value *from = step->operand(0), *index = step->operand(1);
    if (gang.kernel.addressing.narrow.contains(step)) {
      Addresses object = addressesOf(gang, from);
      return {object.base, gang[index] * step->attributes.scale + object.offsets};
    }
    if (gang.pattern(index).isUniform()) {
      Addresses inner = addressesOf(gang, from);
      return {inner.base + gang[index].resize(Type::I64, true) * step->attributes.scale, inner.offsets};
    }
  }
  return {code.i64(0), gang[pointer]};
}

Term interleave(const std::vector<Term>& fields) {
  if (fields.size() == 1) return fields[0];
  std::vector<int> order(fields.size() * fields[0].lanes);
  for (size_t i = 0; i < order.size(); ++i)
    order[i] = static_cast<int>(i % fields.size() * fields[0].lanes + i / fields.size());
  return concatenate(fields).permute(order);
}

/// Processors permute cheaply only within pieces of a vector that have this many bytes.
constexpr unsigned kPieceBytes = 16;

/// Alternates runs of `run` elements from the lower or the upper half of each piece of `a` and `b`.
Term unpack(Term a, Term b, unsigned piece, unsigned run, bool isUpper) {
  std::vector<int> order(a.lanes);
  for (unsigned i = 0; i < a.lanes; ++i) {
    unsigned within = i % piece, source = i - within + isUpper * piece / 2 + within / (2 * run) * run + within % run;
    order[i] = static_cast<int>(source + within / run % 2 * a.lanes);
  }
  return concatenate({a, b}).permute(order);
}

/// A vector of the sums of the columns, of which there are a power of two. They share their steps.
Term sumEach(Opcode add, std::vector<Term> columns) {
  unsigned size = byteSize(columns[0].type), run = 1;
  for (Term& column : columns) column = fold(add, column, hostTarget().vectorBytes / size);
  for (unsigned piece = std::min(kPieceBytes / size, columns[0].lanes); columns.size() > 1 && run < piece; run *= 2) {
    for (size_t i = 0; i < columns.size() / 2; ++i) {
      Term a = columns[2 * i], b = columns[2 * i + 1];
      columns[i] = apply(add, {unpack(a, b, piece, run, false), unpack(a, b, piece, run, true)});
    }
    columns.resize(columns.size() / 2);
  }
  for (Term& column : columns) column = fold(add, column, run);
  return concatenate(columns);
}

class AccessEmitter {
 public:
  AccessEmitter(Gang& gang, const AccessGroup& group)
      : gang_(gang),
        code_(gang.code),
        group_(group),
        op_(*group.fields[group.leader]),
        type_(accessedType(op_)),
        size_(byteSize(type_)),
        fields_(group.fields.size()),
        pattern_(gang.pattern(op_.operand(0))),
        addresses_(addressesOf(gang, op_.operand(0))) {
    addresses_.base = addresses_.base - group.leader * size_;
  }

  void load() {
    if (pattern_.isUniform()) return gang_.define(op_.result(), code_.load(type_, addresses_.base));
    int64_t step = std::abs(pattern_.stride / size_);
    bool isEven = pattern_.stride % size_ == 0 && step <= (canMask() ? kMostFields : 1);
    Term loaded = tryEvenly(
        isEven, step == 0 ? always() : maskAllowsVector(), [&](Term lowest) { return loadEvenly(lowest, step); },
        [&] { return gather(); });
    for (unsigned i = 0; i < fields_; ++i)
      gang_.define(group_.fields[i]->result(), fields_ == 1 ? loaded : loaded.slice(i, gang_.lanes, fields_));
  }

  void store() {
    Term value = values();
    auto evenly = [&](Term lowest) {
      if (isDense())
        storeDensely(lowest, reordered(value));
      else
        code_.store(lowest, gang_.spill(value)[code_.i32(31) - apply(Opcode::LeadingZeros, {gang_.mask.toBits()})]);
      return Term{};
    };
    auto storeOne = [&](Term address, const std::vector<Term>& own) {
      code_.store(address, own[0]);
      return Term{};
    };
    tryEvenly(isDense() || pattern_.stride == 0, isDense() ? maskAllowsVector() : always(), evenly,
              [&] { return byLane({value}, false, storeOne); });
  }

  void atomic() {
    bool needsResult = !op_.result()->isUnused();
    Term unshared = isUnshared();
    auto onOne = [&](Term address, const std::vector<Term>& own) { return update(address, own, unshared); };
    auto anyhow = [&] {
      Term old =
          byLane(op_.is(Opcode::AtomicCas) ? std::vector{values(), gang_[op_.operand(2)]} : std::vector{values()},
                 needsResult, onOne);
      emitDrains(gang_, {added()});
      return old;
    };
    auto summed = [&](Term address) {
      onOne(address, {sums()});
      emitDrains(gang_, {{&op_, fields_, address}});
      return Term{};
    };
    auto densely = [&](Term lowest) {
      Term old = code_.maskedLoad(type_, lowest, spreadMask(fields_)), given = reordered(values());
      storeDensely(lowest, op_.is(Opcode::AtomicAdd) ? old + given : given);
      emitDrains(gang_, {{&op_, fields_ * gang_.lanes, lowest, {}, true}});
      return needsResult ? reordered(old) : Term{};
    };
    bool hasVectorForm = (op_.is(Opcode::AtomicAdd) || op_.is(Opcode::AtomicExchange)) && canMask();
    Term old = pattern_.stride == 0 ? tryEvenly(isAccumulation(op_), always(), summed, anyhow)
                                    : tryEvenly(hasVectorForm && isDense(), unshared, densely, anyhow);
    if (needsResult) gang_.define(op_.result(), old);
  }

  /// The additions of a scatter, ready to be made one lane at a time.
  struct Scatter {
    Term isUnshared;
    std::function<void(Term lane, Term unshared)> add;
  };

  Scatter scatter() {
    LaneArray offsets = gang_.spill(addresses_.offsets), terms = gang_.spill(values());
    return {isUnshared(), [=, this](Term lane, Term unshared) {
              update(addresses_.base + offsets[lane].resize(Type::I64, true), {terms[lane]}, unshared);
            }};
  }

  Added added() const { return {&op_, fields_, addresses_.base, addresses_.offsets}; }

 private:
  Term always() const { return code_.constant(Type::Bool, true); }
  /// Whether the lanes lie side by side, with no gaps.
  bool isDense() const { return pattern_.stride == fields_ * size_ || pattern_.stride == -(fields_ * size_); }
  bool falls() const { return pattern_.stride < 0; }
  /// How many lanes come before this one in memory. It is also the lane that has so many before it.
  int64_t rankOf(int64_t lane) const { return falls() ? gang_.lanes - 1 - lane : lane; }
  /// Vector instructions mask and gather only elements of four bytes or more.
  bool canMask() const { return size_ >= 4; }
  Term maskAllowsVector() const { return canMask() ? always() : gang_.isFull(); }

  /// Uses `evenly` if it `applies` to the stride, the `condition` holds, and the lanes do have that stride.
  Term tryEvenly(bool applies, Term condition, const std::function<Term(Term lowest)>& evenly,
                 const std::function<Term()>& anyhow) {
    if (pattern_.kind == LanePattern::Kind::Varying || !applies) return anyhow();
    Term first = addresses_.base;
    if (std::optional<Guess> guess = pattern_.isLinear() ? std::nullopt : emitGuess(gang_, op_.operand(0))) {
      first = guess->first - group_.leader * size_;
      condition = condition & guess->holds;
    } else if (!pattern_.isLinear()) {
      Term starts = addresses_.offsets - code_.ramp(addresses_.offsets.type, gang_.lanes, pattern_.stride);
      Term start = inFirstActiveLane(starts);
      first = first + start.resize(Type::I64, true);
      condition = condition & ~any(gang_.mask & ~equal(starts, start));
    }
    return code_.choose(condition, [&] { return evenly(first + rankOf(0) * pattern_.stride); }, anyhow, Odds::Likely);
  }

  Term inFirstActiveLane(Term vector) {
    return gang_.mask.isAllOnes() ? vector.lane(0) : gang_.spill(vector)[gang_.firstActiveLane()];
  }

  /// Calls `body` for each active lane with its address and its part of `values`, and collects what it returns.
  Term byLane(const std::vector<Term>& values, bool needsResult,
              const std::function<Term(Term address, const std::vector<Term>& own)>& body) {
    LaneArray offsets = gang_.spill(addresses_.offsets), results;
    std::vector<LaneArray> arrays(values.size());
    std::ranges::transform(values, arrays.begin(), [&](Term value) { return gang_.spill(value); });
    if (needsResult) results = gang_.spill(code_.constant(type_, 0).broadcast(gang_.lanes));
    gang_.forEachLane([&](Term lane) {
      std::vector<Term> own(arrays.size());
      std::ranges::transform(arrays, own.begin(), [&](const LaneArray& array) { return array[lane]; });
      Term outcome = body(addresses_.base + offsets[lane].resize(Type::I64, true), own);
      if (needsResult) code_.store(results.address(lane), outcome);
    });
    return needsResult ? results.whole() : Term{};
  }

  /// The mask of the elements in memory, where each lane is `step` elements from the next.
  Term spreadMask(int64_t step) const {
    std::vector<int> lanes(gang_.lanes * step);
    for (int64_t i = 0; i < std::ssize(lanes); ++i)
      lanes[i] = i % step < fields_ ? static_cast<int>(rankOf(i / step)) : -1;
    return step == 1 && !falls() ? gang_.mask : gang_.mask.permute(lanes);
  }

  /// The fields of each lane in turn, out of a span of memory in which the lanes are `step` elements apart.
  Term fieldsIn(Term span, int64_t step) const {
    std::vector<int> wanted(gang_.lanes * fields_);
    for (int64_t i = 0; i < std::ssize(wanted); ++i)
      wanted[i] = static_cast<int>(rankOf(i / fields_) * step + i % fields_);
    return isDense() && !falls() ? span : span.permute(wanted);
  }

  /// Takes a dense vector from the order of the lanes to that of memory, or back.
  Term reordered(Term dense) const { return dense.isVector() ? fieldsIn(dense, fields_) : dense; }

  Term loadEvenly(Term lowest, int64_t step) const {
    if (step == 0) return code_.load(type_, lowest).broadcast(gang_.lanes);
    Term span = canMask() ? code_.maskedLoad(type_, lowest, spreadMask(step)) : code_.load(type_, lowest, gang_.lanes);
    return fieldsIn(span, step);
  }

  Term gather() {
    if (!canMask()) return byLane({}, true, [&](Term address, const auto&) { return code_.load(type_, address); });
    if (fields_ == 1) return code_.gather(type_, addresses_.base, addresses_.offsets, gang_.mask);
    // An inactive lane repeats the load of an active one. Nothing here has an effect, so neighbours share it all.
    Term offsets = addresses_.offsets;
    if (!gang_.mask.isAllOnes()) {
      Term lowest = code_.constant(offsets.type, Bits{1} << (bitWidth(offsets.type) - 1));
      offsets = select(gang_.mask, offsets, fold(Opcode::SMax, select(gang_.mask, offsets, lowest), 1).lane(0));
    }
    auto addressOf = [&](unsigned lane) { return addresses_.base + offsets.lane(lane).resize(Type::I64, true); };
    std::vector<Term> loads(gang_.lanes);
    if (fields_ * size_ == byteSize(Type::F64) && gang_.lanes >= 8) {
      // With lanes 2 and 3 in the places of 4 and 5, the fields part without crossing the pieces of a vector.
      std::vector<int> order;
      for (int i = 0; i < std::ssize(loads); ++i) {
        int partner = (i & ~6) | (i & 2) << 1 | (i & 4) >> 1;
        loads[i] = code_.load(Type::F64, addressOf(partner));
        order.insert(order.end(), {2 * partner, 2 * partner + 1});
      }
      return concatenate(loads).reinterpret(type_).permute(order);
    }
    for (unsigned lane = 0; lane < gang_.lanes; ++lane) loads[lane] = code_.load(type_, addressOf(lane), fields_);
    return concatenate(loads);
  }

  /// What the group writes. One uniform value stays a scalar.
  Term values() const {
    if (fields_ == 1) return gang_[op_.operand(1)];
    std::vector<Term> columns(fields_);
    std::ranges::transform(group_.fields, columns.begin(), [&](const Op* op) { return gang_.vector(op->operand(1)); });
    return interleave(columns);
  }

  /// The sum of each field over the active lanes.
  Term sums() const {
    Opcode add = isFloat(type_) ? Opcode::FAdd : Opcode::Add;
    Term zero = code_.constant(type_, 0);
    std::vector<Term> columns(std::bit_ceil(fields_), zero.broadcast(gang_.lanes));
    for (unsigned i = 0; i < fields_; ++i) columns[i] = select(gang_.mask, gang_[group_.fields[i]->operand(1)], zero);
    Term totals = sumEach(add, std::move(columns));
    return fields_ == 1 ? totals.lane(0) : totals.slice(0, fields_);
  }

  /// Masked stores are many times slower than plain ones on some processors.
  void storeDensely(Term lowest, Term value) const {
    value = value.broadcast(gang_.lanes);
    code_.ifElse(
        canMask() ? gang_.isFull() : always(), [&] { storeWhole(lowest, value); },
        [&] { code_.maskedStore(lowest, value, spreadMask(fields_)); }, Odds::Likely);
  }

  /// Only whole lines may go past the cache, or memory would have to merge their parts.
  void storeWhole(Term lowest, Term value) const {
    if (!op_.hasFlag(flag::NonTemporal) || value.bytes() % kCacheLine != 0) return code_.store(lowest, value);
    code_.ifElse(
        isZero(lowest & (kCacheLine - 1)), [&] { code_.storeNonTemporal(lowest, value, kCacheLine); },
        [&] { code_.store(lowest, value); });
  }

  /// Whether no other worker can touch the addresses.
  Term isUnshared() const {
    const Sharing& sharing = gang_.kernel.sharing;
    if (std::ranges::all_of(group_.fields, [&](const Op* op) { return sharing.withinWorker.contains(op); }))
      return always();
    auto summed = sharing.summedInto.find(&op_);
    if (summed == sharing.summedInto.end()) return gang_.frameField(Type::Bool, offsetof(Frame, isAlone));
    return gang_.ownsBuffer(summed->second);
  }

  /// The atomic operation at one address.
  Term update(Term address, const std::vector<Term>& operands, Term unshared) const {
    if (fields_ == 1) {
      return code_.choose(
          unshared, [&] { return code_.update(op_.opcode(), address, operands); },
          [&] { return code_.atomic(op_.opcode(), address, operands); });
    }
    auto fieldByField = [&] {
      for (unsigned i = 0; i < fields_; ++i) code_.atomic(op_.opcode(), address + i * size_, {operands[0].lane(i)});
    };
    code_.ifElse(unshared, [&] { code_.update(op_.opcode(), address, operands); }, fieldByField, Odds::Likely);
    return {};
  }

  Gang& gang_;
  LlvmBuilder& code_;
  const AccessGroup& group_;
  const Op& op_;
  Type type_;
  int64_t size_;
  unsigned fields_;
  LanePattern pattern_;
  /// Of the first field.
  Addresses addresses_;
};

/// Neighbouring lanes often add to one address, and then wait for each other. Several scatters can wait at once.
void emitScatters(Gang& gang, const std::vector<const Op*>& leaders) {
  std::deque<AccessEmitter> emitters;
  std::vector<AccessEmitter::Scatter> scatters;
  Term always = gang.code.constant(Type::Bool, true), areUnshared = always;
  for (const Op* leader : leaders) {
    scatters.push_back(emitters.emplace_back(gang, gang.kernel.accessGroups.at(leader)).scatter());
    areUnshared = areUnshared & scatters.back().isUnshared;
  }
  auto addAll = [&](bool isPlain) {
    gang.forEachLaneFromBothEnds([&](Term lane) {
      for (const AccessEmitter::Scatter& scatter : scatters) scatter.add(lane, isPlain ? always : scatter.isUnshared);
    });
  };
  gang.code.ifElse(areUnshared, [&] { addAll(true); }, [&] { addAll(false); }, Odds::Likely);
  std::vector<Added> additions(emitters.size());
  std::ranges::transform(emitters, additions.begin(), &AccessEmitter::added);
  emitDrains(gang, std::move(additions));
}

}  // namespace

void emitAccess(Gang& gang, const Op& op) {
  const AccessGroup& group = gang.kernel.accessGroups.at(&op);
  if (&op != group.fields[group.leader]) return;
  if (group.scatters) return group.scatters->empty() ? void() : emitScatters(gang, *group.scatters);
  if (op.hasFlag(flag::Volatile)) gang.code.compilerFence();
  AccessEmitter emitter(gang, group);
  if (op.is(Opcode::Load)) return emitter.load();
  op.is(Opcode::Store) ? emitter.store() : emitter.atomic();
}

void emitPrefetch(Gang& gang, const Op& address, int64_t bytes) {
  Term first = emitValue(gang, address);
  for (int64_t offset = 0; offset < bytes; offset += kCacheLine) gang.code.prefetch(first + offset);
}

}  // namespace unweave::cpu
