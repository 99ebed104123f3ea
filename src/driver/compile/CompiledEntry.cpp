#include "driver/compile/CompiledEntry.h"

#include <algorithm>

#include "driver/compile/Memoize.h"

namespace unweave::driver {

using autodiff::Residual;

ReversePrograms::ReversePrograms(autodiff::ReverseMode functions, const KernelCache& kernels)
    : backward(std::move(functions.backward), kernels), residuals(std::move(functions.residuals)), kernels_(kernels) {
  if (!functions.forward) return;
  sizes.emplace(std::move(functions.sizes));
  forward.emplace(std::move(functions.forward), kernels);
}

bool ReversePrograms::keeps(Residual::Kind kind) const {
  return std::ranges::count(residuals, kind, &Residual::kind) != 0;
}

bool ReversePrograms::reads(unsigned index) const {
  return std::ranges::any_of(residuals,
                             [&](const Residual& r) { return r.kind == Residual::Argument && r.of == index; });
}

const HostProgram& ReversePrograms::backwardWithout(const autodiff::Parameters& outputs) const {
  if (outputs.empty()) return backward;
  return backwardWithout_.get(outputs, [&] {
    return HostProgram(memoize("without-cotangents", withoutCotangents, backward.function(), outputs), kernels_);
  });
}

Specialization::Specialization(FunctionPtr prepared, KernelCache kernels)
    : kernels_(std::move(kernels)),
      prepared_(std::move(prepared)),
      primal_(memoize("primal", finishPrimal, *prepared_), kernels_) {}

const HostProgram& Specialization::overwriteTests() const {
  return overwriteTests_.get(true,
                             [&] { return HostProgram(memoize("overwritten", finishOverwriteTests, *prepared_)); });
}

const HostProgram& Specialization::forwardMode(const autodiff::Request& request) const {
  return forward_.get(
      request, [&] { return HostProgram(memoize("forward", finishForwardMode, *prepared_, request), kernels_); });
}

const ReversePrograms& Specialization::reverseMode(const autodiff::Request& request, Backend backend) const {
  Tapes tapes = backend == Backend::Cuda ? Tapes::Bounded : Tapes::Growing;
  return reverse_.get({request, tapes}, [&] {
    return ReversePrograms(memoize("reverse", finishReverseMode, *prepared_, request, tapes, 0U), kernels_);
  });
}

const Specialization& Specialization::withTangents(const autodiff::Request& request) const {
  return *withTangents_.get(request, [&] {
    return std::make_unique<Specialization>(memoize("tangents", prepareTangents, *prepared_, request), kernels_);
  });
}

CompiledEntry::CompiledEntry(frontend::Entry entry, std::shared_ptr<GlobalStorage> globals,
                             std::optional<Backend> backend)
    : entry_(std::move(entry)),
      signature_(entry_),
      storage_(std::move(globals)),
      effects_(analysis::bufferEffects(lowered())),
      staticSharedBytes_(frontend::staticSharedBytes(entry_)),
      backend_(backend) {}

const Specialization& CompiledEntry::specialize(const transform::Aliasing& aliasing) const {
  return specializations_.get(
      aliasing, [&] { return Specialization(memoize("prepare", prepare, lowered(), aliasing), kernels_); });
}

}  // namespace unweave::driver
