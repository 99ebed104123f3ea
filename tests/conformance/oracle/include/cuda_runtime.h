// The part of CUDA that the cases use, for a plain C++17 compiler.
#pragma once
#include <math.h>
#include <cassert>
#include <type_traits>
#include <utility>
#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ thread_local

// Barriers. The line number tells one barrier from another.
inline void __syncthreads(int line = __builtin_LINE()) { oracle::wait(oracle::AtBlock, 0, 0, line); }
inline int __syncthreads_count(int p, int line = __builtin_LINE()) {
  oracle::wait(oracle::AtBlock, p != 0, 0, line);
  return oracle::self->count;
}
inline int __syncthreads_or(int p, int line = __builtin_LINE()) { return __syncthreads_count(p, line) != 0; }
inline int __syncthreads_and(int p, int line = __builtin_LINE()) { return !__syncthreads_count(!p, line); }
inline void __syncwarp(unsigned mask = ~0u) { oracle::wait(oracle::AtWarp, 0, mask); }
inline void __trap() { oracle::fail("trap"); }
inline void __threadfence() {}
inline void __threadfence_block() {}

// Warp collectives. Reading a lane that did not take part gives poison.
namespace oracle {
template <class To, class From> To bits(From from) {
  To to{};
  memcpy(&to, &from, std::min(sizeof to, sizeof from));
  return to;
}
template <class T> T shuffle(unsigned mask, T v, int source) {
  static_assert(sizeof(T) <= 8);
  wait(AtWarp, bits<uint64_t>(v), mask);
  return bits<T>(self->received[source]);
}
}  // namespace oracle
template <class T> T __shfl_sync(unsigned mask, T v, int source, int width = 32) {
  return oracle::shuffle(mask, v, (oracle::self->lane & -width) + (source & (width - 1)));
}
template <class T> T __shfl_up_sync(unsigned mask, T v, int delta, int width = 32) {
  int lane = oracle::self->lane;
  return oracle::shuffle(mask, v, lane % width >= delta ? lane - delta : lane);
}
template <class T> T __shfl_down_sync(unsigned mask, T v, int delta, int width = 32) {
  int lane = oracle::self->lane;
  return oracle::shuffle(mask, v, lane % width + delta < width ? lane + delta : lane);
}
template <class T> T __shfl_xor_sync(unsigned mask, T v, int flip, int width = 32) {
  int lane = oracle::self->lane;
  return oracle::shuffle(mask, v, (lane ^ flip) / width <= lane / width ? lane ^ flip : lane);
}
inline unsigned __ballot_sync(unsigned mask, int p) {
  oracle::wait(oracle::AtWarp, p != 0, mask);
  unsigned votes = 0;
  for (int l = 0; l < 32; ++l) votes |= unsigned(oracle::self->received[l] == 1) << l;
  return votes;
}
inline int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }
inline int __all_sync(unsigned mask, int p) { return __ballot_sync(mask, !p) == 0; }
inline int __reduce_max_sync(unsigned mask, int v) {
  oracle::wait(oracle::AtWarp, unsigned(v), mask);
  for (int l = 0; l < 32; ++l)
    if (oracle::self->present >> l & 1) v = std::max(v, int(oracle::self->received[l]));
  return v;
}
inline unsigned __activemask() { return 1u << oracle::self->lane; }  // lanes never run in step here

// Fibers are not preempted, so atomics are plain updates.
#define ORACLE_ATOMIC(name, updated) \
  template <class T> T name(T* p, std::common_type_t<T> v) { T old = *p; *p = updated; return old; }
ORACLE_ATOMIC(atomicAdd, old + v)
ORACLE_ATOMIC(atomicSub, old - v)
ORACLE_ATOMIC(atomicExch, v)
ORACLE_ATOMIC(atomicMin, std::min(old, v))
ORACLE_ATOMIC(atomicMax, std::max(old, v))
ORACLE_ATOMIC(atomicAnd, old & v)
ORACLE_ATOMIC(atomicOr, old | v)
ORACLE_ATOMIC(atomicXor, old ^ v)
ORACLE_ATOMIC(atomicInc, old >= v ? 0 : old + 1)
ORACLE_ATOMIC(atomicDec, old == 0 || old > v ? v : old - 1)
template <class T> T atomicCAS(T* p, std::common_type_t<T> expected, std::common_type_t<T> v) {
  return *p == expected ? atomicExch(p, v) : *p;
}

// Maths that libm lacks. Macros where some libm declares the same name.
template <class A, class B> std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B> std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }
template <class T> T __ldg(const T* p) { return *p; }
template <class T> T __ldcs(const T* p) { return *p; }
template <class T> void __stcs(T* p, T v) { *p = v; }
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __powf powf
#define __sincosf sincosf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define rsqrtf(...) (1.0f / sqrtf(__VA_ARGS__))
#define rsqrt(...) (1 / std::sqrt(__VA_ARGS__))
#define sinpif(...) float(sin(M_PI * (__VA_ARGS__)))
#define cospif(...) float(cos(M_PI * (__VA_ARGS__)))
#define __log10f log10f
#define sinpi(...) sin(M_PI * (__VA_ARGS__))
#define cospi(...) cos(M_PI * (__VA_ARGS__))
inline double rcbrt(double x) { return 1 / cbrt(x); }
inline double normcdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }
inline float rcbrtf(float x) { return 1 / cbrtf(x); }
inline float normcdff(float x) { return 0.5f * erfcf(-x * float(M_SQRT1_2)); }
inline float norm3df(float x, float y, float z) { return sqrtf(x * x + y * y + z * z); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline int __float2int_rz(float x) { return x != x ? 0 : int(std::clamp<double>(x, INT32_MIN, INT32_MAX)); }
inline int __float2int_rn(float x) { return __float2int_rz(nearbyintf(x)); }
inline unsigned __float2uint_rz(float x) { return x != x ? 0 : unsigned(std::clamp<double>(x, 0, UINT32_MAX)); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline int __float_as_int(float x) { return oracle::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return oracle::bits<unsigned>(x); }
inline float __int_as_float(int x) { return oracle::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return oracle::bits<float>(x); }
inline long long __double_as_longlong(double x) { return oracle::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return oracle::bits<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) { return oracle::bits<double>(uint64_t(high) << 32 | unsigned(low)); }
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned picks) {
  unsigned picked = 0;
  for (int byte = 0; byte < 4; ++byte) picked |= ((uint64_t(y) << 32 | x) >> 8 * (picks >> 4 * byte & 7) & 0xff) << 8 * byte;
  return picked;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed |= (x >> bit & 1) << (63 - bit);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

// Runtime API. Everything is synchronous, and misuse ends the program.
enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInvalidConfiguration = 9,
                   cudaErrorStreamCaptureUnsupported = 900 };
enum cudaDeviceAttr { cudaDevAttrMaxThreadsPerBlock = 1, cudaDevAttrMultiProcessorCount = 16 };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost,
                      cudaMemcpyDeviceToDevice, cudaMemcpyDefault };
using cudaStream_t = struct CUstream_st*;
namespace oracle {
inline long allocations_left = getenv("ORACLE_ALLOCATIONS") ? atol(getenv("ORACLE_ALLOCATIONS")) : -1;
inline int synchronizations = 0;
inline std::map<char*, size_t> symbols;
inline bool on_device(const void* p, size_t bytes) {
  for (auto* memory : {&allocations, &symbols})
    for (auto [base, size] : *memory)
      if (base <= (const char*)p && (const char*)p + bytes <= base + size) return true;
  return false;
}
inline bool overruns(const void* p, size_t bytes) { return on_device(p, 1) && !on_device(p, bytes); }
template <class... P, size_t... I> void apply(void (*kernel)(P...), void** args, std::index_sequence<I...>) {
  kernel(*(P*)args[I]...);
}
}  // namespace oracle
template <class T> cudaError_t cudaMalloc(T** p, size_t bytes) { return *p = (T*)oracle::allocate(bytes), cudaSuccess; }
inline cudaError_t cudaFree(void* p) {
  if (!p) return cudaSuccess;
  auto found = oracle::allocations.find((char*)p);
  if (found == oracle::allocations.end()) oracle::fail("cudaFree of a pointer that is not allocated");
  memset(p, oracle::kPoison, found->second);  // never reused, so stale reads see poison
  oracle::allocations.erase(found);
  return cudaSuccess;
}
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (oracle::overruns(to, bytes) || oracle::overruns(from, bytes)) oracle::fail("out-of-bounds cudaMemcpy");
  if (kind != cudaMemcpyDefault &&
      (oracle::on_device(to, bytes) != bool(kind & 1) || oracle::on_device(from, bytes) != bool(kind & 2)))
    oracle::fail("cudaMemcpy with the wrong direction or size");
  if (std::abs((const char*)to - (const char*)from) < ptrdiff_t(bytes)) oracle::fail("cudaMemcpy between ranges that overlap");
  return memcpy(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemset(void* p, int byte, size_t bytes) {
  if (!oracle::on_device(p, bytes)) oracle::fail("out-of-bounds cudaMemset");
  return memset(p, byte, bytes), cudaSuccess;
}
// ORACLE_ALLOCATIONS is how many of these succeed.
template <class T> cudaError_t cudaMallocAsync(T** p, size_t bytes, cudaStream_t) {
  return oracle::allocations_left-- == 0 ? cudaErrorMemoryAllocation : cudaMalloc(p, bytes);
}
template <class T> cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return oracle::symbols[(char*)&symbol] = sizeof symbol, *address = (void*)&symbol, cudaSuccess;
}
template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int bytes) {
  if (size_t(bytes) > oracle::kMaxShared) return cudaErrorInvalidValue;
  return oracle::allowed_shared = bytes, cudaSuccess;
}
inline cudaError_t cudaFreeAsync(void* p, cudaStream_t) { return cudaFree(p); }
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t = 0) {
  return cudaMemcpy(to, from, bytes, kind);
}
inline cudaError_t cudaMemsetAsync(void* p, int byte, size_t bytes, cudaStream_t = 0) { return cudaMemset(p, byte, bytes); }
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return *free = *total = 1 << 30, cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  return *value = attribute == cudaDevAttrMultiProcessorCount ? 3 : 1024, cudaSuccess;
}
inline cudaError_t cudaStreamCreate(cudaStream_t* s) { return *s = nullptr, cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return ++oracle::synchronizations, cudaSuccess; }
// With ORACLE_CAPTURING, every stream claims to be captured in a graph.
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = cudaStreamCaptureStatus(getenv("ORACLE_CAPTURING") != nullptr), cudaSuccess;
}
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
// The customary (void*) cast of the kernel is removed by syntax.py, which keeps its type known.
template <class... P>
cudaError_t cudaLaunchCooperativeKernel(void (*kernel)(P...), dim3 grid, dim3 block, void** args,
                                        size_t dynamic_bytes = 0, cudaStream_t = 0) {
  oracle::run_grid(grid, block, dynamic_bytes, true, [&] { oracle::apply(kernel, args, std::index_sequence_for<P...>()); });
  return cudaSuccess;
}
