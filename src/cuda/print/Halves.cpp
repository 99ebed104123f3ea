#include "cuda/print/Halves.h"

#include <fmt/core.h>

namespace unweave::cuda {
namespace {

struct Format {
  std::string_view type, name, header;
  std::string_view widen;  ///< Sets the float x from the half a.
  std::string_view round;  ///< The other way.
};

constexpr Format kFormats[] = {
    {"__nv_bfloat16", "bfloat16", "cuda_bf16.h", "x = __uint_as_float((unsigned)a.bits << 16)",
     "a.bits = x != x ? 0x7fff : (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16"},
    {"__half", "half", "cuda_fp16.h", R"(asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(a.bits)))",
     R"(asm("cvt.rn.f16.f32 %0, %1;" : "=h"(a.bits) : "f"(x)))"},
};

constexpr std::string_view kDefinitions = R"(
struct {0} {{ unsigned short bits; }};
struct __align__(4) {0}2 {{
  {0}2() = default;
  __device__ {0}2({0} low, {0} high) : x(low), y(high) {{}}
  {0} x, y;
}};
inline __device__ float __{1}2float({0} a) {{ float x; {2}; return x; }}
inline __device__ {0} __float2{1}(float x) {{ {0} a; {3}; return a; }}
inline __device__ short __{1}_as_short({0} a) {{ return a.bits; }}
inline __device__ {0} __short_as_{1}(short bits) {{ return {{(unsigned short)bits}}; }}
inline __device__ {0} __ushort_as_{1}(unsigned short bits) {{ return {{bits}}; }}
inline __device__ {0} atomicAdd({0}* address, {0} a) {{
  for ({0} old = *address;;) {{
    const unsigned short sum = __float2{1}(__{1}2float(old) + __{1}2float(a)).bits;
    const unsigned short found = atomicCAS(&address->bits, old.bits, sum);
    if (found == old.bits) return old;
    old.bits = found;
  }}
}}
)";

bool isNamedIn(std::string_view code, const Format& format) {
  auto holds = [&](const std::string& word) { return code.find(word) != std::string_view::npos; };
  return holds(std::string(format.type)) || holds(fmt::format("__float2{}(", format.name)) ||
         holds(fmt::format("short_as_{}(", format.name));
}

}  // namespace

std::string includesForHalves(std::string_view code) {
  std::string text;
  for (const Format& format : kFormats)
    if (isNamedIn(code, format)) text += fmt::format("#include <{}>\n", format.header);
  return text;
}

std::string halvesForJit(std::string_view code) {
  std::string text;
  for (const Format& format : kFormats)
    if (isNamedIn(code, format))
      text += fmt::format(kDefinitions, format.type, format.name, format.widen, format.round);
  return text.empty() ? "" : fmt::format("#ifdef __CUDACC_RTC__{}#else\n{}#endif\n", text, includesForHalves(code));
}

}  // namespace unweave::cuda
