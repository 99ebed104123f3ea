#include "unweave/detail/Operation.h"

#include <algorithm>

#include "driver/Errors.h"
#include "driver/operation/Evaluation.h"
#include "driver/operation/Paths.h"
#include "runtime/Determinism.h"

namespace unweave::detail {

using driver::Evaluation;
using driver::withPublicErrors;

Receiver Operation::receiverAt(const Entry& entry, const Path& path) {
  const driver::Parameter* parameter = parameterAt(entry.compiled_->signature(), path);
  if (!parameter) return {};
  const driver::Parameter* pointer = pointerOf(*parameter);
  if (!pointer) return {parameter->name};
  return {parameter->name, true, entry.compiled_->effects(pointer->index).isWritten, pointer->pointeeScalar};
}

Influences Operation::influencesOn(const Entry& entry) {
  Influences influences;
  for (const frontend::Global& global : entry.compiled_->globals())
    if (!driver::isImmutable(global)) influences.stateBytes += driver::sizeOf(global);
  ir::walk(entry.compiled_->lowered().body(),
           [&](const ir::Op& op) { influences.isOrdered |= op.isAtomic() && !op.result()->isUnused(); });
  return influences;
}

void Operation::check(std::span<const Array> operands) const {
  withPublicErrors([&] { Evaluation(*this, entry.compiled_, entry.shape_, operands, true).compile(); });
}

void Operation::run(std::span<const Array> operands, std::span<const Array> results) const {
  // A derivative runs the entry again, and must find its threads in the same order.
  runtime::DeterministicScope scope(isDeterministic || influences.isOrdered);
  withPublicErrors([&] { Evaluation(*this, entry.compiled_, entry.shape_, operands, false).run(results); });
}

}  // namespace unweave::detail
