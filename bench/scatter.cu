#include <cuda_runtime.h>

// One thread per point, which shares its value among the four pixels around it. Points must lie inside the image.
__global__ void scatter(const float2* __restrict__ position, const float* __restrict__ value,
                        float* __restrict__ image, int points, int side) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= points) return;
  float2 p = position[i];
  int x = (int)p.x, y = (int)p.y;
  float tx = p.x - x, ty = p.y - y;
  float upper = value[i] * (1.0f - ty), lower = value[i] * ty;
  float* corner = image + y * side + x;
  atomicAdd(corner, upper * (1.0f - tx));
  atomicAdd(corner + 1, upper * tx);
  atomicAdd(corner + side, lower * (1.0f - tx));
  atomicAdd(corner + side + 1, lower * tx);
}
