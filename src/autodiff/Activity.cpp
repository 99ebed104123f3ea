// Dependence on the inputs flows forward, through values and through the bytes of each object, until nothing changes.
// Where it meets something without a derivative it does not stop, which would give a silent zero: it flows on as a
// loss, and a loss that reaches an output is a refusal.
#include "autodiff/Activity.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analysis/Moves.h"
#include "autodiff/Rules.h"

namespace unweave::autodiff {

using namespace ir;
using analysis::accessedType;
using analysis::ByteSet;
using analysis::Target;

namespace {

constexpr std::array<size_t, std::size(kFloatTypes)> kFormats = {0, 1, 2, 3};

/// The position in kFloatTypes of the float that an active value of this type is, or carries.
size_t formatOf(Type type) {
  return std::ranges::find(kFloatTypes, isHalf(type) ? type : derivativeType(type)) - std::begin(kFloatTypes);
}

bool carries(Type type, Type format) { return type == format || (isFullFloat(format) && type == integerLike(format)); }

/// A mask for a float's sign or exponent is far above any index or count that a program writes as a literal.
bool hasFloatMask(const Op& op) {
  constexpr int64_t kLowestExponentBit = 1 << 23;
  bool isBitwise = op.is(Opcode::And) || op.is(Opcode::Or) || op.is(Opcode::Xor);
  return isBitwise && std::ranges::any_of(op.operands(), [](const Value* operand) {
           return operand->isConstant() &&
                  (operand->asInteger() >= kLowestExponentBit || operand->asInteger() <= -kLowestExponentBit);
         });
}

}  // namespace

class Activity::Solver {
 public:
  Solver(Activity& activity, const Function& function, const Scheduling& scheduling)
      : activity_(activity), origins_(activity.origins_), function_(function), scheduling_(scheduling) {}

  void solve(const Request& request) {
    walk(function_.body(), [&](const Op& op) { survey(op); });
    for (unsigned input : request.inputs) {
      const Value* parameter = function_.parameter(input);
      if (isFloat(parameter->type())) flow({Level::Active, {}}, parameter);
      for (size_t format : kFormats)
        activity_.objects_[parameter].active[format] = origins_.declared(parameter, kFloatTypes[format]);
    }
    do {
      changed_ = false;
      walk(function_.body(), [&](Op& op) { visit(op); });
    } while (changed_);
    for (unsigned output : request.outputs) refuseIfLost(function_.parameter(output));
  }

 private:
  using Cause = Loss::Cause;

  void survey(const Op& op) {
    for (const Value* address : analysis::addressesOf(op)) {
      if (!origins_.of(address).isUnknown) continue;
      refuse(op.location, "cannot differentiate an access through a pointer whose array is not known",
             "pass the array as a parameter, and derive the pointer from that");
    }
    if (!analysis::writesMemory(op)) return;
    for (const Target& target : origins_.of(op.operand(0)).targets)
      for (Type type : typesWrittenBy(op)) storedTypes_.emplace(target.object, type);
  }

  std::set<Type> typesWrittenBy(const Op& write) const {
    if (write.has(trait::Writes)) return {accessedType(write)};
    const Value* source = write.is(Opcode::Copy) ? origins_.of(write.operand(1)).single() : nullptr;
    if (!source || !source->isArgument()) return {Type::I8, Type::I16, Type::I32, Type::I64};
    std::set<Type> types;
    for (const Layout::Field& field : function_.buffer(source->index()).layout.fields) types.insert(field.type);
    return types;
  }

  ValueState stateOf(const Value* value) const {
    auto found = activity_.values_.find(value);
    return found == activity_.values_.end() ? ValueState{} : found->second;
  }

  void flow(const ValueState& from, const Value* to) {
    if (from.level == Level::Inactive && !from.loss) return;
    ValueState& state = activity_.values_[to];
    changed_ |= from.level > state.level || (from.loss && !state.loss);
    state.level = std::max(state.level, from.level);
    if (!state.loss) state.loss = from.loss;
  }

  void include(ByteSet& set, const ByteSet& bytes) {
    changed_ |= (bytes & ~set).any();
    set |= bytes;
  }

  void lose(ObjectState& object, const ByteSet& bytes, const Loss& loss) {
    include(object.lost, bytes);
    if (!object.loss) object.loss = loss;
  }

  void visit(Op& op) {
    if (op.has(trait::Reads)) read(op);
    if (op.has(trait::Writes)) write(op);
    if (op.is(Opcode::Copy)) copy(op);
    if (op.isPure()) return compute(op);
    for (auto [from, to] : analysis::movesOf(op)) flow(stateOf(from), to);
  }

  bool isActive(const Value* value) const { return stateOf(value).level == Level::Active; }

  /// Whether an integer is an active float that was rounded and offset. Taken as bits, it approximates an exponential.
  bool isScaledActive(const Value* integer) const {
    const Op* op = integer->op();
    while (op && (op->is(Opcode::Add) || op->is(Opcode::Sub))) op = op->operand(op->operand(0)->isLiteral())->op();
    return op && (op->is(Opcode::FToS) || op->is(Opcode::FToU)) && isActive(op->operand(0));
  }

  /// The bytes that a parameter declares as floats, of any type but this.
  ByteSet declaredFloats(const Value* object, std::optional<size_t> except = std::nullopt) const {
    ByteSet bytes;
    for (size_t format : kFormats)
      if (format != except) bytes |= origins_.declared(object, kFloatTypes[format]);
    return bytes;
  }

  void compute(const Op& op) {
    Type result = op.result()->type();
    if (op.is(Opcode::Surrogate)) return flow(stateOf(op.operand(1)), op.result());
    if (op.is(Opcode::Bitcast) && (isScaledActive(op.operand(0)) || (result == Type::I16 && isActive(op.operand(0)))))
      return flow({Level::Inactive, {Cause::Bits, op.location}}, op.result());
    for (unsigned i = 0; i < op.operands().size(); ++i) {
      ValueState operand = stateOf(op.operand(i));
      if ((operand.level == Level::Inactive && !operand.loss) || result == Type::Bool || result == Type::Ptr) continue;
      if (op.is(Opcode::Bitcast) || op.is(Opcode::Select)) {
        if (isFloat(result) && operand.level == Level::Possibly) operand.level = Level::Active;
        flow(operand, op.result());
      } else if (isFloat(op.operand(i)->type())) {
        if (isDifferentiable(op, i)) flow(operand, op.result());
      } else if (operand.loss) {
        flow({Level::Inactive, operand.loss}, op.result());
      } else if (operand.level == Level::Active || hasFloatMask(op)) {
        flow({Level::Inactive, {Cause::Bits, op.location}}, op.result());
      }
    }
  }

  /// Whether the object is raw memory in which the program keeps values of this type, perhaps beside others.
  bool isCarvedFor(const Value* object, Type type) const {
    bool isRaw = object->isArgument() ? !function_.buffer(object->index()).layout.holdsFloats()
                                      : object->op()->attributes.stride <= 1 || !object->op()->operand(0)->isConstant();
    return isRaw && storedTypes_.contains({object, type});
  }

  ValueState contents(const Op& access, const Target& target) const {
    Type type = accessedType(access);
    const ObjectState& object = activity_.objects_[target.object];
    ByteSet bytes = origins_.bytesAt(target, byteSize(type));
    bool isCarved = isCarvedFor(target.object, type);
    ValueState state;
    if ((object.lost & bytes).any()) state.loss = object.loss;
    for (size_t format : kFormats) {
      bool isActive = (object.active[format] & bytes).any();
      if (!isActive && (object.possibly[format] & bytes).none()) continue;
      // An integer does not carry halves, so one that may hold some has lost them.
      bool isElsewhere = isCarved && !(isInteger(type) && isHalf(kFloatTypes[format]));
      if (carries(type, kFloatTypes[format])) {
        state.level = isFloat(type) || (isActive && !isCarved) ? Level::Active : Level::Possibly;
      } else if (!isElsewhere && !state.loss && (isActive || isFloat(type))) {
        state.loss = {Cause::Width, access.location};
      }
    }
    return state;
  }

  void read(const Op& op) {
    if (op.result()->type() == Type::Ptr) return;
    for (const Target& target : origins_.of(op.operand(0)).targets) {
      ValueState state = contents(op, target);
      if (op.isAtomic() || scheduling_.isContended(op)) {
        if (!state.loss && state.level == Level::Active)
          state.loss = {op.isAtomic() ? Cause::AtomicResult : Cause::Handover, op.location};
        state.level = Level::Inactive;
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
    if (isActive && scheduling_.isContended(op)) return {Cause::Handover, op.location};
    if (value.level != Level::Inactive && (declaredFloats(target.object, formatOf(type)) & bytes).any())
      return {Cause::Width, op.location};
    return {};
  }

  void write(const Op& op) {
    Type type = accessedType(op);
    ValueState value = stateOf(op.operand(op.is(Opcode::AtomicCas) ? 2 : 1));
    for (const Target& target : origins_.of(op.operand(0)).targets) {
      ByteSet bytes = origins_.bytesAt(target, byteSize(type));
      Loss loss = lossInWriting(op, value, target, bytes);
      ObjectState& object = activity_.objects_[target.object];
      if (loss) lose(object, bytes, loss);
      if (value.level == Level::Inactive || (op.isAtomic() && !isFloat(type))) continue;
      include((value.level == Level::Active ? object.active : object.possibly)[formatOf(type)], bytes);
    }
  }

  void copy(const Op& op) {
    for (const Target& to : origins_.of(op.operand(0)).targets)
      for (const Target& from : origins_.of(op.operand(1)).targets) copy(op, to, from);
  }

  /// Fields stay apart if the elements on both sides line up. Otherwise a float may land on any float.
  void copy(const Op& op, const Target& to, const Target& from) {
    bool linesUp = origins_.periodOf(to.object) == origins_.periodOf(from.object) && to.offsets == from.offsets &&
                   to.offsets.count() == 1;
    ByteSet everywhere = origins_.bytesAt(to, ByteSet{}.size());
    auto moved = [&](const ByteSet& bytes, const ByteSet& landing) {
      return linesUp || bytes.none() ? bytes : landing.any() ? landing : everywhere;
    };
    ObjectState source = activity_.objects_[from.object];
    ObjectState& object = activity_.objects_[to.object];
    if (source.loss) lose(object, moved(source.lost, {}), source.loss);
    for (size_t format : kFormats) {
      ByteSet floats = origins_.declared(to.object, kFloatTypes[format]);
      include(object.active[format], moved(source.active[format], floats));
      include(object.possibly[format], moved(source.possibly[format], floats));
      ByteSet misread = moved(source.active[format], floats) & declaredFloats(to.object, format);
      if (misread.any()) lose(object, misread, {Cause::Width, op.location});
    }
  }

  void refuseIfLost(const Value* output) const {
    const ObjectState& object = activity_.objects_[output];
    if ((object.lost & declaredFloats(output)).none()) return;
    auto because = [&](std::string_view cause, std::string remedy) {
      refuse(object.loss.location, fmt::format("cannot differentiate '{}': it depends on {}", output->name, cause),
             std::move(remedy));
    };
    std::string secondLaunch = "finish this launch after writing the values, and read them in a second launch";
    switch (object.loss.cause) {
      case Cause::Bits:
        return because("integer arithmetic on the bits of a float",
                       "give the function a custom derivative with UNWEAVE_DERIVATIVE from <unweave/rules.h>, or use "
                       "floating-point operations, such as ldexpf");
      case Cause::Width:
        return because("floats that are read or written here as a type of another size or format",
                       "move them as floats, or as a vector of them such as float4");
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
  const analysis::Origins& origins_;
  const Function& function_;
  const Scheduling& scheduling_;
  std::set<std::pair<const Value*, Type>> storedTypes_;
  bool changed_ = false;
};

Activity::Activity(const Function& function, const Request& request, const analysis::Origins& origins,
                   const Scheduling& scheduling)
    : origins_(origins) {
  Solver(*this, function, scheduling).solve(request);
}

ByteSet Activity::ObjectState::all() const {
  ByteSet bytes;
  for (size_t format : kFormats) bytes |= active[format] | possibly[format];
  return bytes;
}

bool Activity::isActive(const Value* value) const {
  auto found = values_.find(value);
  return found != values_.end() && found->second.level != Level::Inactive;
}

bool Activity::touchesActive(const Op& access) const {
  return std::ranges::any_of(origins_.of(access.operand(0)).targets, [&](const Target& target) {
    auto found = objects_.find(target.object);
    return found != objects_.end() &&
           (found->second.all() & origins_.bytesAt(target, byteSize(accessedType(access)))).any();
  });
}

bool Activity::holdsActive(const Value* object) const {
  auto found = objects_.find(object);
  return found != objects_.end() && found->second.all().any();
}

Layout Activity::activeLayout(const Values& objects) const {
  // Elements of different sizes, or too small for a float, tell nothing about where the floats lie.
  unsigned period = origins_.periodOf(objects.front());
  bool isRaw = std::ranges::any_of(objects, [&](const Value* object) { return origins_.periodOf(object) != period; });
  std::array<ByteSet, kFormats.size()> bytes;
  unsigned widest = byteSize(Type::F16);
  for (size_t format : kFormats) {
    for (const Value* object : objects)
      if (auto found = objects_.find(object); found != objects_.end())
        bytes[format] |= found->second.active[format] | found->second.possibly[format];
    if (bytes[format].none()) continue;
    widest = byteSize(kFloatTypes[format]);
    isRaw |= period % widest != 0;
  }
  Layout layout{.size = isRaw ? widest : period};
  for (size_t format : kFormats)
    for (uint64_t offset = 0; offset < layout.size; offset += byteSize(kFloatTypes[format]))
      if (isRaw ? bytes[format].any() : bytes[format][offset]) layout.fields.push_back({offset, kFloatTypes[format]});
  return layout;
}

}  // namespace unweave::autodiff
