#include "block_sum.cuh"

// out[r] = 1 / sqrt(eps + |x[r]|^2). One block for each row.
__global__ void inverse_norms(const float* x, float* out, int cols, float eps) {
  const float* row = x + size_t(blockIdx.x) * cols;
  float squares = block_dot(row, row, cols);
  if (threadIdx.x == 0) out[blockIdx.x] = rsqrtf(squares + eps);
}
