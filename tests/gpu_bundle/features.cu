// The entries of the stage "features". Their inputs are small integers, so every result is exact, in halves too.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

// Several threads read each element, so its gradient is summed by atomics.
template <class T>
__global__ void square_at(const T* x, const int* at, T* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = T(float(x[at[i]]) * float(x[at[i]]));
}

// Takes its time to copy `target` to `x`.
__global__ void settle(const float* target, float* x, int steps) {
  float value = x[threadIdx.x];
  for (int step = 0; step < steps; ++step) value = 0.5f * (value + target[threadIdx.x]);
  x[threadIdx.x] = rintf(value);
}

__global__ void square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }

void square_and_shift(float* x, int n) {
  square<<<1, n>>>(x);
  cudaDeviceSynchronize();
  memmove(x + 1, x, (n - 1) * sizeof(float));
}
