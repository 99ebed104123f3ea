#include <fmt/core.h>

#include <map>
#include <mutex>

#include "analysis/block/SharedBytes.h"
#include "cuda/Backend.h"
#include "cuda/lower/AtomicOrder.h"
#include "cuda/lower/FailureReports.h"
#include "cuda/run/Nvrtc.h"
#include "cuda/run/Stream.h"
#include "ir/Pass.h"
#include "runtime/Determinism.h"

namespace unweave::cuda {
namespace {

/// What a kernel may use without asking for more.
constexpr size_t kDefaultSharedBytes = 48 * 1024;

/// A kernel's machine code on one GPU.
class LoadedKernel {
 public:
  LoadedKernel(const Gpu& gpu, const KernelSource& source)
      : gpu_(gpu), module_(gpu.loadModule(compileWithNvrtc(source, gpu))) {
    Gpu::Current driver(gpu);
    driver->cuModuleGetFunction(&function_, module_.get(), source.name.c_str());
    driver->cuFuncGetAttribute(&staticSharedBytes_, api::kStaticSharedBytes, function_);
  }

  const std::shared_ptr<void>& module() const { return module_; }

  /// The kernel, allowed to use this much dynamic shared memory.
  api::Handle functionFor(size_t dynamicBytes, const std::string& name) {
    size_t total = dynamicBytes + staticSharedBytes_;
    if (total <= allowedSharedBytes_) return function_;
    if (total > static_cast<size_t>(gpu_.mostSharedBytes)) {
      launchError(fmt::format("cannot launch '{}': it needs {} bytes of shared memory, and the limit of {} ({}) is {}",
                              name, total, gpu_.name, gpu_.model, gpu_.mostSharedBytes),
                  "use smaller tiles; a derivative needs up to twice the shared memory of its kernel");
    }
    Gpu::Current(gpu_)->cuFuncSetAttribute(function_, api::kDynamicSharedBytes, static_cast<int>(dynamicBytes));
    allowedSharedBytes_ = total;
    return function_;
  }

 private:
  const Gpu& gpu_;
  std::shared_ptr<void> module_;
  api::Handle function_ = nullptr;
  int staticSharedBytes_ = 0;
  size_t allowedSharedBytes_ = kDefaultSharedBytes;
};

std::optional<ir::Diagnostic> objectionToDeterminism(const ir::Function& kernel) {
  const ir::Op* atomic = findOrderDependentAtomic(kernel);
  if (!atomic) return std::nullopt;
  return ir::Diagnostic{
      atomic->location ? atomic->location : kernel.location,
      fmt::format("'{}' cannot be deterministic on a GPU: {}", kernel.name,
                  atomic->hasFlag(ir::flag::Gradient) ? "the gradient of this access is summed by atomics, in any order"
                                                      : "the order of its atomics can change the result"),
      "turn deterministic mode off for this call, or run it on the CPU"};
}

bool isOneThread(const runtime::LaunchRecord& record) {
  constexpr std::array<uint32_t, 3> kOne = {1, 1, 1};
  return record.grid == kOne && record.block == kOne;
}

class CompiledKernel final : public runtime::Executable {
 public:
  explicit CompiledKernel(ir::Function& kernel)
      : name_(kernel.name),
        usesSharedBytes_(analysis::usesSharedBytesOfLaunch(kernel)),
        nondeterminism_(objectionToDeterminism(kernel)),
        failures_(ir::pass::run("report-failures", reportFailures, kernel)),
        source_(printForJit(kernel)) {}

  void launch(const runtime::LaunchRecord& record) const override {
    const auto& stream = dynamic_cast<const Stream&>(*record.device);
    if (nondeterminism_ && runtime::isDeterministic() && !isOneThread(record))
      throw ir::Error(ir::ErrorKind::Launch, *nondeterminism_);
    if (failures_.empty()) return enqueue(stream, record, nullptr);
    stream.refuseCapture("the host waits to see whether the kernel fails here", "make the call outside the graph",
                         failures_.front().location);
    std::shared_ptr<std::byte> report = stream.allocate(sizeof(FailureReport));
    stream.zero(report.get(), sizeof(FailureReport));
    enqueue(stream, record, report.get());
    throwIfFailed(record.device->read<FailureReport>(report.get()), failures_);
  }

 private:
  void enqueue(const Stream& stream, const runtime::LaunchRecord& record, std::byte* report) const {
    size_t sharedBytes = usesSharedBytes_ ? record.sharedBytes : 0;
    api::Handle function = functionFor(stream, sharedBytes);
    // The driver reads as many bytes as each parameter has, and the low ones come first.
    std::vector<void*> parameters;
    parameters.reserve(record.arguments.size() + 1);
    for (const runtime::Argument& argument : record.arguments)
      parameters.push_back(const_cast<uint64_t*>(&argument.bits));
    parameters.push_back(static_cast<void*>(&report));
    const auto &grid = record.grid, &block = record.block;
    Gpu::Current(stream.gpu())
        ->cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], sharedBytes,
                         stream.handle(), parameters.data(), nullptr);
  }

  api::Handle functionFor(const Stream& stream, size_t sharedBytes) const {
    std::scoped_lock lock(mutex_);
    LoadedKernel& loaded = loaded_.try_emplace(&stream.gpu(), stream.gpu(), source_).first->second;
    if (stream.isCapturing()) keepForGraphs(loaded.module());
    return loaded.functionFor(sharedBytes, name_);
  }

  std::string name_;
  bool usesSharedBytes_;
  std::optional<ir::Diagnostic> nondeterminism_;  ///< Found before the atomics that report failures are added.
  std::vector<ir::Diagnostic> failures_;
  KernelSource source_;
  mutable std::mutex mutex_;
  mutable std::map<const Gpu*, LoadedKernel> loaded_;
};

}  // namespace

std::unique_ptr<runtime::Executable> compile(std::unique_ptr<ir::Function> kernel) {
  return std::make_unique<CompiledKernel>(*kernel);
}

}  // namespace unweave::cuda
