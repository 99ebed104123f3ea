// Which functions an indirect call may reach.
#pragma once

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/SetVector.h>

#include <vector>

namespace llvm {
class CallBase;
class Constant;
class Function;
class GlobalVariable;
class User;
}  // namespace llvm

namespace unweave::frontend {

/// Notes on each virtual call its class and its place in the vtable, which optimisation would obscure. Run on Clang's
/// code as it comes.
void markVirtualCalls(llvm::Function& function);

/// The functions whose addresses a kernel can come by: from its code, its variables, and the code of those functions.
class Callees {
 public:
  explicit Callees(llvm::Function& kernel);

  /// Those that have the call's type, and that override its method if it is virtual.
  std::vector<llvm::Function*> of(const llvm::CallBase& call) const;
  const llvm::SetVector<llvm::Function*>& all() const { return addressed_; }

 private:
  void visit(llvm::Constant& constant);
  void visitOperands(llvm::User& user);

  llvm::DenseSet<const llvm::Constant*> seen_;
  llvm::SetVector<llvm::Function*> addressed_;
  std::vector<llvm::GlobalVariable*> variables_;
};

}  // namespace unweave::frontend
