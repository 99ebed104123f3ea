// Our headers do some work only for `check`, such as touching the shared memory that NVIDIA's would. They put it under
// a `defined_if` without a cause, which the checker takes for 1 and simplifying folds to 0.
#pragma once

#include "ir/Builder.h"

namespace unweave::analysis {

inline ir::Value* askIfChecking(const ir::Builder& builder) {
  return builder.create(ir::Opcode::DefinedIf, {builder.zero(ir::Type::I32), builder.boolean(true)}, {ir::Type::I32})
      .result();
}
inline bool asksIfChecking(const ir::Op& op) { return op.is(ir::Opcode::DefinedIf) && op.attributes.text.empty(); }

}  // namespace unweave::analysis
