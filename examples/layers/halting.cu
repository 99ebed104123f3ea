#include "block_sum.cuh"

// Adaptive computation time: the probability that each position stops pondering, sigmoid(state[p] . weight + bias).
// One block for each position.
__global__ void halting(const float* state, const float* weight, float bias, float* probability, int features) {
  float logit = block_dot(state + size_t(blockIdx.x) * features, weight, features) + bias;
  if (threadIdx.x == 0) probability[blockIdx.x] = 1.0f / (1.0f + expf(-logit));
}
