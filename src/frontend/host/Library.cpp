#include "frontend/host/Library.h"

#include <fmt/core.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

namespace unweave::frontend {
namespace {

using llvm::CallInst;
using llvm::dyn_cast;
using llvm::Value;
using Builder = llvm::IRBuilder<>;

/// Each doubles the calls.
constexpr int MostChoicesInPrint = 4;

Value* allocate(Builder& builder, Value* bytes) {
  llvm::Module& module = *builder.GetInsertBlock()->getModule();
  CallInst* call =
      builder.CreateCall(module.getOrInsertFunction(AllocateBuiltin, builder.getPtrTy(), bytes->getType()), bytes);
  call->addRetAttr(llvm::Attribute::NonNull);
  call->addRetAttr(llvm::Attribute::NoAlias);
  return call;
}

Value* allocateFirst(Builder& builder, CallInst& call) { return allocate(builder, call.getArgOperand(0)); }

Value* allocateAligned(Builder& builder, CallInst& call) { return allocate(builder, call.getArgOperand(1)); }

Value* allocateZeroed(Builder& builder, CallInst& call) {
  Value* bytes = builder.CreateMul(call.getArgOperand(0), call.getArgOperand(1));
  Value* memory = allocate(builder, bytes);
  builder.CreateMemSet(memory, builder.getInt8(0), bytes, std::nullopt);
  return memory;
}

Value* release(Builder& builder, CallInst& call) {
  return builder.CreateCall(call.getModule()->getOrInsertFunction(FreeBuiltin, builder.getVoidTy(), builder.getPtrTy()),
                            call.getArgOperand(0));
}

/// Without a stream, it prints to the standard output. Null if the stream is not a standard one.
Value* print(Builder& builder, const Value* stream, llvm::ArrayRef<Value*> arguments) {
  const auto* load = llvm::dyn_cast_or_null<llvm::LoadInst>(stream);
  llvm::StringRef name = !stream ? "stdout" : load ? load->getPointerOperand()->getName() : "";
  if (name != "stdout" && name != "stderr") return nullptr;
  auto* type = llvm::FunctionType::get(builder.getInt32Ty(), builder.getPtrTy(), /*isVarArg=*/true);
  CallInst* call =
      builder.CreateCall(builder.GetInsertBlock()->getModule()->getOrInsertFunction("printf", type), arguments);
  if (name == "stderr") call->setMetadata(ToStandardError, llvm::MDNode::get(call->getContext(), {}));
  return call;
}

Value* printFormatted(Builder& builder, CallInst& call) {
  return print(builder, call.getArgOperand(0), llvm::SmallVector<Value*>(llvm::drop_begin(call.args())));
}

Value* printFirst(Builder& builder, CallInst& call, const char* format) {
  const Value* stream = call.arg_size() > 1 ? call.getArgOperand(1) : nullptr;
  return print(builder, stream, {builder.CreateGlobalString(format), call.getArgOperand(0)});
}

/// `replace` gives the result, or null if the call has to stay.
struct Binding {
  std::string_view function;
  Value* (*replace)(Builder& builder, CallInst& call);
};

constexpr Binding Bindings[] = {
    {"malloc", allocateFirst},
    {"operator new", allocateFirst},
    {"operator new[]", allocateFirst},
    {"aligned_alloc", allocateAligned},
    {"calloc", allocateZeroed},
    {"free", release},
    {"operator delete", release},
    {"operator delete[]", release},
    {"fprintf", printFormatted},
    {"puts", [](Builder& builder, CallInst& call) { return printFirst(builder, call, "%s\n"); }},
    {"fputs", [](Builder& builder, CallInst& call) { return printFirst(builder, call, "%s"); }},
    {"putchar", [](Builder& builder, CallInst& call) { return printFirst(builder, call, "%c"); }},
    // All that is printed is flushed.
    {"fflush", [](Builder& builder, CallInst&) -> Value* { return builder.getInt32(0); }},
};

void splitPrint(CallInst& call) {
  auto isChoice = [](const llvm::Use& argument) {
    const auto* choice = dyn_cast<llvm::SelectInst>(argument);
    return choice && llvm::isa<llvm::GlobalVariable>(choice->getTrueValue());
  };
  llvm::Use* argument = llvm::find_if(call.args(), isChoice);
  if (!call.use_empty() || argument == call.arg_end() || llvm::count_if(call.args(), isChoice) > MostChoicesInPrint)
    return;
  auto& choice = llvm::cast<llvm::SelectInst>(*argument->get());
  std::array<llvm::Instruction*, 2> ends{};
  llvm::SplitBlockAndInsertIfThenElse(choice.getCondition(), &call, &ends[0], &ends[1]);
  for (unsigned arm : {0, 1}) {
    CallInst* copy = Builder(ends[arm]).Insert(llvm::cast<CallInst>(call.clone()));
    copy->setArgOperand(argument->getOperandNo(), choice.getOperand(1 + arm));
    splitPrint(*copy);
  }
  call.eraseFromParent();
}

struct Foreign {
  std::string_view prefix, what, remedy;
};

constexpr std::string_view KernelRemedy = "write that step as a kernel, or do it between two entries";
constexpr std::string_view PrintRemedy = "use printf, or fprintf with stdout or stderr";
constexpr Foreign ForeignFunctions[] = {
    {"cublas", "cuBLAS", KernelRemedy},
    {"cudnn", "cuDNN", KernelRemedy},
    {"cufft", "cuFFT", KernelRemedy},
    {"cusparse", "cuSPARSE", KernelRemedy},
    {"cusolver", "cuSOLVER", KernelRemedy},
    {"curand", "cuRAND", "pass the random numbers as an argument"},
    {"std::basic_ostream", "an output stream", PrintRemedy},
    {"std::ostream", "an output stream", PrintRemedy},
    {"std::__ostream_insert", "an output stream", PrintRemedy},
    {"std::operator<<", "an output stream", PrintRemedy},
    {"fprintf", "writing to a file", PrintRemedy},
    {"fopen", "opening a file", "pass the data as an argument"},
    {"std::__cxx11::basic_string", "std::string", "use string literals and printf"},
    {"std::chrono", "reading the clock", "time the entry from its caller"},
    {"realloc", "realloc", "allocate anew, and copy"},
};

}  // namespace

bool isCallOf(const Value& value, std::string_view function) {
  const auto* call = dyn_cast<CallInst>(&value);
  return call && std::string_view(call->getCalledOperand()->getName()) == function;
}

bool bindLibraryCalls(llvm::Function& function) {
  bool changed = false;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* call = dyn_cast<CallInst>(&instruction);
    const llvm::Function* callee = call ? call->getCalledFunction() : nullptr;
    if (!callee || !callee->isDeclaration()) continue;
    const Binding* binding = std::ranges::find(Bindings, readableName(*callee), &Binding::function);
    Builder builder(call);
    Value* result = binding != std::end(Bindings) ? binding->replace(builder, *call) : nullptr;
    if (!result) continue;
    setSourceName(*result, sourceName(*call));
    call->replaceAllUsesWith(result);
    call->eraseFromParent();
    changed = true;
  }
  return changed;
}

void splitPrints(llvm::Function& function) {
  std::vector<CallInst*> calls;
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (isCallOf(instruction, "printf")) calls.push_back(llvm::cast<CallInst>(&instruction));
  for (CallInst* call : calls) splitPrint(*call);
}

void nameAllocations(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* store = dyn_cast<llvm::StoreInst>(&instruction);
    if (store && isCallOf(*store->getValueOperand(), AllocateBuiltin))
      setSourceName(*store->getValueOperand(), sourceName(*llvm::getUnderlyingObject(store->getPointerOperand())));
  }
}

void refuseForeignCall(const llvm::Function& callee, ir::Location location) {
  std::string name = readableName(callee);
  for (const auto& [prefix, what, remedy] : ForeignFunctions)
    if (name.starts_with(prefix))
      ir::refuse(location, fmt::format("{} is not supported: this calls '{}'", what, name), std::string(remedy));
}

}  // namespace unweave::frontend
