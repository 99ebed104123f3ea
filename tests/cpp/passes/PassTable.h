// The passes that a file in tests/ir can run, under the names that the compiler gives to ir::pass::run.
#pragma once

#include "ir/IR.h"

namespace unweave::test {

std::vector<std::string> passNames();

/// Runs a command such as "expand-atomics adds-halves". The pass may put another function in the place of this one.
void runCommand(const std::string& command, std::unique_ptr<ir::Function>& function);

}  // namespace unweave::test
