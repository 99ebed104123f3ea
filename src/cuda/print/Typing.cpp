#include "cuda/print/Typing.h"

#include <algorithm>

#include "ir/Memory.h"

namespace unweave::cuda {

using namespace ir;
using enum Opcode;

std::optional<bool> signOfOperands(Opcode opcode) {
  constexpr Opcode kSigned[] = {SDiv, SRem, AShr, SMin, SMax, SMulHigh, SLt, SLe, SExt, SToF, AtomicSMin, AtomicSMax};
  constexpr Opcode kUnsigned[] = {UDiv,         URem,       LShr,       Shl,        UMin,      UMax,
                                  UMulHigh,     ULt,        ULe,        ZExt,       UToF,      PopCount,
                                  LeadingZeros, BitReverse, AtomicUMin, AtomicUMax, AtomicInc, AtomicDec};
  if (std::ranges::count(kSigned, opcode)) return true;
  if (std::ranges::count(kUnsigned, opcode)) return false;
  return std::nullopt;
}

Typing::Typing(const Function& function, const analysis::PointsTo& pointsTo, const analysis::ConstantBounds& bounds,
               Declared declared)
    : pointsTo_(pointsTo),
      bounds_(bounds),
      declared_(std::move(declared)),
      writesAnywhere_(function.kind == Function::Kind::Host) {
  walk(function.body(), [&](const Op& op) {
    if (!op.isAccess()) return;
    const analysis::PointsToSet& address = pointsTo.of(op.operand(0));
    writesAnywhere_ |= address.isUnknown && op.stores();
    for (const analysis::Target& target : address.targets) {
      accessed_[target.object].insert(accessedType(op));
      if (op.stores()) written_.insert(target.object);
    }
    for (const Value* pointer = op.operand(0); pointer;
         pointer = pointer->definedBy(PtrAdd) ? pointer->op()->operand(0) : nullptr)
      accessed_[pointer].insert(accessedType(op));
  });
}

int Typing::votesForUnsigned(const Value* value) const {
  auto voteOf = [&](const Op& op) {
    if (auto isSigned = signOfOperands(op.opcode())) return *isSigned ? -2 : bounds_.isNonNegative(value) ? 0 : 2;
    if (op.is(Add) || op.is(Sub) || op.is(Mul)) return bounds_.fitsSigned(op) ? -2 : 1;
    if (op.is(Ballot) || op.is(ActiveMask) || op.is(FToU)) return 4;
    return op.is(PtrAdd) ? -2 : 0;
  };
  int votes = value->op() && value->op()->info().shape != Shape::Cast ? voteOf(*value->op()) : 0;
  for (const Op* user : value->users()) votes += voteOf(*user);
  return votes;
}

/// A write through a pointer counts against all its targets, so one that is never written shows that there is none.
bool Typing::isReadOnly(const Value* pointer) const {
  const analysis::PointsToSet& address = pointsTo_.of(pointer);
  return std::ranges::any_of(address.targets, [&](const analysis::Target& target) {
    auto declared = declared_.find(target.object);
    return declared != declared_.end() ? declared->second.isConst
                                       : !writesAnywhere_ && !written_.contains(target.object);
  });
}

ElementRef Typing::pointeeOf(const Value* pointer) const {
  for (const analysis::Target& target : pointsTo_.of(pointer).targets)
    if (auto declared = declared_.find(target.object); declared != declared_.end()) return declared->second.pointee;
  TypeSet types;
  auto include = [&](const Value* value) {
    if (auto found = accessed_.find(value); found != accessed_.end())
      types.insert(found->second.begin(), found->second.end());
  };
  include(pointer);
  if (types.empty())
    for (const analysis::Target& target : pointsTo_.of(pointer).targets) include(target.object);
  if (types.size() == 1) return Element::of(CType::of(*types.begin()));
  return types.empty() ? Element::nothing() : Element::byte();
}

CType Typing::ofPointer(const Value* pointer, const ElementRef& declared) const {
  ElementRef used = pointeeOf(pointer);
  bool isOneScalar = !used->fields.empty();
  bool suits = declared && !declared->fields.empty() &&
               (!isOneScalar || declared->isStruct() || declared->fields[0].type.type == used->fields[0].type.type);
  return CType::pointer(suits ? declared : used, isReadOnly(pointer));
}

CType Typing::of(const Values& values) const {
  Type type = values.front()->type();
  if (type == Type::Ptr) {
    CType pointer = ofPointer(values.front(), nullptr);
    pointer.isConst = std::ranges::all_of(values, [&](const Value* value) { return isReadOnly(value); });
    return pointer;
  }
  int votes = 0;
  for (const Value* value : values) votes += votesForUnsigned(value);
  return CType::of(type, type != Type::Bool && votes > 0);
}

}  // namespace unweave::cuda
