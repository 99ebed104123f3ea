#include "frontend/host/Lowering.h"

#include <fmt/core.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/GlobalStatus.h>

#include "analysis/memory/PointsTo.h"
#include "frontend/host/Launches.h"
#include "frontend/host/Library.h"
#include "frontend/host/Sites.h"
#include "frontend/lower/Lowering.h"
#include "frontend/lower/Structure.h"

namespace unweave::frontend {
namespace {

using ir::Builder;
using ir::Opcode;
using ir::Type;
using llvm::CallBase;
using llvm::dyn_cast;

constexpr int64_t MostThreadsPerBlock = 1024;

bool holdsPointers(llvm::Type* type) { return type->isPointerTy() || llvm::any_of(type->subtypes(), holdsPointers); }

bool mayBeWritten(const llvm::GlobalVariable& variable) {
  llvm::GlobalStatus status;
  return !variable.isConstant() &&
         (llvm::GlobalStatus::analyzeGlobal(&variable, status) || status.StoredType != llvm::GlobalStatus::NotStored);
}

class HostLowering final : public Lowering {
 public:
  HostLowering(const HostCode& code, DeviceSide& device, FunctionIds& functionIds)
      : Lowering(code.program, code.name, functionIds), code_(code), device_(device), functionIds_(functionIds) {}

  ir::Region& body() const override { return function_->body(); }

  void finishBody() {
    // The host rounds each product, and no kernel runs while it does.
    ir::walk(body(), [](ir::Op& op) {
      if (!analysis::launchAround(op)) op.attributes.flags &= ~(ir::flag::Contract | ir::flag::Volatile);
    });
    for (ir::Value* local : locals_) Builder::atEnd(body()).at(program_.location).create(Opcode::Free, {local});
    sites_.inferStrides(*function_);
  }

 private:
  ir::Value* lowerLocal(llvm::Type& type, uint64_t bytes, llvm::Align align, ir::Location firstUse) override {
    return locals_.emplace_back(addStorage(Opcode::Alloc, function_->integer(Type::I64, bytes), type, align, firstUse));
  }

  ir::Value* lowerGlobal(const llvm::GlobalVariable& variable, ir::Location use) override {
    if (!code_.deviceVariables.contains(&variable)) {
      llvm::DenseSet<const llvm::Constant*> seen;
      checkHostData(variable, use, seen);
      return parameterFor(globals_.indexOf(variable, use));
    }
    Program onDevice = device_.variable(declarationOf(variable), use);
    GlobalTable table(onDevice, functionIds_);
    unsigned index = table.indexOf(*llvm::cast<llvm::GlobalVariable>(onDevice.root), use);
    return parameterFor(globals_.adopt(table.globals, index));
  }

  /// The host's variables last from one call to the next, as the device's do.
  void checkHostData(const llvm::Constant& data, ir::Location use, llvm::DenseSet<const llvm::Constant*>& seen) const {
    if (llvm::isa<llvm::Function>(data) || !seen.insert(&data).second) return;
    if (const auto* variable = dyn_cast<llvm::GlobalVariable>(&data)) {
      auto refuse = [&](std::string_view problem, const char* remedy) {
        ir::refuse(use, fmt::format("the variable '{}' {}", readableName(*variable), problem), remedy);
      };
      if (code_.deviceVariables.contains(variable))
        refuse("is on the device, but a variable of the host points to it", "use cudaGetSymbolAddress");
      if (code_.computedVariables.contains(variable))
        refuse("is initialised by code that runs before main", "make it constexpr, or a local variable");
      if (variable->hasInitializer() && holdsPointers(variable->getValueType()) && mayBeWritten(*variable))
        refuse("would keep a pointer from one call to the next", "pass the buffer as a parameter, or allocate it here");
    }
    for (const llvm::Value* part : data.operands()) checkHostData(*llvm::cast<llvm::Constant>(part), use, seen);
  }

  ir::Values lowerCall(const CallBase& call, const Builder& builder) override {
    const llvm::Function* callee = call.getCalledFunction();
    if (!callee) ir::refuse(builder.location, "inline assembly is not supported in host code", "write it in C++");
    if (const auto* copy = dyn_cast<llvm::MemIntrinsic>(&call)) return lowerCopy(*copy, builder);
    if (const llvm::Function* stub = kernelLaunchedBy(*callee)) return lowerLaunch(call, *stub, builder);
    if (ir::Value* answer = lowerQuery(call, builder)) return {answer};
    refuseForeignCall(*callee, builder.location);
    ir::Values results = Lowering::lowerCall(call, builder);
    if (call.hasMetadata(ToStandardError)) builder.position().previous()->attributes.flags |= ir::flag::ToStderr;
    return results;
  }

  ir::Values lowerCopy(const llvm::MemIntrinsic& copy, const Builder& builder) {
    ir::Values operands;
    for (unsigned i = 0; i < 3; ++i) operands.push_back(valueOf(copy.getArgOperand(i), builder));
    operands[2] = builder.resize(operands[2], Type::I64, false);
    builder.create(llvm::isa<llvm::MemSetInst>(copy) ? Opcode::Fill : Opcode::Copy, operands);
    return {};
  }

  ir::Values lowerLaunch(const CallBase& call, const llvm::Function& stub, const Builder& builder) {
    const Entry& kernel = kernelFor(stub, builder.location);
    ir::Values arguments;
    for (const llvm::Value* argument : call.args()) arguments.push_back(valueOf(argument, builder));
    for (unsigned i = 0; i < kernel.globals.size(); ++i)
      arguments.push_back(parameterFor(globals_.adopt(kernel.globals, i)));
    sites_.add(kernel, arguments, builder);
    return {};
  }

  /// The functions through which our runtime.h asks the compiler. Null for any other.
  ir::Value* lowerQuery(const CallBase& call, const Builder& builder) {
    llvm::StringRef name = call.getCalledFunction()->getName();
    if (name == "__uw_symbol") return symbolAt(*call.getArgOperand(0), builder);
    if (name == "__uw_device_attribute") {
      const auto* which = dyn_cast<llvm::ConstantInt>(call.getArgOperand(0));
      if (!which) ir::refuse(builder.location, "the device attribute is not a constant", "ask for each by its name");
      return builder.create(Opcode::DeviceAttribute, {}, {Type::I32}, {.code = which->getSExtValue()}).result();
    }
    if (name != "__uw_most_threads" && name != "__uw_static_shared") return nullptr;
    int64_t threads = MostThreadsPerBlock, shared = 0;
    for (const llvm::Function* stub : kernelsAt(*call.getArgOperand(0), code_)) {
      const Entry& kernel = kernelFor(*stub, builder.location);
      if (kernel.limits.mostThreads != 0) threads = std::min<int64_t>(threads, kernel.limits.mostThreads);
      shared = std::max(shared, staticSharedBytes(kernel));
    }
    return name == "__uw_most_threads" ? builder.integer(Type::I32, threads) : builder.integer(Type::I64, shared);
  }

  ir::Value* symbolAt(const llvm::Value& address, const Builder& builder) {
    llvm::SmallVector<const llvm::Value*> objects;
    llvm::getUnderlyingObjects(&address, objects);
    auto isSymbol = [&](const auto* object) {
      return code_.deviceVariables.contains(dyn_cast<llvm::GlobalVariable>(object));
    };
    if (llvm::all_of(objects, isSymbol)) return valueOf(&address, builder);
    ir::refuse(builder.location, "the symbol is not a __device__ or __constant__ variable",
               "name the variable itself, without quotes and without taking its address");
  }

  const Entry& kernelFor(const llvm::Function& stub, ir::Location use) {
    return device_.kernel(declarationOf(stub), code_.kernels.at(&stub), use);
  }

  const clang::Decl& declarationOf(const llvm::GlobalValue& global) const {
    return *program_.declarations.find(&global)->second;
  }

  const HostCode& code_;
  DeviceSide& device_;
  FunctionIds& functionIds_;
  LaunchSites sites_;
  ir::Values locals_;
};

}  // namespace

Entry structure(const HostCode& code, DeviceSide& device, FunctionIds& functionIds) {
  HostLowering lowering(code, device, functionIds);
  structure(code.program, lowering);
  lowering.finishBody();
  Entry entry = std::move(lowering).finish();
  entry.isKernel = false;
  return entry;
}

}  // namespace unweave::frontend
