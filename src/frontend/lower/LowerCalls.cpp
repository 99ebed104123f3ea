// The calls that are left after inlining: builtins, intrinsics, and what has to be refused.
#include <fmt/core.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>

#include "frontend/lower/Format.h"
#include "frontend/lower/Lowering.h"
#include "frontend/lower/Ptx.h"
#include "ir/Expr.h"

namespace unweave::frontend {
namespace {

using ir::Builder;
using ir::Expr;
using ir::Opcode;
using ir::Type;
using ir::Value;
using ir::Values;
using llvm::CallBase;

/// Functions without a body that deserve a better message than "undefined".
struct Unsupported {
  std::string_view function, what, remedy;
};

constexpr std::string_view HeapRemedy = "pass a buffer, or use a local or shared array";
constexpr std::string_view ClockRemedy = "time the launch from the host";
constexpr Unsupported UnsupportedFunctions[] = {
    {"malloc", "malloc or new in device code", HeapRemedy},
    {"free", "free or delete in device code", HeapRemedy},
    {"operator new", "new in device code", HeapRemedy},
    {"operator delete", "delete in device code", HeapRemedy},
    {"clock", "reading the clock", ClockRemedy},
    {"clock64", "reading the clock", ClockRemedy},
    {"llvm.stacksave.p0", "a local array whose size is not a constant", "declare it with its largest size"},
    {"__uw_unsupported_texture", "a texture fetch", "read from a buffer, and interpolate in the kernel"},
};

[[noreturn]] void refuseCall(const CallBase& call, ir::Location location) {
  const llvm::Function& callee = *call.getCalledFunction();
  std::string name = readableName(callee);
  for (const auto& [function, what, remedy] : UnsupportedFunctions)
    if (name == function || name == std::string(function) + "[]")
      ir::refuse(location, fmt::format("{} is not supported", what), std::string(remedy));
  if (callee.isIntrinsic())
    ir::refuse(location, fmt::format("the compiler builtin behind '{}' is not supported", name),
               "use CUDA's own functions");
  ir::refuse(location, fmt::format("'{}' is called, but is undefined in this source", name),
             "define it here, or include the file that does");
}

std::optional<std::string> literalText(const llvm::Value* pointer) {
  llvm::StringRef text;
  if (!pointer->getType()->isPointerTy() || !llvm::getConstantStringInfo(pointer, text)) return std::nullopt;
  return text.str();
}

Values lowerPrint(const CallBase& call, Lowering& lowering, const Builder& builder) {
  std::optional<std::string> text = literalText(call.getArgOperand(0));
  if (!text)
    ir::refuse(builder.location, "printf: the format must be a string literal", "call printf once for each format");
  std::vector<PrintArgument> arguments;
  for (const llvm::Value* argument : llvm::drop_begin(call.args())) {
    const auto* number = llvm::dyn_cast<llvm::ConstantInt>(argument);
    arguments.push_back({scalarsOf(*argument->getType(), lowering.dataLayout(), builder.location).front().type,
                         literalText(argument), number ? number->getValue().trySExtValue() : std::nullopt});
  }
  Format format = resolveFormat(*text, arguments, builder.location);
  Values operands;
  for (size_t position : format.arguments)
    operands.push_back(lowering.valueOf(call.getArgOperand(position + 1), builder));
  builder.create(Opcode::Print, operands, {}, {.text = std::move(format.text)});
  // CUDA's printf returns the number of its arguments.
  return {builder.integer(Type::I32, arguments.size())};
}

Values lowerBuiltin(const CallBase& call, Builtin builtin, Lowering& lowering, const Builder& builder) {
  ir::Attributes attributes{.flags = builtin.flags};
  bool takesMask = ir::infoOf(builtin.opcode).shape == ir::Shape::Shuffle || builtin.opcode == Opcode::Ballot ||
                   builtin.opcode == Opcode::WarpBarrier;
  if (takesMask) attributes.flags |= ir::flag::Awaits;
  size_t count = call.arg_size();
  switch (builtin.opcode) {
    case Opcode::Print: return lowerPrint(call, lowering, builder);
    case Opcode::Fail:
      for (const llvm::Value* part : call.args()) attributes.text += literalText(part).value_or("");
      count = 0;
      break;
    case Opcode::DefinedIf:
      count = 2;
      attributes.text = literalText(call.getArgOperand(count)).value_or("this value is undefined");
      break;
    case Opcode::ThreadIdx:
    case Opcode::BlockIdx:
    case Opcode::BlockDim:
    case Opcode::GridDim:
      return {builder.coordinate(builtin.opcode, lowering.valueOf(call.getArgOperand(0), builder)->asInteger())};
    // LLVM's second operand says whether zero may be ignored.
    case Opcode::LeadingZeros: count = 1; break;
    default: break;
  }

  std::vector<Type> results;
  if (!call.getType()->isVoidTy())
    results = {scalarsOf(*call.getType(), lowering.dataLayout(), builder.location).front().type};
  Values operands;
  for (size_t i = 0; i < count; ++i) {
    Value* operand = lowering.valueOf(call.getArgOperand(i), builder);
    // Exponents and orders are whole numbers held in floats.
    bool isWhole = ir::infoOf(builtin.opcode).shape == ir::Shape::FloatBinary && ir::isInteger(operand->type());
    operands.push_back(isWhole ? builder.cast(Opcode::SToF, operand, results[0]) : operand);
  }
  return builder.create(builtin.opcode, operands, results, std::move(attributes)).results();
}

Values lowerAssembly(const CallBase& call, const llvm::InlineAsm& assembly, Lowering& lowering,
                     const Builder& builder) {
  Values outputs, inputs;
  if (!call.getType()->isVoidTy())
    for (const ir::Layout::Field& field : scalarsOf(*call.getType(), lowering.dataLayout(), builder.location))
      outputs.push_back(builder.function().undefined(field.type));
  for (const llvm::Value* argument : call.args()) inputs.push_back(lowering.valueOf(argument, builder));
  for (auto [index, constraint] : llvm::enumerate(assembly.ParseConstraints())) {
    if (constraint.isIndirect)
      ir::refuse(builder.location, "inline PTX with an operand in memory is not supported", "pass it in a register");
    if (constraint.hasMatchingInput()) outputs[index] = inputs[constraint.MatchingInput - outputs.size()];
  }
  return lowerPtx(assembly.getAsmString(), outputs, inputs, builder);
}

Expr byteSwap(Expr value) {
  Expr swapped = value.like(0);
  for (unsigned shift = 0; shift < ir::bitWidth(value.type()); shift += 8)
    swapped = swapped.apply(Opcode::Shl, 8) | value.apply(Opcode::LShr, shift).apply(Opcode::And, 0xff);
  return swapped;
}

/// The high word of the pair shifted left, or the low word of the pair shifted right.
Expr funnelShift(Expr high, Expr low, Expr amount, bool isLeft) {
  unsigned width = ir::bitWidth(high.type());
  Expr shift = amount.apply(Opcode::And, width - 1);
  Expr left = isLeft ? shift : width - shift;
  return high.apply(Opcode::Shl, left) | low.apply(Opcode::LShr, width - left);
}

/// Whether a float is in one of the classes of a mask. Both kinds of NaN count as one.
Value* isInClass(const Builder& builder, Value* value, llvm::FPClassTest classes) {
  Type type = value->type();
  Value* size = builder.emit(Opcode::FAbs, {value});
  Value* infinity = builder.number(type, std::numeric_limits<double>::infinity());
  Value* smallest =
      builder.number(type, type == Type::F32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min());
  Value* isNegative =
      builder.emit(Opcode::FLt, {builder.emit(Opcode::CopySign, {infinity, value}), builder.zero(type)});
  auto answer = [&](llvm::FPClassTest both) {
    bool ifNegative = classes & both & llvm::fcNegative, ifPositive = classes & both & llvm::fcPositive;
    if (ifNegative == ifPositive) return builder.boolean(ifNegative);
    return ifNegative ? isNegative : negate(builder, isNegative);
  };
  Value* result = choose(builder, builder.emit(Opcode::FEq, {size, infinity}), answer(llvm::fcInf),
                         builder.boolean(classes & llvm::fcNan));
  result = choose(builder, builder.emit(Opcode::FLt, {size, infinity}), answer(llvm::fcNormal), result);
  result = choose(builder, builder.emit(Opcode::FLt, {size, smallest}), answer(llvm::fcSubnormal), result);
  return choose(builder, builder.emit(Opcode::FEq, {size, builder.zero(type)}), answer(llvm::fcZero), result);
}

/// The intrinsics that are not one operation each.
Values lowerIntrinsic(const CallBase& call, Lowering& lowering, const Builder& builder) {
  auto operand = [&](unsigned index) { return Expr(builder, lowering.valueOf(call.getArgOperand(index), builder)); };
  using namespace llvm::Intrinsic;
  switch (call.getIntrinsicID()) {
    case assume:
    case experimental_noalias_scope_decl:
    case lifetime_start:
    case lifetime_end:
    case prefetch: return {};
    case invariant_start: return {builder.zero(Type::Ptr)};
    case launder_invariant_group: return {operand(0)};
    case trap:
    case debugtrap: builder.create(Opcode::Fail, {}, {}, {.text = "the kernel trapped"}); return {};
    case llvm::Intrinsic::abs: return {operand(0).apply(Opcode::SMax, -operand(0))};
    case cttz: return {operand(0).apply(Opcode::BitReverse).apply(Opcode::LeadingZeros)};
    case bswap: return {byteSwap(operand(0))};
    case fshl:
    case fshr: return {funnelShift(operand(0), operand(1), operand(2), call.getIntrinsicID() == fshl)};
    // The size of an array for `new` is computed with this.
    case umul_with_overflow:
      return {operand(0) * operand(1), operand(0).apply(Opcode::UMulHigh, operand(1)).apply(Opcode::Ne, 0)};
    case is_fpclass:
      return {isInClass(builder, operand(0),
                        static_cast<llvm::FPClassTest>(lowering.valueOf(call.getArgOperand(1), builder)->bits()))};
    default: refuseCall(call, builder.location);
  }
}

/// Whether, on some path, a value is that of a variable which the source has not set.
bool mayBeUnset(const llvm::Value* value) {
  llvm::SmallSetVector<const llvm::Value*, 8> sources;
  sources.insert(value);
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto* copy = llvm::dyn_cast<llvm::Instruction>(sources[i]);
    std::optional<Builtin> builtin = copy ? builtinCalledBy(*copy) : std::nullopt;
    if (builtin && builtin->opcode == Opcode::DefinedIf)
      sources.insert(copy->getOperand(0));
    else if (llvm::isa_and_nonnull<llvm::PHINode, llvm::SelectInst, llvm::BitCastInst>(copy))
      sources.insert_range(copy->operand_values());
  }
  return llvm::any_of(sources, llvm::IsaPred<llvm::UndefValue>);
}

}  // namespace

Values lowerCall(const CallBase& call, Lowering& lowering, const Builder& builder) {
  if (const auto* assembly = llvm::dyn_cast<llvm::InlineAsm>(call.getCalledOperand()))
    return lowerAssembly(call, *assembly, lowering, builder);
  llvm::StringRef name = call.getCalledOperand()->getName();
  if (name == "__uw_is_checking")
    return builder
        .create(Opcode::DefinedIf, {builder.zero(ir::Type::I32), builder.boolean(true)}, {ir::Type::I32},
                {.flags = ir::flag::Checking})
        .results();
  if (name.starts_with("__uw_may_be_unset")) return {builder.boolean(mayBeUnset(call.getArgOperand(0)))};
  std::optional<Builtin> builtin = builtinCalledBy(call);
  return builtin ? lowerBuiltin(call, *builtin, lowering, builder) : lowerIntrinsic(call, lowering, builder);
}

}  // namespace unweave::frontend
