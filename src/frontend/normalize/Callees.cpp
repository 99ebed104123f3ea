// Clang lists on each vtable the classes that it serves, as (offset, class), and precedes a virtual call with the
// assumption that the object's vtable serves the static class.
#include "frontend/normalize/Callees.h"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/Analysis/TypeMetadataUtils.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

namespace unweave::frontend {
namespace {

using llvm::dyn_cast;
using llvm::Function;
using llvm::MDNode;

/// On a virtual call: (offset of the method, class).
constexpr const char* VirtualMethod = "unweave.method";

bool isTypeTest(const llvm::Instruction& instruction) {
  const auto* call = dyn_cast<llvm::IntrinsicInst>(&instruction);
  return call &&
         llvm::is_contained({llvm::Intrinsic::type_test, llvm::Intrinsic::public_type_test}, call->getIntrinsicID());
}

const llvm::APInt& offsetIn(const MDNode& node) {
  return llvm::mdconst::extract<llvm::ConstantInt>(node.getOperand(0))->getValue();
}

void addOverriders(llvm::GlobalVariable& vtable, const MDNode& method, llvm::SetVector<Function*>& overriders) {
  llvm::SmallVector<MDNode*> classes;
  vtable.getMetadata(llvm::LLVMContext::MD_type, classes);
  for (const MDNode* served : classes) {
    if (served->getOperand(1) != method.getOperand(1)) continue;
    llvm::Constant* entry =
        llvm::ConstantFoldLoadFromConstPtr(&vtable, llvm::PointerType::get(vtable.getContext(), 0),
                                           offsetIn(*served) + offsetIn(method), vtable.getDataLayout());
    if (auto* function = llvm::dyn_cast_or_null<Function>(entry)) overriders.insert(function);
  }
}

}  // namespace

void markVirtualCalls(Function& function) {
  std::vector<llvm::CallInst*> tests;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (isTypeTest(instruction)) tests.push_back(llvm::cast<llvm::CallInst>(&instruction));
  if (tests.empty()) return;

  llvm::LLVMContext& context = function.getContext();
  llvm::DominatorTree dominators(function);
  for (llvm::CallInst* test : tests) {
    llvm::SmallVector<llvm::DevirtCallSite> calls;
    llvm::SmallVector<llvm::CallInst*> assumptions;
    llvm::findDevirtualizableCallsForTypeTest(calls, assumptions, test, dominators);
    llvm::Metadata* staticClass = llvm::cast<llvm::MetadataAsValue>(test->getArgOperand(1))->getMetadata();
    for (auto [offset, call] : calls) {
      llvm::Metadata* place =
          llvm::ConstantAsMetadata::get(llvm::ConstantInt::get(llvm::Type::getInt64Ty(context), offset));
      call.setMetadata(VirtualMethod, MDNode::get(context, {place, staticClass}));
    }
    test->replaceAllUsesWith(llvm::ConstantInt::getTrue(context));
    test->eraseFromParent();
  }
}

Callees::Callees(Function& kernel) { visit(kernel); }

std::vector<Function*> Callees::of(const llvm::CallBase& call) const {
  llvm::SetVector<Function*> candidates;
  if (const MDNode* method = call.getMetadata(VirtualMethod)) {
    for (llvm::GlobalVariable* variable : variables_) addOverriders(*variable, *method, candidates);
  } else {
    candidates = addressed_;
  }
  candidates.remove_if([&](const Function* function) {
    return function->getFunctionType() != call.getFunctionType() || function->getName() == "__cxa_pure_virtual";
  });
  return {candidates.begin(), candidates.end()};
}

void Callees::visit(llvm::Constant& constant) {
  if (llvm::isa<llvm::ConstantData>(constant) || !seen_.insert(&constant).second) return;
  if (auto* variable = dyn_cast<llvm::GlobalVariable>(&constant)) variables_.push_back(variable);
  auto* function = dyn_cast<Function>(&constant);
  if (!function) return visitOperands(constant);
  for (llvm::Instruction& instruction : llvm::instructions(*function)) visitOperands(instruction);
}

void Callees::visitOperands(llvm::User& user) {
  const auto* call = dyn_cast<llvm::CallBase>(&user);
  for (llvm::Use& use : user.operands()) {
    if (auto* function = dyn_cast<Function>(use); function && !(call && call->isCallee(&use)))
      addressed_.insert(function);
    if (auto* constant = dyn_cast<llvm::Constant>(use)) visit(*constant);
  }
}

}  // namespace unweave::frontend
