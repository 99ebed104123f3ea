#include "cpu/Backend.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "cpu/emit/Emit.h"
#include "cpu/plan/NonTemporal.h"
#include "cpu/plan/Safeguards.h"
#include "cpu/run/Jit.h"
#include "cpu/run/Launcher.h"
#include "ir/Archive.h"
#include "ir/Pass.h"
#include "runtime/Determinism.h"
#include "runtime/DiskCache.h"

namespace unweave::cpu {
namespace {

FrameNeeds generate(LlvmBuilder& code, const LoweredKernel& kernel, bool polls) {
  FrameNeeds needs = emitBlock(code, kernel, polls);
  optimise(code.module());
  return needs;
}

/// What sets the versions of a kernel apart.
struct Variant {
  Variant(SafeguardPlanner& planner, const runtime::LaunchRecord& record)
      : safeguards(planner.plan(record)),
        width(indexWidthFor(record)),
        streamed(buffersToStream(planner.slice().kernel, record)) {}

  std::unique_ptr<ir::Function> copyOf(const ir::Function& kernel) const {
    std::unique_ptr<ir::Function> copy = safeguarded(kernel, safeguards);
    if (!streamed.empty()) ir::pass::run("mark-non-temporal", markNonTemporal, *copy, streamed);
    return copy;
  }
  /// `kernel` is such a copy.
  LoweredKernel lower(const ir::Function& kernel) const { return {kernel, width, std::nullopt, safeguards.longSums}; }

  Safeguards safeguards;
  IndexWidth width;
  std::vector<unsigned> streamed;

  auto operator<=>(const Variant&) const = default;
};

/// A kernel's machine code.
class Version {
 public:
  /// `kernel` is the variant's copy.
  Version(const ir::Function& kernel, const Variant& variant) : kernel_(variant.lower(kernel)) {
    bool polls = variant.safeguards.polls;
    std::string key =
        ir::pack(std::string_view("machine code"), hostTarget(), variant.width, polls, kernel_.longSums, kernel);
    std::string packed = runtime::cached(key, [&] {
      LlvmBuilder code;
      FrameNeeds needs = generate(code, kernel_, polls);
      return ir::pack(needs, compileFunction(code.module(), LlvmBuilder::kFunctionName));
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
  explicit CompiledKernel(std::unique_ptr<ir::Function> kernel) : kernel_(std::move(kernel)), planner_(*kernel_) {}

  void launch(const runtime::LaunchRecord& record) const override {
    if (record.block != kernel_->blockShape) ir::internalError("'" + kernel_->name + "' has another block shape");
    chosen_[runtime::isDeterministic()]
        .get(planner_.slice(), record, [&] { return &versionFor(record); })
        ->launch(record);
  }

 private:
  const Version& versionFor(const runtime::LaunchRecord& record) const {
    std::scoped_lock lock(mutex_);
    Variant variant(planner_, record);
    if (auto found = versions_.find(variant); found != versions_.end()) return found->second;
    return versions_.try_emplace(variant, *variant.copyOf(*kernel_), variant).first->second;
  }

  std::unique_ptr<ir::Function> kernel_;
  std::array<analysis::PerLaunch<const Version*>, 2> chosen_;  ///< Out of deterministic mode, and in it.
  mutable std::mutex mutex_;                                   ///< For the two below.
  mutable SafeguardPlanner planner_;
  mutable std::map<Variant, Version> versions_;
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
  SafeguardPlanner planner(kernel);
  Variant variant(planner, record);
  LoweredKernel lowered = variant.lower(*variant.copyOf(kernel));
  Schedule schedule = scheduleFor(lowered, record);
  Plan result{lowered.lanes};
  auto originals = collect(kernel.body(), ir::Opcode::AtomicAdd);
  auto copies = collect(lowered.function->body(), ir::Opcode::AtomicAdd);
  for (size_t i = 0; i < originals.size(); ++i) {
    // An addition that is split by rows has a copy for each.
    auto copy = copies.size() == originals.size()
                    ? copies.begin() + i
                    : std::ranges::find(copies, originals[i]->location, &ir::Op::location);
    if (copy != copies.end()) result.additions[originals[i]] = describeAddition(**copy, lowered, schedule);
  }
  return result;
}

std::string listing(const ir::Function& kernel, const runtime::LaunchRecord& record, Listing kind) {
  SafeguardPlanner planner(kernel);
  Variant variant(planner, record);
  LlvmBuilder code;
  generate(code, variant.lower(*variant.copyOf(kernel)), variant.safeguards.polls);
  return kind == Listing::Llvm ? llvmText(code.module()) : assemblyText(code.module());
}

std::string describeTarget() { return hostTarget().processor + ", " + hostTarget().instructionSet; }

}  // namespace unweave::cpu
