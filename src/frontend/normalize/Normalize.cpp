#include "frontend/normalize/Normalize.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>

#include "frontend/normalize/Casts.h"
#include "frontend/normalize/Copies.h"
#include "frontend/normalize/CustomRules.h"
#include "frontend/normalize/ExitPaths.h"
#include "frontend/normalize/FlattenSignature.h"
#include "frontend/normalize/Inline.h"
#include "frontend/normalize/LoopPasses.h"
#include "frontend/normalize/Passes.h"

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;

/// Every extern __shared__ array starts at the same address, but LLVM takes different variables to be apart.
void mergeDynamicShared(llvm::Module& module) {
  llvm::GlobalVariable* first = nullptr;
  for (llvm::GlobalVariable& array : module.globals()) {
    if (array.getAddressSpace() != SharedAddressSpace || !array.isDeclaration()) continue;
    if (first)
      array.replaceAllUsesWith(first);
    else
      first = &array;
    first->setAlignment(std::max({first->getAlign().valueOrOne(), array.getAlign().valueOrOne(), llvm::Align(16)}));
  }
}

/// What was just read from `pointer`, with nothing written between that and `position`.
llvm::Value* valueJustLoaded(llvm::Value* pointer, llvm::LoadInst& position) {
  constexpr int Reach = 32;
  llvm::Instruction* earlier = position.getPrevNode();
  for (int i = 0; i < Reach && earlier && !earlier->mayWriteToMemory(); ++i, earlier = earlier->getPrevNode()) {
    auto* load = dyn_cast<llvm::LoadInst>(earlier);
    if (load && load->getPointerOperand() == pointer && load->getType() == position.getType()) return load;
  }
  return nullptr;
}

/// std::max(x[i], y[i]) chooses between addresses. Chooses between the values instead, which have a rule for ties.
void selectValuesNotAddresses(llvm::Function& kernel) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(kernel))) {
    auto* load = dyn_cast<llvm::LoadInst>(&instruction);
    auto* choice = load && load->isSimple() ? dyn_cast<llvm::SelectInst>(load->getPointerOperand()) : nullptr;
    if (!choice) continue;
    llvm::Value* ifTrue = valueJustLoaded(choice->getTrueValue(), *load);
    llvm::Value* ifFalse = valueJustLoaded(choice->getFalseValue(), *load);
    if (!ifTrue || !ifFalse) continue;
    load->replaceAllUsesWith(llvm::IRBuilder<>(load).CreateSelect(choice->getCondition(), ifTrue, ifFalse));
    load->eraseFromParent();
  }
}

}  // namespace

void normalize(Program& program) {
  flattenParameters(program);
  describeBuiltins(*program.module);
  castAsOnGpu(*program.module);
  attachCustomRules(program);
  mergeDynamicShared(*program.module);
  llvm::Function& kernel = program.kernel();
  // This keeps LLVM from making a conditional load unconditional, which could add a race.
  kernel.addFnAttr(llvm::Attribute::SanitizeThread);
  Passes passes(kernel);

  // Promoting variables to values reveals the targets of indirect calls and the types of copies.
  Inliner inliner(program);
  do {
    inliner.inlineDirectCalls();
    bindCoordinates(program);
    while (expandTypedCopies(program)) passes.promote();
    passes.run("lower-expect,lower-constant-intrinsics");
    passes.simplify();
  } while (inliner.resolveIndirectCalls());
  expandAllCopies(program);
  pruneExitMarkers(kernel);
  passes.simplify();
  selectValuesNotAddresses(kernel);

  passes.shapeControl();
  separateExitPaths(program);
  if (llvm::verifyFunction(kernel) || hasIrreducibleLoop(kernel)) ir::internalError("LLVM left the kernel malformed");
}

}  // namespace unweave::frontend
