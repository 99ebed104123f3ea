#include "frontend/host/Normalize.h"

#include <fmt/core.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>

#include "frontend/host/Arrays.h"
#include "frontend/host/Failures.h"
#include "frontend/host/Launches.h"
#include "frontend/host/Library.h"
#include "frontend/normalize/Copies.h"
#include "frontend/normalize/CustomRules.h"
#include "frontend/normalize/ExitPaths.h"
#include "frontend/normalize/FlattenSignature.h"
#include "frontend/normalize/Inline.h"
#include "frontend/normalize/LoopPasses.h"
#include "frontend/normalize/Passes.h"

namespace unweave::frontend {
namespace {

/// A GPU is asked once for each scalar that a copy is split into.
constexpr uint64_t MostSplitBytes = 128, MostSplitBytesOnHost = 2048;

/// The library's binaries hold these, with all that they call: its strings and streams above all.
void dropLibraryBodies(llvm::Module& module) {
  for (llvm::Function& function : module)
    if (function.hasAvailableExternallyLinkage() && !function.hasFnAttribute(llvm::Attribute::AlwaysInline))
      function.deleteBody();
}

/// Without the descriptions of their classes, which lead into the library, vtables hold nothing but functions.
void dropTypeInformation(llvm::Module& module) {
  for (llvm::GlobalVariable& variable : module.globals()) {
    if (!variable.getName().starts_with("_ZTI")) continue;
    variable.replaceUsesWithIf(llvm::Constant::getNullValue(variable.getType()),
                               [](llvm::Use& use) { return llvm::isa<llvm::ConstantArray>(use.getUser()); });
  }
}

llvm::Type* typeHolding(const SourceType& parameter, llvm::LLVMContext& context) {
  std::vector<Leaf> leaves = leavesOf(parameter);
  std::ranges::sort(leaves, {}, &Leaf::offset);
  std::vector<llvm::Type*> members;
  uint64_t covered = 0;
  auto padTo = [&](uint64_t end) {
    members.push_back(llvm::ArrayType::get(llvm::Type::getInt8Ty(context), end - covered));
  };
  for (const Leaf& leaf : leaves) {
    padTo(leaf.offset);
    members.push_back(llvmType(leaf.type, context));
    covered = leaf.offset + ir::byteSize(leaf.type);
  }
  padTo(parameter.size);
  return llvm::StructType::get(context, members, /*isPacked=*/true);
}

/// Makes the root a function that returns nothing, and takes by value what the source takes by const reference.
void wrapRoot(HostCode& code) {
  Program& program = code.program;
  llvm::Function& function = program.kernel();
  llvm::IRBuilder<> builder(*program.context);
  auto* wrapper =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), function.getFunctionType()->params(), false),
                             llvm::Function::ExternalLinkage, function.getName() + ".entry", *program.module);
  for (auto [argument, parameter] : llvm::zip(function.args(), program.parameters)) {
    bool isReference = argument.getDereferenceableBytes() != 0 && !parameter.spelling.ends_with("&") &&
                       parameter.spelling.find("(&)") == std::string::npos;
    if (!argument.hasByValAttr() && !isReference) continue;
    llvm::Type* type = isReference ? typeHolding(parameter, *program.context) : argument.getParamByValType();
    wrapper->addParamAttr(argument.getArgNo(), llvm::Attribute::getWithByValType(*program.context, type));
    argument.removeAttr(llvm::Attribute::ByVal);
  }
  builder.SetInsertPoint(llvm::BasicBlock::Create(*program.context, "", wrapper));
  llvm::Value* status =
      builder.CreateCall(&function, llvm::SmallVector<llvm::Value*>(llvm::make_pointer_range(wrapper->args())));
  builder.SetInsertPoint(builder.CreateRetVoid());
  if (code.status == HostCode::Status::ZeroOnSuccess)
    failIf(*builder.CreateIsNotNull(status), *builder.GetInsertPoint(),
           fmt::format("'{}' returned an error", code.name));
  if (code.status == HostCode::Status::TrueOnSuccess)
    failIf(*builder.CreateIsNull(status), *builder.GetInsertPoint(), fmt::format("'{}' returned false", code.name));
  program.root = wrapper;
}

bool isLocal(const llvm::Value* address) { return llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(address)); }

bool isOnHost(const llvm::Value* address) {
  const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(llvm::getUnderlyingObject(address));
  return isLocal(address) || (table && table->isConstant());
}

/// Whether splitting a copy into scalars may let a local variable become values.
bool isWorthSplitting(const llvm::MemIntrinsic& copy, const Contents& contents) {
  const auto* bytes = llvm::dyn_cast<llvm::ConstantInt>(copy.getLength());
  const auto* transfer = llvm::dyn_cast<llvm::MemTransferInst>(&copy);
  const llvm::Value *to = copy.getRawDest(), *from = transfer ? transfer->getRawSource() : to;
  if (!bytes || (!isLocal(to) && !isOnHost(from))) return false;
  bool holdsPointers = std::ranges::count(contents.element.fields, ir::Type::Ptr, &ir::Layout::Field::type) != 0;
  bool isStruct = bytes->getZExtValue() <= contents.element.size && isOnHost(to) && isOnHost(from);
  return bytes->getZExtValue() <= (holdsPointers || isStruct ? MostSplitBytesOnHost : MostSplitBytes);
}

/// Each variable that becomes a value may reveal the size of a copy, a stream, or a path that is never taken.
void settle(HostCode& code, Passes& passes) {
  llvm::Function& root = code.program.kernel();
  auto step = [&] {
    bool changed = bindLibraryCalls(root);
    nameAllocations(root);
    return expandTypedCopies(code.program, isWorthSplitting) || changed;
  };
  step();
  do {
    passes.run("lower-expect,lower-constant-intrinsics");
    passes.simplify();
  } while (step() || unpackLaunches(code) || failInsteadOfUnknownCalls(root) || moveToStack(root));
}

}  // namespace

void normalize(HostCode& code) {
  Program& program = code.program;
  dropLibraryBodies(*program.module);
  dropTypeInformation(*program.module);
  defineStubs(code);
  wrapRoot(code);
  flattenParameters(program);
  describeBuiltins(*program.module);
  attachCustomRules(program);
  llvm::Function& root = program.kernel();
  Passes passes(root);

  Inliner inliner(program);
  do {
    inliner.inlineDirectCalls();
    pruneExitMarkers(root);
    settle(code, passes);
  } while (inliner.resolveIndirectCalls());
  bindShapes(code);

  passes.run("lower-switch");
  rejoinFailures(root);
  passes.shapeControl();
  // The loops in which a std::vector clears and copies its elements become single operations.
  passes.run("loop-mssa(loop-idiom)");
  // After unrolling, which makes most indices constants.
  settle(code, passes);
  while (selectAmongElements(root)) {
    passes.run("adce");
    settle(code, passes);
  }
  splitPrints(root);
  passes.run("lower-switch,dce");
  unifyLatches(root);
  revealCopies(root);
  if (llvm::verifyFunction(root) || hasIrreducibleLoop(root))
    ir::internalError("LLVM left the host function malformed");
}

}  // namespace unweave::frontend
