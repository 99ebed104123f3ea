#include <fmt/core.h>
#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/GlobalVariable.h>

#include "frontend/lower/Lowering.h"

namespace unweave::frontend {
namespace {

using ir::Builder;
using ir::Opcode;
using ir::Type;
using ir::Value;
using ir::Values;
using llvm::CmpInst;
using llvm::dyn_cast;
using llvm::Instruction;

struct Counterpart {
  unsigned instruction;
  Opcode opcode;
  ir::flag::Set flags = 0;
};

constexpr Counterpart Counterparts[] = {
    {Instruction::Add, Opcode::Add},
    {Instruction::Sub, Opcode::Sub},
    {Instruction::Mul, Opcode::Mul},
    {Instruction::SDiv, Opcode::SDiv},
    {Instruction::UDiv, Opcode::UDiv},
    {Instruction::SRem, Opcode::SRem},
    {Instruction::URem, Opcode::URem},
    {Instruction::And, Opcode::And},
    {Instruction::Or, Opcode::Or},
    {Instruction::Xor, Opcode::Xor},
    {Instruction::Shl, Opcode::Shl},
    {Instruction::LShr, Opcode::LShr},
    {Instruction::AShr, Opcode::AShr},
    {Instruction::FAdd, Opcode::FAdd, ir::flag::Contract},
    {Instruction::FSub, Opcode::FSub, ir::flag::Contract},
    {Instruction::FMul, Opcode::FMul, ir::flag::Contract},
    {Instruction::FDiv, Opcode::FDiv},
    {Instruction::FRem, Opcode::Fmod},
    {Instruction::FNeg, Opcode::FNeg},
    {Instruction::Trunc, Opcode::Trunc},
    {Instruction::ZExt, Opcode::ZExt},
    {Instruction::SExt, Opcode::SExt},
    {Instruction::FPTrunc, Opcode::FloatCast},
    {Instruction::FPExt, Opcode::FloatCast},
    {Instruction::SIToFP, Opcode::SToF},
    {Instruction::UIToFP, Opcode::UToF},
    {Instruction::FPToSI, Opcode::FToS},
    {Instruction::FPToUI, Opcode::FToU},
    {Instruction::BitCast, Opcode::Bitcast},
};

/// The other predicates are these with their operands swapped, their opposites, or made of two of them.
constexpr std::pair<CmpInst::Predicate, Opcode> Comparisons[] = {
    {CmpInst::ICMP_EQ, Opcode::Eq},   {CmpInst::ICMP_NE, Opcode::Ne},   {CmpInst::ICMP_SLT, Opcode::SLt},
    {CmpInst::ICMP_SLE, Opcode::SLe}, {CmpInst::ICMP_ULT, Opcode::ULt}, {CmpInst::ICMP_ULE, Opcode::ULe},
    {CmpInst::FCMP_OEQ, Opcode::FEq}, {CmpInst::FCMP_UNE, Opcode::FNe}, {CmpInst::FCMP_OLT, Opcode::FLt},
    {CmpInst::FCMP_OLE, Opcode::FLe},
};

Value* compare(const Builder& builder, CmpInst::Predicate predicate, Value* a, Value* b) {
  for (auto [known, opcode] : Comparisons) {
    if (known == predicate) return builder.emit(opcode, {a, b});
    if (known == CmpInst::getSwappedPredicate(predicate)) return builder.emit(opcode, {b, a});
  }
  switch (predicate) {
    case CmpInst::FCMP_FALSE: return builder.boolean(false);
    case CmpInst::FCMP_ONE:
      return builder.emit(Opcode::Or, {builder.emit(Opcode::FLt, {a, b}), builder.emit(Opcode::FLt, {b, a})});
    case CmpInst::FCMP_ORD:
      return builder.emit(Opcode::And, {builder.emit(Opcode::FEq, {a, a}), builder.emit(Opcode::FEq, {b, b})});
    default: return negate(builder, compare(builder, CmpInst::getInversePredicate(predicate), a, b));
  }
}

/// Whether `pointer` is declared to point to a struct with a member of type `array` at that very address.
bool pointsToMember(const llvm::Value* pointer, const llvm::Type* array) {
  pointer = llvm::isa<llvm::AddrSpaceCastOperator>(pointer) ? llvm::cast<llvm::User>(pointer)->getOperand(0) : pointer;
  llvm::Type* type = nullptr;
  if (const auto* slot = dyn_cast<llvm::AllocaInst>(pointer)) type = slot->getAllocatedType();
  if (const auto* global = dyn_cast<llvm::GlobalVariable>(pointer)) type = global->getValueType();
  if (const auto* address = dyn_cast<llvm::GEPOperator>(pointer)) {
    type = address->getResultElementType();
    if (type == array && address->getSourceElementType()->isStructTy()) return true;
  }
  // The address of a first member is that of its struct.
  for (; type && type->isAggregateType() && type->getNumContainedTypes() != 0; type = type->getContainedType(0))
    if (type->isStructTy() && type->getContainedType(0) == array) return true;
  return false;
}

/// Whether an element's address is used only to read and write that element.
bool staysInElement(const llvm::Value& pointer, uint64_t size, const llvm::DataLayout& sizes) {
  return llvm::all_of(pointer.uses(), [&](const llvm::Use& use) {
    const llvm::User* user = use.getUser();
    if (const auto* field = dyn_cast<llvm::GEPOperator>(user)) {
      llvm::APInt offset(64, 0);
      return field->accumulateConstantOffset(sizes, offset) && offset.ult(size) &&
             staysInElement(*field, size - offset.getZExtValue(), sizes);
    }
    bool isAccess = llvm::isa<llvm::LoadInst>(user) || (llvm::isa<llvm::StoreInst>(user) && use.getOperandNo() == 1);
    return isAccess && sizes.getTypeStoreSize(llvm::getLoadStoreType(user)) <= size;
  });
}

/// The length of the array inside a struct that the last index of `address` selects from, or 0. A length of 1 often
/// stands for any length.
int64_t boundOf(const llvm::GetElementPtrInst& address, const llvm::DataLayout& sizes) {
  llvm::SmallVector<llvm::Value*> path(llvm::drop_end(address.indices()));
  auto isZero = [](const llvm::Value* index) {
    return llvm::isa<llvm::Constant>(index) && llvm::cast<llvm::Constant>(index)->isNullValue();
  };
  if (path.empty() || !llvm::all_of(path, isZero)) return 0;
  llvm::Type* outer = address.getSourceElementType();
  llvm::Type* array = llvm::GetElementPtrInst::getIndexedType(outer, path);
  bool isMember =
      path.size() == 1 ? pointsToMember(address.getPointerOperand(), array) : outer->isStructTy() && path.size() == 2;
  bool isBounded = isMember && array->isArrayTy() && array->getArrayNumElements() > 1 &&
                   staysInElement(address, sizes.getTypeAllocSize(array->getArrayElementType()), sizes);
  return isBounded ? array->getArrayNumElements() : 0;
}

Value* offsetBy(const Builder& builder, Value* pointer, int64_t count, int64_t scale) {
  if (count == 0 || scale == 0) return pointer;
  return builder.ptrAdd(pointer, builder.integer(llvm::isInt<32>(count) ? Type::I32 : Type::I64, count), scale);
}

class InstructionLowering {
 public:
  InstructionLowering(Lowering& lowering, const Builder& builder)
      : lowering_(lowering), builder_(builder), sizes_(lowering.dataLayout()) {}

  Values lower(const Instruction& instruction) {
    using llvm::cast;
    switch (instruction.getOpcode()) {
      case Instruction::Load: return load(cast<llvm::LoadInst>(instruction));
      case Instruction::Store: return store(cast<llvm::StoreInst>(instruction));
      case Instruction::GetElementPtr: return {address(cast<llvm::GetElementPtrInst>(instruction))};
      case Instruction::Select: return select(instruction);
      case Instruction::ExtractValue: return extract(cast<llvm::ExtractValueInst>(instruction));
      case Instruction::InsertValue: return insert(cast<llvm::InsertValueInst>(instruction));
      case Instruction::AddrSpaceCast: return leaves(instruction, 0);
      case Instruction::Freeze: return freeze(instruction);
      case Instruction::ICmp:
      case Instruction::FCmp:
        return {compare(builder_, cast<CmpInst>(instruction).getPredicate(), widened(operand(instruction, 0)),
                        widened(operand(instruction, 1)))};
      case Instruction::PtrToInt:
      case Instruction::PtrToAddr:
        return {builder_.resize(builder_.cast(Opcode::PtrToInt, operand(instruction, 0), Type::I64),
                                typeOf(instruction), false)};
      case Instruction::IntToPtr:
        return {builder_.cast(Opcode::IntToPtr, builder_.resize(operand(instruction, 0), Type::I64, false), Type::Ptr)};
      default: return {arithmetic(instruction)};
    }
  }

 private:
  Values leaves(const Instruction& user, unsigned index) {
    return lowering_.leavesOf(user.getOperand(index), builder_);
  }
  Value* operand(const Instruction& user, unsigned index) {
    return lowering_.valueOf(user.getOperand(index), builder_);
  }
  std::vector<ir::Layout::Field> scalars(llvm::Type* type) const { return scalarsOf(*type, sizes_, builder_.location); }
  Type typeOf(const Instruction& scalar) const { return scalars(scalar.getType()).front().type; }

  [[noreturn]] void refuse(const Instruction& instruction) const {
    if (instruction.isAtomic())
      ir::refuse(builder_.location, "the atomics of C++ and of the compiler are not supported",
                 "use CUDA's, such as atomicAdd and atomicCAS");
    if (!instruction.getType()->isVoidTy()) scalars(instruction.getType());
    ir::refuse(builder_.location, fmt::format("the operation '{}' is not supported", instruction.getOpcodeName()),
               "write this without compiler extensions");
  }

  Value* arithmetic(const Instruction& instruction) {
    const auto* known = llvm::find_if(
        Counterparts, [&](const Counterpart& entry) { return entry.instruction == instruction.getOpcode(); });
    if (known == std::end(Counterparts)) refuse(instruction);
    Values operands;
    for (unsigned i = 0; i < instruction.getNumOperands(); ++i) operands.push_back(operand(instruction, i));
    Type type = typeOf(instruction);
    if (known->opcode == Opcode::Bitcast) return reinterpreted(operands[0], type);
    for (Value*& value : operands) value = widened(value);
    if (!ir::isHalf(type)) return compute(*known, instruction, operands, type);
    return builder_.cast(Opcode::FloatCast, compute(*known, instruction, operands, Type::F32), type);
  }

  /// Halves are computed with as floats.
  Value* widened(Value* value) const {
    return ir::isHalf(value->type()) ? builder_.cast(Opcode::FloatCast, value, Type::F32) : value;
  }

  Value* reinterpreted(Value* value, Type type) const {
    if (ir::isHalf(value->type()) && ir::isHalf(type)) value = builder_.cast(Opcode::Bitcast, value, Type::I16);
    return builder_.cast(Opcode::Bitcast, value, type);
  }

  Value* compute(const Counterpart& known, const Instruction& instruction, const Values& operands, Type type) const {
    if (instruction.isCast())
      return operands[0]->type() == type ? operands[0] : builder_.cast(known.opcode, operands[0], type);
    if (known.opcode == Opcode::Xor && operands[1]->type() == Type::Bool && operands[1]->is(1))
      return negate(builder_, operands[0]);
    bool noWrap = llvm::isa<llvm::OverflowingBinaryOperator>(instruction) && instruction.hasNoSignedWrap();
    return builder_.emit(known.opcode, operands, known.flags | (noWrap ? ir::flag::NoSignedWrap : 0));
  }

  Value* address(const llvm::GetElementPtrInst& address) {
    Value* pointer = operand(address, 0);
    for (auto step = llvm::gep_type_begin(address); step != llvm::gep_type_end(address); ++step) {
      const llvm::Value* index = step.getOperand();
      const auto* known = dyn_cast<llvm::ConstantInt>(index);
      if (step.isStruct()) {
        pointer = offsetBy(builder_, pointer,
                           sizes_.getStructLayout(step.getStructType())->getElementOffset(known->getZExtValue()), 1);
        continue;
      }
      int64_t scale = step.getSequentialElementStride(sizes_);
      if (known || scale == 0) {
        pointer = offsetBy(builder_, pointer, known ? known->getSExtValue() : 0, scale);
        continue;
      }
      if (const auto* widened = dyn_cast<llvm::SExtInst>(index)) index = widened->getOperand(0);
      Value* count = lowering_.valueOf(index, builder_);
      pointer =
          builder_.ptrAdd(pointer, count->type() == Type::I64 ? count : builder_.resize(count, Type::I32, true), scale);
      pointer->op()->attributes.bound = boundOf(address, sizes_);
    }
    return pointer;
  }

  template <class Access>
  ir::Attributes attributesOf(const Access& access, const ir::Layout::Field& field) const {
    if (access.isAtomic()) refuse(access);
    uint64_t align = llvm::commonAlignment(access.getAlign(), field.offset).value();
    return {.flags = access.isVolatile() ? ir::flag::Volatile : ir::flag::Set{0},
            .align = static_cast<int64_t>(align == ir::byteSize(field.type) ? 0 : align)};
  }

  Values load(const llvm::LoadInst& access) {
    Values loaded;
    for (const ir::Layout::Field& field : scalars(access.getType())) {
      Value* pointer = offsetBy(builder_, operand(access, 0), field.offset, 1);
      Type inMemory = std::max(field.type, Type::I8);
      Value* value = builder_.create(Opcode::Load, {pointer}, {inMemory}, attributesOf(access, field)).result();
      loaded.push_back(builder_.resize(value, field.type, false));
    }
    return loaded;
  }

  Values store(const llvm::StoreInst& access) {
    for (auto [field, value] : llvm::zip(scalars(access.getValueOperand()->getType()), leaves(access, 0))) {
      Value* pointer = offsetBy(builder_, operand(access, 1), field.offset, 1);
      Value* inMemory = builder_.resize(value, std::max(field.type, Type::I8), false);
      builder_.create(Opcode::Store, {pointer, inMemory}, {}, attributesOf(access, field));
    }
    return {};
  }

  Values select(const Instruction& choice) {
    Values chosen;
    for (auto [ifTrue, ifFalse] : llvm::zip(leaves(choice, 1), leaves(choice, 2)))
      chosen.push_back(choose(builder_, operand(choice, 0), ifTrue, ifFalse));
    return chosen;
  }

  Values freeze(const Instruction& instruction) {
    Values frozen = leaves(instruction, 0);
    for (Value*& leaf : frozen)
      if (leaf->isUndefined()) leaf = builder_.zero(leaf->type());
    return frozen;
  }

  /// The position, among the leaves of `type`, of the first leaf of one of its members.
  size_t firstLeaf(llvm::Type* type, llvm::ArrayRef<unsigned> path) const {
    size_t position = 0;
    for (unsigned index : path) {
      for (unsigned i = 0; i < index; ++i) position += scalars(llvm::ExtractValueInst::getIndexedType(type, i)).size();
      type = llvm::ExtractValueInst::getIndexedType(type, index);
    }
    return position;
  }

  Values extract(const llvm::ExtractValueInst& member) {
    Values whole = lowering_.definitionOf(member.getAggregateOperand(), builder_);
    auto first = whole.begin() + firstLeaf(member.getAggregateOperand()->getType(), member.getIndices());
    return {first, first + scalars(member.getType()).size()};
  }

  Values insert(const llvm::InsertValueInst& update) {
    Values whole = lowering_.definitionOf(update.getAggregateOperand(), builder_);
    llvm::copy(leaves(update, 1), whole.begin() + firstLeaf(update.getType(), update.getIndices()));
    return whole;
  }

  Lowering& lowering_;
  const Builder& builder_;
  const llvm::DataLayout& sizes_;
};

}  // namespace

Values lowerInstruction(const Instruction& instruction, Lowering& lowering, const Builder& builder) {
  return InstructionLowering(lowering, builder).lower(instruction);
}

}  // namespace unweave::frontend
