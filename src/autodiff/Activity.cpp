// Dependence on the inputs flows forward, through values and through the bytes of each object, until nothing changes.
// Where it meets something without a derivative it does not stop, which would give a silent zero: it flows on as a
// loss, and a loss that reaches an output is a refusal.
//
// Nor does it stop at a conversion to an integer. That has slope 0, but the bits that it changes are followed, and are
// a loss if they end up in the fraction of a float.
#include "autodiff/Activity.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/control/Groups.h"
#include "analysis/control/Moves.h"
#include "autodiff/Rules.h"
#include "autodiff/bits/Carving.h"
#include "ir/Memory.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::ByteSet;
using analysis::Target;

namespace {

constexpr std::array<size_t, std::size(kFloatTypes)> kFormats = {0, 1, 2, 3};

/// The position in kFloatTypes of the float that an active value of this type is, or carries.
size_t formatOf(Type type) {
  return std::ranges::find(kFloatTypes, isHalf(type) ? type : derivativeType(type)) - std::begin(kFloatTypes);
}

bool carries(Type type, Type format) { return type == format || (isFullFloat(format) && type == integerLike(format)); }

/// Whether an integer operation gives one of its operands as it is.
bool chooses(const Op& op) {
  using enum Opcode;
  constexpr std::array kChoices = {SMin,       SMax,       UMin,       UMax,           AtomicSMin,
                                   AtomicSMax, AtomicUMin, AtomicUMax, AtomicExchange, AtomicCas};
  return std::ranges::count(kChoices, op.opcode()) != 0;
}

/// Whether both modes know what to do with an operation that is not pure.
bool hasRule(const Op& op) {
  using enum Opcode;
  constexpr std::array kOthers = {Copy, Fill, Print, Push, Pop, Yield};
  return op.isAccess() || !op.regions().empty() || op.info().shape == Shape::Shuffle ||
         std::ranges::count(kOthers, op.opcode()) != 0;
}

}  // namespace

class Activity::Solver {
 public:
  Solver(Activity& activity, const Function& function, const Nondeterminism& nondeterminism)
      : activity_(activity),
        pointsTo_(activity.pointsTo_),
        function_(function),
        nondeterminism_(nondeterminism),
        carving_(function, pointsTo_) {}

  void solve(const Request& request) {
    walk(function_.body(), [&](const Op& op) { refuseIfUntraced(op); });
    for (unsigned input : request.inputs) {
      const Value* parameter = function_.parameter(input);
      if (isFloat(parameter->type())) flow({Level::Active, {}}, parameter);
      for (size_t format : kFormats)
        activity_.objects_[parameter].active[format] = pointsTo_.declared(parameter, kFloatTypes[format]);
    }
    do {
      changed_ = false;
      walk(function_.body(), [&](Op& op) { visit(op); });
    } while (changed_);
    for (unsigned output : request.outputs) refuseIfLost(function_.parameter(output));
  }

 private:
  using Cause = Loss::Cause;

  void refuseIfUntraced(const Op& op) const {
    for (const MemoryEffect& effect : memoryEffectsOf(op)) {
      if (!pointsTo_.of(effect.pointer).isUnknown || op.is(Opcode::Print)) continue;
      refuse(op.location, "cannot differentiate an access through a pointer whose array is not known",
             "pass the array as a parameter, and derive the pointer from that");
    }
  }

  ValueState stateOf(const Value* value) const {
    auto found = activity_.values_.find(value);
    return found == activity_.values_.end() ? ValueState{} : found->second;
  }

  void flow(const ValueState& from, const Value* to) {
    if (from.level == Level::Inactive && !from.loss && !from.steps) return;
    ValueState& state = activity_.values_[to];
    changed_ |= from.level > state.level || (from.loss && !state.loss);
    changed_ |= state.steps.merge(from.steps);
    state.level = std::max(state.level, from.level);
    if (!state.loss) state.loss = from.loss;
  }

  void flow(const ObjectState& written, const Op& write, const Value* object) {
    changed_ |= activity_.objects_[object].merge(written);
    if (carving_.isCarved(object)) changed_ |= writes_[{&write, object}].merge(written);
  }

  void visit(Op& op) {
    if (op.loads()) read(op);
    if (op.stores() && !analysis::isValueOnly(op)) write(op);
    if (op.is(Opcode::Copy)) copy(op);
    if (op.isPure()) return compute(op);
    if (analysis::isGroupOp(op)) return combine(op);
    if (!hasRule(op)) return loseThrough(op);
    for (auto [from, to] : analysis::movesOf(op)) flow(stateOf(from), to);
  }

  void combine(const Op& op) {
    if (analysis::isShare(op)) return;
    for (const Value* operand : std::span(op.operands()).subspan(2))
      flow(asNumber(stateOf(operand), operand->type()), op.result());
  }

  /// An operation without a rule loses every derivative that it reads, takes or overwrites.
  void loseThrough(const Op& op) {
    std::vector<MemoryEffect> effects = memoryEffectsOf(op);
    auto isAffected = [&](const Value* operand) {
      return isFloat(operand->type()) && (stateOf(operand).level == Level::Active || stateOf(operand).loss);
    };
    bool loses = std::ranges::any_of(op.operands(), isAffected);
    for (const MemoryEffect& effect : effects)
      for (const Target& target : pointsTo_.of(effect.pointer).targets)
        loses |= activity_.holdsActive(target.object) || activity_.objects_[target.object].lost.any();
    if (!loses) return;
    Loss loss{Cause::NoRule, op.location};
    for (const Value* result : op.results()) flow({.loss = loss}, result);
    for (const MemoryEffect& effect : effects)
      for (const Target& target : pointsTo_.of(effect.pointer).targets)
        if (effect.writes) flow({.lost = pointsTo_.bytesAt(target, effect.mostBytes), .loss = loss}, op, target.object);
  }

  /// The bytes that a parameter declares as floats, of any type but this.
  ByteSet declaredFloats(const Value* object, std::optional<size_t> except = std::nullopt) const {
    ByteSet bytes;
    for (size_t format : kFormats)
      if (format != except) bytes |= pointsTo_.declared(object, kFloatTypes[format]);
    return bytes;
  }

  /// A float as arithmetic sees it.
  static ValueState asNumber(const ValueState& state, Type type) {
    bool isLost = !state.loss && state.steps.reachFractionOf(type);
    return {state.level, isLost ? Loss{Cause::Steps, state.steps.origin} : state.loss};
  }

  /// An integer as `op` sees it, which computes with its bits.
  static ValueState asBits(ValueState state, Type type, const Op& op) {
    if (state.level == Level::Inactive || (state.level == Level::Stepped && chooses(op))) return state;
    if (state.level == Level::Active && !state.loss) state.loss = {Cause::Bits, op.location};
    state.steps.merge(Steps::inAllOf(type, op.location));
    state.level = Level::Inactive;
    return state;
  }

  void compute(const Op& op) {
    Type result = op.result()->type();
    if (result == Type::Bool || result == Type::Ptr) return;
    for (unsigned i = 0; i < op.operands().size(); ++i) {
      ValueState operand = stateOf(op.operand(i));
      Type type = op.operand(i)->type();
      if (op.is(Opcode::Surrogate) || op.is(Opcode::Select)) {
        if (i != 0) flow(operand, op.result());
      } else if (op.is(Opcode::Bitcast)) {
        // An integer does not carry the derivative of a half.
        if (result == Type::I16 && operand.level == Level::Active) operand = asBits(operand, result, op);
        if (isFloat(result) && operand.level == Level::Possibly) operand.level = Level::Active;
        flow(operand, op.result());
      } else {
        flow(isFloat(type) ? fromFloat(op, i, asNumber(operand, type)) : fromInteger(op, i, asBits(operand, type, op)),
             op.result());
      }
    }
  }

  static ValueState fromFloat(const Op& op, unsigned operand, const ValueState& number) {
    Type result = op.result()->type();
    if (number.level == Level::Inactive && !number.loss) return {};
    if (isDifferentiable(op, operand)) return number;
    if (isInteger(result)) return {.steps = Steps::inAllOf(result, op.location)};
    return {op.is(Opcode::CopySign) ? Level::Inactive : Level::Stepped};
  }

  static ValueState fromInteger(const Op& op, unsigned operand, const ValueState& bits) {
    if (isFloat(op.result()->type())) return {bits.steps ? Level::Stepped : Level::Inactive, bits.loss};
    return {bits.level, bits.loss, bits.steps.through(op, operand)};
  }

  /// What the writes that reach a read have left, in memory that is carved into arrays of several types.
  std::optional<ObjectState> partSeenBy(const Op& read, const Value* object) const {
    const std::vector<const Op*>* seen = carving_.writesSeenBy(read, object);
    if (!seen) return std::nullopt;
    const ObjectState& whole = activity_.objects_[object];
    ObjectState part{.lost = whole.lost, .loss = whole.loss};
    if (!isRaw(object)) part.merge({.active = whole.active, .possibly = whole.possibly});
    for (const Op* write : *seen)
      if (auto found = writes_.find({write, object}); found != writes_.end()) part.merge(found->second);
    return part;
  }

  static ValueState contents(const Op& access, const ObjectState& object, const ByteSet& bytes) {
    Type type = accessedType(access);
    ValueState state;
    if ((object.stepped & bytes).any()) state.level = Level::Stepped;
    if ((object.lost & bytes).any()) state.loss = object.loss;
    if ((object.withSteps & bytes).any()) state.steps = object.steps.loadedBy(access);
    for (size_t format : kFormats) {
      bool isActive = (object.active[format] & bytes).any();
      if (!isActive && (object.possibly[format] & bytes).none()) continue;
      if (carries(type, kFloatTypes[format])) {
        state.level = isActive || isFloat(type) ? Level::Active : Level::Possibly;
      } else if (!isActive && !isFloat(type)) {
        state.steps.merge(Steps::inAllOf(type, access.location));
      } else if (!state.loss) {
        state.loss = {Cause::Width, access.location};
      }
    }
    return state;
  }

  /// In case an index has strayed into another array of the object, what was read may move, but not be computed with
  /// and then become a float.
  ValueState contents(const Op& access, const Target& target) const {
    Type type = accessedType(access);
    ByteSet bytes = pointsTo_.bytesAt(target, byteSize(type));
    ValueState whole = contents(access, activity_.objects_[target.object], bytes);
    std::optional<ObjectState> part = partSeenBy(access, target.object);
    if (!part) return whole;
    ValueState state = contents(access, *part, bytes);
    if (whole.level >= Level::Possibly)
      state.level = std::max(state.level, isFloat(type) ? Level::Active : Level::Possibly);
    if (whole.loss && !isFloat(type)) state.steps.merge(Steps::inAllOf(type, access.location));
    return state;
  }

  /// The old or the new value of an atomic, as it sees them.
  static ValueState asUpdated(const ValueState& state, const Op& atomic) {
    Type type = accessedType(atomic);
    if (isFloat(type)) return atomic.is(Opcode::AtomicExchange) ? state : asNumber(state, type);
    ValueState bits = asBits(state, type, atomic);
    if (bits.steps && !chooses(atomic)) bits.steps = Steps::inAllOf(type, bits.steps.origin);
    return bits;
  }

  void read(const Op& op) {
    if (op.result()->type() == Type::Ptr) return;
    for (const Target& target : pointsTo_.of(op.operand(0)).targets) {
      ValueState state = contents(op, target);
      if (op.isAtomic() || nondeterminism_.isContended(op)) {
        if (!state.loss && state.level == Level::Active)
          state.loss = {op.isAtomic() ? Cause::AtomicResult : Cause::Handover, op.location};
        if (state.level == Level::Possibly) state = asBits(state, op.result()->type(), op);
        if (state.level == Level::Active) state.level = Level::Inactive;
      }
      flow(state, op.result());
    }
  }

  /// Why writing `value` to the target leaves it without a derivative, if it does.
  Loss lossInWriting(const Op& op, const ValueState& value, const Target& target, const ByteSet& bytes) const {
    if (value.loss) return value.loss;
    bool isActive = value.level == Level::Active;
    Type type = accessedType(op);
    if (op.isAtomic() && !(op.is(Opcode::AtomicAdd) && isFloat(type))) {
      ValueState old = contents(op, target);
      if (isActive || old.level == Level::Active || old.loss) return {Cause::AtomicUpdate, op.location};
    }
    if (isActive && nondeterminism_.isContended(op)) return {Cause::Handover, op.location};
    if (value.level >= Level::Possibly && (declaredFloats(target.object, formatOf(type)) & bytes).any())
      return {Cause::Width, op.location};
    return {};
  }

  void write(const Op& op) {
    ValueState value = stateOf(op.operand(op.is(Opcode::AtomicCas) ? 2 : 1));
    for (const Target& target : pointsTo_.of(op.operand(0)).targets) {
      ByteSet bytes = pointsTo_.bytesAt(target, byteSize(accessedType(op)));
      if (Loss loss = lossInWriting(op, value, target, bytes)) leave({.loss = loss}, op, target.object, bytes);
      leave(op.isAtomic() ? asUpdated(value, op) : value, op, target.object, bytes);
      if (op.isAtomic()) leave(asUpdated(contents(op, target), op), op, target.object, bytes);
    }
  }

  void leave(const ValueState& value, const Op& write, const Value* object, const ByteSet& bytes) {
    ObjectState written{.loss = value.loss, .steps = value.steps.storedBy(write)};
    if (value.loss) written.lost = bytes;
    if (value.steps) written.withSteps = bytes;
    if (value.level == Level::Stepped) written.stepped = bytes;
    if (value.level >= Level::Possibly)
      (value.level == Level::Active ? written.active : written.possibly)[formatOf(accessedType(write))] = bytes;
    flow(written, write, object);
  }

  void copy(const Op& op) {
    for (const Target& to : pointsTo_.of(op.operand(0)).targets)
      for (const Target& from : pointsTo_.of(op.operand(1)).targets) copy(op, to, from);
  }

  /// Fields stay apart if the elements on both sides line up. Otherwise a float may land on any float.
  void copy(const Op& op, const Target& to, const Target& from) {
    bool linesUp = pointsTo_.periodOf(to.object) == pointsTo_.periodOf(from.object) && to.offsets == from.offsets &&
                   to.offsets.count() == 1;
    ByteSet everywhere = pointsTo_.bytesAt(to, ByteSet{}.size());
    auto moved = [&](const ByteSet& bytes, const ByteSet& landing) {
      return linesUp || bytes.none() ? bytes : landing.any() ? landing : everywhere;
    };
    ObjectState whole = activity_.objects_[from.object], source = partSeenBy(op, from.object).value_or(whole);
    ObjectState written{.stepped = moved(source.stepped, {}),
                        .lost = moved(source.lost, {}),
                        .withSteps = moved(source.withSteps, {}),
                        .loss = source.loss,
                        .steps = source.steps};
    for (size_t format : kFormats) {
      ByteSet floats = pointsTo_.declared(to.object, kFloatTypes[format]);
      written.active[format] = moved(source.active[format], floats);
      written.possibly[format] = moved(whole.active[format] | whole.possibly[format], floats);
      ByteSet misread = written.active[format] & declaredFloats(to.object, format);
      if (misread.any()) written.merge({.lost = misread, .loss = {Cause::Width, op.location}});
    }
    flow(written, op, to.object);
  }

  Loss lossIn(const Value* output) const {
    const ObjectState& object = activity_.objects_[output];
    if ((object.lost & declaredFloats(output)).any()) return object.loss;
    for (Type type : kFloatTypes)
      if ((object.withSteps & pointsTo_.declared(output, type)).any() &&
          object.steps.loadedAs(type).reachFractionOf(type))
        return {Cause::Steps, object.steps.origin};
    return {};
  }

  void refuseIfLost(const Value* output) const {
    Loss loss = lossIn(output);
    if (!loss) return;
    auto because = [&](std::string_view cause, std::string remedy) {
      refuse(loss.location, fmt::format("cannot differentiate '{}': it depends on {}", output->name, cause),
             std::move(remedy));
    };
    std::string secondLaunch = "finish this launch after writing the values, and read them in a second launch";
    switch (loss.cause) {
      case Cause::Bits:
        return because("integer arithmetic on the bits of a float",
                       "give the function a custom derivative with UNWEAVE_DERIVATIVE from <unweave/rules.h>, or use "
                       "floating-point operations, such as ldexpf");
      case Cause::Steps:
        return because(
            "an integer that is computed from a float here, and then taken as the bits of a float",
            "give the function a custom derivative with UNWEAVE_DERIVATIVE from <unweave/rules.h> or, if its "
            "slope is meant to be 0, compute the integer from unweave::stop_gradient of the float");
      case Cause::Width:
        return because("floats that are read or written here as a type of another size or format",
                       "move them as floats, or as a vector of them such as float4");
      case Cause::NoRule:
        return because("this operation, which has no rule for its derivative",
                       "give the function a custom derivative with UNWEAVE_DERIVATIVE from <unweave/rules.h>");
      case Cause::AtomicResult:
        return because("the result of this atomic operation, which changes with the order in which threads run",
                       secondLaunch);
      case Cause::AtomicUpdate:
        return because(
            "this atomic operation, whose outcome has no derivative or changes with the order in which threads run",
            "add with atomicAdd, store plainly, or combine the values in a second launch");
      default:
        return because("values that threads hand to one another here, in an order that changes from run to run",
                       secondLaunch);
    }
  }

  Activity& activity_;
  const analysis::PointsTo& pointsTo_;
  const Function& function_;
  const Nondeterminism& nondeterminism_;
  Carving carving_;
  std::map<std::pair<const Op*, const Value*>, ObjectState> writes_;  ///< To carved objects.
  bool changed_ = false;
};

Activity::Activity(const Function& function, const Request& request, const analysis::PointsTo& pointsTo,
                   const Nondeterminism& nondeterminism)
    : pointsTo_(pointsTo) {
  Solver(*this, function, nondeterminism).solve(request);
}

bool Activity::ObjectState::merge(const ObjectState& other) {
  bool grows = steps.merge(other.steps);
  auto include = [&](ByteSet& set, const ByteSet& bytes) {
    grows |= (bytes & ~set).any();
    set |= bytes;
  };
  for (size_t format : kFormats) {
    include(active[format], other.active[format]);
    include(possibly[format], other.possibly[format]);
  }
  include(stepped, other.stepped);
  include(lost, other.lost);
  include(withSteps, other.withSteps);
  if (!loss) loss = other.loss;
  return grows;
}

ByteSet Activity::ObjectState::all() const {
  ByteSet bytes;
  for (size_t format : kFormats) bytes |= active[format] | possibly[format];
  return bytes;
}

bool Activity::isActive(const Value* value) const {
  auto found = values_.find(value);
  return found != values_.end() && found->second.level >= Level::Possibly;
}

bool Activity::touchesActive(const Op& access) const {
  if (analysis::isValueOnly(access)) return false;
  return std::ranges::any_of(pointsTo_.of(access.operand(0)).targets, [&](const Target& target) {
    auto found = objects_.find(target.object);
    return found != objects_.end() &&
           (found->second.all() & pointsTo_.bytesAt(target, byteSize(accessedType(access)))).any();
  });
}

bool Activity::holdsActive(const Value* object) const {
  auto found = objects_.find(object);
  return found != objects_.end() && found->second.all().any();
}

Layout Activity::activeLayout(const Values& objects) const {
  // Elements of different sizes, or too small for a float, tell nothing about where the floats lie.
  unsigned period = pointsTo_.periodOf(objects.front());
  bool isShapeless =
      std::ranges::any_of(objects, [&](const Value* object) { return pointsTo_.periodOf(object) != period; });
  std::array<ByteSet, kFormats.size()> bytes;
  unsigned widest = byteSize(Type::F16);
  for (size_t format : kFormats) {
    for (const Value* object : objects)
      if (auto found = objects_.find(object); found != objects_.end())
        bytes[format] |= found->second.active[format] | found->second.possibly[format];
    if (bytes[format].none()) continue;
    widest = byteSize(kFloatTypes[format]);
    isShapeless |= period % widest != 0;
  }
  Layout layout{.size = isShapeless ? widest : period};
  for (size_t format : kFormats)
    for (uint64_t offset = 0; offset < layout.size; offset += byteSize(kFloatTypes[format]))
      if (isShapeless ? bytes[format].any() : bytes[format][offset])
        layout.fields.push_back({offset, kFloatTypes[format]});
  return layout;
}

}  // namespace unweave::autodiff
