// Types belong to accesses, so memcpy, memmove and memset become loads and stores of the fields' own types. That must
// happen before SROA sees them, since it would move floats as integers.
#pragma once

#include "frontend/normalize/Contents.h"

namespace unweave::frontend {

using CopyFilter = bool (*)(const llvm::MemIntrinsic& copy, const Contents& contents);

/// Expands those whose type can be told by now, if they are wanted, and hides the rest from LLVM's passes. Returns
/// whether it expanded any.
bool expandTypedCopies(Program& program, CopyFilter wanted = nullptr);

/// Gives back to LLVM those that are hidden, and returns all.
std::vector<llvm::MemIntrinsic*> revealCopies(llvm::Function& function);

bool isHiddenCopy(const llvm::Instruction& instruction);

/// Expands the rest too, as integers.
void expandAllCopies(Program& program);

}  // namespace unweave::frontend
