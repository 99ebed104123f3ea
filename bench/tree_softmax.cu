#include <cuda_runtime.h>
#include <math.h>

// One block per row, with a float of dynamic shared memory for each thread. The block size must be a power of two.
__global__ void tree_softmax(const float* __restrict__ x, float* __restrict__ y, int cols) {
  extern __shared__ float scratch[];
  int tid = threadIdx.x;
  const float* in = x + (size_t)blockIdx.x * cols;
  float* out = y + (size_t)blockIdx.x * cols;

  float largest = -INFINITY;
  for (int c = tid; c < cols; c += blockDim.x) largest = fmaxf(largest, in[c]);
  scratch[tid] = largest;
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 0; stride >>= 1) {
    if (tid < stride) scratch[tid] = fmaxf(scratch[tid], scratch[tid + stride]);
    __syncthreads();
  }
  largest = scratch[0];
  __syncthreads();

  float sum = 0.0f;
  for (int c = tid; c < cols; c += blockDim.x) sum += expf(in[c] - largest);
  scratch[tid] = sum;
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 0; stride >>= 1) {
    if (tid < stride) scratch[tid] += scratch[tid + stride];
    __syncthreads();
  }
  sum = scratch[0];

  for (int c = tid; c < cols; c += blockDim.x) out[c] = expf(in[c] - largest) / sum;
}
