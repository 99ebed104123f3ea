#include "tools/Explain.h"

#include <algorithm>

#include "analysis/block/SharedBytes.h"
#include "cpu/Backend.h"
#include "driver/execute/Derivatives.h"
#include "ir/Text.h"
#include "transform/finish/Narrow.h"

namespace unweave::tools {

using namespace driver;

namespace {

using ir::Opcode;

template <class T>
void addOnce(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

SourceValue sourceOf(const ir::Value* value) {
  const ir::Op* definition = value->definer();
  return {value->name, definition ? definition->location.line : 0};
}

TapePlan planTape(const ir::Op& push) {
  TapePlan tape;
  for (const ir::Value* value : std::span(push.operands()).subspan(1)) {
    tape.values.push_back(sourceOf(value));
    tape.recordBytes += ir::byteSize(value->type());
  }
  return tape;
}

/// The last that applies is told.
constexpr std::pair<ir::flag::Set, std::string_view> kMethods[] = {
    {ir::flag::Gathered, "gathered from neighbours, then plain add"},
    {ir::flag::AtBorder, "atomic at the border"},
    {ir::flag::WarpSum, "summed over the warp, then atomic"},
    {ir::flag::BlockSum, "summed over the block, then atomic"},
};

std::string methodOf(const ir::Op& addition, const cpu::Plan& backend) {
  auto planned = backend.additions.find(&addition);
  std::string method = !addition.isAtomic()                 ? "plain add"
                       : planned != backend.additions.end() ? planned->second
                                                            : "atomic";
  for (auto [flag, words] : kMethods)
    if (addition.hasFlag(flag)) method = words;
  return addition.hasFlag(ir::flag::Summed) ? "summed in a register, then " + method : method;
}

std::vector<GradientPlan> planGradients(const ir::Function& kernel, const cpu::Plan& backend) {
  analysis::PointsTo pointsTo(kernel);
  std::vector<GradientPlan> gradients;
  ir::walk(kernel.body(), [&](const ir::Op& op) {
    if (!op.hasFlag(ir::flag::Gradient)) return;
    for (const analysis::Target& target : pointsTo.of(op.operand(0)).targets) {
      auto gradient = std::ranges::find(gradients, target.object->name, &GradientPlan::name);
      if (gradient == gradients.end()) gradient = gradients.insert(gradient, {target.object->name});
      addOnce(gradient->methods, methodOf(op, backend));
    }
  });
  std::ranges::sort(gradients, {}, &GradientPlan::name);
  return gradients;
}

/// The kernel that is tried first.
FunctionPtr usualKernel(const LaunchSite& site, const runtime::LaunchRecord& record, Backend backend, bool isReverse) {
  return site.kernelFor(record, backend,
                        isReverse && launcherFor(backend).speculative ? Products::Speculative : Products::ZeroWins);
}

KernelPlan planKernel(const LaunchSite& site, const runtime::LaunchRecord& record, Backend backend, bool isReverse) {
  FunctionPtr kernel = usualKernel(site, record, backend, isReverse);
  cpu::Plan machine = backend == Backend::Cpu ? cpu::plan(*kernel, record) : cpu::Plan{};
  KernelPlan plan{.name = site.name(),
                  .indexBits = transform::indexBits(kernel->body()),
                  .lanes = machine.lanes,
                  .sharedBytes = analysis::sharedBytesApart(*kernel) +
                                 (analysis::usesSharedBytesOfLaunch(*kernel) ? record.sharedBytes : 0),
                  .inHostLoop = site.isInHostLoop(),
                  .gradients = planGradients(*kernel, machine)};
  ir::walk(kernel->body(), [&](const ir::Op& op) {
    if (op.is(Opcode::Push)) plan.tapes.push_back(planTape(op));
    if (op.hasFlag(ir::flag::Recomputed) && op.numResults() != 0) addOnce(plan.recomputed, sourceOf(op.result()));
  });
  std::ranges::sort(plan.recomputed, {}, [](const SourceValue& value) { return std::tie(value.line, value.name); });
  return plan;
}

}  // namespace

Plan explain(const Call& call, const std::optional<Names>& wrt) {
  Plan plan;
  visitLaunchSites(call, wrt ? ListingOptions::Mode::Reverse : ListingOptions::Mode::Primal, wrt,
                   [&](const LaunchSite& site, const runtime::LaunchRecord& record) {
                     plan.kernels.push_back(planKernel(site, record, call.backend(), wrt.has_value()));
                   });
  return plan;
}

std::string listing(const Call& call, const ListingOptions& options) {
  using Stage = ListingOptions::Stage;
  if (options.stage == Stage::Lowered) return ir::print(call.entry().lowered(), true);
  if (options.stage == Stage::Simplified) return ir::print(call.specialization().prepared(), true);

  std::string text;
  auto printKernel = [&](const LaunchSite& site, const runtime::LaunchRecord& record) {
    if (options.stage == Stage::Host) return;
    FunctionPtr kernel = usualKernel(site, record, call.backend(), options.mode == ListingOptions::Mode::Reverse);
    cpu::Listing kind = options.stage == Stage::Llvm ? cpu::Listing::Llvm : cpu::Listing::Assembly;
    text += options.stage == Stage::Kernel ? ir::print(*kernel, true) : cpu::listing(*kernel, record, kind);
  };
  for (const ir::Function* function : visitLaunchSites(call, options.mode, options.wrt, printKernel))
    if (options.stage == Stage::Host) text += ir::print(*function, true);
  return text;
}

}  // namespace unweave::tools
