// Clang's casts saturate, and take a NaN to 0. A GPU's differ in two ways:
//
//  - nvcc converts to 32 bits at least, so (unsigned char)300.f is 44;
//  - PTX's cvt takes a NaN to the highest bit alone if the source is a double or the result has 64 bits.
#include "frontend/normalize/Casts.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

namespace unweave::frontend {
namespace {

void rewrite(llvm::IntrinsicInst& cast) {
  llvm::IRBuilder<> builder(&cast);
  llvm::Value* source = cast.getArgOperand(0);
  unsigned width = std::max(cast.getType()->getIntegerBitWidth(), 32U);
  llvm::Value* result = builder.CreateIntrinsic(builder.getIntNTy(width), cast.getIntrinsicID(), {source});
  if (width == 64 || source->getType()->isDoubleTy()) {
    result = builder.CreateSelect(builder.CreateFCmpUNE(source, source),
                                  builder.getInt(llvm::APInt::getSignMask(width)), result);
  }
  result = builder.CreateTrunc(result, cast.getType());
  result->takeName(&cast);
  cast.replaceAllUsesWith(result);
  cast.eraseFromParent();
}

}  // namespace

void castAsOnGpu(llvm::Module& module) {
  std::vector<llvm::IntrinsicInst*> casts;
  for (llvm::Function& function : module) {
    llvm::Intrinsic::ID id = function.getIntrinsicID();
    if ((id != llvm::Intrinsic::fptosi_sat && id != llvm::Intrinsic::fptoui_sat) ||
        !function.getReturnType()->isIntegerTy())
      continue;
    for (llvm::User* call : function.users()) casts.push_back(llvm::cast<llvm::IntrinsicInst>(call));
  }
  for (llvm::IntrinsicInst* cast : casts) rewrite(*cast);
}

}  // namespace unweave::frontend
