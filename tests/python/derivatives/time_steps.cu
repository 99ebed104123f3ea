// Loops that step through time in the usual ways. Each takes (x, y, gain, n, steps).
#include <cuda_fp16.h>

#include <utility>

#define EACH(i, n) \
  int i = blockIdx.x * blockDim.x + threadIdx.x; \
  if (i >= n) return
#define OVER(n) <<<((n) + 7) / 8, 8>>>

static double* copy_of(const double* x, int n, int rows = 1) {
  double* data;
  cudaMalloc(&data, sizeof(double) * n * rows);
  cudaMemcpy(data, x, sizeof(double) * n, cudaMemcpyDeviceToDevice);
  return data;
}

static void assign(double* to, const double* from, int n) {
  cudaMemcpy(to, from, sizeof(double) * n, cudaMemcpyDeviceToDevice);
}

__global__ void step(double* to, const double* a, const double* b, double s, int n) {
  EACH(i, n);
  to[i] = sin(s * a[i] + b[(i + 1) % n]);
}

__global__ void bend(double* a, const double* b, double s, int n) {
  EACH(i, n);
  a[i] = sin(a[i] + s * b[i]);
}

void swapped(const double* x, double* y, double gain, int n, int steps) {
  double *now = copy_of(x, n), *next = copy_of(y, n);
  for (int t = 0; t < steps; ++t, std::swap(now, next)) step OVER(n)(next, now, now, gain, n);
  assign(y, now, n);
}

void by_parity(const double* x, double* y, double gain, int n, int steps) {
  double* u[2] = {copy_of(x, n), y};
  for (int t = 0; t < steps; ++t) step OVER(n)(u[(t + 1) % 2], u[t % 2], x, gain, n);
}

void rotated(const double* x, double* y, double gain, int n, int steps) {
  double *old = copy_of(x, n), *now = copy_of(y, n), *next = copy_of(x, n);
  for (int t = 0; t < steps; ++t) {
    step OVER(n)(next, old, now, gain, n);
    std::swap(old, now), std::swap(now, next);
  }
  assign(y, now, n);
}

void copied_back(const double* x, double* y, double gain, int n, int steps) {
  double* next = copy_of(x, n);
  for (int t = 0; t < steps; ++t) {
    step OVER(n)(next, y, y, gain, n);
    assign(y, next, n);
  }
}

void leapfrog(const double* x, double* y, double gain, int n, int steps) {
  double* v = copy_of(x, n);
  for (int t = 0; t < steps; ++t) {
    bend OVER(n)(v, y, gain, n);
    bend OVER(n)(y, v, gain, n);
  }
}

// The grid covers the buffer at some steps only, and what is left from two steps before shows through.
void sometimes_covered(const double* x, double* y, double gain, int n, int steps) {
  double *now = copy_of(x, n), *next = copy_of(y, n);
  for (int t = 0; t < steps; ++t, std::swap(now, next)) {
    int skipped = t % 5 == 4;
    step<<<t % 3 == 1 ? 1 : n, 8>>>(next + skipped, now, now, gain, n - skipped - (t % 4 == 2));
  }
  assign(y, now, n);
}

__global__ void step_with_edge(double* to, const double* a, double s, int n) {
  EACH(i, n);
  if (i == 0) {
    to[i] = 1;
    return;
  }
  to[i] = sin(s * a[i] + a[i - 1]);
}

__global__ void step_where_large(double* to, const double* a, double s, int n) {
  EACH(i, n);
  if (a[i] > 0.2) {
    to[i] = cos(s * a[i]);
  } else if (i % 2) {
    to[i] = sin(a[i - 1]);
  }
}

void in_branches(const double* x, double* y, double gain, int n, int steps) {
  double *now = copy_of(x, n), *next = copy_of(y, n);
  for (int t = 0; t < steps; ++t, std::swap(now, next)) {
    if (t % 3) {
      step_where_large OVER(n)(next, now, gain, n);
    } else {
      step_with_edge OVER(n)(next, now, gain, n);
    }
  }
  assign(y, now, n);
}

__global__ void next_row(double* rows, double s, int t, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    rows[(t + 1) * n + i] = sin(s * rows[t * n + i] + rows[t * n + (i + 1) % n]);
}

void history(const double* x, double* y, double gain, int n, int steps) {
  double* rows = copy_of(x, n, steps + 1);
  for (int t = 0; t < steps; ++t) {
    next_row<<<2, 4>>>(rows, gain, t, n);
    bend OVER(n)(y, rows + (t + 1) * n, gain, n);
  }
}

// A history, until the ring is full.
void ring(const double* x, double* y, double gain, int n, int steps) {
  double* rows = copy_of(x, n, 5);
  for (int t = 0; t < steps; ++t) step OVER(n)(rows + (t + 1) % 5 * n, rows + t % 5 * n, x, gain, n);
  assign(y, rows + steps % 5 * n, n);
}

// The inner loop appends each time, but the outer one writes the same rows again.
void nested(const double* x, double* y, double gain, int n, int steps) {
  double* rows = copy_of(x, n, 4);
  for (int t = 0; t < steps; ++t) {
    for (int row = 0; row < n / 4; ++row) step OVER(n)(rows + (row + 1) * n, rows + row * n, y, gain, n);
    assign(rows, rows + n / 4 * n, n);
  }
  bend OVER(n)(rows, x, gain, n);
  assign(y, rows, n);
}

__global__ void bend_halves(__half* a, const __half* b, double s, int n) {
  EACH(i, n);
  a[i] = __float2half(sinf(__half2float(a[i]) + s * __half2float(b[(i + 1) % n]) * __half2float(b[i])));
}

void in_halves(const __half* x, __half* y, double gain, int n, int steps) {
  for (int t = 0; t < steps; ++t) bend_halves OVER(n)(y, x, gain, n);
}

// The host's last copy leaves its buffer if `steps` is odd.
void overruns(const double* x, double* y, double gain, int n, int steps) {
  double* next = copy_of(x, n);
  for (int t = 0; t < steps; ++t) {
    step OVER(n)(next, y, y, gain, n);
    assign(y, next, n + (t == steps - 1 && steps % 2));
  }
}
