// Host functions for test_host_functions.py. Most take (x, y, a, n), and compute y from x and a.
#include <cuda_runtime.h>

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#define CHECK(call)                                                     \
  do {                                                                  \
    cudaError_t status = (call);                                        \
    if (status != cudaSuccess) {                                        \
      fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(status));   \
      exit(1);                                                          \
    }                                                                   \
  } while (0)

__global__ void wave(const double* x, double* y, double a, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] = sin(a * x[i]);
}

__global__ void square(const double* x, double* y, double a, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = a * x[threadIdx.x] * x[threadIdx.x];
}

__global__ void add_up(const double* x, double* sum, int n) {
  if (threadIdx.x < n) atomicAdd(sum, x[threadIdx.x]);
}

template <class Function>
__global__ void each(int n, Function function) {
  if (threadIdx.x < n) function(threadIdx.x);
}

void two_buffers(const double* x, double* y, double a, int n) {
  double* buffer[2];
  for (double*& one : buffer) CHECK(cudaMalloc((void**)&one, n * sizeof(double)));
  CHECK(cudaMemcpy(buffer[0], x, n * sizeof(double), cudaMemcpyDeviceToDevice));
  for (int step = 0; step < n; ++step) wave<<<1, 32>>>(buffer[step & 1], buffer[~step & 1], a, n);
  CHECK(cudaMemcpyAsync(y, buffer[n & 1], n * sizeof(double), cudaMemcpyDefault));
  for (double* one : {buffer[0], buffer[1]}) CHECK(cudaFree(one));
}

void levels(const double* x, double* y, double a, int n) {
  struct {
    double* data;
    double gain;
  } level[4];
  int count = std::min(n / 2, 4);
  for (int k = 0; k < count; ++k) {
    cudaMalloc(&level[k].data, n * sizeof(double));
    level[k].gain = a * (k + 1);
    wave<<<1, 32>>>(k == 0 ? x : level[k - 1].data, level[k].data, level[k].gain, n);
  }
  cudaMemset(y, 0, n * sizeof(double));
  for (int k = count; k-- > 0;) {
    each<<<1, 32>>>(n, [y, from = level[k].data] __device__(int i) { y[i] += from[i]; });
    cudaFree(level[k].data);
  }
}

struct State {
  double *values, *spare;
};

void swapped(const double* x, double* y, double a, int n) {
  State first, *now = &first, *next = new State;
  for (State* state : {now, next}) {
    cudaMalloc(&state->values, n * sizeof(double));
    state->spare = y;
  }
  cudaMemcpy(now->values, x, n * sizeof(double), cudaMemcpyDefault);
  for (int step = 0; step < n; ++step) {
    wave<<<1, 32>>>(now->values, next->values, a, n);
    std::swap(now, next);
  }
  wave<<<1, 32>>>(now->values, now->spare, a, n);
}

struct Layer {
  virtual ~Layer() = default;
  virtual void run(const double* x, double* y, int n) const { square<<<1, 32>>>(x, y, a, n); }
  double a;
};

struct WaveLayer : Layer {
  void run(const double* x, double* y, int n) const override { wave<<<1, 32>>>(x, y, a, n); }
};

void layers(const double* x, double* y, double a, int n) {
  Layer plain;
  auto wavy = std::make_unique<WaveLayer>();
  Layer* layer = n % 2 ? wavy.get() : &plain;
  layer->a = a;
  layer->run(x, y, n);
}

void read_back(const double* x, double* y, double a, int n) {
  double *total, sum = a;
  cudaMalloc(&total, sizeof sum);
  cudaMemcpy(total, &sum, sizeof sum, cudaMemcpyHostToDevice);
  add_up<<<1, 32>>>(x, total, n);
  cudaMemcpy(&sum, total, sizeof sum, cudaMemcpyDeviceToHost);
  cudaFree(total);
  if (sum < 0) {
    square<<<1, 32>>>(x, y, sum, n);
    return;
  }
  wave<<<std::ceil(n / 4.0), 4>>>(x, y, std::sqrt(sum), n);
}

void chosen(const double* x, double* y, double a, int n) {
  void (*const table[])(const double*, double*, double, int) = {wave, square};
  table[n % 2]<<<1, 32>>>(x, y, a, n);
  const void* kernel;
  switch (n % 3) {
    case 0: kernel = (const void*)square; break;
    default: kernel = (const void*)wave;
  }
  void* arguments[] = {&y, &y, &a, &n};
  cudaLaunchKernel(kernel, dim3(1), dim3(32), arguments, 0, nullptr);
}

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(size_t count) {
    if (cudaMalloc(&data_, count * sizeof(T)) != cudaSuccess) throw std::bad_alloc();
  }
  DeviceArray(DeviceArray&& other) : data_(other.data_) { other.data_ = nullptr; }
  ~DeviceArray() { cudaFree(data_); }
  T* get() const { return data_; }

 private:
  T* data_ = nullptr;
};

static DeviceArray<double> squared(const double* x, double a, int n) {
  DeviceArray<double> result(n);
  square<<<1, 32>>>(x, result.get(), a, n);
  return result;
}

// The inner launch stands between the outer one's shape and its start.
extern "C" void owned(const double* x, double* y, double a, int n) { wave<<<n, 1>>>(squared(x, a, n).get(), y, a, n); }

void staged(const double* x, double* y, double a, int n) {
  std::vector<double> values(n);
  std::unique_ptr<double[]> sums(new double[n]);
  cudaMemcpy(values.data(), x, values.size() * sizeof(double), cudaMemcpyDeviceToHost);
  double sum = 0;
  for (int i = 0; i < n; ++i) sums[i] = sum += a * values[i];
  cudaMemcpy(y, sums.get(), n * sizeof(double), cudaMemcpyHostToDevice);
  wave<<<1, 32>>>(y, y, a, n);
}

__global__ void scale_by(const double& factor, double* y) { y[threadIdx.x] *= factor; }

void managed(const double* x, double* y, double a, int n) {
  double* scratch;
  cudaMallocManaged(&scratch, n * sizeof(double));
  wave<<<1, 32>>>(x, scratch, a, n);
  cudaDeviceSynchronize();
  double largest = scratch[0];
  for (int i = 1; i < n; ++i) largest = std::max(largest, scratch[i]);
  square<<<1, 32>>>(scratch, y, largest, n);
  scale_by<<<1, n>>>(scratch[1], y);
  cudaFree(scratch);
}

__constant__ double coefficients[3];
__device__ double offset;

__global__ void polynomial(const double* x, double* y) {
  double v = x[threadIdx.x];
  y[threadIdx.x] = (coefficients[2] * v + coefficients[1]) * v + coefficients[0] + offset;
}

void symbols(const double* x, double* y, double a, int n) {
  const double values[] = {1, a, a * a};
  cudaMemcpyToSymbol(coefficients, values, sizeof values);
  double* sum;
  cudaGetSymbolAddress((void**)&sum, offset);
  cudaMemset(sum, 0, sizeof(double));
  add_up<<<1, 32>>>(x, sum, n);
  polynomial<<<1, n>>>(x, y);
  double last;
  cudaMemcpyFromSymbol(&last, coefficients, sizeof last, 2 * sizeof(double));
  wave<<<1, 32>>>(y, y, last, n);
}

void pitched(const double* x, double* y, double a, int n) {
  char* rows;
  size_t pitch;
  cudaMallocPitch(&rows, &pitch, sizeof(double), n);
  cudaMemcpy2D(rows, pitch, x, sizeof(double), sizeof(double), n, cudaMemcpyDeviceToDevice);
  each<<<1, 32>>>(n, [=] __device__(int i) { y[i] = sin(a * *(double*)(rows + i * pitch)); });
  cudaFree(rows);
}

namespace tuned {

static cudaError_t run(const double* x, double* y, double a, int n) {
  int device, processors, blocks, threads;
  cudaDeviceProp properties{};
  cudaStream_t streams[2];
  cudaEvent_t done;
  CHECK(cudaGetDevice(&device));
  CHECK(cudaGetDeviceProperties(&properties, device));
  CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  if (processors != properties.multiProcessorCount || properties.warpSize != 32) return cudaErrorInvalidDevice;
  CHECK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, wave));
  CHECK(cudaFuncSetAttribute(wave, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
  for (cudaStream_t& stream : streams) CHECK(cudaStreamCreate(&stream));
  CHECK(cudaEventCreate(&done));
  wave<<<std::min(blocks, n / 2), threads, 0, streams[n % 2]>>>(x, y, a, n);
  CHECK(cudaEventRecord(done, streams[n % 2]));
  return cudaEventSynchronize(done);
}

}  // namespace tuned

struct Mix {
  float2 weights;
  int shift;
  float gain;
  const double* x;
  __device__ double operator()(int i) const { return gain * (weights.x * x[i] + weights.y * x[i + shift]); }
};

__global__ void apply(Mix mix, double* y, bool negate) { y[threadIdx.x] = negate ? -mix(threadIdx.x) : mix(threadIdx.x); }

static float2 halved(float2 pair) { return {pair.x / 2, pair.y / 2}; }

void by_value(const Mix& mix, double* y, dim3 block, cudaStream_t stream) {
  Mix changed = mix;
  changed.weights = halved(mix.weights);
  apply<<<1, block, 0, stream>>>(changed, y, true);
}

__host__ __device__ double side() {
#ifdef __CUDA_ARCH__
  return 10;
#else
  return 1;
#endif
}

void both_sides(double* y) {
  each<<<1, 1>>>(1, [y, host = side()] __device__(int) { y[0] = host, y[1] = side(); });
}

int calls = 40;

void count_calls(int* out) {
  static bool started = false;
  calls += started ? 1 : 2;
  started = true;
  cudaMemcpy(out, &calls, sizeof calls, cudaMemcpyHostToDevice);
}

void table_on_device(const double* x, double* y, double a, int n) {
  std::vector<double*> rows;
  for (int k = 0; k < 3; ++k) {
    double* row;
    cudaMalloc(&row, n * sizeof(double));
    wave<<<1, 32>>>(x, row, a * k, n);
    rows.push_back(row);
  }
  double** table;
  cudaMalloc(&table, 3 * sizeof(double*));
  cudaMemcpy(table, rows.data(), 3 * sizeof(double*), cudaMemcpyHostToDevice);
  each<<<1, 32>>>(n, [=] __device__(int i) { y[i] = table[i % 3][i]; });
  for (double* row : rows) cudaFree(row);
  cudaFree(table);
}

void talk(const double* x, int n) {
  double first;
  cudaMemcpy(&first, x, sizeof first, cudaMemcpyDeviceToHost);
  printf("%d values from %.1f: %s\n", n, first, cudaGetErrorString(cudaGetLastError()));
  fprintf(stderr, "warning: %s\n", n % 2 ? "odd" : "even");
  puts("done");
}

__global__ void __launch_bounds__(64) bounded(double* y) {
  __shared__ double fixed[1024];
  extern __shared__ double dynamic[];
  fixed[threadIdx.x] = dynamic[threadIdx.x] = 1;
  y[threadIdx.x] = fixed[threadIdx.x] + dynamic[threadIdx.x];
}

void shaped(double* y, int64_t blocks, int64_t rows, int threads, int shared) {
  if (rows == 0)
    bounded<<<blocks, threads, shared>>>(y);
  else
    bounded<<<dim3(static_cast<unsigned>(blocks), rows), threads, shared>>>(y);
}

static void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(std::string("bad size: ") + message);
}

int misbehave(double* y, int how, int64_t size) {
  double *scratch, *pair[2] = {y, y + 1};
  cudaMalloc(&scratch, (how == 0 ? size : 4) * sizeof(double));
  cudaMemset(scratch, 0, (how == 1 ? size : 4) * sizeof(double));
  cudaMemcpy(y + (how == 2 ? size : 0), scratch, 4 * sizeof(double), cudaMemcpyDeviceToDevice);
  if (how == 3) y[size] = 1;
  if (how == 4 || how == 5 || how == 6) cudaFree(scratch);
  if (how == 5) wave<<<1, 32>>>(scratch, y, 1, 4);
  if (how == 6) *y = *scratch;
  if (how == 7) *pair[size] = 1;
  assert(how != 8);
  require(how != 9, "too odd");
  if (how == 10) {
    fprintf(stderr, "giving up at %d\n", how);
    exit(3);
  }
  cudaFree(how == 11 ? y : how == 12 ? scratch + 1 : how == 13 ? nullptr : scratch);
  return how == 14 ? -1 : 0;
}

__global__ void spin(double* y, int rounds) {
  double v = y[threadIdx.x];
  for (int i = 0; i < rounds; ++i) v = sin(v) + 1;
  if (blockIdx.x == 0) y[threadIdx.x] = v;
}

void long_run(double* y, int64_t steps, int blocks, int rounds) {
  DeviceArray<double> held(1 << 23);
  cudaMemset(held.get(), 0, sizeof(double) << 23);
  for (int64_t step = 0; step < steps; ++step) spin<<<blocks, 1>>>(held.get(), rounds);
  cudaMemcpy(y, held.get(), sizeof(double), cudaMemcpyDeviceToDevice);
}
