// LLVM's C interface does all that is needed here, and its headers compile ten times faster.
#include "cpu/run/Jit.h"

#include <fmt/core.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "cpu/math/MathRoutines.h"
#include "ir/Diagnostic.h"

namespace unweave::cpu {
namespace {

/// The IR arrives simplified, so little is left to do. instcombine stays out: it is slow, and it narrows masks to
/// vectors of bits, which most processors have no registers for. sink moves a vector of indices to the rare path that
/// needs it.
constexpr const char* kPasses = "mem2reg,early-cse,simplifycfg,loop-mssa(licm),early-cse<memssa>,adce,sink";

/// Allocating registers well takes time that grows with the square of the basic blocks, and of the length of each. Past
/// these it takes longer than it is likely to save.
constexpr unsigned kMostBlocksToOptimise = 3000, kLongestBlockToOptimise = 40'000;

/// The time of mem2reg grows in the same way, and is wasted on code whose values will all be in memory anyway.
constexpr unsigned kMostBlocksToPromote = 2 * kMostBlocksToOptimise;
constexpr const char* kQuickPasses = "early-cse";

/// A thread has 8 MiB by default.
constexpr unsigned kMostStackBytes = 15 << 19;

/// The function of every object file has this name. Each that is loaded gets another, of the same length.
constexpr std::string_view kUnloadedName = "unweave_kernel_################";

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

LLVMModuleRef handleOf(const llvm::Module& module) {
  return reinterpret_cast<LLVMModuleRef>(const_cast<llvm::Module*>(&module));
}

std::string take(char* message) { return Owned<char*>(message, LLVMDisposeMessage).get(); }

void check(LLVMErrorRef error) {
  if (error) ir::internalError(Owned<char*>(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get());
}

/// Zero unless UNWEAVE_VECTOR_BITS asks for a width.
unsigned forcedVectorBits() {
  const char* given = std::getenv("UNWEAVE_VECTOR_BITS");
  if (!given || !*given) return 0;
  for (unsigned bits : {128, 256, 512})
    if (given == std::to_string(bits)) return bits;
  throw ir::Error(ir::ErrorKind::Argument,
                  fmt::format("UNWEAVE_VECTOR_BITS must be 128, 256 or 512, but is '{}'", given));
}

/// A forced width only ever takes instructions away. LLVM splits a vector that is wider than the registers.
Target detectTarget() {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  std::string features = take(LLVMGetHostCPUFeatures());
  auto has = [&](const std::string& feature) {
    return (features + ",").find("+" + feature + ",") != std::string::npos;
  };
  unsigned hostBits = has("avx512f") ? 512 : has("avx2") ? 256 : 128, forcedBits = forcedVectorBits();
  unsigned vectorBits = forcedBits != 0 ? forcedBits : hostBits, registerBits = std::min(vectorBits, hostBits);
  bool hasAvx2AndFma = registerBits >= 256 && has("fma");

  // Turning off a feature turns off all those that build on it.
  if (registerBits < hostBits) features += registerBits == 256 ? ",-avx512f" : ",-avx";
  // Where LLVM thinks gathers slow it branches on each lane, which is slower still.
  if (registerBits >= 256) features += ",+fast-gather";
  std::string instructionSet = registerBits == 512 ? "AVX-512" : registerBits == 256 ? "AVX2" : "128-bit vectors";
  if (vectorBits > registerBits) instructionSet += fmt::format(", joined into {} bits", vectorBits);
  return {take(LLVMGetHostCPUName()), instructionSet, vectorBits / 8, features, hasAvx2AndFma};
}

Owned<LLVMTargetMachineRef> makeMachine(LLVMCodeGenOptLevel level) {
  const Target& host = hostTarget();
  std::string triple = take(LLVMGetDefaultTargetTriple());
  LLVMTargetRef target = nullptr;
  char* problem = nullptr;
  if (LLVMGetTargetFromTriple(triple.c_str(), &target, &problem)) ir::internalError(take(problem));
  return {LLVMCreateTargetMachine(target, triple.c_str(), host.processor.c_str(), host.features.c_str(), level,
                                  LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine};
}

/// A machine serves one thread at a time, and is slow to make.
LLVMTargetMachineRef hostMachine() {
  thread_local auto machine = makeMachine(LLVMCodeGenLevelDefault);
  return machine.get();
}

/// The instructions in each basic block.
std::vector<unsigned> blockLengths(LLVMModuleRef module) {
  std::vector<unsigned> lengths;
  for (LLVMValueRef function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block; block = LLVMGetNextBasicBlock(block)) {
      unsigned& length = lengths.emplace_back();
      for (LLVMValueRef next = LLVMGetFirstInstruction(block); next; next = LLVMGetNextInstruction(next)) ++length;
    }
  }
  return lengths;
}

bool isHuge(LLVMModuleRef module) {
  std::vector<unsigned> lengths = blockLengths(module);
  return lengths.size() > kMostBlocksToOptimise || std::ranges::max(lengths) > kLongestBlockToOptimise;
}

void setTarget(LLVMModuleRef module) {
  LLVMSetTarget(module, take(LLVMGetTargetMachineTriple(hostMachine())).c_str());
  Owned<LLVMTargetDataRef> layout(LLVMCreateTargetDataLayout(hostMachine()), LLVMDisposeTargetData);
  LLVMSetModuleDataLayout(module, layout.get());
}

/// Notes whether code generation gives a function too much stack, which is all that it is asked to warn of.
class StackWatch {
 public:
  explicit StackWatch(LLVMModuleRef module) : context_(LLVMGetModuleContext(module)) {
    for (LLVMValueRef function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function))
      LLVMAddTargetDependentFunctionAttr(function, "warn-stack-size", std::to_string(kMostStackBytes).c_str());
    auto note = [](LLVMDiagnosticInfoRef diagnostic, void* watch) {
      if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError)
        static_cast<StackWatch*>(watch)->error_ = take(LLVMGetDiagInfoDescription(diagnostic));
      static_cast<StackWatch*>(watch)->isExceeded_ |= LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSWarning;
    };
    LLVMContextSetDiagnosticHandler(context_, note, this);
  }
  StackWatch(const StackWatch&) = delete;
  StackWatch& operator=(const StackWatch&) = delete;
  ~StackWatch() { LLVMContextSetDiagnosticHandler(context_, nullptr, nullptr); }

  void refuseIfExceeded() const {
    if (!error_.empty()) ir::internalError(error_);
    if (!isExceeded_) return;
    ir::refuse({}, fmt::format("on the CPU, this kernel needs more than {} bytes of stack", kMostStackBytes),
               "write what repeats as a loop, or split the kernel");
  }

 private:
  LLVMContextRef context_;
  std::string error_;
  bool isExceeded_ = false;
};

Owned<LLVMMemoryBufferRef> generate(LLVMModuleRef module, LLVMCodeGenFileType kind) {
  setTarget(module);
  StackWatch stack(module);
  LLVMMemoryBufferRef buffer = nullptr;
  char* problem = nullptr;
  auto quick = isHuge(module) ? makeMachine(LLVMCodeGenLevelNone) : Owned<LLVMTargetMachineRef>(nullptr, nullptr);
  if (LLVMTargetMachineEmitToMemoryBuffer(quick ? quick.get() : hostMachine(), module, kind, &problem, &buffer))
    ir::internalError(take(problem));
  Owned<LLVMMemoryBufferRef> code(buffer, LLVMDisposeMemoryBuffer);
  stack.refuseIfExceeded();
  return code;
}

void defineRoutines(LLVMOrcLLJITRef jit) {
  constexpr LLVMJITSymbolFlags kFlags = {LLVMJITSymbolGenericFlagsExported | LLVMJITSymbolGenericFlagsCallable, 0};
  std::vector<LLVMOrcCSymbolMapPair> symbols;
  for (const Routine& routine : allRoutines())
    symbols.push_back(
        {LLVMOrcLLJITMangleAndIntern(jit, routine.symbol), {reinterpret_cast<uintptr_t>(routine.address), kFlags}});
  check(
      LLVMOrcJITDylibDefine(LLVMOrcLLJITGetMainJITDylib(jit), LLVMOrcAbsoluteSymbols(symbols.data(), symbols.size())));
}

/// It is never destroyed, since kernels may be released while the process exits.
LLVMOrcLLJITRef linker() {
  static LLVMOrcLLJITRef jit = [] {
    hostTarget();
    LLVMOrcLLJITRef made = nullptr;
    check(LLVMOrcCreateLLJIT(&made, nullptr));
    defineRoutines(made);
    return made;
  }();
  return jit;
}

}  // namespace

const Target& hostTarget() {
  static const Target target = detectTarget();
  return target;
}

void optimise(llvm::Module& module) {
  char* report = nullptr;
  bool isBroken = LLVMVerifyModule(handleOf(module), LLVMReturnStatusAction, &report);
  std::string problems = take(report);
  if (isBroken) ir::internalError("the CPU backend made invalid LLVM IR: " + problems);
  setTarget(handleOf(module));
  Owned<LLVMPassBuilderOptionsRef> options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  const char* passes = blockLengths(handleOf(module)).size() > kMostBlocksToPromote ? kQuickPasses : kPasses;
  check(LLVMRunPasses(handleOf(module), passes, hostMachine(), options.get()));
}

std::string llvmText(const llvm::Module& module) { return take(LLVMPrintModuleToString(handleOf(module))); }

std::string assemblyText(llvm::Module& module) {
  auto text = generate(handleOf(module), LLVMAssemblyFile);
  return {LLVMGetBufferStart(text.get()), LLVMGetBufferSize(text.get())};
}

std::string compileFunction(llvm::Module& module, const char* name) {
  LLVMSetValueName2(LLVMGetNamedFunction(handleOf(module), name), kUnloadedName.data(), kUnloadedName.size());
  auto object = generate(handleOf(module), LLVMObjectFile);
  return {LLVMGetBufferStart(object.get()), LLVMGetBufferSize(object.get())};
}

std::shared_ptr<void> loadFunction(std::string object) {
  static std::atomic<uint64_t> loaded = 0;
  std::string symbol = fmt::format("unweave_kernel_{:016x}", loaded++);
  object.replace(object.rfind(kUnloadedName), kUnloadedName.size(), symbol);

  std::shared_ptr<LLVMOrcOpaqueResourceTracker> tracker(
      LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(linker())), [](auto* resources) {
        LLVMConsumeError(LLVMOrcResourceTrackerRemove(resources));
        LLVMOrcReleaseResourceTracker(resources);
      });
  LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), symbol.c_str());
  check(LLVMOrcLLJITAddObjectFileWithRT(linker(), tracker.get(), buffer));
  LLVMOrcExecutorAddress address = 0;
  check(LLVMOrcLLJITLookup(linker(), &address, symbol.c_str()));
  return {tracker, reinterpret_cast<void*>(address)};
}

}  // namespace unweave::cpu
