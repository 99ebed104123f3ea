#include "block_sum.cuh"

// out[r] = a[r] . b[r]. One block for each row.
__global__ void row_dots(const float* a, const float* b, float* out, int cols) {
  size_t start = size_t(blockIdx.x) * cols;
  float dot = block_dot(a + start, b + start, cols);
  if (threadIdx.x == 0) out[blockIdx.x] = dot;
}
