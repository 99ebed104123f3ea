// Kernels for test_number_formats.py, which has their references.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define THREAD int i = blockIdx.x * blockDim.x + threadIdx.x
using bf16 = __nv_bfloat16;

// Halves

template <class T>
__global__ void many_terms(const T* x, const T* w, T gain, T* y, int n) {
  THREAD;
  if (i < n) y[i] = x[i] * w[i % 2] * gain;
}

__global__ void through_shared(const bf16* w, const float* x, float* y, int steps) {
  __shared__ bf16 tile[3];
  if (threadIdx.x < 3) tile[threadIdx.x] = w[threadIdx.x];
  __syncthreads();
  for (int k = 0; k < steps; ++k) {
    int i = k * blockDim.x + threadIdx.x;
    y[i] = x[i] * __bfloat162float(tile[i % 3]);
  }
}

__global__ void pairs_in_place(half2* x, const half* a, const float* b) {
  THREAD;
  half2 v = __hfma2(x[i], __half2half2(__float2half_rz(b[i])), __shfl_xor_sync(~0u, x[i], 1));
  half local[4];
  for (int k = 0; k < 4; ++k) local[(k + i) % 4] = a[k];
  const half* chosen = i % 2 ? local : a;
  x[i] = __halves2half2(v.x > v.y ? v.x : v.y, v.y * chosen[i % 3]);
}

__global__ void scatter(const half* x, half* sums) {
  THREAD;
  atomicAdd(sums + i % 16, x[i] * x[i]);
}

// Packets

template <class T>
struct alignas(16) Packet {
  static constexpr int size = 16 / sizeof(T);
  static __device__ Packet load(const T* from) {
    int4 bits = __ldcs(reinterpret_cast<const int4*>(from));
    Packet packet;
    memcpy(packet.items, &bits, 16);
    return packet;
  }
  __device__ void store(T* to) const {
    int4 bits;
    memcpy(&bits, items, 16);
    __stcs(reinterpret_cast<int4*>(to), bits);
  }
  T items[size];
};

template <class T>
__global__ void packets(const T* x, T* y) {
  extern __shared__ char staged[];
  int size = Packet<T>::size, i = threadIdx.x;
  Packet<T>::load(x + size * i).store((T*)staged + size * i);
  __syncthreads();
  Packet<T> packet = Packet<T>::load((T*)staged + size * (blockDim.x - 1 - i));
  for (int k = 0; k < size; ++k) packet.items[k] = sin((double)packet.items[k]);
  packet.store(y + size * i);
}

__global__ void halves_in_float4(const half* x, half* y, int n) {
  __shared__ __align__(16) half tile[64];
  int i = threadIdx.x;
  if (i < 8) ((float4*)tile)[i] = i < n ? ((const float4*)x)[i] : make_float4(0, 0, 0, 0);
  __syncthreads();
  y[i] = tile[i] * tile[63 - i] + tile[i];
}

__global__ void packed_words(const float* x, const half* h, float* y, int steps) {
  THREAD;
  union {
    float pair[2];
    unsigned long long word;
  } both = {{x[i], x[i] * x[i]}};
  unsigned halves = ((const unsigned*)h)[i];
  for (int k = 0; k < steps; ++k) {
    both.word = __shfl_xor_sync(~0u, both.word << 32 | both.word >> 32, 1);
    if (i % 2) halves = __byte_perm(halves, 0, 0x1032) ^ 0x8000;
  }
  y[2 * i] = both.pair[0] * __half2float(__ushort_as_half(halves & 0xffff));
  y[2 * i + 1] = both.pair[1] * __half2float(__ushort_as_half(halves >> 16));
}

__global__ void double_in_two_words(const double* x, double* y) {
  THREAD;
  int high = __shfl_xor_sync(~0u, __double2hiint(x[i]), 1), low = __shfl_xor_sync(~0u, __double2loint(x[i]), 1);
  y[i] = x[i] * __hiloint2double(high, low);
}

// Signs, selects and roundings

__global__ void signs_in_memory(float* x, const float* other) {
  THREAD;
  int a = ((int*)x)[3 * i], b = __float_as_int(other[i]), mask = -(i & 1);
  ((int*)x)[3 * i] = b ^ ((a ^ b) & mask);
  ((int*)x)[3 * i + 1] ^= 0x80000000;
  int c = ((int*)x)[3 * i + 2];
  ((int*)x)[3 * i + 2] = c & ~(c >> 31);
}

__device__ unsigned to_nearest(float x) {
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

__global__ void shifted_bfloats(const bf16* x, const unsigned* noise, bf16* y) {
  THREAD;
  unsigned word = ((const unsigned*)x)[i];
  float a = __uint_as_float(word << 16), b = __uint_as_float(word & 0xffff0000);
  ((unsigned*)y)[2 * i] = to_nearest(a * b) | (__float_as_uint(a + b) & 0xffff0000);
  ((unsigned short*)y)[4 * i + 2] = (__float_as_uint(a * a) + (noise[i] & 0xffff)) >> 16;
  unsigned bits = __float_as_uint(b * b);
  y[4 * i + 3] = __uint_as_float((bits & 0xffff) > (noise[i] & 0xffff) ? bits | 0xffff : bits & ~0xffff);
}

// Atomics

template <class Float, class Bits, class Update>
__device__ void update(Float* address, Update combine) {
  Bits old = *(Bits*)address, assumed;
  do {
    assumed = old;
    Float current, next;
    memcpy(&current, &assumed, sizeof current);
    next = combine(current);
    memcpy(&old, &next, sizeof old);
    old = atomicCAS((Bits*)address, assumed, old);
  } while (assumed != old);
}

template <class Float, class Bits>
__global__ void swap_loops(const Float* x, Float* sums, Float* products, Float* least) {
  THREAD;
  Float v = x[i];
  update<Float, Bits>(sums + i % 4, [&](Float old) { return old - v * v; });
  update<Float, Bits>(products + i % 4, [&](Float old) { return old * v; });
  update<Float, Bits>(least + i % 4, [&](Float old) { return v < old ? v : old; });
}

__device__ void raise_by_bits(float* address, float v) {
  v >= 0 ? atomicMax((int*)address, __float_as_int(v)) : atomicMin((unsigned*)address, __float_as_uint(v));
}

__device__ void raise_while_lower(float* address, float v) {
  if (*address >= v) return;
  int seen = __float_as_int(*address);
  while (v > __int_as_float(seen)) seen = atomicCAS((int*)address, seen, __float_as_int(v));
}

__global__ void tied_maxima(float* x, float* by_bits, float* by_loop, int n) {
  for (THREAD; i < n; i += gridDim.x * blockDim.x) {
    float v = x[i];
    raise_by_bits(by_bits + i % 4, v);
    raise_while_lower(by_loop + i % 4, v);
  }
}

__global__ void extrema_of_nans(const float* x, float* most, float* least) {
  float v = x[threadIdx.x];
  update<float, int>(most + threadIdx.x / 3, [&](float old) { return v > old || v != v ? v : old; });
  update<float, int>(least + threadIdx.x / 3, [&](float old) { return v < old || v != v ? v : old; });
}

__global__ void odd_updates(const half* x, half* sum, float* largest) {
  update<half, unsigned short>(sum, [&](half old) { return old + x[threadIdx.x]; });
  atomicMax((unsigned*)largest, __float_as_uint(x[threadIdx.x]) & 0x7fffffff);
}

__global__ void maximum_in_block(const float* x, float* y) {
  __shared__ float peak;
  THREAD;
  if (threadIdx.x == 0) peak = -INFINITY;
  __syncthreads();
  raise_by_bits(&peak, x[i]);
  __syncthreads();
  y[i] = expf(x[i] - peak);
}

// Host programs

__global__ void grow(const bf16* from, const bf16* rate, bf16 bias, bf16* to) {
  to[threadIdx.x] = float(from[threadIdx.x]) + float(*rate) * float(bias);
}

__global__ void find_peak(const bf16* x, float* peak) { raise_by_bits(peak, x[threadIdx.x]); }

void many_launches(const bf16* x, const bf16* rate, float bias, bf16* y, float* peak, int steps) {
  bf16 *both, *from, *to;
  cudaMalloc(&both, 64 * sizeof(bf16));
  cudaMemcpy(from = both, x, 32 * sizeof(bf16), cudaMemcpyDeviceToDevice);
  to = both + 32;
  for (int step = 0; step < steps; ++step) {
    grow<<<1, 32>>>(from, rate, __float2bfloat16(bias) * bf16(step % 2 ? 1 : -1) + bf16(bias), to);
    bf16* spare = from;
    from = to, to = spare;
  }
  cudaMemcpy(y, from, 32 * sizeof(bf16), cudaMemcpyDeviceToDevice);
  find_peak<<<1, 32>>>(x, peak);
  cudaFree(both);
}
