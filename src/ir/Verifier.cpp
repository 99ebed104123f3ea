#include "ir/Verifier.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

namespace unweave::ir {
namespace {

using Types = std::vector<Type>;

Types typesOf(const Values& values, size_t skip = 0) {
  Types types;
  for (size_t i = skip; i < values.size(); ++i) types.push_back(values[i]->type());
  return types;
}

bool isStorable(Type type) { return type != Type::Bool && type != Type::Tape; }

bool isValidCast(Opcode opcode, Type from, Type to) {
  switch (opcode) {
    case Opcode::Trunc: return isInteger(from) && isInteger(to) && to < from;
    case Opcode::ZExt:
    case Opcode::SExt: return isInteger(from) && isInteger(to) && to > from;
    case Opcode::FloatCast: return isFloat(from) && isFloat(to) && (from == Type::F32) != (to == Type::F32);
    case Opcode::SToF:
    case Opcode::UToF: return isInteger(from) && isFullFloat(to);
    case Opcode::FToS:
    case Opcode::FToU: return isFullFloat(from) && isInteger(to);
    case Opcode::PtrToInt: return from == Type::Ptr && to == Type::I64;
    case Opcode::IntToPtr: return from == Type::I64 && to == Type::Ptr;
    default:
      return bitWidth(from) == bitWidth(to) && ((isFloat(from) && isInteger(to)) || (isInteger(from) && isFloat(to)));
  }
}

/// The operand and result types of one operation.
struct Typing {
  explicit Typing(const Op& op) : in(typesOf(op.operands())), out(typesOf(op.results())) {}

  bool is(const Types& operands, const Types& results) const { return in == operands && out == results; }
  /// A missing operand reads as a tape, which no rule accepts in its place.
  Type operand(size_t index) const { return index < in.size() ? in[index] : Type::Tape; }

  Types in, out;
};

bool isWellTypedAtomic(const Op& op, const Typing& types) {
  using enum Type;
  Type t = types.operand(1);
  if (!isStorable(t)) return false;
  if (op.is(Opcode::AtomicCas)) return isInteger(t) && types.is({Ptr, t, t}, {t});
  bool takesFloats = op.is(Opcode::AtomicFMin) || op.is(Opcode::AtomicFMax) || op.is(Opcode::AtomicFMul);
  bool allowed = op.is(Opcode::AtomicExchange) || (isInteger(t) && !takesFloats) ||
                 (isFloat(t) && (takesFloats || op.is(Opcode::AtomicAdd)));
  return allowed && (types.is({Ptr, t}, {t}) || types.is({Ptr, t, Bool}, {t}));
}

bool isWellTypedControl(const Op& op, const Typing& types) {
  if (op.is(Opcode::Launch))
    return types.is(Types(launch_operand::Count, Type::I64), {}) && op.region().yield().operands().empty();
  if (types.operand(0) != Type::Bool || std::ranges::count(types.out, Type::Tape) != 0) return false;
  if (op.is(Opcode::Loop)) {
    return typesOf(op.operands(), 1) == types.out && typesOf(op.region().arguments()) == types.out &&
           typesOf(op.region().yield().operands()) == types.in;
  }
  return types.in.size() == 1 && std::ranges::all_of(op.regions(), [&](const auto& region) {
           return region->numArguments() == 0 && typesOf(region->yield().operands()) == types.out;
         });
}

bool isWellTypedPop(const Op& op, const Typing& types) {
  if (types.in != Types{Type::Tape}) return false;
  return std::ranges::all_of(op.operand(0)->users(), [&](const Op* user) {
    return user == &op || (user->is(Opcode::Push) && typesOf(user->operands(), 1) == types.out);
  });
}

bool isWellTypedSpecial(const Op& op, const Typing& types) {
  using enum Type;
  Type first = types.operand(0), second = types.operand(1);
  switch (op.opcode()) {
    case Opcode::Select: return second != Tape && types.is({Bool, second, second}, {second});
    case Opcode::Surrogate: return (isInteger(first) || isFloat(first)) && types.is({first, first}, {first});
    case Opcode::DefinedIf: return isStorable(first) && types.is({first, Bool}, {first});
    case Opcode::PtrAdd: return types.is({Ptr, I32}, {Ptr}) || types.is({Ptr, I64}, {Ptr});
    case Opcode::Local: return types.is({I64}, {Ptr}) && op.operand(0)->isConstant();
    case Opcode::Shared: return types.is({I64}, {Ptr}) || types.is({I64, I64}, {Ptr});
    case Opcode::Load: return types.in == Types{Ptr} && types.out.size() == 1 && isStorable(types.out[0]);
    case Opcode::Store: return isStorable(second) && types.is({Ptr, second}, {});
    case Opcode::InStepMax: return isInteger(first) && types.is({first}, {first});
    case Opcode::Push: return !types.in.empty() && first == Tape && types.out.empty();
    case Opcode::Pop: return isWellTypedPop(op, types);
    case Opcode::Print:
    case Opcode::Yield: return types.out.empty();
    case Opcode::If:
    case Opcode::Loop:
    case Opcode::Launch: return isWellTypedControl(op, types);
    case Opcode::Separable: return types.in.size() % 2 == 1 && types.is(Types(types.in.size(), F64), {Bool});
    default: return false;
  }
}

bool hasTypesOfRow(const OpInfo& row, const Typing& types) {
  Types operands;
  for (const OperandInfo& operand : row.operands)
    if (operand.type) operands.push_back(*operand.type);
  return types.is(operands, row.result ? Types{*row.result} : Types{});
}

bool isWellTyped(const Op& op) {
  using enum Type;
  Typing types(op);
  Type t = types.operand(0), second = types.operand(1);
  switch (op.info().shape) {
    case Shape::IntUnary: return isInteger(t) && types.is({t}, {t});
    case Shape::IntBinary: return isInteger(t) && types.is({t, t}, {t});
    case Shape::IntCompare: return (isInteger(t) || t == Ptr) && types.is({t, t}, {Bool});
    case Shape::FloatUnary: return isFullFloat(t) && types.is({t}, {t});
    case Shape::FloatBinary: return isFullFloat(t) && types.is({t, t}, {t});
    case Shape::FloatTernary: return isFullFloat(t) && types.is({t, t, t}, {t});
    case Shape::FloatCompare: return isFullFloat(t) && types.is({t, t}, {Bool});
    case Shape::Cast: return types.in.size() == 1 && types.out.size() == 1 && isValidCast(op.opcode(), t, types.out[0]);
    case Shape::Atomic: return isWellTypedAtomic(op, types);
    case Shape::Shuffle:
      return (op.hasFlag(flag::Transposed) ? isFullFloat(second) : isStorable(second)) &&
             types.is({I32, second, I32, I32}, {second});
    case Shape::Group: {
      Type item = types.operand(2);
      Types operands = op.is(Opcode::ScanAffine) ? Types{I32, I32, item, item} : Types{I32, I32, item};
      return isFullFloat(item) && types.is(operands, {item});
    }
    case Shape::Fixed: return hasTypesOfRow(op.info(), types);
    case Shape::Special: return isWellTypedSpecial(op, types);
  }
  return false;
}

/// What a backend makes in its last pass, beyond the table.
bool isBackendForm(const Op& op) {
  using enum Type;
  Typing types(op);
  auto isVector = [&](const Types& lanes) {
    return types.operand(0) == Ptr && (lanes.size() == 2 || lanes.size() == 4) && isStorable(lanes[0]) &&
           lanes == Types(lanes.size(), lanes[0]) && op.attributes.align >= std::ssize(lanes) * byteSize(lanes[0]);
  };
  switch (op.opcode()) {
    // See cuda/lower/PrintForm.h.
    case Opcode::Load: return types.in.size() == 1 && isVector(types.out);
    case Opcode::Store: return types.out.empty() && isVector(typesOf(op.operands(), 1));
    case Opcode::Launch:
      types.in.resize(launch_operand::Count, Tape);
      return op.region().isEmpty() && isWellTypedControl(op, types);
    // See cpu/plan/BoundsChecks.h.
    case Opcode::Fail: return types.is({I64, I64, I64}, {});
    default: return false;
  }
}

/// The name of one that the operation may not have, if there is one.
std::string_view misplacedAttribute(const Op& op) {
  using enum Opcode;
  const Attributes& given = op.attributes;
#define FLAG(name, spelling, fits) \
  if (op.hasFlag(flag::name) && !(fits)) return spelling;
#include "ir/Flags.def"
  bool isCoordinate = op.is(ThreadIdx) || op.is(BlockIdx) || op.is(BlockDim) || op.is(GridDim);
  if (given.axis < 0 || given.axis > (isCoordinate ? 2 : 0)) return "axis";
  if (given.code != 0 && !op.is(DeviceAttribute)) return "code";
  if (given.scale != 0 && !op.is(PtrAdd)) return "scale";
  if (given.bound != 0 && !op.is(PtrAdd)) return "bound";
  if (given.stride != 0 && !op.has(trait::Allocates)) return "stride";
  if (given.align != 0 && !op.has(trait::Allocates) && !op.isAccess()) return "align";
  if (!given.text.empty() && !op.is(Print) && !op.is(Fail) && !op.is(DefinedIf) && !op.is(Launch)) return "text";
  return {};
}

bool fitsRole(const Function& function, const Value* parameter) {
  Role role = function.role(parameter->index());
  if (role == Role{}) return true;
  if (function.kind == Function::Kind::Kernel || function.parameterWith(role) != parameter) return false;
  if (role.kind == Role::Residual) return parameter->type() == Type::Ptr;
  if (role.isOfPrimal() ? role.of >= parameter->index() || function.role(role.of) != Role{} : role.of != 0)
    return false;
  Type type = parameter->type(), primal = function.parameter(role.of)->type();
  switch (role.kind) {
    case Role::DerivativeOf: return type == Type::Ptr || type == primal;
    case Role::ExtentOf: return type == Type::I64 && primal == Type::Ptr;
    default: return type == Type::I64;
  }
}

class Verifier {
 public:
  explicit Verifier(const Function& function) : function_(function) {}

  /// `kernel` is the top region of the device code that holds `region`, or null on the host.
  void verify(const Region& region, const Region* kernel) {
    for (const Value* argument : region.arguments()) visible_.insert(argument);
    for (const Op& op : region) {
      verify(op, kernel);
      for (const Value* result : op.results()) visible_.insert(result);
    }
    for (const Value* argument : region.arguments()) visible_.erase(argument);
    for (const Op& op : region)
      for (const Value* result : op.results()) visible_.erase(result);
  }

 private:
  void verify(const Op& op, const Region* kernel) {
    auto require = [&](bool holds, std::string_view problem) {
      if (holds) return;
      std::string result = op.numResults() != 0 && !op.result()->name.empty() ? " %" + op.result()->name : "";
      internalError(fmt::format("invalid IR in '{}': '{}'{} from line {} {}", function_.name, op.info().mnemonic,
                                result, op.location.line, problem));
    };
    for (const Value* operand : op.operands())
      require(operand->isLiteral() || visible_.contains(operand), "uses a value that is not in scope");
    size_t regions = op.is(Opcode::If) ? 2 : op.is(Opcode::Loop) || op.is(Opcode::Launch);
    require(op.regions().size() == regions, "has the wrong number of regions");
    require(isWellTyped(op) || isBackendForm(op), "has operands or results of the wrong types");
    if (std::string_view name = misplacedAttribute(op); !name.empty())
      require(false, fmt::format("may not have the attribute '{}'", name));
    require(op.is(Opcode::Yield) == (&op == &op.parent().yield()), "is a yield that does not end its region");
    require(!op.has(trait::DeviceOnly) || kernel, "is outside a kernel");
    require(!op.has(trait::HostOnly) || !kernel, "is inside a kernel");
    require(!kernel || !op.has(trait::Allocates) || &op.parent() == kernel, "is not at the top level of its kernel");
    for (const auto& region : op.regions()) verify(*region, op.is(Opcode::Launch) ? region.get() : kernel);
  }

  const Function& function_;
  std::unordered_set<const Value*> visible_;
};

}  // namespace

void verify(const Function& function) {
  for (const Value* parameter : function.body().arguments())
    if (!fitsRole(function, parameter))
      internalError(fmt::format("invalid IR in '{}': %{} may not have its role", function.name, parameter->name));
  Verifier(function).verify(function.body(), function.kind == Function::Kind::Kernel ? &function.body() : nullptr);
}

}  // namespace unweave::ir
