// Host functions for test_emitted_host.py.
#include <cstdio>
#include <cstdlib>

__constant__ float weights[20];

__global__ void mix(const float* from, float* to, float gain, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    to[i] = sinf(gain * from[(i + 1) % n]) + from[i];
}

__global__ void weigh(float* x, int n) {
  if (threadIdx.x < n) x[threadIdx.x] *= weights[threadIdx.x % 20];
}

// Each step's state is an allocation of its own, which outlives its iteration.
void chain(const float* x, float* y, float gain, int steps, int n) {
  float* state;
  cudaMalloc(&state, n * sizeof(float));
  mix<<<2, 8>>>(x, state, gain, n);
  for (int step = 0; step < steps; ++step) {
    float* next;
    cudaMalloc(&next, n * sizeof(float));
    mix<<<2, 8>>>(state, next, gain *= 0.75f, n);
    cudaFree(state);
    state = next;
  }
  cudaMemcpy(y, state, n * sizeof(float), cudaMemcpyDeviceToDevice);
  cudaFree(state);
}

void talk(const float* x, float* y, long long blocks, int n) {
  if (n > 32) {
    fprintf(stderr, "too long");
    exit(1);
  }
  int multiprocessors;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  float table[20], first;
  for (int i = 0; i < 20; ++i) table[i * 7 % 20] = i % n;
  cudaMemcpyToSymbol(weights, table, sizeof table);
  if (n % 2 == 0) {
    mix<<<blocks, 32>>>(x, y, 1, n);
  } else {
    mix<<<dim3(multiprocessors), 32>>>(x, y, 2, n);
  }
  weigh<<<1, 32>>>(y, n);
  cudaMemcpy(&first, x, sizeof first, cudaMemcpyDeviceToHost);
  printf("first %.2f of %d\n", first, n);
}

// Sorts on the host, in memory that no kernel sees.
void median(const float* x, float* y, int n) {
  float* sorted = static_cast<float*>(malloc(n * sizeof(float)));
  cudaMemcpy(sorted, x, n * sizeof(float), cudaMemcpyDeviceToHost);
  for (int i = 1; i < n; ++i) {
    for (int j = i; j > 0 && sorted[j] < sorted[j - 1]; --j) {
      float larger = sorted[j - 1];
      sorted[j - 1] = sorted[j];
      sorted[j] = larger;
    }
  }
  mix<<<1, 32>>>(x, y, sorted[n / 2], n);
  free(sorted);
}
