#include "driver/CompiledEntry.h"

namespace unweave::driver {

ReversePrograms::ReversePrograms(autodiff::ReverseMode functions)
    : backward(std::move(functions.backward)),
      backwardEffects(analysis::bufferEffects(backward.function())),
      takesBudget(functions.takesBudget) {
  if (functions.recording) recording.emplace(std::move(functions.recording));
}

Specialization::Specialization(FunctionPtr prepared)
    : prepared_(std::move(prepared)), primal_(finishPrimal(*prepared_)) {}

const HostProgram& Specialization::forwardMode(const autodiff::Request& request) const {
  return forward_.get(request, [&] { return finishForwardMode(*prepared_, request); });
}

const ReversePrograms& Specialization::reverseMode(const autodiff::Request& request, Backend backend) const {
  Tapes tapes = backend == Backend::Cuda ? Tapes::Bounded : Tapes::Growing;
  return reverse_.get({request, tapes}, [&] { return finishReverseMode(*prepared_, request, tapes); });
}

const Specialization& Specialization::withTangents(const autodiff::Request& request) const {
  return *withTangents_.get(request,
                            [&] { return std::make_unique<Specialization>(prepareTangents(*prepared_, request)); });
}

CompiledEntry::CompiledEntry(frontend::Entry entry, std::shared_ptr<Globals> globals, std::optional<Backend> backend)
    : entry_(std::move(entry)),
      signature_(entry_),
      storage_(std::move(globals)),
      effects_(analysis::bufferEffects(lowered())),
      backend_(backend) {
  for (const ir::Op* shared : ir::collect(lowered().body(), ir::Opcode::Shared))
    if (shared->operand(0)->isConstant()) staticSharedBytes_ += shared->operand(0)->asInteger();
}

const Specialization& CompiledEntry::specialize(const Aliasing& aliasing) const {
  return specializations_.get(aliasing, [&] { return Specialization(prepare(lowered(), aliasing)); });
}

}  // namespace unweave::driver
