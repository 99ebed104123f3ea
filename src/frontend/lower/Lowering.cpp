#include "frontend/lower/Lowering.h"

#include <fmt/core.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

#include "frontend/SourceLimits.h"
#include "frontend/normalize/TempStorage.h"
#include "rewrite/build/Export.h"

namespace unweave::frontend {
namespace {

using ir::Builder;
using ir::Opcode;
using ir::Type;
using llvm::dyn_cast;

constexpr const char* LaunchOperandNames[ir::launch_operand::Count] = {"grid.x",  "grid.y",  "grid.z",      "block.x",
                                                                       "block.y", "block.z", "shared_bytes"};

void refuseUnlessSupported(llvm::Type& type, ir::Location use) {
  if (type.isAggregateType()) {
    for (llvm::Type* member : type.subtypes()) refuseUnlessSupported(*member, use);
    return;
  }
  if (scalarType(type)) return;
  std::string what = type.isVectorTy()    ? "a vector extension type"
                     : type.isIntegerTy() ? fmt::format("an integer of {} bits", type.getIntegerBitWidth())
                                          : "this type";
  ir::refuse(use, what + " is not supported",
             "use float, double, integers of 8, 16, 32 or 64 bits, and bit-fields that fill those");
}

/// "tile", for the static local "kernel(float*)::tile".
std::string shortName(const llvm::GlobalVariable& variable) {
  std::string name = readableName(variable);
  return name.substr(name.rfind(':') + 1);
}

}  // namespace

std::vector<ir::Layout::Field> scalarsOf(llvm::Type& type, const llvm::DataLayout& sizes, ir::Location use) {
  refuseUnlessSupported(type, use);
  return layoutOf(type, sizes).fields;
}

Lowering::Lowering(const Program& program, const std::string& name, FunctionIds& functionIds,
                   std::span<const char* const> leading)
    : program_(program),
      globals_(program, functionIds),
      function_(std::make_unique<ir::Function>(ir::Function::Kind::Host, name)),
      functionIds_(functionIds) {
  function_->location = program.location;
  for (const char* parameter : leading) function_->addParameter(Type::I64, parameter);
  for (auto [leaf, argument] : llvm::zip(program.leaves, program.kernel().args()))
    values_[&argument] = {function_->addParameter(leaf.type, leaf.name, {leaf.target})};
  firstGlobal_ = function_->numParameters();
}

Entry Lowering::finish() && {
  return {program_.parameters, std::move(globals_.globals), std::move(function_), program_.limits};
}

void Lowering::lower(const llvm::Instruction& instruction, const Builder& builder) {
  const auto* slot = dyn_cast<llvm::AllocaInst>(&instruction);
  if (!slot) {
    const auto* call = dyn_cast<llvm::CallBase>(&instruction);
    return define(instruction, call ? lowerCall(*call, builder) : lowerInstruction(instruction, *this, builder));
  }
  if (!slot->isStaticAlloca())
    ir::refuse(builder.location, "a local array whose size is not a constant is not supported",
               "declare it with its largest size");
  uint64_t bytes = *slot->getAllocationSize(slot->getDataLayout());
  ir::Location firstUse =
      slot->use_empty() ? builder.location : program_.locationOf(*llvm::cast<llvm::Instruction>(*slot->user_begin()));
  define(*slot, {lowerLocal(*slot->getAllocatedType(), bytes, slot->getAlign(), firstUse)});
}

ir::Values Lowering::lowerCall(const llvm::CallBase& call, const Builder& builder) {
  return frontend::lowerCall(call, *this, builder);
}

void Lowering::definePhis(const llvm::BasicBlock& block, const ir::Values& leaves) {
  auto next = leaves.begin();
  for (const llvm::PHINode& phi : block.phis()) {
    auto first = std::exchange(next, next + layoutOf(*phi.getType(), block.getDataLayout()).fields.size());
    define(phi, {first, next});
  }
}

void Lowering::define(const llvm::Value& value, ir::Values leaves) {
  for (ir::Value* leaf : leaves)
    if (!leaf->isLiteral() && leaf->name.empty()) leaf->name = sourceName(value);
  values_[&value] = std::move(leaves);
}

ir::Values Lowering::definitionOf(const llvm::Value* value, const Builder& builder) {
  auto known = values_.find(value);
  return known != values_.end() ? known->second : lowerConstant(*llvm::cast<llvm::Constant>(value), builder);
}

ir::Values Lowering::leavesOf(const llvm::Value* value, const Builder& builder) {
  ir::Values leaves = definitionOf(value, builder);
  for (ir::Value*& leaf : leaves) leaf = rewrite::visibleIn(builder.position().parent(), leaf);
  return leaves;
}

ir::Values Lowering::lowerConstant(const llvm::Constant& constant, const Builder& builder) {
  refuseUnlessSupported(*constant.getType(), builder.location);
  if (constant.getType()->isAggregateType()) {
    ir::Values leaves;
    for (unsigned i = 0; const llvm::Constant* member = constant.getAggregateElement(i); ++i)
      llvm::append_range(leaves, definitionOf(member, builder));
    return leaves;
  }
  Type type = *scalarType(*constant.getType());
  if (llvm::isa<llvm::UndefValue>(constant)) return {function_->undefined(type)};
  if (constant.isNullValue()) return {builder.zero(type)};
  if (const auto* integer = dyn_cast<llvm::ConstantInt>(&constant))
    return {function_->constant(type, integer->getZExtValue())};
  if (const auto* real = dyn_cast<llvm::ConstantFP>(&constant))
    return {function_->constant(type, real->getValue().bitcastToAPInt().getZExtValue())};
  if (const auto* alias = dyn_cast<llvm::GlobalAlias>(&constant)) return definitionOf(alias->getAliasee(), builder);
  if (llvm::isa<llvm::Function>(constant))
    return {function_->constant(type, functionIds_.of(constant.getName().str()))};
  if (const auto* variable = dyn_cast<llvm::GlobalVariable>(&constant)) {
    ir::Value* address = lowerGlobal(*variable, builder.location);
    return values_[variable] = {address};
  }
  const auto* expression = dyn_cast<llvm::ConstantExpr>(&constant);
  if (!expression) ir::refuse(builder.location, "the address of a label is not supported", "use a switch");
  std::unique_ptr<llvm::Instruction, llvm::ValueDeleter> instruction(expression->getAsInstruction());
  return lowerInstruction(*instruction, *this, builder);
}

ir::Value* Lowering::parameterFor(unsigned global) {
  for (const Global& added : llvm::drop_begin(globals_.globals, function_->numParameters() - firstGlobal_)) {
    ir::BufferInfo buffer{elementLayout(added.type)};
    for (const Global::Relocation& relocation : added.relocations)
      if (!llvm::is_contained(buffer.pointsInto, firstGlobal_ + relocation.target))
        buffer.pointsInto.push_back(firstGlobal_ + relocation.target);
    function_->addParameter(Type::Ptr, added.type.name.empty() ? "table" : added.type.name, std::move(buffer));
  }
  return function_->parameter(firstGlobal_ + global);
}

ir::Value* Lowering::addStorage(Opcode opcode, ir::Value* bytes, llvm::Type& type, llvm::Align align,
                                ir::Location location) {
  ir::Op* position = &body().front();
  while (position->has(ir::trait::Allocates)) position = position->next();
  uint64_t stride = std::max<uint64_t>(dataLayout().getTypeAllocSize(&innermostElement(type)), 1);
  ir::Attributes attributes{.stride = static_cast<int64_t>(stride), .align = static_cast<int64_t>(align.value())};
  return Builder(*position).at(location).create(opcode, {bytes}, {Type::Ptr}, attributes).result();
}

const llvm::DataLayout& Lowering::dataLayout() const { return program_.module->getDataLayout(); }

KernelLowering::KernelLowering(const Program& program, const std::string& name, FunctionIds& functionIds)
    : Lowering(program, name, functionIds, LaunchOperandNames) {
  ir::Values shape = function_->body().arguments();
  shape.resize(ir::launch_operand::Count);
  launch_ = &Builder::atEnd(function_->body()).at(program.location).create(Opcode::Launch, shape);
  launch_->addRegion().yield().location = program.location;
}

ir::Value* KernelLowering::lowerLocal(llvm::Type& type, uint64_t bytes, llvm::Align align, ir::Location firstUse) {
  localBytes_ += bytes;
  if (localBytes_ > limit::LocalBytes) {
    ir::refuse(firstUse,
               fmt::format("local variables take more than the {} bytes that a thread may have", limit::LocalBytes),
               "pass a buffer for the large arrays");
  }
  return addStorage(Opcode::Local, function_->integer(Type::I64, bytes), type, align, firstUse);
}

ir::Value* KernelLowering::lowerGlobal(const llvm::GlobalVariable& variable, ir::Location use) {
  if (variable.getAddressSpace() != SharedAddressSpace) return parameterFor(globals_.indexOf(variable, use));

  bool isDynamic = variable.isDeclaration();
  llvm::Type& type = *variable.getValueType();
  ir::Value* bytes = isDynamic ? launch_->operand(ir::launch_operand::SharedBytes)
                               : function_->integer(Type::I64, dataLayout().getTypeAllocSize(&type));
  // An array of bytes may be carved into floats and integers.
  llvm::Type& held = overlaysTempStorage(program_, variable) ? *llvm::Type::getInt8Ty(type.getContext()) : type;
  ir::Value* storage = addStorage(Opcode::Shared, bytes, held, variable.getAlign().valueOrOne(), use);
  storage->name = shortName(variable);
  return storage;
}

}  // namespace unweave::frontend
