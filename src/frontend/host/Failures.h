// An assertion, abort, exit or throw ends the run with an error.
#pragma once

#include "frontend/normalize/LlvmProgram.h"

namespace unweave::frontend {

/// Code that can no longer return often builds a message with strings and streams. This turns the first such call on
/// each way into a failure, which quotes the literals that it finds from there on. Returns whether there were any.
bool failInsteadOfUnknownCalls(llvm::Function& function);

/// A failure ends the run wherever control would go next. So this sends it where the branch that leads to it goes
/// otherwise, and a check adds no exit to a loop, and nests nothing that follows it.
void rejoinFailures(llvm::Function& function);

void failIf(llvm::Value& condition, llvm::Instruction& before, const std::string& cause);
bool isFailure(const llvm::Instruction& instruction);

}  // namespace unweave::frontend
