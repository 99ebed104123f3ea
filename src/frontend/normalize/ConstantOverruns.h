#pragma once

namespace llvm {
class Function;
}

namespace unweave::frontend {

/// LLVM drops an access that is certain to miss its local array, and `check` would never see it. This moves each to a
/// decoy array, in a form that LLVM cannot look into. Nothing reads a decoy, so it is gone from all that is simplified.
/// Run before each promotion of variables to values.
void preserveOverruns(llvm::Function& kernel);

}  // namespace unweave::frontend
