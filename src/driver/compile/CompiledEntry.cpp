#include "driver/compile/CompiledEntry.h"

#include <algorithm>

#include "driver/compile/Memoize.h"

namespace unweave::driver {
namespace {

/// Results are used only at the function's top level.
size_t opsUpToLastResult(const ir::Function& function) {
  auto isResult = [&](const ir::Value* value) {
    return value->isArgument() && function.role(value->index()).kind == ir::Role::ResultOf;
  };
  std::vector<ir::Op*> ops = function.body().ops();
  while (!ops.empty() && std::ranges::none_of(ops.back()->operands(), isResult)) ops.pop_back();
  return ops.size();
}

}  // namespace

ReversePrograms::ReversePrograms(autodiff::ReverseMode functions, const KernelCache& kernels)
    : backward(std::move(functions.backward), kernels),
      backwardEffects(analysis::bufferEffects(backward.function())),
      wayForward(opsUpToLastResult(backward.function())),
      readBack(std::move(functions.readBack)) {
  if (functions.recording) recording.emplace(std::move(functions.recording), kernels);
}

Specialization::Specialization(FunctionPtr prepared, KernelCache kernels)
    : kernels_(std::move(kernels)),
      prepared_(std::move(prepared)),
      primal_(memoize("primal", finishPrimal, *prepared_), kernels_) {}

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
