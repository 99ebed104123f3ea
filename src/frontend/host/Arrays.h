#pragma once

namespace llvm {
class Function;
}

namespace unweave::frontend {

/// Rewrites the accesses to small local arrays whose indices are not constants as choices between constant indices, so
/// that SROA can turn the arrays into values. An index outside the array is a failure. Returns whether there were any.
bool selectAmongElements(llvm::Function& function);

}  // namespace unweave::frontend
