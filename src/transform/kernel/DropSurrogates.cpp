#include "transform/kernel/DropSurrogates.h"

namespace unweave::transform {

void dropSurrogates(ir::Function& function) {
  for (ir::Op* surrogate : collect(function.body(), ir::Opcode::Surrogate))
    surrogate->replaceWith({surrogate->operand(0)});
}

}  // namespace unweave::transform
