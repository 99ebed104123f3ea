#include <cuda_runtime.h>
#include <float.h>

// The maximum of some logits, and the sum of their exponentials relative to it.
struct Normalizer {
  float max, sum;
};

__device__ Normalizer merge(Normalizer a, Normalizer b) {
  float max = fmaxf(a.max, b.max);
  return {max, a.sum * expf(a.max - max) + b.sum * expf(b.max - max)};
}

__device__ Normalizer warp_merge(Normalizer own) {
  for (int offset = 16; offset > 0; offset /= 2)
    own = merge(own, {__shfl_xor_sync(0xffffffffu, own.max, offset), __shfl_xor_sync(0xffffffffu, own.sum, offset)});
  return own;
}

// One block per row, which it reads once. The block size must be a multiple of 32.
__global__ void online_cross_entropy(const float* __restrict__ logits, const int* __restrict__ labels,
                                     float* __restrict__ loss, int classes) {
  __shared__ Normalizer partial[32];
  const Normalizer empty = {-FLT_MAX, 0.0f};
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const float* row = logits + (size_t)blockIdx.x * classes;

  Normalizer own = empty;
  for (int c = threadIdx.x; c < classes; c += blockDim.x) {
    float max = fmaxf(own.max, row[c]);
    own.sum = own.sum * expf(own.max - max) + expf(row[c] - max);
    own.max = max;
  }

  own = warp_merge(own);
  if (lane == 0) partial[warp] = own;
  __syncthreads();
  if (warp == 0) {
    Normalizer all = warp_merge(lane < blockDim.x / 32 ? partial[lane] : empty);
    if (lane == 0) loss[blockIdx.x] = all.max + logf(all.sum) - row[labels[blockIdx.x]];
  }
}
