#pragma once

// The sum over a block, given to all its threads. Every thread must call it, and the block must be whole warps.
__device__ inline float block_sum(float value) {
  __shared__ float of_warp[32];
  for (int flip = 16; flip > 0; flip /= 2) value += __shfl_xor_sync(0xffffffffu, value, flip);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0.0f;
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) total += of_warp[warp];
  __syncthreads();  // before the next call overwrites of_warp
  return total;
}

// The dot product of two rows, computed by a whole block.
__device__ inline float block_dot(const float* a, const float* b, int count) {
  float sum = 0.0f;
  for (int i = threadIdx.x; i < count; i += blockDim.x) sum += a[i] * b[i];
  return block_sum(sum);
}
