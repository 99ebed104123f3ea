#include "cuda/print/Helpers.h"

#include <algorithm>

namespace unweave::cuda {
namespace {

using ir::Opcode;

struct Helper {
  std::string_view name;
  std::string_view definition;
};

/// Each stands after those that it needs.
constexpr Helper kHelpers[] = {
    {"zmul", R"(
// The product by which derivatives chain: zero wins, even against an infinity or a NaN.
template <class T>
__host__ __device__ T zmul(T a, T b) {
  return a == 0 || b == 0 ? T(0) : a * b;
}
)"},
    {"divide", R"(
// Defined for every divisor, since it may run ahead of the test that guards it in the source.
template <class T>
__host__ __device__ T divide(T a, T b) {
  if (T(-1) < T(1) && b == T(-1)) return T(0ull - a);
  return b == 0 ? T(-1) : a / b;
}
)"},
    {"modulo", R"(
// Defined for every divisor, since it may run ahead of the test that guards it in the source.
template <class T>
__host__ __device__ T modulo(T a, T b) {
  if (T(-1) < T(1) && b == T(-1)) return 0;
  return b == 0 ? a : a % b;
}
)"},
    {"shift_left", R"(
template <class T>
__host__ __device__ T shift_left(T a, unsigned long long count) {
  return count < 8 * sizeof(T) ? a << count : 0;
}
)"},
    {"shift_right", R"(
template <class T>
__host__ __device__ T shift_right(T a, unsigned long long count) {
  return count < 8 * sizeof(T) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1;
}
)"},
    {"saturate_cast", R"(
// Rounds toward zero, and takes a NaN to zero.
template <class Integer, class Float>
__host__ __device__ Integer saturate_cast(Float x) {
  const Integer most = Integer(~0ull >> (64 - 8 * sizeof(Integer) + (Integer(-1) < Integer(1)))), least = ~most;
  return x != x ? 0 : x >= Float(most) ? most : x <= Float(least) ? least : Integer(x);
}
)"},
    {"cast_bits", R"(
template <class To, class From>
__host__ __device__ To cast_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
)"},
    {"pop_count", R"(
template <class T>
T pop_count(T bits) {
  return bits == 0 ? 0 : (bits & 1) + pop_count<T>(bits >> 1);
}
)"},
    {"leading_zeros", R"(
template <class T>
T leading_zeros(T bits) {
  return bits == 0 ? 8 * sizeof(T) : leading_zeros<T>(bits >> 1) - 1;
}
)"},
    {"bit_reverse", R"(
template <class T>
T bit_reverse(T bits) {
  return bits == 0 ? 0 : bits << (8 * sizeof(T) - 1) | bit_reverse<T>(bits >> 1) >> 1;
}
)"},
    {"multiply_high", R"(
template <class T>
T multiply_high(T a, T b) {
  return T((unsigned __int128)a * (unsigned __int128)b >> 8 * sizeof(T));
}
)"},
    {"digamma", R"(
// The derivative of lgamma: reflected to the positive side, stepped up to 20, and then its asymptotic series.
inline __device__ double digamma(double x) {
  if (x == 0) return -1 / x;
  if (x < 0 && x == floor(x)) return nan("");
  double sum = x < 0 ? -3.14159265358979323846 * cospi(x) / sinpi(x) : 0;
  for (x = x < 0 ? 1 - x : x; x < 20; x += 1) sum -= 1 / x;
  const double r = 1 / (x * x);
  return sum + log(x) - 0.5 / x - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r * (1. / 240 - r / 132))));
}
)"},
    {"load_unaligned", R"(
template <class T>
__host__ __device__ T load_unaligned(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}
)"},
    {"store_unaligned", R"(
template <class T>
__host__ __device__ void store_unaligned(void* to, T value) {
  memcpy(to, &value, sizeof value);
}
)"},
    {"add_to", R"(
// `exclusive` promises that no other thread touches the address.
template <class T>
__device__ void add_to(T* address, T value, bool exclusive) {
  if (exclusive) {
    *address += value;
  } else {
    atomicAdd(address, value);
  }
}
)"},
    {"swap_in", R"(
// Returns what the address held. `exclusive` promises that no other thread touches it.
template <class T>
__device__ T swap_in(T* address, T value, bool exclusive) {
  if (exclusive) {
    const T old = *address;
    *address = value;
    return old;
  } else if (sizeof(T) == 8) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = atomicExch(reinterpret_cast<unsigned long long*>(address), bits);
    memcpy(&value, &bits, sizeof value);
  } else {
    unsigned bits;
    memcpy(&bits, &value, sizeof bits);
    bits = atomicExch(reinterpret_cast<unsigned*>(address), bits);
    memcpy(&value, &bits, sizeof bits);
  }
  return value;
}
)"},
    // Those that only launchers call.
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
  kernel<<<dim3(grid.x, grid.y, grid.z), dim3(block.x, block.y, block.z), shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}
)"},
};

/// Each stands between spaces. Keywords are listed only if a name that we made up, or one of the user's, can become
/// one.
constexpr std::string_view kReserved =
    " this new delete class template operator int long short char float double bool void signed unsigned const auto if"
    " else for while do return break default switch case true false nullptr and or not xor std size_t dim3 Digit"
    " threadIdx blockIdx blockDim gridDim warpSize min max printf fprintf stderr assert memcpy memmove memset error ";

/// Besides the library.
constexpr Opcode kCalls[] = {Opcode::Fma,   Opcode::FAbs, Opcode::FMin, Opcode::FMax,  Opcode::CopySign, Opcode::Sqrt,
                             Opcode::Floor, Opcode::Ceil, Opcode::Rint, Opcode::Round, Opcode::FTrunc};
constexpr Opcode kHaveIntrinsics[] = {Opcode::Exp, Opcode::Exp10, Opcode::Log, Opcode::Log2, Opcode::Log10,
                                      Opcode::Sin, Opcode::Cos,   Opcode::Tan, Opcode::Pow};

const Helper* helperNamed(std::string_view name) {
  const Helper* found = std::ranges::find(kHelpers, name, &Helper::name);
  return found != std::end(kHelpers) ? found : nullptr;
}

bool isCall(Opcode opcode) {
  return (ir::infoOf(opcode).traits & ir::trait::Library) || std::ranges::count(kCalls, opcode);
}

bool isMathFunction(std::string_view name) {
  std::optional<Opcode> opcode = ir::opcodeNamed(name);
  return opcode && (isCall(*opcode) || *opcode == Opcode::Trunc);
}

}  // namespace

std::string mathFunction(const ir::Op& op, bool isOnDevice) {
  if (!isCall(op.opcode())) return "";
  std::string name(op.is(Opcode::FTrunc) ? "trunc" : op.info().mnemonic);
  if (op.result()->type() == ir::Type::F64) return name;
  bool isFast = isOnDevice && op.hasFlag(ir::flag::Approximate) && std::ranges::count(kHaveIntrinsics, op.opcode());
  return (isFast ? "__" : "") + name + "f";
}

bool isReserved(std::string_view name) {
  return kReserved.find(" " + std::string(name) + " ") != std::string_view::npos || isMathFunction(name) ||
         (name.ends_with('f') && isMathFunction(name.substr(0, name.size() - 1))) || helperNamed(name) != nullptr;
}

std::string Helpers::use(std::string_view name) {
  const Helper* helper = helperNamed(name);
  if (!helper) ir::internalError("there is no helper '" + std::string(name) + "'");
  used_.insert(helper->name);
  return std::string(name);
}

std::string Helpers::definitions() const {
  std::string text;
  for (const Helper& helper : kHelpers)
    if (used_.contains(helper.name)) text += helper.definition;
  return text;
}

}  // namespace unweave::cuda
