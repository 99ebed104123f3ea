#include "driver/execute/DryRun.h"

namespace unweave::driver {
namespace {

/// Another device, but for writing nothing.
class DryDevice : public runtime::Device {
 public:
  explicit DryDevice(const Device& real) : real_(real) {}

  const std::string& name() const override { return real_.name(); }
  std::shared_ptr<std::byte> allocate(size_t bytes) const override { return real_.allocate(bytes); }
  void read(void* toHost, const std::byte* from, size_t bytes) const override { real_.read(toHost, from, bytes); }
  size_t freeMemory() const override { return real_.freeMemory(); }
  std::optional<int> attribute(int which) const override { return real_.attribute(which); }

  void fill(std::byte* /*data*/, uint8_t /*value*/, size_t /*bytes*/) const override {}
  void copy(std::byte* /*to*/, const std::byte* /*from*/, size_t /*bytes*/) const override {}
  void write(std::byte* /*to*/, const void* /*fromHost*/, size_t /*bytes*/) const override {}
  void follow(const Device& /*other*/) const override {}

 private:
  const Device& real_;
};

/// Ends a dry run.
struct Stop : std::exception {};

/// One that is not even read, since the buffers of a derivative that needs none of them may be absent.
class BlindDevice final : public DryDevice {
 public:
  using DryDevice::DryDevice;

  void read(void* /*toHost*/, const std::byte* /*from*/, size_t /*bytes*/) const override { throw Stop(); }
};

/// Returns whether it got to the end. Errors are left for the real run to report.
bool runDry(const HostProgram& program, std::span<const runtime::Argument> arguments, const DryDevice& device,
            Launcher launcher) {
  launcher.isSilent = true;
  try {
    program.run(arguments, device, launcher);
    return true;
  } catch (const Stop&) {
    return false;
  } catch (const ir::Error& error) {
    if (error.kind() != ir::ErrorKind::Launch) throw;
    return false;
  }
}

}  // namespace

bool passesDryRun(const HostProgram& program, std::span<const runtime::Argument> arguments,
                  const runtime::Device& device, bool allowsBoundsChecks) {
  return runDry(program, arguments, DryDevice(device),
                [&](const LaunchSite& site, const runtime::LaunchRecord& record) {
                  if (!allowsBoundsChecks && !site.faults().refuseOverrun(record) && device.isHost()) throw Stop();
                });
}

bool runsWithoutBuffers(const HostProgram& program, std::span<const runtime::Argument> arguments,
                        const runtime::Device& device) {
  return runDry(program, arguments, BlindDevice(device), {});
}

Launcher refuseRaces(const HostProgram& program, std::span<const runtime::Argument> arguments,
                     const runtime::Device& device, const Launcher& launcher) {
  // `check` has more to say of a race.
  if (launcher.observer) return launcher;
  std::exception_ptr race;
  auto examine = [&](const LaunchSite& site, const runtime::LaunchRecord& record) {
    try {
      site.faults().refuseRace(record);
    } catch (const ir::Error&) {
      race = std::current_exception();
      throw;
    }
  };
  if (runDry(program, arguments, BlindDevice(device), examine)) return launcher;
  if (race) std::rethrow_exception(race);
  return [launcher](const LaunchSite& site, const runtime::LaunchRecord& record) {
    site.faults().refuseRace(record);
    launcher(site, record);
  };
}

}  // namespace unweave::driver
