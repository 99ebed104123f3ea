// The loops and barriers that a Source names by their lines.
#pragma once

#include "frontend/parse/Parse.h"

namespace unweave::frontend {

/// Keeps those loops from being unrolled. Throws an argument error for a line that has no loop, or no barrier.
void findNamedLines(Ast& ast);

/// Flags the loops as evaluated, and makes grid barriers of the barriers.
void applyNamedLines(const Source& source, ir::Function& function);

}  // namespace unweave::frontend
