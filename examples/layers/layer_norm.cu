#include "block_sum.cuh"

// Gives each row a mean of 0 and a variance of 1, and then scales and shifts each column. One block for each row.
__global__ void layer_norm(const float* x, const float* gamma, const float* beta, float* out, int cols, float eps) {
  size_t start = size_t(blockIdx.x) * cols;
  const float* row = x + start;

  float sum = 0.0f;
  for (int c = threadIdx.x; c < cols; c += blockDim.x) sum += row[c];
  float mean = block_sum(sum) / cols;

  float squares = 0.0f;
  for (int c = threadIdx.x; c < cols; c += blockDim.x) squares += (row[c] - mean) * (row[c] - mean);
  float inverse_std = rsqrtf(block_sum(squares) / cols + eps);

  for (int c = threadIdx.x; c < cols; c += blockDim.x)
    out[start + c] = (row[c] - mean) * inverse_std * gamma[c] + beta[c];
}
