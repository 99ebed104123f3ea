// In double precision, for the checks of PyTorch and JAX. There is an entry of each tier: threads, blocks, grid, host.
#include <cooperative_groups.h>

__global__ void wave(const double* x, double a, double* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  double v = x[i];
  for (int k = 0; k <= i % 3; ++k) v = sin(a * v) + v * x[(i + 1) % n];
  y[i] = v + y[i] * y[i];
}

__global__ void softmax(const double* x, double a, double* y, int n) {
  __shared__ double total;
  double e = threadIdx.x < n ? exp(a * x[threadIdx.x]) : 0, sum = e;
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x == 0) total = sum;
  __syncthreads();
  if (threadIdx.x < n) y[threadIdx.x] = e / total;
}

__global__ void two_phases(const double* x, double a, double* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] * x[i];
  cooperative_groups::this_grid().sync();
  double other = i < n ? y[n - 1 - i] : 0;
  cooperative_groups::this_grid().sync();
  if (i < n) y[i] *= cos(other);
}

__global__ void step(const double* from, double a, double* to, int n) {
  int i = threadIdx.x;
  to[i] = from[i] + a * tanh(from[(i + 1) % n]);
}

void simulate(const double* x, double a, double* y, int n) {
  double* other;
  cudaMalloc(&other, n * sizeof(double));
  cudaMemcpy(y, x, n * sizeof(double), cudaMemcpyDeviceToDevice);
  for (int t = 0; t < n / 2; ++t) {
    step<<<1, n>>>(y, a, other, n);
    step<<<1, n>>>(other, a, y, n);
  }
  cudaFree(other);
}

struct Affine {
  const float* weights;
  float2 shift;
  int count;
};

__global__ void affine(const float* x, Affine p, float* y, int* signs) {
  int i = threadIdx.x;
  if (i >= p.count) return;
  y[i] = x[i] * p.weights[i] + p.shift.x * p.shift.y;
  signs[i] = x[i] < 0 ? -1 : 1;
}

__global__ void packets(const float4* x, float4* y) {
  float4 v = x[threadIdx.x];
  y[threadIdx.x] = {v.x * v.y, v.y, v.z, v.w};
}

__global__ void compact(const float* x, float* kept, int* count) {
  float v = x[blockIdx.x * blockDim.x + threadIdx.x];
  for (int k = 1; k <= 2; ++k)
    if (v > 0) kept[atomicAdd(count, 1)] = k * v * v;
}

__constant__ float gain = 1;
__device__ int runs;

__global__ void amplify(const float* x, float* y) {
  y[threadIdx.x] = gain * x[threadIdx.x];
  if (threadIdx.x == 0) ++runs;
}

__global__ void scaled(const float* x, float* y) { y[threadIdx.x] = gain * x[threadIdx.x]; }

__global__ void counted(const float* x, float* y) {
  assert(*x >= 0);
  *y = ++runs * *x;
}

__global__ void counter(const float* x, float* y) { y[threadIdx.x] = runs * x[threadIdx.x]; }

void set_gain(const float* x) { cudaMemcpyToSymbol(gain, x, sizeof gain, 0, cudaMemcpyDeviceToDevice); }
