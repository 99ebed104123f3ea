// Kernels that are split into launches. Each runs with 3 blocks of 32 threads, has `work` of twice that length, and has
// a reference in test_grid_sync.py. The loops that are marked so are evaluated.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

#define PARAMETERS const double *x, double a, const int *k, double *work, double *y, int n

__device__ int rank() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The value of the next thread but 40, which is in another block.
__device__ double pass(double value, double* work, int n) {
  work[rank()] = value;
  cg::this_grid().sync();
  value = work[(rank() + 40) % n];
  cg::sync(cg::this_grid());
  return value;
}

__global__ void early_return(PARAMETERS) {
  if (rank() >= n) return;
  double u = x[rank()], v = a;
  for (int step = 0; step < n / 30; ++step) {
    double old = u;
    u = v + sin(pass(u, work, n));
    v = old;
  }
  y[rank()] = u * v;
}

__global__ void until_large(PARAMETERS) {
  double v = x[rank()];
  int steps = 0;
  while (true) {
    v = 1.5 * v * a + 0.125 * pass(v, work, 96);
    ++steps;
    if (rank() == 0) work[96] = v;
    cg::this_grid().sync();
    if (work[96] > 4) break;
    v += 0.25;
  }
  y[rank()] = v * steps;
}

__global__ void nested(PARAMETERS) {
  double v = x[rank()];
  if (k[1] > 0) {
    for (int outer = 0; outer < k[2]; ++outer) {
      for (int inner = 0; inner <= outer; ++inner) v = tanh(a * pass(v, work, 96));
      if (n > 5 && outer == 0) v += pass(v * v, work, 96);
    }
  } else {
    v = pass(-v, work, 96);
  }
  if (k[0] > 0)
    for (int forever = 0; forever != n; forever += 2 * n) v += pass(v, work, 96);
  y[rank()] = v;
}

__global__ void pointers(PARAMETERS) {
  double own[2] = {a, 2 * a};
  double *from = work, *to = work + 96;
  const double* source = k[rank()] % 2 ? x + rank() : own;
  from[rank()] = x[rank()];
  for (int step = 0; step < n / 30; ++step) {
    cg::this_grid().sync();
    to[rank()] = from[95 - rank()] * *source;
    source = source == own ? own + 1 : source == own + 1 ? x : source;
    double* old = from;
    from = to;
    to = old;
  }
  y[rank()] = from[rank()];
}

__global__ void arrays(PARAMETERS) {
  __shared__ double tile[48], sums[1];  // the end of the tile is never written
  double own[4];
  for (int j = 0; j < 4; ++j) own[j] = a * j;
  tile[threadIdx.x] = x[rank()];
  for (int step = 0; step < n / 30; ++step) {
    double sum = own[k[rank()]] += pass(tile[threadIdx.x], work, 96);
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (threadIdx.x == 0) sums[0] = sum / 32;
    __syncthreads();
    tile[threadIdx.x] = sin(tile[threadIdx.x] * sums[0]);
  }
  cg::this_grid().sync();
  y[rank()] = tile[31 - threadIdx.x] + own[k[rank()]] * own[3];
}

__global__ void carved(PARAMETERS) {
  extern __shared__ char memory[];
  double* values = reinterpret_cast<double*>(memory);
  short* partners = reinterpret_cast<short*>(values + blockDim.x);
  values[threadIdx.x] = a * x[rank()];
  partners[31 - threadIdx.x] = k[rank()];
  double other = pass(x[rank()], work, 96);
  y[rank()] = values[partners[threadIdx.x]] * other;
}

__global__ void uneven(PARAMETERS) {
  if (rank() >= n) return;
  double v = x[rank()];
  int j = 0;
  for (; j < k[rank()]; ++j) {                            // evaluated
    for (int twice = 0; twice < 2; ++twice) v = sin(v + a);  // evaluated
    if (v > 0.9) break;
  }
  y[rank()] = v * (j + 1);
}

__global__ void uneven_blocks(PARAMETERS) {
  __shared__ double tile[32];
  tile[threadIdx.x] = x[rank()];
  for (int j = 0; j < blockIdx.x; ++j) {  // evaluated
    __syncthreads();
    double next = tile[(threadIdx.x + 1) % 32];
    __syncthreads();
    tile[threadIdx.x] *= a * next;
  }
  y[rank()] = tile[threadIdx.x];
}
