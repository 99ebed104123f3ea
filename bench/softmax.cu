#include <cuda_runtime.h>
#include <math.h>

__device__ float warp_max(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffffu, v, offset));
  return v;
}

__device__ float warp_sum(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffffu, v, offset);
  return v;
}

// One warp per row. The block size must be a multiple of 32.
__global__ void softmax(const float* __restrict__ x, float* __restrict__ y, int rows, int cols) {
  int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= rows) return;
  x += (size_t)row * cols;
  y += (size_t)row * cols;

  float largest = -INFINITY;
  for (int c = lane; c < cols; c += 32) largest = fmaxf(largest, x[c]);
  largest = warp_max(largest);

  float sum = 0.0f;
  for (int c = lane; c < cols; c += 32) sum += expf(x[c] - largest);
  float inverse_sum = 1.0f / warp_sum(sum);

  for (int c = lane; c < cols; c += 32) y[c] = expf(x[c] - largest) * inverse_sum;
}
