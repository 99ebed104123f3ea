// Accesses to memory, collectives and printf, as expressions.
#include <fmt/core.h>

#include <algorithm>

#include "cuda/print/Expressions.h"
#include "cuda/print/Writer.h"
#include "ir/Memory.h"
#include "runtime/Print.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

namespace {

struct Intrinsic {
  Opcode opcode;
  std::string_view name;
};

constexpr Intrinsic kIntrinsics[] = {
    {AtomicAdd, "atomicAdd"},
    {AtomicExchange, "atomicExch"},
    {AtomicSMin, "atomicMin"},
    {AtomicSMax, "atomicMax"},
    {AtomicUMin, "atomicMin"},
    {AtomicUMax, "atomicMax"},
    {AtomicAnd, "atomicAnd"},
    {AtomicOr, "atomicOr"},
    {AtomicXor, "atomicXor"},
    {AtomicInc, "atomicInc"},
    {AtomicDec, "atomicDec"},
    {AtomicCas, "atomicCAS"},
    {Fence, "__threadfence"},
    {Barrier, "__syncthreads"},
    {BarrierCount, "__syncthreads_count"},
    {WarpBarrier, "__syncwarp"},
    {Ballot, "__ballot_sync"},
    {ShuffleIndex, "__shfl_sync"},
    {ShuffleUp, "__shfl_up_sync"},
    {ShuffleDown, "__shfl_down_sync"},
    {ShuffleXor, "__shfl_xor_sync"},
};

std::string intrinsicFor(const Op& op) {
  const Intrinsic* found = std::ranges::find(kIntrinsics, op.opcode(), &Intrinsic::opcode);
  if (found == std::end(kIntrinsics) || op.hasFlag(flag::Transposed))
    internalError(fmt::format("'{}' was not lowered for the GPU", op.info().mnemonic));
  return std::string(found->name);
}

bool isMisaligned(const Op& access) {
  return access.attributes.align != 0 && access.attributes.align < byteSize(accessedType(access));
}

/// A half is a class, whose members mostly cannot be used through `volatile`. Its bits can.
CType typeInMemory(const Op& access) {
  Type type = accessedType(access);
  return CType::of(isHalf(type) && access.hasFlag(flag::Volatile) ? Type::I16 : type);
}

}  // namespace

CExpression Expressions::collective(const Op& op) {
  std::vector<CExpression> arguments;
  for (const Value* operand : op.operands()) arguments.push_back(of(operand));
  if (!arguments.empty() && !op.is(BarrierCount) && arguments[0].literal) arguments[0] = withSign(arguments[0], false);
  if (op.info().shape != Shape::Shuffle) return call(intrinsicFor(op), arguments, {Type::I32, op.is(Ballot)});
  if (op.operand(3)->is(32)) arguments.pop_back();
  return call(intrinsicFor(op), arguments, arguments[1].type);
}

CExpression Expressions::print(const Op& op) {
  std::vector<CExpression> arguments = {{stringLiteral(op.attributes.text)}};
  std::vector<std::string_view> conversions = runtime::conversionsIn(op.attributes.text);
  for (const Value* operand : op.operands()) {
    std::string_view conversion = conversions.at(arguments.size() - 1);
    bool isSigned = conversion.ends_with('d') || conversion.ends_with('i') || conversion.ends_with('c');
    CExpression& argument = arguments.emplace_back(of(operand));
    if (operand->type() == Type::Ptr) {
      argument = prefixed("(const void*)", argument, {});
    } else if (operand->type() == Type::I64 && conversion.find("ll") == std::string_view::npos) {
      argument = prefixed(isSigned ? "(long)" : "(unsigned long)", argument, {});
    } else if (isInteger(operand->type())) {
      argument = withSign(argument, isSigned);
    }
  }
  return call("printf", arguments, {});
}

/// That of a vector is an lvalue of the vector's type.
CExpression Expressions::load(const Op& op) {
  CType type = CType::of(op.result()->type());
  if (op.numResults() > 1) return place(op, Element::vector(type.type, op.numResults()));
  if (isMisaligned(op)) return helper("load_unaligned", {of(op.operand(0))}, type, true);
  CExpression stored = place(op, Element::of(typeInMemory(op)));
  return stored.type.type == type.type ? stored : cast(stored, type);
}

CExpression Expressions::store(const Op& op) {
  Type type = op.operand(1)->type();
  if (ElementRef vector = Element::vector(type, op.operands().size() - 1)) {
    std::vector<CExpression> lanes;
    for (const Value* lane : std::span(op.operands()).subspan(1))
      lanes.push_back(assignable(of(lane), vector->fields[0].type));
    return {place(op, vector).text + " = " +
            call(isHalf(type) ? vector->name : "make_" + vector->name, lanes, {}).text};
  }
  CExpression value = of(op.operand(1));
  if (CType stored = typeInMemory(op); !isMisaligned(op))
    return {assignment(place(op, Element::of(stored)), stored.type == type ? value : cast(value, stored))};
  return call(helpers_.use("store_unaligned") + "<" + value.type.spelling() + ">",
              {assignable(of(op.operand(0)), CType::of(Type::Ptr)), value}, {});
}

CExpression Expressions::atomic(const Op& op) {
  Type stored = op.result()->type();
  if (stored < Type::I32 && !(op.is(AtomicCas) && stored == Type::I16))
    refuse(op.location, "a GPU cannot update part of a float atomically", "write the whole float at once");
  CExpression address = pointerTo(op.operand(0), stored);

  // CUDA has the wider and narrower integers only without a sign, except for min and max.
  const std::vector<Element::Field>& fields = address.type.pointee->fields;
  bool isUnsigned = stored != Type::I32 || (!fields.empty() && fields[0].type.isUnsigned);
  CType type = CType::of(stored, !signOfOperands(op.opcode()).value_or(!isUnsigned));
  std::vector<CExpression> arguments = {cast(address, CType::pointer(Element::of(type))),
                                        cast(of(op.operand(1)), type)};
  if (op.is(AtomicCas)) arguments.push_back(cast(of(op.operand(2)), type));

  bool mayBeExclusive = exclusiveOf(op) && !exclusiveOf(op)->is(0);
  bool isMissing = op.is(AtomicExchange) && (stored == Type::F64 || stored == Type::Ptr);
  if (!isMissing && !(mayBeExclusive && (op.is(AtomicExchange) || (op.is(AtomicAdd) && op.result()->isUnused()))))
    return call(intrinsicFor(op), arguments, type);
  arguments.push_back(mayBeExclusive ? of(op.operand(2)) : literal({Type::Bool}, false));
  return helper(op.is(AtomicAdd) ? "add_to" : "swap_in", arguments, type, stored == Type::Ptr);
}

}  // namespace unweave::cuda
