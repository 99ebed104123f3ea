#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// Whether a variable holds a union with some of CUB's temporary storage. Such a union saves space: unlike others, it
/// is never written as one type to be read as another.
bool overlaysTempStorage(const Program& program, const llvm::GlobalVariable& variable);

}  // namespace unweave::frontend
