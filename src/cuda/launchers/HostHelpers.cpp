#include "cuda/launchers/HostHelpers.h"

namespace unweave::cuda {
namespace {

constexpr Helper kHostHelpers[] = {
    {"store_one", R"(
template <class T>
__global__ void store_one(T* address, T value) {
  *address = value;
}
)"},
    {"separable", R"(
// One part of an address: a stride, times a number whose range is `span` long.
struct Digit {
  double stride, span;
};

// Whether different digits always give addresses that lie `width` or more apart.
inline bool separable(double width, std::initializer_list<Digit> digits) {
  for (const Digit& digit : digits) {
    const double stride = fabs(digit.stride);
    double reach = width;
    for (const Digit& finer : digits) {
      if (&finer == &digit || finer.stride == 0 || fabs(finer.stride) > stride) continue;
      reach += fabs(finer.stride * finer.span);
    }
    if (digit.span != 0 && !(reach <= stride && stride < 9e15)) return false;
  }
  return true;
}
)"},
    {"are_distinct", R"(
// Whether each written buffer starts where no other buffer does. Null stands for no buffer.
inline bool are_distinct(std::initializer_list<const void*> written, std::initializer_list<const void*> read) {
  for (const void* buffer : written) {
    int count = 0;
    for (const void* other : written) count += other == buffer;
    for (const void* other : read) count += other == buffer;
    if (buffer && count > 1) return false;
  }
  return true;
}
)"},
    {"Scratch", R"(
// Allocates and frees in the order of a stream. What it still holds when it ends, it frees.
class Scratch {
 public:
  explicit Scratch(cudaStream_t stream) : stream_(stream) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    while (newest_) release(newest_->data);
  }

  template <class T>
  cudaError_t allocate(T** pointer, size_t bytes) {
    void* data = nullptr;
    if (cudaError_t error = bytes == 0 ? cudaSuccess : cudaMallocAsync(&data, bytes, stream_)) return error;
    return hold(*pointer = static_cast<T*>(data), false);
  }

  template <class T>
  cudaError_t allocate_on_host(T** pointer, size_t bytes) {
    *pointer = static_cast<T*>(malloc(bytes == 0 ? 1 : bytes));
    return *pointer ? hold(*pointer, true) : cudaErrorMemoryAllocation;
  }

  void release(const void* data) {
    const Held held = take(data);
    if (held.data) dispose(held);
  }

  // Leaves it to the caller to free.
  template <class T>
  void* keep(T* data) { return take(data).data; }

 private:
  struct Held {
    void* data;
    bool is_on_host;
    Held* older;
  };

  cudaError_t hold(void* data, bool is_on_host) {
    if (!data) return cudaSuccess;
    const Held held = {data, is_on_host, newest_};
    Held* entry = static_cast<Held*>(malloc(sizeof held));
    if (!entry) {
      dispose(held);
      return cudaErrorMemoryAllocation;
    }
    *entry = held;
    newest_ = entry;
    return cudaSuccess;
  }

  Held take(const void* data) {
    Held** link = &newest_;
    while (*link && (*link)->data != data) link = &(*link)->older;
    if (!*link) return Held();
    const Held held = **link;
    free(*link);
    *link = held.older;
    return held;
  }

  void dispose(const Held& held) const {
    if (held.is_on_host) {
      free(held.data);
    } else {
      cudaFreeAsync(held.data, stream_);
    }
  }

  cudaStream_t stream_;
  Held* newest_ = nullptr;
};
)"},
    {"fill_async", R"(
inline cudaError_t fill_async(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return bytes == 0 ? cudaSuccess : cudaMemsetAsync(to, byte, bytes, stream);
}
)"},
    {"copy_async", R"(
inline cudaError_t copy_async(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  return bytes == 0 ? cudaSuccess : cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}
)"},
    {"move_async", R"(
// As memmove. CUDA copies only between ranges that are apart.
inline cudaError_t move_async(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  const size_t target = size_t(to), source = size_t(from);
  if (bytes == 0 || target == source) return cudaSuccess;
  if ((target < source ? source - target : target - source) >= bytes)
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  void* aside = nullptr;
  if (cudaError_t error = cudaMallocAsync(&aside, bytes, stream)) return error;
  cudaError_t error = cudaMemcpyAsync(aside, from, bytes, cudaMemcpyDefault, stream);
  if (!error) error = cudaMemcpyAsync(to, aside, bytes, cudaMemcpyDefault, stream);
  const cudaError_t freed = cudaFreeAsync(aside, stream);
  return error ? error : freed;
}
)"},
    {"upload_async", R"(
// Copies from the host. A CUDA graph would read the bytes at each replay, when they are gone.
inline cudaError_t upload_async(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  cudaStreamCaptureStatus status;
  if (cudaError_t error = cudaStreamIsCapturing(stream, &status)) return error;
  if (status != cudaStreamCaptureStatusNone) return cudaErrorStreamCaptureUnsupported;
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}
)"},
    {"read_back", R"(
// Copies to the host, and waits for that.
inline cudaError_t read_back(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  if (cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)) return error;
  return cudaStreamSynchronize(stream);
}
)"},
    {"query_device", R"(
inline cudaError_t query_device(int* value, cudaDeviceAttr attribute) {
  int device = 0;
  if (cudaError_t error = cudaGetDevice(&device)) return error;
  return cudaDeviceGetAttribute(value, attribute, device);
}
)"},
    {"query_free_memory", R"(
template <class T>
cudaError_t query_free_memory(T* bytes) {
  size_t available = 0, total = 0;
  const cudaError_t error = cudaMemGetInfo(&available, &total);
  *bytes = available;
  return error;
}
)"},
    {"Extents", R"(
// The sizes of a grid or a block, before they are known to fit a dim3.
struct Extents {
  Extents(long long along_x, long long along_y = 1, long long along_z = 1) : x(along_x), y(along_y), z(along_z) {}
  Extents(dim3 sizes) : x(sizes.x), y(sizes.y), z(sizes.z) {}

  bool are_within(long long most_x, long long most_y, long long most_z) const {
    return x >= 0 && y >= 0 && z >= 0 && x <= most_x && y <= most_y && z <= most_z;
  }

  long long x, y, z;
};
)"},
    {"launch", R"(
// As <<<...>>>, but no size is ever truncated, and a grid of no blocks does nothing.
template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), Extents grid, Extents block, long long shared_bytes,
                   cudaStream_t stream, Arguments... arguments) {
  if (!grid.are_within(2147483647, 65535, 65535) || !block.are_within(1024, 1024, 64) ||
      block.x * block.y * block.z > 1024 || shared_bytes != int(shared_bytes) || shared_bytes < 0) {
    return cudaErrorInvalidConfiguration;
  }
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return cudaSuccess;
  if (shared_bytes > 49152) {
    if (cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes))
      return error;
  }
  kernel<<<dim3(grid.x, grid.y, grid.z), dim3(block.x, block.y, block.z), shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}
)"},
};

}  // namespace

std::span<const Helper> hostHelpers() { return kHostHelpers; }

}  // namespace unweave::cuda
