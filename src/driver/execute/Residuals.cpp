#include "driver/execute/Residuals.h"

#include <fmt/core.h>

#include <algorithm>

#include "driver/Errors.h"
#include "driver/execute/DryRun.h"

namespace unweave::driver {

using autodiff::Residual;
using runtime::Argument;

namespace {

std::vector<Argument> argumentsForSizes(const ReversePrograms& programs, std::span<const Argument> primals,
                                        uint64_t budget, std::vector<size_t>& sizes) {
  Residuals array = {{reinterpret_cast<std::byte*>(sizes.data()), sizes.size() * sizeof(size_t)}};
  return argumentsFor(*programs.sizes, primals, {}, {array, budget});
}

}  // namespace

autodiff::Request keepingRequest(autodiff::Request request) {
  request.keepsValues = request.keepsOutputs = true;
  return request;
}

// Checkpoints lie side by side in one allocation, where a bounds check would miss an overrun.
bool mayKeep(const ReversePrograms& programs, const Specialization& function, std::span<const Argument> primals,
             Backend backend, const runtime::Device& device) {
  if (!programs.keeps(Residual::Buffer)) return true;
  if (programs.hasCheckpoints() && backend == Backend::Interpreter) return false;
  return passesDryRun(function.primal(), primals, device, !programs.hasCheckpoints());
}

std::vector<size_t> measureResiduals(const ReversePrograms& programs, std::span<const Argument> primals,
                                     uint64_t budget, const runtime::Device& device) {
  std::vector<size_t> sizes(programs.residuals.size());
  if (programs.sizes) programs.sizes->run(argumentsForSizes(programs, primals, budget, sizes), device, {});
  return sizes;
}

std::vector<size_t> predictResiduals(const ReversePrograms& programs, const Call& call, uint64_t budget) {
  std::vector<size_t> sizes(programs.residuals.size());
  if (!programs.sizes) return sizes;
  if (!runsWithoutBuffers(*programs.sizes, argumentsForSizes(programs, call.arguments(), budget, sizes), call.device()))
    std::ranges::fill(sizes, 0);
  return sizes;
}

Scratch allocateResidual(const ReversePrograms& programs, size_t number, size_t bytes, const runtime::Device& device) {
  const Residual& residual = programs.residuals[number];
  try {
    if (isTooLarge(device, bytes)) throw std::bad_alloc();
    return (residual.isLog() ? Scratch::zeroed : Scratch::like)(device, {.bytes = bytes});
  } catch (const std::bad_alloc&) {
    launchError(
        fmt::format("out of memory: '{}' needs {} bytes, and {} are free", residual.name, bytes, device.freeMemory()));
  }
}

Residuals imaginedResiduals(const ReversePrograms& programs, const Call& call) {
  std::vector<size_t> sizes = predictResiduals(programs, call, 0);
  bool standsForAny = std::ranges::all_of(call.entry().signature().leaves(), [&](const Parameter* leaf) {
    return call.arguments()[leaf->index].buffer.bytes == 0;
  });
  Residuals residuals(sizes.size());
  for (size_t number = 0; number < sizes.size(); ++number) {
    const Residual& residual = programs.residuals[number];
    size_t bytes = residual.isComputed() ? sizes[number] : call.arguments()[residual.of].buffer.bytes;
    auto* address = reinterpret_cast<std::byte*>((uint64_t{1} << 61) + (number << 40));
    if (bytes != 0 || standsForAny || residual.isLog()) residuals[number] = {address, bytes};
  }
  return residuals;
}

}  // namespace unweave::driver
