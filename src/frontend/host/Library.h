// The parts of the C and C++ libraries that host code may call.
#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// On a call of printf that writes to the standard error.
constexpr const char* ToStandardError = "unweave.stderr";

constexpr const char *AllocateBuiltin = "__uw_alloc", *FreeBuiltin = "__uw_free";

bool isCallOf(const llvm::Value& value, std::string_view function);

/// Turns calls that allocate, free and print into calls of builtins. Returns whether there were any.
bool bindLibraryCalls(llvm::Function& function);

/// Only literals can be printed, so this turns a choice between two into a choice between calls of printf.
void splitPrints(llvm::Function& function);

/// Names each allocation after the variable that receives it. Run while the variables are still in memory.
void nameAllocations(llvm::Function& function);

/// Refuses a call into a library that is known not to work, and returns for any other.
void refuseForeignCall(const llvm::Function& callee, ir::Location location);

}  // namespace unweave::frontend
