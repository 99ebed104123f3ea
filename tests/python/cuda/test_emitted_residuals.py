"""The residuals of emitted source, with the file read back by our own front end."""

import numpy as np
import pytest
from kernels import module

import unweave as uw

SOURCE = """
__global__ void unit(const float* x, float* y, int n) {
  __shared__ float total;
  float s = 0;
  for (int c = threadIdx.x; c < n; c += 32) s += x[c] * x[c];
  for (int step = 16; step > 0; step /= 2) s += __shfl_down_sync(~0u, s, step);
  if (threadIdx.x == 0) total = s;
  __syncthreads();
  for (int c = threadIdx.x; c < n; c += 32) y[c] = x[c] * rsqrtf(total);
}
__global__ void smooth(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float s = 0;
  for (int c = 0; c < n / 999; ++c) s += sinf(x[i] + c);
  y[i] = tanhf(s);
}
__global__ void place(const float* x, float* y, int* count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (atomicAdd(count, 1) >= 0) y[i] = x[i] * x[i];
}
void by_block(const float* x, float* y, int* count, int n) { unit<<<1, 32>>>(x, y, n); }
void by_thread(const float* x, float* y, int* count, int n) { smooth<<<n / 64, 64>>>(x, y, n); }
void temporary(const float* x, float* y, int* count, int n) {
  float* t;
  cudaMalloc(&t, n * sizeof(float));
  smooth<<<n / 64, 64>>>(x, t, n);
  unit<<<1, 32>>>(t, y, n);
  cudaFree(t);
}
void logged(const float* x, float* y, int* count, int n) { place<<<n / 64, 64>>>(x, y, count); }"""
STEPS = """
void kept(const float* x, float* y, int* count, int n, float* d_x, const float* d_y, int* is_kept) {{
  {0}_residuals residuals;
  {0}_forward(0, x, y, count, n, &residuals);
  int has_member = residuals.{1} != nullptr;
  cudaMemcpy(is_kept, &has_member, sizeof(int), cudaMemcpyHostToDevice);
  {0}_backward(0, x, y, count, n, d_x, d_y, residuals);
  {0}_release(0, &residuals);
}}
void without(const float* x, float* y, int* count, int n, float* d_x, const float* d_y, int* is_kept) {{
  {0}_backward(0, x, y, count, n, d_x, d_y, {0}_residuals());
}}"""
N = 8192
X, COTANGENT = np.random.default_rng(0).uniform(-1, 1, (2, N)).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "member"), [("by_block", "saved"), ("by_thread", "saved"), ("temporary", "t"), ("logged", "log")]
)
def test_the_gradient_with_its_residuals_and_without(name, member):
    entry, count = module(SOURCE)[name], np.zeros(1, np.int32)
    expected = uw.vjp(entry, (X, 0 * X, count, N), ["x"])({"y": COTANGENT})["x"]
    steps = uw.compile(uw.emit_cuda(entry, wrt=["x"]) + STEPS.format(name, member))
    for step in ["kept"] if name == "logged" else ["kept", "without"]:
        d_x, is_kept = 0 * X, np.zeros(1, np.int32)
        steps[step](X, 0 * X, count, N, d_x, COTANGENT, is_kept)
        assert is_kept == (step == "kept")
        np.testing.assert_allclose(d_x, expected, rtol=1e-3, atol=1e-6)
