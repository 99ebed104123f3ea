#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "analysis/launch/IndexSlice.h"
#include "driver/compile/Cache.h"
#include "driver/compile/Pipeline.h"

namespace unweave::driver {

using Executables = Cache<std::pair<transform::KernelVariant, Backend>, std::unique_ptr<runtime::Executable>>;

/// Lets the sites whose kernels are the same share what is compiled for them. Its copies are one cache.
class KernelCache {
 public:
  const Executables& of(const ir::Function& kernel) const;

 private:
  std::shared_ptr<Cache<std::string, Executables>> byText_ = std::make_shared<Cache<std::string, Executables>>();
};

/// What is wrong with the launches of one kernel whatever their data. Each set of sizes is examined once. Threads may
/// share it, and the kernel must outlive it.
class LaunchFaults {
 public:
  explicit LaunchFaults(const ir::Function& kernel) : slice_(kernel) {}

  /// Throws a launch error if an access is sure to leave its array. Returns whether all are sure to stay inside.
  bool refuseOverrun(const runtime::LaunchRecord& launch) const;
  /// Throws a launch error if two threads are sure to race.
  void refuseRace(const runtime::LaunchRecord& launch) const;

 private:
  analysis::IndexSlice slice_;
  analysis::PerLaunch<bool> overruns_, races_;
  /// The accesses that a search has left undecided, and would take as long over again.
  mutable std::vector<bool> suspects_;
};

/// A speculative kernel takes zero-wins products for plain ones, and throws runtime::MetNan where that may matter.
enum class Products : uint8_t { ZeroWins, Speculative };

/// One launch in a host function, with the kernels that have been compiled for it.
class LaunchSite {
 public:
  LaunchSite(const ir::Op& launch, const analysis::PointsTo& pointsTo, KernelCache kernels = {});

  const std::string& name() const { return outlined_.function->name; }
  const ir::Values& arguments() const { return outlined_.arguments; }
  bool isInHostLoop() const { return isInHostLoop_; }

  /// The kernel as it stands in the host function.
  const ir::Function& outlined() const { return *outlined_.function; }
  /// The kernel that a backend would be given for this launch.
  FunctionPtr kernelFor(const runtime::LaunchRecord& record, Backend backend,
                        Products products = Products::ZeroWins) const;
  /// Compiles that kernel if it is new, and runs it.
  void launch(const runtime::LaunchRecord& record, Backend backend, Products products) const;
  /// What that kernel is specialised on.
  transform::KernelVariant variantFor(const runtime::LaunchRecord& record,
                                      Products products = Products::ZeroWins) const;
  const LaunchFaults& faults() const;

 private:
  transform::OutlinedKernel outlined_;
  std::vector<unsigned> flags_;  ///< The parameters that `specialize` defines.
  bool isInHostLoop_ = false;
  bool hasProducts_;
  KernelCache kernels_;
  mutable std::atomic<const Executables*> executables_ = nullptr;  ///< From the first launch on.
  mutable std::once_flag hasFaults_;
  mutable std::optional<LaunchFaults> faults_;
};

/// Is told what a host program does to memory.
class HostObserver {
 public:
  virtual ~HostObserver() = default;

  virtual void allocates(const ir::Op& op, const runtime::Buffer& buffer, std::shared_ptr<std::byte> memory) = 0;
  /// Before a free, a copy, a fill, a load or a store, which is skipped if this is false.
  virtual bool permits(const ir::Op& op, std::span<const runtime::Argument> operands) = 0;
};

/// What a host program does when it reaches a launch.
struct Launcher : std::function<void(const LaunchSite&, const runtime::LaunchRecord&)> {
  using function::function;

  HostObserver* observer = nullptr;
  /// If there is one, a run whose results can be discarded should try it first.
  const Launcher* speculative = nullptr;
  /// Whether the host's own printing is left out.
  bool isSilent = false;
};

Launcher launcherFor(Backend backend);

}  // namespace unweave::driver
