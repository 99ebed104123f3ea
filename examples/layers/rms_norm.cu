#include "block_sum.cuh"

// Divides each row by its root mean square, and then scales each column. One block for each row.
__global__ void rms_norm(const float* x, const float* gamma, float* out, int cols, float eps) {
  size_t start = size_t(blockIdx.x) * cols;
  const float* row = x + start;
  float inverse_rms = rsqrtf(block_dot(row, row, cols) / cols + eps);
  for (int c = threadIdx.x; c < cols; c += blockDim.x) out[start + c] = row[c] * inverse_rms * gamma[c];
}
