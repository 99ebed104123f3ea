#include "frontend/normalize/ConstantOverruns.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

namespace unweave::frontend {
namespace {

/// The local array that an access lies wholly outside of, or null. Sets the offset from its start.
llvm::AllocaInst* missedArray(llvm::Instruction& access, llvm::APInt& offset) {
  llvm::Value* pointer = llvm::getLoadStorePointerOperand(&access);
  if (!pointer || pointer->getType()->getPointerAddressSpace() != 0) return nullptr;
  const llvm::DataLayout& sizes = access.getDataLayout();
  auto* array = llvm::dyn_cast<llvm::AllocaInst>(pointer->stripAndAccumulateConstantOffsets(sizes, offset, true));
  return array && array->isStaticAlloca() && offset.uge(*array->getAllocationSize(sizes)) ? array : nullptr;
}

void replaceWithBuiltin(llvm::Instruction& access, llvm::Value* decoy, const llvm::APInt& offset) {
  llvm::IRBuilder<> builder(&access);
  llvm::Module& module = *access.getModule();
  llvm::Value* address = builder.CreatePtrAdd(decoy, builder.getInt(offset));
  llvm::Type *byte = builder.getInt8Ty(), *pointer = address->getType();
  if (llvm::isa<llvm::LoadInst>(access)) {
    builder.CreateCall(module.getOrInsertFunction("__uw_load", byte, pointer), {address});
    access.replaceAllUsesWith(llvm::Constant::getNullValue(access.getType()));
  } else {
    builder.CreateCall(module.getOrInsertFunction("__uw_store", builder.getVoidTy(), pointer, byte),
                       {address, builder.getInt8(0)});
  }
  access.eraseFromParent();
}

}  // namespace

void preserveOverruns(llvm::Function& kernel) {
  llvm::DenseMap<llvm::AllocaInst*, llvm::Instruction*> decoys;
  for (llvm::Instruction& access : llvm::make_early_inc_range(llvm::instructions(kernel))) {
    llvm::APInt offset(64, 0);
    llvm::AllocaInst* array = missedArray(access, offset);
    if (!array) continue;
    llvm::Instruction*& decoy = decoys[array];
    if (!decoy) {
      decoy = array->clone();
      decoy->insertAfter(array->getIterator());
      decoy->setName(array->getName());
    }
    replaceWithBuiltin(access, decoy, offset);
  }
}

}  // namespace unweave::frontend
