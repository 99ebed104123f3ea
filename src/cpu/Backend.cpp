#include "cpu/Backend.h"

#include <algorithm>
#include <mutex>

#include "cpu/Emit.h"
#include "cpu/Jit.h"
#include "cpu/Launcher.h"
#include "ir/Archive.h"
#include "runtime/DiskCache.h"

namespace unweave::cpu {
namespace {

FrameNeeds generate(Code& code, const LoweredKernel& kernel) {
  FrameNeeds needs = emitBlock(code, kernel);
  optimise(code.module());
  return needs;
}

/// A kernel's machine code for one width of index.
class Version {
 public:
  Version(const ir::Function& kernel, IndexWidth width) : kernel_(kernel, width) {
    std::string packed = runtime::cached(ir::pack(std::string_view("machine code"), hostTarget(), width, kernel), [&] {
      Code code;
      FrameNeeds needs = generate(code, kernel_);
      return ir::pack(needs, compileFunction(code.module(), Code::kFunctionName));
    });
    auto [needs, object] = ir::unpack<std::pair<FrameNeeds, std::string>>(packed);
    needs_ = needs;
    machineCode_ = loadFunction(std::move(object));
  }

  void launch(const runtime::LaunchRecord& record) const {
    launchBlocks(kernel_, reinterpret_cast<BlockFunction>(machineCode_.get()), needs_, record);
  }

 private:
  LoweredKernel kernel_;
  FrameNeeds needs_;
  std::shared_ptr<void> machineCode_;
};

class CompiledKernel final : public runtime::Executable {
 public:
  explicit CompiledKernel(std::unique_ptr<ir::Function> kernel) : kernel_(std::move(kernel)) {}

  void launch(const runtime::LaunchRecord& record) const override {
    if (record.block != kernel_->blockShape) ir::internalError("'" + kernel_->name + "' has another block shape");
    versionFor(indexWidthFor(record)).launch(record);
  }

 private:
  const Version& versionFor(IndexWidth width) const {
    std::scoped_lock lock(mutex_);
    std::optional<Version>& version = versions_[static_cast<size_t>(width)];
    return version ? *version : version.emplace(*kernel_, width);
  }

  std::unique_ptr<ir::Function> kernel_;
  mutable std::mutex mutex_;
  mutable std::array<std::optional<Version>, 2> versions_;
};

std::string describeAddition(const ir::Op& op, const LoweredKernel& kernel, const Schedule& schedule) {
  auto summed = kernel.sharing.summedInto.find(&op);
  bool isCopied = summed != kernel.sharing.summedInto.end() &&
                  std::ranges::count(schedule.copied, summed->second, &SummedBuffer::parameter) != 0;
  std::string how = kernel.sharing.withinWorker.contains(&op) ? "plain add"
                    : schedule.workers == 1                   ? "plain add on one worker"
                    : isCopied                                ? "private copy per worker"
                                                              : "atomic";
  bool isReduced = kernel.lanes > 1 && isAccumulation(op) && kernel.patterns->of(op.operand(0)).isUniform();
  return isReduced ? "reduction over the lanes, then " + how : how;
}

}  // namespace

std::unique_ptr<runtime::Executable> compile(std::unique_ptr<ir::Function> kernel) {
  return std::make_unique<CompiledKernel>(std::move(kernel));
}

Plan plan(const ir::Function& kernel, const runtime::LaunchRecord& record) {
  LoweredKernel lowered(kernel, indexWidthFor(record));
  Schedule schedule = scheduleFor(lowered, record);
  Plan result{lowered.lanes};
  auto originals = collect(kernel.body(), ir::Opcode::AtomicAdd);
  auto copies = collect(lowered.function->body(), ir::Opcode::AtomicAdd);
  for (size_t i = 0; i < originals.size(); ++i)
    result.additions[originals[i]] = describeAddition(*copies[i], lowered, schedule);
  return result;
}

std::string listing(const ir::Function& kernel, const runtime::LaunchRecord& record, Listing kind) {
  LoweredKernel lowered(kernel, indexWidthFor(record));
  Code code;
  generate(code, lowered);
  return kind == Listing::Llvm ? llvmText(code.module()) : assemblyText(code.module());
}

std::string describeTarget() { return hostTarget().processor + ", " + hostTarget().instructionSet; }

}  // namespace unweave::cpu
