// Code on its way from Clang to our IR, and what the steps between need to know about LLVM's values.
#pragma once

#include <map>

#include "frontend/Frontend.h"
#include "frontend/lower/Leaves.h"

namespace clang {
class Decl;
}

namespace llvm {
class DataLayout;
class DILocation;
class Function;
class GlobalValue;
class GlobalVariable;
class Instruction;
class LLVMContext;
class Module;
class Type;
class Value;
}  // namespace llvm

namespace unweave::frontend {

constexpr unsigned SharedAddressSpace = 3, ConstantAddressSpace = 4;

struct Program {
  Program();
  Program(Program&&) noexcept;
  ~Program();

  /// The root, when that is a function.
  llvm::Function& kernel() const;
  /// The innermost place in the user's own code; failing that, the root's.
  ir::Location locationOf(const llvm::Instruction& instruction) const;
  /// The same, but unknown if there is none.
  ir::Location locationOf(const llvm::DILocation* innermost) const;

  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::Module> module;
  llvm::GlobalValue* root = nullptr;  ///< The kernel or the variable that was asked for.
  ir::Location location;
  std::vector<SourceType> parameters;
  ir::LaunchLimits limits;
  std::vector<Leaf> leaves;  ///< One for each argument of the kernel, once it is flattened.
  std::map<const llvm::GlobalVariable*, SourceType> variableTypes;
  /// What each function and variable stands for in the source, if anything.
  std::map<llvm::GlobalValue*, const clang::Decl*, std::less<>> declarations;
  /// Keeps the host's variables apart from the device's.
  std::string symbolPrefix;
  std::vector<std::string> libraryDirs;
};

/// Gives an instruction that has none a name that can be told from LLVM's own, whatever its passes append.
void setSourceName(llvm::Value& value, std::string_view name);
/// That name, or nothing.
std::string sourceName(const llvm::Value& value);
/// Of a function or a variable, with its namespaces.
std::string readableName(const llvm::GlobalValue& global);

std::optional<ir::Type> scalarType(const llvm::Type& type);
llvm::Type* llvmType(ir::Type type, llvm::LLVMContext& context);
/// All the scalars of a type. What the IR has no type for is left out.
ir::Layout layoutOf(llvm::Type& type, const llvm::DataLayout& sizes);
/// The first type inside `type` that is no array.
llvm::Type& innermostElement(llvm::Type& type);

/// The operation that a function without a body stands for: one of our headers' __uw_<mnemonic>[_<type>][_approx], an
/// intrinsic of LLVM, or a function of the C library.
struct Builtin {
  ir::Opcode opcode;
  ir::flag::Set flags = 0;
};
std::optional<Builtin> builtinFor(const llvm::Function& function);
/// That of the function which an instruction calls, if it is a call.
std::optional<Builtin> builtinCalledBy(const llvm::Instruction& instruction);

bool isExitMarker(const llvm::Instruction& instruction);
bool isConvergent(const llvm::Instruction& instruction);

}  // namespace unweave::frontend
