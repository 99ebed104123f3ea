#pragma once

#include <llvm/IR/Instructions.h>

#include "frontend/lower/Booleans.h"
#include "frontend/lower/Globals.h"

namespace unweave::frontend {

/// Builds an entry's function, and turns single instructions into its operations. An aggregate becomes its scalars.
/// What differs between a kernel and host code is left to subclasses.
class Lowering {
 public:
  virtual ~Lowering() = default;

  /// Where the program's code goes.
  virtual ir::Region& body() const = 0;
  const llvm::DataLayout& dataLayout() const;

  /// Any instruction but a phi or a terminator.
  void lower(const llvm::Instruction& instruction, const ir::Builder& builder);
  void definePhis(const llvm::BasicBlock& block, const ir::Values& leaves);

  /// The leaves of a value, which may lie in a region that has ended.
  ir::Values definitionOf(const llvm::Value* value, const ir::Builder& builder);
  /// The same, made visible where `builder` inserts.
  ir::Values leavesOf(const llvm::Value* value, const ir::Builder& builder);
  ir::Value* valueOf(const llvm::Value* scalar, const ir::Builder& builder) {
    return leavesOf(scalar, builder).front();
  }

  Entry finish() &&;

 protected:
  /// The function takes an i64 for each of `leading`, and then the program's leaves.
  Lowering(const Program& program, const std::string& name, FunctionIds& functionIds,
           std::span<const char* const> leading = {});

  virtual ir::Value* lowerLocal(llvm::Type& type, uint64_t bytes, llvm::Align align, ir::Location firstUse) = 0;
  virtual ir::Value* lowerGlobal(const llvm::GlobalVariable& variable, ir::Location use) = 0;
  virtual ir::Values lowerCall(const llvm::CallBase& call, const ir::Builder& builder);

  /// The parameter for the global at this position in the table.
  ir::Value* parameterFor(unsigned global);
  /// A `local`, `shared` or `alloc` at the start of the body.
  ir::Value* addStorage(ir::Opcode opcode, ir::Value* bytes, llvm::Type& type, llvm::Align align,
                        ir::Location location);

  const Program& program_;
  GlobalTable globals_;
  std::unique_ptr<ir::Function> function_;

 private:
  void define(const llvm::Value& value, ir::Values leaves);
  ir::Values lowerConstant(const llvm::Constant& constant, const ir::Builder& builder);

  FunctionIds& functionIds_;
  unsigned firstGlobal_;
  llvm::DenseMap<const llvm::Value*, ir::Values> values_;
};

/// Builds a host function that launches the program once.
class KernelLowering final : public Lowering {
 public:
  KernelLowering(const Program& program, const std::string& name, FunctionIds& functionIds);

  ir::Region& body() const override { return launch_->region(); }

 private:
  ir::Value* lowerLocal(llvm::Type& type, uint64_t bytes, llvm::Align align, ir::Location firstUse) override;
  ir::Value* lowerGlobal(const llvm::GlobalVariable& variable, ir::Location use) override;

  ir::Op* launch_;
  uint64_t localBytes_ = 0;
};

/// The scalars of a type. Refuses one that holds anything else.
std::vector<ir::Layout::Field> scalarsOf(llvm::Type& type, const llvm::DataLayout& sizes, ir::Location use);

/// The results of an instruction that is not a call or an alloca.
ir::Values lowerInstruction(const llvm::Instruction& instruction, Lowering& lowering, const ir::Builder& builder);
ir::Values lowerCall(const llvm::CallBase& call, Lowering& lowering, const ir::Builder& builder);

}  // namespace unweave::frontend
