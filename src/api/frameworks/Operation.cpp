#include "unweave/detail/Operation.h"

#include <algorithm>

#include "api/frameworks/Evaluation.h"
#include "api/frameworks/Paths.h"
#include "driver/Errors.h"
#include "runtime/ThreadPool.h"

namespace unweave::detail {

using driver::withPublicErrors;
using frameworks::Evaluation;

std::shared_ptr<void> allocateWarm(size_t bytes) { return runtime::host()->allocate(bytes); }

Receiver Operation::receiverAt(const Entry& entry, const Path& path) {
  const driver::Parameter* parameter = frameworks::parameterAt(entry.compiled_->signature(), path);
  if (!parameter) return {};
  auto isDouble = [](const driver::Parameter* leaf) {
    return leaf->type->kind == driver::SourceType::Kind::Float && leaf->type->size == sizeof(double);
  };
  if (!parameter->isPointer())
    return {.name = parameter->name, .takesAnyWidth = std::ranges::any_of(parameter->leaves(), isDouble)};
  return {parameter->name, true, entry.compiled_->effects(parameter->index).isWritten, parameter->pointeeScalar,
          parameter->isUntyped()};
}

Influences Operation::influencesOn(const Entry& entry) {
  Influences influences;
  for (unsigned index = entry.compiled_->signature().firstGlobal(); const auto& global : entry.compiled_->globals()) {
    const analysis::BufferEffects& effects = entry.compiled_->effects(index++);
    if (driver::isImmutable(global)) continue;
    influences.stateBytes += driver::sizeOf(global);
    if (global.isReadOnly) {
      influences.writesConstants |= effects.isWritten;
    } else {
      influences.usesDeviceVariables = true;
      influences.writesDeviceVariables |= effects.isWritten;
      influences.updatesDeviceVariables |= effects.isWritten && effects.isRead;
    }
  }
  ir::walk(entry.compiled_->lowered().body(),
           [&](const ir::Op& op) { influences.isOrdered |= op.isAtomic() && !op.result()->isUnused(); });
  return influences;
}

void Operation::check(std::span<const Array> operands) const {
  withPublicErrors([&] { Evaluation(*this, entry.compiled_, entry.shape_, operands, true).compile(); });
}

std::optional<Residuals> Operation::residualsFor(std::span<const Array> operands,
                                                 const std::vector<size_t>& inputs) const {
  return withPublicErrors(
      [&] { return Evaluation(*this, entry.compiled_, entry.shape_, operands, true).planResiduals(inputs); });
}

void Operation::run(std::span<const Array> operands, std::span<const Array> results, OpenMpTeam team) const {
  withPublicErrors([&] {
    Evaluation evaluation(*this, entry.compiled_, entry.shape_, operands, false);
    runtime::runWithOpenMp(reinterpret_cast<runtime::GompParallel>(team.parallel), team.size,
                           [&] { evaluation.run(results); });
  });
}

}  // namespace unweave::detail
