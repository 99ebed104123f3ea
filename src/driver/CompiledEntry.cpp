#include "driver/CompiledEntry.h"

#include "driver/Remember.h"

namespace unweave::driver {

ReversePrograms::ReversePrograms(autodiff::ReverseMode functions, const KernelCache& kernels)
    : backward(std::move(functions.backward), kernels),
      backwardEffects(analysis::bufferEffects(backward.function())),
      takesBudget(functions.takesBudget) {
  if (functions.recording) recording.emplace(std::move(functions.recording), kernels);
}

Specialization::Specialization(FunctionPtr prepared, KernelCache kernels)
    : kernels_(std::move(kernels)),
      prepared_(std::move(prepared)),
      primal_(remember("primal", finishPrimal, *prepared_), kernels_) {}

const HostProgram& Specialization::forwardMode(const autodiff::Request& request) const {
  return forward_.get(
      request, [&] { return HostProgram(remember("forward", finishForwardMode, *prepared_, request), kernels_); });
}

const ReversePrograms& Specialization::reverseMode(const autodiff::Request& request, Backend backend) const {
  Tapes tapes = backend == Backend::Cuda ? Tapes::Bounded : Tapes::Growing;
  return reverse_.get({request, tapes}, [&] {
    return ReversePrograms(remember("reverse", finishReverseMode, *prepared_, request, tapes, 0U), kernels_);
  });
}

const Specialization& Specialization::withTangents(const autodiff::Request& request) const {
  return *withTangents_.get(request, [&] {
    return std::make_unique<Specialization>(remember("tangents", prepareTangents, *prepared_, request), kernels_);
  });
}

CompiledEntry::CompiledEntry(frontend::Entry entry, std::shared_ptr<Globals> globals, std::optional<Backend> backend)
    : entry_(std::move(entry)),
      signature_(entry_),
      storage_(std::move(globals)),
      effects_(analysis::bufferEffects(lowered())),
      staticSharedBytes_(frontend::staticSharedBytes(entry_)),
      backend_(backend) {}

const Specialization& CompiledEntry::specialize(const Aliasing& aliasing) const {
  return specializations_.get(
      aliasing, [&] { return Specialization(remember("prepare", prepare, lowered(), aliasing), kernels_); });
}

}  // namespace unweave::driver
