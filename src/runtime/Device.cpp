#include "runtime/Device.h"

#include "runtime/AvailableMemory.h"
#include "runtime/MemoryPool.h"

namespace unweave::runtime {
namespace {

/// By the numbers of cudaDeviceAttr. They are those of compute capability 8.0.
constexpr std::pair<int, int> Attributes[] = {
    {1, 1024},        // MaxThreadsPerBlock
    {2, 1024},        // MaxBlockDimX
    {3, 1024},        // MaxBlockDimY
    {4, 64},          // MaxBlockDimZ
    {5, INT32_MAX},   // MaxGridDimX
    {6, 65'535},      // MaxGridDimY
    {7, 65'535},      // MaxGridDimZ
    {8, 48 << 10},    // MaxSharedMemoryPerBlock
    {9, 64 << 10},    // TotalConstantMemory
    {10, 32},         // WarpSize
    {11, INT32_MAX},  // MaxPitch
    {12, 65'536},     // MaxRegistersPerBlock
    {13, 1'000'000},  // ClockRate
    {16, 8},          // MultiProcessorCount
    {18, 0},          // Integrated
    {19, 1},          // CanMapHostMemory
    {20, 0},          // ComputeMode
    {31, 0},          // ConcurrentKernels
    {33, 0},          // PciBusId
    {34, 0},          // PciDeviceId
    {36, 1'000'000},  // MemoryClockRate
    {37, 256},        // GlobalMemoryBusWidth
    {38, 4 << 20},    // L2CacheSize
    {39, 2048},       // MaxThreadsPerMultiProcessor
    {40, 0},          // AsyncEngineCount
    {41, 1},          // UnifiedAddressing
    {75, 8},          // ComputeCapabilityMajor
    {76, 0},          // ComputeCapabilityMinor
    {81, 164 << 10},  // MaxSharedMemoryPerMultiprocessor
    {82, 65'536},     // MaxRegistersPerMultiprocessor
    {83, 1},          // ManagedMemory
    {95, 1},          // CooperativeLaunch
    {97, 163 << 10},  // MaxSharedMemoryPerBlockOptin
    {106, 32},        // MaxBlocksPerMultiprocessor
};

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

  size_t freeMemory() const override { return availableMemory() + pooledBytes(); }

  std::optional<int> attribute(int which) const override {
    for (auto [number, value] : Attributes)
      if (number == which) return value;
    return std::nullopt;
  }

 private:
  std::string name_;
};

}  // namespace

const DevicePtr& host() {
  static const DevicePtr device = std::make_shared<Host>();
  return device;
}

}  // namespace unweave::runtime
