// Derivatives can follow a pointer through values, and not through the host's memory. These help SROA to turn memory
// into values, and return whether they changed anything.
#pragma once

namespace llvm {
class Function;
}

namespace unweave::frontend {

/// Turns each small allocation that holds pointers, and that nothing but the host reads and writes, into a local.
bool moveToStack(llvm::Function& function);

/// Rewrites the accesses to small locals whose addresses are not constants as choices between constant ones. An access
/// outside the local is a failure.
bool selectAmongElements(llvm::Function& function);

}  // namespace unweave::frontend
