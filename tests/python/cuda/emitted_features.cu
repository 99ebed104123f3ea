// Kernels for test_emit_cuda.py, each with something that the conformance cases lack.
#include <cassert>
#include <cstdint>
#include <cstdio>

__global__ void __launch_bounds__(128, 2) scale(const float* __restrict__ x, float a, float* __restrict__ y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] * x[i];
}

__global__ void square_in_place(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }

__global__ void scatter(const float* x, const int* to, float* y) { y[to[threadIdx.x]] = 2 * x[threadIdx.x / 2]; }

__global__ void masked(const float* x, const bool* keep, float* y) {
  y[threadIdx.x] = keep[threadIdx.x] ? 3 * x[threadIdx.x] : 0;
}

namespace geometry {
struct Affine {
  short steps;
  double gain;
  float offsets[3];
};
}  // namespace geometry
struct Point {
  float position[3];
  int kind;
};

__global__ void transform(geometry::Affine map, const Point* points, float* out) {
  const Point& point = points[threadIdx.x];
  out[threadIdx.x] = map.gain * point.position[point.kind] + map.offsets[1] * map.steps;
}

__constant__ float weights[2][2] = {{1, 2}, {3, -INFINITY}};
__device__ float history[32];

__global__ void with_globals(const float* x, float* y) {
  int i = threadIdx.x;
  history[i] = history[i] * x[i] + fmaxf(weights[i % 2][i / 2 % 2], 0.5f) * x[i];
  y[i] = history[i] * history[i];
}

// Each name is one that emitted code has a use for.
__global__ void names(const float* grid, float stream, float* zmul, int error, int d_grid, float residuals) {
  float expf = grid[threadIdx.x], min = stream * expf, größe = min + error + d_grid;
  zmul[threadIdx.x] = ::expf(größe) * residuals;
}

__global__ void talk(const float* x, float* y, int64_t n) {
  assert(n != 13 && "unlucky \"n\"");
  if (threadIdx.x == 1) printf("x \"is\" %.1f of %ld?\?! \\ 100%%\n", x[threadIdx.x], n);
  y[threadIdx.x] = x[threadIdx.x];
}

__global__ void ticket(const float* x, int* counter, float* y) { y[atomicAdd(counter, 1)] = x[threadIdx.x] * x[threadIdx.x]; }

__global__ void many_tickets(const float* x, int* counter, float* y, int rounds) {
  for (int k = 0; k < rounds; ++k) y[atomicAdd(counter, 1)] = x[threadIdx.x] * x[threadIdx.x];
}

__global__ void large_shared(const float* x, float* y) {
  __shared__ float tile[7000];
  for (int k = threadIdx.x; k < 7000; k += blockDim.x) tile[k] = x[k % 32] * (k % 7);
  __syncthreads();
  float sum = 0;
  for (int k = 6999 - threadIdx.x; k >= 0; k -= blockDim.x) sum += tile[k] * tile[k];
  y[threadIdx.x] = sum;
}

// Lanes leave at different times, and those that stay read from lanes of their own choosing.
__global__ void uneven_shuffles(const float* x, const int* rounds, float* y, int n) {
  int i = threadIdx.x;
  if (i >= n) return;
  float v = x[i];
  for (int k = 0; k < rounds[i / 4]; ++k) {
    unsigned quad = 15u << (i % 32 / 4 * 4);
    v = sinf(v) + 0.5f * __shfl_sync(quad, v, (i * i + k) % 4, 4) * __shfl_sync(quad, v, 1, 4);
    v += __shfl_up_sync(quad, v, 1, 4);
  }
  y[i] = v;
}

__global__ void integers(const int* a, const int* b, const float* f, int64_t* out) {
  int x = a[threadIdx.x], y = b[threadIdx.x];
  unsigned u = x, v = y;
  int64_t wide = (int64_t)x * y;
  int64_t results[] = {int(u + v), int(u * v), int(0u - u), y && y != -1 ? x / y : 0, v ? u % v : 0, x >> (y & 31),
                       u >> (v & 31), u << (v & 31), v < 32 ? u << v : 0, x < y, u < v, min(x, y), max(u, v),
                       (signed char)(x + 0u), (unsigned short)x * 3u, (short)x < (short)y, wide >> 7,
                       int64_t((uint64_t)wide * wide), int64_t((uint64_t)wide / 10), __popc(u), __clz(x), __brev(u),
                       __mulhi(x, y), __umulhi(u, v), (int)f[threadIdx.x], (unsigned)f[threadIdx.x],
                       (int64_t)f[threadIdx.x], (int64_t)(float)u, (int64_t)(double)x, ~x & (y | 5) ^ 9};
  for (int k = 0; k < 30; ++k) out[threadIdx.x * 30 + k] = results[k];
}

__global__ void swaps(const float* x, float* y, int n) {
  float a = x[0], b = x[1], c = x[2];
  for (int k = 0; k < n; ++k) {
    float first = a;
    a = b, b = c * 1.5f, c = first;
    if (k % 3 == 0) std::swap(a, c);
  }
  y[0] = a, y[1] = b * b, y[2] = c;
}

__global__ void rounding(const float* x, float* y) {
  float product = x[0] * x[1];
  y[0] = product;
  y[1] = product + x[2];
  y[2] = x[3] * x[4] + x[5];
  y[3] = x[6] + x[7];
}

__global__ void log_gamma(const float* x, float* y) { y[threadIdx.x] = lgammaf(x[threadIdx.x]); }

__global__ void untyped(const void* x, void* y) { ((float*)y)[threadIdx.x] = sinf(((const float*)x)[threadIdx.x]); }

// Whether an address is in a thread's own array is known only as it runs.
__global__ void local_or_global(const float* x, float* y, int n) {
  float squares[4];
  for (int k = 0; k < 4; ++k) squares[k] = x[k] * x[k];
  const float* table = (int)threadIdx.x < n ? squares : x;
  y[threadIdx.x] = table[n % 4] * table[threadIdx.x % 4];
}

struct __attribute__((packed)) Packed {
  char sign;
  float value;
};

__global__ void packed(const Packed* items, float* y) { y[threadIdx.x] = items[threadIdx.x].sign * items[threadIdx.x].value; }

// With a stride of zero, the loop reads back what it wrote.
__global__ void strided_update(float* x, int stride, int n) {
  for (int k = 0; k < n; ++k) x[threadIdx.x + k * stride] = sinf(x[threadIdx.x + k * stride]) * x[threadIdx.x + k * stride] + 1;
}

__global__ void constant_outputs(const float* x, float* y, float* z, float2* pairs) {
  int i = threadIdx.x;
  y[i] = 2 * x[i];
  if (i < 16) z[i] = 1;
  pairs[i] = {x[i], 3};
}
