// Each kernel writes a row of results for each thread. The tests know the formulas.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define ROUNDINGS(kernel, T, name)                                                        \
  __global__ void kernel(const float* x, const double* wide, const int* whole, T* out) {  \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                                        \
    T* row = out + 7 * i;                                                                 \
    row[0] = __float2##name(x[i]);                                                        \
    row[1] = __float2##name##_ru(x[i]);                                                   \
    row[2] = __float2##name##_rd(x[i]);                                                   \
    row[3] = __float2##name##_rz(x[i]);                                                   \
    row[4] = __double2##name(wide[i]);                                                    \
    row[5] = __int2##name##_rn(whole[i]);                                                 \
    row[6] = __int2##name##_rz(whole[i]);                                                 \
  }
ROUNDINGS(roundings_half, __half, half)
ROUNDINGS(roundings_bfloat16, __nv_bfloat16, bfloat16)

template <class T>
__global__ void widen(const T* x, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = x[i];
}

template <class T>
__global__ void arithmetic(const T* x, const T* y, T gain, T* out) {
  int i = threadIdx.x;
  T a = __ldg(x + i), b = __ldcs(y + i), stepped = a;
  stepped++;
  stepped *= b;
  T results[] = {a + b,       a - b,   a * gain,        a / b,
                 -a,          stepped, __hmax(a, b),    __hfma_relu(a, b, gain),
                 hsqrt(__habs(a)), hfloor(a), __hadd_sat(a, b), a < b ? a : T(0.25f),
                 __shfl_xor_sync(~0u, a, 1), T(__hgeu(a, b))};
  for (int k = 0; k < 14; ++k) __stcs(out + 14 * i + k, results[k]);
}

template <class Pair>
__global__ void pairs(const Pair* x, const Pair* y, Pair* out) {
  int i = threadIdx.x;
  Pair a = x[i], b = y[i];
  out[4 * i] = __hfma2(a, b, __lowhigh2highlow(a));
  out[4 * i + 1] = a * b - Pair(a.y, b.y);
  out[4 * i + 2] = __hlt2(a, b);
  out[4 * i + 3] = __shfl_down_sync(~0u, a, 1);
}

template <class T, class Pair>
__global__ void count(T* singles, Pair* both) {
  atomicAdd(singles + threadIdx.x % 3, T(1));
  atomicAdd(both, Pair(T(1), T(-2)));
}
