#include "cuda/print/DeviceHelpers.h"

#include <algorithm>

#include "cuda/launchers/HostHelpers.h"

namespace unweave::cuda {
namespace {

using ir::Opcode;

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
  for (std::span<const Helper> table : {std::span<const Helper>(kHelpers), hostHelpers()})
    if (auto found = std::ranges::find(table, name, &Helper::name); found != table.end()) return &*found;
  return nullptr;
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
  for (std::span<const Helper> table : {std::span<const Helper>(kHelpers), hostHelpers()})
    for (const Helper& helper : table)
      if (used_.contains(helper.name)) text += helper.definition;
  return text;
}

}  // namespace unweave::cuda
