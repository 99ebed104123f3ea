// Host functions that are hard on reverse mode. Each takes (x, y, gain, n).
#include <cmath>
#include <cstdint>
#include <utility>

#define EACH(i, n) \
  int i = blockIdx.x * blockDim.x + threadIdx.x; \
  if (i >= n) return

template <class T>
T* allocate(int n) {
  T* data;
  cudaMalloc(&data, n * sizeof(T));
  cudaMemset(data, 0, n * sizeof(T));
  return data;
}

__global__ void mix(double* to, const double* a, const double* b, double s, int n) {
  EACH(i, n);
  to[i] = sin(s * a[i]) + b[(i + 1) % n] * a[i] * 0.3;
}

__global__ void axpy(double* to, const double* a, double s, const double* b, int n) {
  EACH(i, n);
  to[i] = a[i] + s * b[i];
}

__global__ void add_products(double* total, const double* a, const double* b, int n) {
  EACH(i, n);
  atomicAdd(total, a[i] * b[i]);
}

__global__ void laplacian(double* to, const double* a, double shift, int n) {
  EACH(i, n);
  to[i] = (3 + shift) * a[i] - a[(i + 1) % n] - a[(i + n - 1) % n];
}

static double dot(const double* a, const double* b, int n) {
  double *total = allocate<double>(1), result;
  add_products<<<3, 8>>>(total, a, b, n);
  cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  cudaFree(total);
  return result;
}

// The step sizes are computed on the host, from sums that it reads back.
void conjugate_gradients(const double* x, double* y, double gain, int n) {
  double *r = allocate<double>(n), *p = allocate<double>(n), *q = allocate<double>(n);
  cudaMemcpy(r, x, n * sizeof(double), cudaMemcpyDeviceToDevice);
  cudaMemcpy(p, x, n * sizeof(double), cudaMemcpyDeviceToDevice);
  for (double before = dot(r, r, n), after; before > 1e-3; before = after) {
    laplacian<<<3, 8>>>(q, p, gain, n);
    double step = before / dot(p, q, n);
    axpy<<<3, 8>>>(y, y, step, p, n);
    axpy<<<3, 8>>>(r, r, -step, q, n);
    after = dot(r, r, n);
    axpy<<<3, 8>>>(p, r, after / before, p, n);
  }
  cudaFree(r), cudaFree(p), cudaFree(q);
}

void history_in_one_array(const double* x, double* y, double gain, int n) {
  double* rows = allocate<double>(8 * n);
  cudaMemcpy(rows, x, n * sizeof(double), cudaMemcpyDeviceToDevice);
  double* row = rows;
  for (double time = 0; row + n < rows + 8 * n; row += n, time += gain) mix<<<3, 8>>>(row + n, row, rows, time, n);
  cudaMemcpy(y, row, n * sizeof(double), cudaMemcpyDeviceToDevice);
  cudaFree(rows);
}

void buffers_by_parity(const double* x, double* y, double gain, int n) {
  double* buffers[2] = {y, allocate<double>(n)};
  for (int step = 0; step < n / 3; ++step) mix<<<3, 8>>>(buffers[~step & 1], buffers[step & 1], x, gain, n);
  cudaFree(buffers[1]);
}

__global__ void restrict_pairs(double* coarse, const double* fine, int n) {
  EACH(i, n);
  coarse[i] = fine[2 * i] * cos(fine[2 * i + 1]);
}

__global__ void add_coarse(double* fine, const double* coarse, int n) {
  EACH(i, 2 * n);
  fine[i] *= 1 + coarse[i / 2];
}

// Each level is allocated in one loop, and freed in another.
void pyramid(const double* x, double* y, double gain, int n) {
  double* levels[4] = {y};
  axpy<<<3, 8>>>(y, y, gain, x, n);
  int depth = 0;
  for (; depth < 3 && n >> (depth + 1) > 2; ++depth) {
    levels[depth + 1] = allocate<double>(n >> (depth + 1));
    restrict_pairs<<<3, 8>>>(levels[depth + 1], levels[depth], n >> (depth + 1));
  }
  for (; depth > 0; --depth) {
    add_coarse<<<3, 8>>>(levels[depth - 1], levels[depth], n >> depth);
    cudaFree(levels[depth]);
  }
}

__global__ void keep_large(double* kept, int* where, int* count, const double* a, int n) {
  EACH(i, n);
  if (fabs(a[i]) < 0.4) return;
  int slot = atomicAdd(count, 1);
  kept[slot] = a[i], where[slot] = i;
}

__global__ void shrink(double* to, const double* kept, const int* where, double s, int n) {
  EACH(i, n);
  to[where[i]] = s * sin(kept[i]);
}

// The slots come from an atomic, and the next grid from reading its count back.
void compaction(const double* x, double* y, double gain, int n) {
  double* kept = allocate<double>(n);
  int *where = allocate<int>(n), *count = allocate<int>(1), found;
  axpy<<<3, 8>>>(y, y, 1, x, n);
  do {
    cudaMemset(count, 0, sizeof(int));
    keep_large<<<3, 8>>>(kept, where, count, y, n);
    cudaMemcpy(&found, count, sizeof found, cudaMemcpyDeviceToHost);
    shrink<<<(found + 3) / 4, 4>>>(y, kept, where, gain, found);
  } while (found > 0);
  cudaFree(kept), cudaFree(where), cudaFree(count);
}

struct Particle {
  double position;
  int partner;
  float unused;
};

__global__ void place(Particle* particles, const double* a, int n) {
  EACH(i, n);
  particles[i] = {a[i], (3 * i + 1) % n, 0};
}

__global__ void attract(Particle* to, const Particle* from, double s, int n) {
  EACH(i, n);
  to[i].position += s * sin(from[(from[i].partner + 1) % n].position - from[i].position);
}

__global__ void positions(double* to, const Particle* particles, int n) {
  EACH(i, n);
  to[i] = particles[i].position;
}

void copied_structs(const double* x, double* y, double gain, int n) {
  Particle *now = allocate<Particle>(n), *old = allocate<Particle>(n);
  place<<<3, 8>>>(now, x, n);
  for (int step = 0; step < n / 4; ++step) {
    cudaMemcpy(old, now, n * sizeof(Particle), cudaMemcpyDeviceToDevice);
    attract<<<3, 8>>>(now, old, gain, n);
  }
  positions<<<3, 8>>>(y, now, n);
  cudaFree(now), cudaFree(old);
}

// One allocation is carved into floats and integers.
void workspace(const double* x, double* y, double gain, int n) {
  char* raw = allocate<char>(n * 12 + 4);
  double* kept = reinterpret_cast<double*>(raw);
  int *where = reinterpret_cast<int*>(kept + n), found;
  keep_large<<<3, 8>>>(kept, where, where + n, x, n);
  cudaMemcpy(&found, where + n, sizeof found, cudaMemcpyDeviceToHost);
  shrink<<<(found + 3) / 4, 4>>>(y, kept, where, gain, found);
  cudaFree(raw);
}

__constant__ double taps[5];

__global__ void filter(double* to, const double* a, double* optional, int n) {
  EACH(i, n);
  for (int k = 0; k < 5; ++k) to[i] += taps[k] * a[(i + k) % n];
  if (optional) optional[i] = to[i];
}

void taps_from_the_host(const double* x, double* y, double gain, int n) {
  double* spare = n % 2 ? nullptr : allocate<double>(n);
  for (int pass = 1; pass < n / 6; ++pass) {
    double weights[5], total = 0;
    for (int k = 0; k < 5; ++k) total += weights[k] = std::exp(-gain * k * pass);
    for (double& weight : weights) weight /= total;
    cudaMemcpyToSymbol(taps, weights, sizeof weights);
    filter<<<3, 8>>>(y, x, spare, n);
    if (spare) mix<<<3, 8>>>(y, spare, x, gain, n);
  }
  cudaFree(spare);
}

// A copy of y must be as far from alignment as y is.
__global__ void by_alignment(double* a, double s, int n) {
  EACH(i, n);
  a[i] = reinterpret_cast<uintptr_t>(a + i) % 32 ? sin(s * a[i]) : a[i] * a[i];
}

void looks_at_addresses(const double* x, double* y, double gain, int n) {
  int peeled = -reinterpret_cast<uintptr_t>(y) % 64 / sizeof(double);
  axpy<<<3, 8>>>(y, y, 1, x, n);
  for (int step = 0; step < n / 6; ++step) by_alignment<<<3, 8>>>(y + peeled, gain, n - peeled);
}

__global__ void square_if_lower(const double* x, double* y, double gain, int n) {
  EACH(i, n);
  y[i] = x < y ? x[i] * x[i] : gain * x[i];
}

void orders_addresses(const double* x, double* y, double gain, int n) {
  square_if_lower<<<3, 8>>>(x, y, gain, n);
  if (x < y) axpy<<<3, 8>>>(y, y, gain, x, n);
  axpy<<<3, 8>>>(y, y, reinterpret_cast<uintptr_t>(y) < reinterpret_cast<uintptr_t>(x) ? 1 : 2, x, n);
}

void shifted_onto_itself(const double* x, double* y, double gain, int n) {
  axpy<<<3, 8>>>(y, y, gain, x, n);
  cudaMemcpy(y, y + n / 2, n / 2 * sizeof(double), cudaMemcpyDeviceToDevice);
  axpy<<<3, 8>>>(y, y, gain, y, n);
}

struct Shape {
  __device__ virtual double at(double v) const { return sin(v); }
};
struct Square : Shape {
  __device__ double at(double v) const override { return v * v; }
};

__global__ void apply_shapes(double* a, int n) {
  EACH(i, n);
  Shape plain;
  Square square;
  a[i] = (i % 2 ? &plain : &square)->at(a[i]);
}

void virtual_calls(const double* x, double* y, double gain, int n) {
  axpy<<<3, 8>>>(y, y, gain, x, n);
  for (int step = 0; step < n / 8; ++step) apply_shapes<<<3, 8>>>(y, n);
}

__global__ void claim(int* owner, int n) {
  EACH(i, n);
  atomicCAS(&owner[i / 2], 0, i);
}

__global__ void gather(double* to, const double* a, const int* index, int n) {
  EACH(i, n);
  to[i] = a[index[i]];
}

void first_come_first_served(const double* x, double* y, double gain, int n) {
  int* owner = allocate<int>(n);
  claim<<<3, 8>>>(owner, n);
  gather<<<3, 8>>>(y, x, owner, n);
  cudaFree(owner);
}
