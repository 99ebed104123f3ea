#include "frontend/lower/Globals.h"

#include <fmt/core.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

#include <cstring>

#include "frontend/SourceLimits.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using Kind = SourceType::Kind;

/// For data that the compiler made, and for static locals.
SourceType describe(llvm::Type& type, const llvm::DataLayout& sizes) {
  SourceType result{.size = sizes.getTypeAllocSize(&type), .align = sizes.getABITypeAlign(&type).value()};
  if (auto* record = dyn_cast<llvm::StructType>(&type)) {
    result.kind = Kind::Struct;
    for (auto [i, member] : llvm::enumerate(record->elements())) {
      result.members.push_back(describe(*member, sizes));
      result.members.back().offset = sizes.getStructLayout(record)->getElementOffset(i);
    }
  } else if (type.isArrayTy()) {
    result.kind = Kind::Array;
    result.count = type.getArrayNumElements();
    result.members = {describe(*type.getArrayElementType(), sizes)};
  } else if (std::optional<ir::Type> scalar = scalarType(type)) {
    result.kind = ir::isFloat(*scalar) ? Kind::Float : ir::isInteger(*scalar) ? Kind::Signed : Kind::Pointer;
    result.isBrainFloat = *scalar == ir::Type::BF16;
    if (result.kind == Kind::Pointer) result.members.emplace_back();
  }
  return result;
}

bool holdsPointers(const SourceType& type) {
  return type.kind == Kind::Pointer || llvm::any_of(type.members, holdsPointers);
}

}  // namespace

unsigned GlobalTable::indexOf(const llvm::GlobalVariable& variable, ir::Location use) {
  auto [entry, isNew] = indices_.try_emplace(&variable, globals.size());
  unsigned index = entry->second;
  if (!isNew) return index;
  if (!variable.hasInitializer()) {
    ir::refuse(use, fmt::format("'{}' is declared but not defined in this source", readableName(variable)),
               "define it here, or include the file that does");
  }
  const llvm::DataLayout& sizes = program_.module->getDataLayout();
  uint64_t size = sizes.getTypeAllocSize(variable.getValueType());
  if (size > limit::GlobalBytes) {
    ir::refuse(use,
               fmt::format("'{}' has {} bytes, past the limit of {}", readableName(variable), size, limit::GlobalBytes),
               "pass it as an argument");
  }

  Global& global = globals.emplace_back();
  // Each entry numbers its own literals.
  global.symbol = program_.symbolPrefix + (variable.hasPrivateLinkage() ? program_.root->getName().str() + "." : "") +
                  variable.getName().str();
  auto declared = program_.variableTypes.find(&variable);
  global.type = declared != program_.variableTypes.end() ? declared->second : describe(*variable.getValueType(), sizes);
  global.type.align = std::max(global.type.align, variable.getAlign().valueOrOne().value());
  global.isReadOnly = variable.isConstant() || variable.getAddressSpace() == ConstantAddressSpace;
  global.initial.resize(size);
  write(*variable.getInitializer(), index, 0, use);
  return index;
}

unsigned GlobalTable::adopt(const std::vector<Global>& others, unsigned index) {
  auto position =
      static_cast<unsigned>(std::ranges::find(globals, others[index].symbol, &Global::symbol) - globals.begin());
  if (position < globals.size()) return position;
  globals.push_back(others[index]);
  for (auto [i, relocation] : llvm::enumerate(others[index].relocations)) {
    unsigned target = adopt(others, relocation.target);
    globals[position].relocations[i].target = target;
  }
  return position;
}

void GlobalTable::write(const llvm::Constant& constant, unsigned index, uint64_t offset, ir::Location use) {
  if (constant.isNullValue() || llvm::isa<llvm::UndefValue>(constant)) return;
  const llvm::DataLayout& sizes = program_.module->getDataLayout();
  llvm::Type* type = constant.getType();
  auto put = [&](const void* bytes) {
    std::memcpy(&globals[index].initial[offset], bytes, sizes.getTypeStoreSize(type));
  };

  if (const auto* data = dyn_cast<llvm::ConstantDataSequential>(&constant)) return put(data->getRawDataValues().data());
  if (const auto* integer = dyn_cast<llvm::ConstantInt>(&constant)) return put(integer->getValue().getRawData());
  if (const auto* real = dyn_cast<llvm::ConstantFP>(&constant))
    return put(real->getValue().bitcastToAPInt().getRawData());
  if (llvm::isa<llvm::ConstantAggregate>(constant)) {
    auto* record = dyn_cast<llvm::StructType>(type);
    for (auto [i, operand] : llvm::enumerate(constant.operands())) {
      uint64_t at =
          record ? sizes.getStructLayout(record)->getElementOffset(i) : i * sizes.getTypeAllocSize(operand->getType());
      write(*llvm::cast<llvm::Constant>(operand), index, offset + at, use);
    }
    return;
  }
  const auto* cast = dyn_cast<llvm::ConstantExpr>(&constant);
  if (cast && cast->isCast() && sizes.getTypeStoreSize(type) == 8)
    return write(*cast->getOperand(0), index, offset, use);

  llvm::APInt addend(64, 0);
  const llvm::Value* base =
      type->isPointerTy() ? constant.stripAndAccumulateConstantOffsets(sizes, addend, true) : nullptr;
  if (const auto* function = llvm::dyn_cast_or_null<llvm::Function>(base)) {
    ir::Bits id = functionIds_.of(function->getName().str());
    return put(&id);
  }
  const auto* variable = llvm::dyn_cast_or_null<llvm::GlobalVariable>(base);
  if (!variable) ir::refuse(use, "the initial value of this variable is not supported", "assign it in the kernel");
  unsigned target = indexOf(*variable, use);
  globals[index].relocations.push_back({offset, target, addend.getSExtValue()});
}

Global rootVariable(const Program& program) {
  FunctionIds unused;
  GlobalTable table(program, unused);
  Global& global = table.globals[table.indexOf(*llvm::cast<llvm::GlobalVariable>(program.root), program.location)];
  if (holdsPointers(global.type) || !global.relocations.empty()) {
    ir::refuse(program.location,
               fmt::format("'{}' holds addresses, which mean nothing outside a kernel", global.type.name),
               "pass what it points to as an argument");
  }
  return std::move(global);
}

}  // namespace unweave::frontend
