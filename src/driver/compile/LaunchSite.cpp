#include "driver/compile/LaunchSite.h"

#include "analysis/launch/Overruns.h"
#include "analysis/launch/Races.h"
#include "driver/compile/Memoize.h"
#include "ir/Clone.h"
#include "ir/Pass.h"
#include "ir/Text.h"

namespace unweave::driver {

const Executables& KernelCache::of(const ir::Function& kernel) const {
  // Messages name buffers by the launch's record, so the names of the parameters make no difference.
  FunctionPtr anonymous = ir::clone(kernel);
  for (ir::Value* parameter : anonymous->body().arguments()) parameter->name.clear();
  return byText_->get(ir::print(*anonymous, true), [] { return Executables(); });
}

bool LaunchFaults::refuseOverrun(const runtime::LaunchRecord& launch) const {
  return overruns_.get(slice_, launch, [&] {
    analysis::Evaluator evaluator(slice_, launch);
    analysis::Overruns overruns = findOverruns(evaluator, suspects_);
    if (overruns.certain) throw ir::Error(ir::ErrorKind::Launch, *overruns.certain);
    suspects_ = std::move(overruns.areSuspect);
    return std::ranges::count(suspects_, true) == 0;
  });
}

void LaunchFaults::refuseRace(const runtime::LaunchRecord& launch) const {
  races_.get(slice_, launch, [&] {
    analysis::Evaluator evaluator(slice_, launch);
    if (auto race = findRace(evaluator)) throw ir::Error(ir::ErrorKind::Launch, *race);
    return true;
  });
}

LaunchSite::LaunchSite(const ir::Op& launch, const analysis::PointsTo& pointsTo, KernelCache kernels)
    : outlined_(transform::outline(launch, pointsTo)),
      hasProducts_(!ir::collect(launch.region(), ir::Opcode::ZeroWinsMul).empty()),
      kernels_(std::move(kernels)) {
  ir::pass::inspect("outline", outlined());
  for (unsigned i = 0; i < arguments().size(); ++i)
    if (arguments()[i]->definedBy(ir::Opcode::Specialize)) flags_.push_back(i);
  for (const ir::Op* outer = launch.parentOp(); outer; outer = outer->parentOp())
    isInHostLoop_ |= outer->is(ir::Opcode::Loop);
}

transform::KernelVariant LaunchSite::variantFor(const runtime::LaunchRecord& record, Products products) const {
  transform::KernelVariant variant{.block = record.block,
                                   .isSpeculative = products == Products::Speculative && hasProducts_};
  for (unsigned index : flags_) variant.flags[index] = record.arguments[index].bits != 0;
  return variant;
}

FunctionPtr LaunchSite::kernelFor(const runtime::LaunchRecord& record, Backend backend, Products products) const {
  return memoize("kernel", finishKernel, *outlined_.function, variantFor(record, products), backend);
}

const LaunchFaults& LaunchSite::faults() const {
  std::call_once(hasFaults_, [&] { faults_.emplace(outlined()); });
  return *faults_;
}

void LaunchSite::launch(const runtime::LaunchRecord& record, Backend backend, Products products) const {
  // The other backends check as they run.
  if (backend == Backend::Cuda) faults().refuseOverrun(record);
  auto compile = [&] { return makeExecutable(kernelFor(record, backend, products), backend); };
  if (!executables_) executables_ = &kernels_.of(outlined());
  executables_.load()->get({variantFor(record, products), backend}, compile)->launch(record);
}

Launcher launcherFor(Backend backend) {
  auto launching = [](Backend backend, Products products) -> Launcher {
    return [=](const LaunchSite& site, const runtime::LaunchRecord& record) { site.launch(record, backend, products); };
  };
  static const Launcher speculative = launching(Backend::Cpu, Products::Speculative);
  Launcher launcher = launching(backend, Products::ZeroWins);
  if (backend == Backend::Cpu) launcher.speculative = &speculative;
  return launcher;
}

}  // namespace unweave::driver
