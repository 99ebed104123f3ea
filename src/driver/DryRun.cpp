#include "driver/DryRun.h"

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

}  // namespace

bool passesDryRun(const HostProgram& program, std::span<const runtime::Argument> arguments,
                  const runtime::Device& device) {
  try {
    program.run(arguments, DryDevice(device), [](const LaunchSite&, const runtime::LaunchRecord&) {});
    return true;
  } catch (const ir::Error& error) {
    if (error.kind() != ir::ErrorKind::Launch) throw;
    return false;
  }
}

}  // namespace unweave::driver
