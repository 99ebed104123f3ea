#include "runtime/Device.h"

#include "runtime/Memory.h"

namespace unweave::runtime {
namespace {

class Host final : public Device {
 public:
  const std::string& name() const override { return name_; }

  std::shared_ptr<std::byte> allocate(size_t bytes) const override {
    Allocation memory = runtime::allocate(bytes);
    return {memory.release(), memory.get_deleter()};
  }

  void fill(std::byte* data, uint8_t value, size_t bytes) const override { fillMemory(data, value, bytes); }
  void copy(std::byte* to, const std::byte* from, size_t bytes) const override { copyMemory(to, from, bytes); }

  void write(std::byte* to, const void* fromHost, size_t bytes) const override {
    copyMemory(to, static_cast<const std::byte*>(fromHost), bytes);
  }

  void read(void* toHost, const std::byte* from, size_t bytes) const override {
    copyMemory(static_cast<std::byte*>(toHost), from, bytes);
  }

  void follow(const Device& /*other*/) const override {}

 private:
  std::string name_;
};

}  // namespace

const DevicePtr& host() {
  static const DevicePtr device = std::make_shared<Host>();
  return device;
}

}  // namespace unweave::runtime
