#pragma once

namespace llvm {
class Function;
}

namespace unweave::frontend {

/// Whether some cycle can be entered at more than one block.
bool hasIrreducibleLoop(llvm::Function& function);

/// Gives each loop one back edge. LLVM would otherwise take a `continue` for the back edge of a loop of its own.
void unifyLatches(llvm::Function& function);

/// Fully unrolls the loops of constant length that are tiny, that index a local array, or that ask for it. Returns
/// whether there were any.
bool unrollLoops(llvm::Function& function);

}  // namespace unweave::frontend
