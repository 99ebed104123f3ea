#include "transform/kernel/DropSurrogates.h"

namespace unweave::transform {

void dropSurrogates(ir::Function& function) {
  for (ir::Op* surrogate : collect(function.body(), ir::Opcode::Surrogate)) {
    ir::Value* value = surrogate->operand(0);
    if (value->name.empty() && !value->isLiteral()) value->name = surrogate->result()->name;
    surrogate->replaceWith({value});
  }
}

}  // namespace unweave::transform
