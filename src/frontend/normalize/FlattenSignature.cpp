#include "frontend/normalize/FlattenSignature.h"

#include <fmt/core.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/ReplaceConstant.h>

#include "frontend/SourceLimits.h"

namespace unweave::frontend {
namespace {

constexpr std::pair<const char*, const char*> Coordinates[] = {{"threadIdx", "__uw_thread_idx"},
                                                               {"blockIdx", "__uw_block_idx"},
                                                               {"blockDim", "__uw_block_dim"},
                                                               {"gridDim", "__uw_grid_dim"}};

void checkParameters(const Program& program) {
  uint64_t bytes = 0;
  for (auto [parameter, argument] : llvm::zip(program.parameters, program.kernel().args())) {
    bytes = llvm::alignTo(bytes, parameter.align) + parameter.size;
    bool isScalar = parameter.kind != SourceType::Kind::Opaque && scalarType(*argument.getType());
    if (isScalar || argument.hasByValAttr()) continue;
    ir::refuse(program.location,
               fmt::format("the type '{}' of parameter '{}' is not supported", parameter.spelling, parameter.name),
               "use float, double, or an integer of up to 64 bits");
  }
  if (bytes <= limit::ParameterBytes) return;
  ir::refuse(program.location,
             fmt::format("the parameters take {} bytes, past the limit of {}", bytes, limit::ParameterBytes),
             "pass large arrays by pointer");
}

}  // namespace

void flattenParameters(Program& program) {
  checkParameters(program);
  llvm::Function& kernel = program.kernel();
  std::vector<size_t> leafCounts;
  std::vector<llvm::Type*> types;
  for (const SourceType& parameter : program.parameters) {
    std::vector<Leaf> leaves = leavesOf(parameter);
    leafCounts.push_back(leaves.size());
    for (Leaf& leaf : leaves) {
      types.push_back(llvmType(leaf.type, *program.context));
      program.leaves.push_back(std::move(leaf));
    }
  }
  auto* flat = llvm::Function::Create(llvm::FunctionType::get(kernel.getReturnType(), types, false),
                                      llvm::Function::ExternalLinkage, kernel.getName() + ".flat", *program.module);
  flat->addFnAttr(llvm::Attribute::NullPointerIsValid);
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(*program.context, "", flat));

  std::vector<llvm::Value*> arguments;
  unsigned next = 0;
  for (auto [parameter, argument, count] : llvm::zip(program.parameters, kernel.args(), leafCounts)) {
    if (!argument.hasByValAttr()) {
      llvm::Value* leaf = flat->getArg(next++);
      arguments.push_back(argument.getType()->isIntegerTy(1) ? builder.CreateIsNotNull(leaf) : leaf);
      continue;
    }
    llvm::AllocaInst* slot = builder.CreateAlloca(argument.getParamByValType());
    slot->setAlignment(llvm::Align(parameter.align));
    setSourceName(*slot, parameter.name);
    for (unsigned end = next + count; next < end; ++next) {
      uint64_t offset = program.leaves[next].offset;
      builder.CreateAlignedStore(flat->getArg(next), builder.CreateInBoundsPtrAdd(slot, builder.getInt64(offset)),
                                 llvm::commonAlignment(slot->getAlign(), offset));
    }
    // The slot is already the kernel's own copy.
    argument.removeAttr(llvm::Attribute::ByVal);
    arguments.push_back(slot);
  }
  builder.CreateCall(&kernel, arguments);
  builder.CreateRetVoid();
  program.root = flat;
}

void bindCoordinates(Program& program) {
  llvm::Function& kernel = program.kernel();
  for (auto [name, builtin] : Coordinates) {
    llvm::GlobalVariable* variable = program.module->getNamedGlobal(name);
    if (!variable) continue;
    llvm::convertUsersOfConstantsToInstructions(variable, &kernel);

    llvm::IRBuilder<> builder(&kernel.getEntryBlock().front());
    builder.SetCurrentDebugLocation({});
    llvm::Type* i32 = builder.getInt32Ty();
    llvm::FunctionCallee read = program.module->getOrInsertFunction(builtin, i32, i32);
    llvm::cast<llvm::Function>(read.getCallee())->setDoesNotAccessMemory();
    llvm::cast<llvm::Function>(read.getCallee())->setDoesNotThrow();
    llvm::cast<llvm::Function>(read.getCallee())->setWillReturn();
    llvm::Value* slot = builder.CreateAlloca(llvm::ArrayType::get(i32, 3));
    for (unsigned axis = 0; axis < 3; ++axis)
      builder.CreateStore(builder.CreateCall(read, builder.getInt32(axis)),
                          builder.CreateConstGEP1_32(i32, slot, axis));

    // Clang casts each use from the address space of globals.
    for (llvm::User* user : llvm::make_early_inc_range(variable->users())) {
      auto* cast = llvm::dyn_cast<llvm::AddrSpaceCastInst>(user);
      if (!cast || cast->getFunction() != &kernel) continue;
      cast->replaceAllUsesWith(slot);
      cast->eraseFromParent();
    }
  }
}

}  // namespace unweave::frontend
