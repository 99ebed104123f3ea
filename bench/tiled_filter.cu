#include <cuda_runtime.h>

constexpr int TILE = 16, RADIUS = 5, TAPS = 2 * RADIUS + 1, PADDED = TILE + 2 * RADIUS;

// Filters the rows and then the columns of each plane, with zeros beyond the border. A block is TILE x TILE.
__global__ void tiled_filter(const float* __restrict__ image, const float* __restrict__ taps,
                             float* __restrict__ filtered, int width, int height) {
  __shared__ float tile[PADDED][PADDED], across[PADDED][TILE];
  int tx = threadIdx.x, ty = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
  image += (size_t)blockIdx.z * width * height;
  filtered += (size_t)blockIdx.z * width * height;

  for (int r = ty; r < PADDED; r += TILE)
    for (int c = tx; c < PADDED; c += TILE) {
      int x = left + c - RADIUS, y = top + r - RADIUS;
      tile[r][c] = x >= 0 && x < width && y >= 0 && y < height ? image[y * width + x] : 0.0f;
    }
  __syncthreads();

  for (int r = ty; r < PADDED; r += TILE) {
    float sum = 0.0f;
#pragma unroll
    for (int k = 0; k < TAPS; ++k) sum += taps[k] * tile[r][tx + k];
    across[r][tx] = sum;
  }
  __syncthreads();

  int x = left + tx, y = top + ty;
  if (x >= width || y >= height) return;
  float sum = 0.0f;
#pragma unroll
  for (int k = 0; k < TAPS; ++k) sum += taps[k] * across[ty + k][tx];
  filtered[y * width + x] = sum;
}
