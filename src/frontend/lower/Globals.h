// Data with static storage, and the addresses of functions.
#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace llvm {
class Constant;
}

namespace unweave::frontend {

/// The constant that stands for each function's address, by symbol. The entries of a file agree on these, since they
/// share its variables.
class FunctionIds {
 public:
  /// Even, because a pointer to a member function marks a virtual one with its lowest bit.
  ir::Bits of(const std::string& symbol) { return ids_.try_emplace(symbol, 2 * ids_.size() + 2).first->second; }
  bool isEmpty() const { return ids_.empty(); }

 private:
  std::map<std::string, ir::Bits> ids_;
};

/// The globals that one entry reaches, each added when it is first asked for.
class GlobalTable {
 public:
  GlobalTable(const Program& program, FunctionIds& functionIds) : program_(program), functionIds_(functionIds) {}

  /// Its position in `globals`. Those that it points to are added too.
  unsigned indexOf(const llvm::GlobalVariable& variable, ir::Location use);
  /// The same for one of the globals of other code.
  unsigned adopt(const std::vector<Global>& others, unsigned index);

  std::vector<Global> globals;

 private:
  void write(const llvm::Constant& constant, unsigned index, uint64_t offset, ir::Location use);

  const Program& program_;
  FunctionIds& functionIds_;
  std::map<const llvm::GlobalVariable*, unsigned> indices_;
};

/// The program's root, which is a variable. Refuses one that holds addresses.
Global rootVariable(const Program& program);

}  // namespace unweave::frontend
