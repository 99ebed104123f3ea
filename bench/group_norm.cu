#include <cuda_runtime.h>

// Lane 0 gets the totals.
__device__ float2 warp_sum(float2 v) {
  for (int offset = 16; offset > 0; offset /= 2) {
    v.x += __shfl_down_sync(0xffffffffu, v.x, offset);
    v.y += __shfl_down_sync(0xffffffffu, v.y, offset);
  }
  return v;
}

// One block for each group of each image, in NCHW order. The block size must be a multiple of 32.
__global__ void group_norm(const float* __restrict__ x, const float* __restrict__ gamma,
                           const float* __restrict__ beta, float* __restrict__ y, int channels, int pixels, int groups,
                           float eps) {
  __shared__ float2 partial[32];
  __shared__ float mean, inverse_std;
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int group_channels = channels / groups, size = group_channels * pixels;
  x += (size_t)blockIdx.x * size;
  y += (size_t)blockIdx.x * size;

  float2 sums = make_float2(0.0f, 0.0f);
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    sums.x += x[i];
    sums.y += x[i] * x[i];
  }
  sums = warp_sum(sums);
  if (lane == 0) partial[warp] = sums;
  __syncthreads();
  if (warp == 0) {
    sums = warp_sum(lane < blockDim.x / 32 ? partial[lane] : make_float2(0.0f, 0.0f));
    if (lane == 0) {
      mean = sums.x / size;
      inverse_std = rsqrtf(fmaxf(sums.y / size - mean * mean, 0.0f) + eps);
    }
  }
  __syncthreads();

  for (int c = 0; c < group_channels; ++c) {
    int channel = blockIdx.x % groups * group_channels + c;
    float scale = gamma[channel] * inverse_std, shift = beta[channel] - mean * scale;
    for (int p = threadIdx.x; p < pixels; p += blockDim.x) y[c * pixels + p] = x[c * pixels + p] * scale + shift;
  }
}
