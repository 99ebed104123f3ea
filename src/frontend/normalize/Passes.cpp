#include "frontend/normalize/Passes.h"

#include <llvm/Analysis/AliasAnalysis.h>
#include <llvm/Analysis/BasicAliasAnalysis.h>
#include <llvm/IR/Module.h>
#include <llvm/Passes/PassBuilder.h>

#include "frontend/normalize/ConstantOverruns.h"
#include "frontend/normalize/LoopPasses.h"

namespace unweave::frontend {

/// Unrolling one loop can give the loops inside it constant bounds.
constexpr int UnrollingRounds = 4;

/// Each rotation of a loop updates the dominators of all the blocks after it. Loops work unrotated too, if more slowly.
constexpr size_t MostBlocksToRotate = 5000;

struct Passes::Analyses {
  Analyses() {
    // CUDA code reinterprets memory freely, so types must not decide what aliases.
    functions.registerPass([] {
      llvm::AAManager aliases;
      aliases.registerFunctionAnalysis<llvm::BasicAA>();
      return aliases;
    });
    builder.registerModuleAnalyses(modules);
    builder.registerCGSCCAnalyses(components);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, components, modules);
  }

  llvm::PassBuilder builder;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
};

Passes::Passes(llvm::Function& function) : function_(function), analyses_(std::make_unique<Analyses>()) {}

Passes::~Passes() = default;

void Passes::run(std::string_view pipeline) {
  llvm::FunctionPassManager passes;
  if (llvm::Error error = analyses_->builder.parsePassPipeline(passes, pipeline))
    ir::internalError(toString(std::move(error)));
  passes.run(function_, analyses_->functions);
  // Our own steps change the function without telling the analyses.
  analyses_->functions.clear();
}

void Passes::promote() {
  if (function_.getParent()->getTargetTriple().isNVPTX()) preserveOverruns(function_);
  run("sroa,early-cse<memssa>,instsimplify");
}

void Passes::simplify() {
  promote();
  unifyLatches(function_);
  // The attribute keeps loads inside their branches. Outside, they would race, and so would their derivatives.
  function_.addFnAttr(llvm::Attribute::SanitizeThread);
  run("simplifycfg<no-simplify-cond-branch>");
  function_.removeFnAttr(llvm::Attribute::SanitizeThread);
}

void Passes::shapeControl() {
  run("lower-switch,adce");
  // fix-irreducible mishandles a branch with both targets in a cycle, which has none once the edges are split.
  if (hasIrreducibleLoop(function_)) run("break-crit-edges,fix-irreducible");
  unifyLatches(function_);
  if (function_.size() <= MostBlocksToRotate) run("loop(loop-rotate),instsimplify");
  for (int round = 0; round < UnrollingRounds && unrollLoops(function_); ++round) simplify();
  simplify();
  run("dce");
}

/// A lane may shuffle a variable that it has not set. Clang says that it cannot, and LLVM would then delete its path.
static void acceptUnsetArguments(llvm::Function& builtin) {
  for (unsigned i = 0; i < builtin.arg_size(); ++i) {
    builtin.removeParamAttr(i, llvm::Attribute::NoUndef);
    for (llvm::User* user : builtin.users())
      if (auto* call = llvm::dyn_cast<llvm::CallBase>(user)) call->removeParamAttr(i, llvm::Attribute::NoUndef);
  }
}

void describeBuiltins(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (function.getName().starts_with("__uw_")) acceptUnsetArguments(function);
    std::optional<Builtin> builtin = function.isIntrinsic() ? std::nullopt : builtinFor(function);
    if (!builtin) continue;
    ir::trait::Set traits = ir::infoOf(builtin->opcode).traits;
    function.setDoesNotThrow();
    if (traits & ir::trait::Convergent) function.setConvergent();
    if (traits & ir::trait::AnyEffect) continue;
    function.setDoesNotAccessMemory();
    function.setWillReturn();
  }
}

}  // namespace unweave::frontend
