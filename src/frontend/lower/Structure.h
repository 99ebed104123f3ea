#pragma once

#include "frontend/lower/Globals.h"

namespace unweave::frontend {

class Lowering;

/// Turns a normalized program into IR, with its jumps replaced by nested `if` and `loop`. Refuses what the IR has no
/// operation for.
void structure(const Program& program, Lowering& lowering);

/// The same for a kernel, which becomes an entry.
Entry structure(const Program& program, const std::string& name, FunctionIds& functionIds);

}  // namespace unweave::frontend
