// Sound in a square tank with soft walls. Each shot is a separate experiment, fired from its own cell.
#include <cuda_runtime.h>

#include <cmath>
#include <initializer_list>

// One leapfrog step. `speed` is in cells per step.
__global__ void advance(const float* before, const float* now, float* next, const float* speed, const int* shots,
                        float pulse, int side) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x < 1 || y < 1 || x >= side - 1 || y >= side - 1) return;
  int cell = y * side + x, i = blockIdx.z * side * side + cell;
  float curvature = now[i - 1] + now[i + 1] + now[i - side] + now[i + side] - 4.0f * now[i];
  float depth = fmaxf(8.0f - min(min(x, y), side - 1 - max(x, y)), 0.0f);
  float velocity = (now[i] - before[i]) * (1.0f - 0.002f * depth * depth);
  next[i] = now[i] + velocity + speed[cell] * speed[cell] * curvature + (cell == shots[blockIdx.z] ? pulse : 0.0f);
}

__global__ void listen(const float* now, const int* microphones, float* heard, int side) {
  heard[blockIdx.x * blockDim.x + threadIdx.x] = now[blockIdx.x * side * side + microphones[threadIdx.x]];
}

static float ricker(float phase) { return (1.0f - 2.0f * phase * phase) * std::exp(-phase * phase); }

// Fills traces[step][shot][microphone].
void simulate(const float* speed, const int* shots, const int* microphones, float* traces, float period,
              int shot_count, int microphone_count, int side, int steps) {
  size_t bytes = sizeof(float) * shot_count * side * side;
  float *before, *now, *next;
  for (float** field : {&before, &now, &next}) {
    cudaMalloc(field, bytes);
    cudaMemset(*field, 0, bytes);
  }

  dim3 block(32, 8), grid((side + 31) / 32, (side + 7) / 8, shot_count);
  for (int step = 0; step < steps; ++step) {
    float pulse = 0.1f * ricker(3.14159265f * (step / period - 1.0f));
    advance<<<grid, block>>>(before, now, next, speed, shots, pulse, side);
    listen<<<shot_count, microphone_count>>>(next, microphones, traces + step * shot_count * microphone_count, side);
    float* oldest = before;
    before = now;
    now = next;
    next = oldest;
  }

  cudaFree(before);
  cudaFree(now);
  cudaFree(next);
}
