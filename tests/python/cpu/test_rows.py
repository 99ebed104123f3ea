"""Kernels that pass over each row several times, at sizes on both sides of every short cut, against NumPy."""

import numpy as np
import pytest

import unweave as uw

SOFTMAX = """
template <class Reduce> __device__ void row(const double* x, double* y, int first, int step, int cols, Reduce reduce) {
  double largest = -INFINITY, sum = 0;
  for (int c = first; c < cols; c += step) largest = fmax(largest, x[c]);
  largest = reduce(largest, [](double a, double b) { return fmax(a, b); });
  for (int c = first; c < cols; c += step) sum += exp(x[c] - largest);
  sum = reduce(sum, [](double a, double b) { return a + b; });
  for (int c = first; c < cols; c += step) y[c] = exp(x[c] - largest) / sum;
}

__global__ void by_warp(const double* x, double* y, int rows, int cols) {
  int r = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (r >= rows) return;
  row(x + r * cols, y + r * cols, threadIdx.x % 32, 32, cols, [](double v, auto combine) {
    for (int offset = 16; offset > 0; offset /= 2) v = combine(v, __shfl_xor_sync(~0u, v, offset));
    return v;
  });
}

__global__ void by_tree(const double* x, double* y, int rows, int cols) {
  __shared__ double cell[64];
  if (blockIdx.x >= rows) return;
  int t = threadIdx.x;
  row(x + blockIdx.x * cols, y + blockIdx.x * cols, t, blockDim.x, cols, [&](double v, auto combine) {
    cell[t] = v;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
      if (t < half) cell[t] = combine(cell[t], cell[t + half]);
      __syncthreads();
    }
    v = cell[0];
    __syncthreads();
    return v;
  });
}
"""

SQUARES = """
__global__ void k(const double* x, double* y, int rows, int cols) {
  int r = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (r >= rows) return;
  for (int c = threadIdx.x % 32; c < cols; c += 32) atomicAdd(y + r, x[r * cols + c] * x[r * cols + c]);
}
"""


@pytest.mark.parametrize("entry", ["by_warp", "by_tree"])
def test_softmax(entry):
    run, rng = uw.compile(SOFTMAX)[entry][6, 64], np.random.default_rng(0)
    for cols in [1, 33, 2048, 2049, 4200]:
        x, cotangent = rng.standard_normal((2, 5, cols))
        args = {"x": x, "y": np.zeros_like(x), "rows": 5, "cols": cols}
        gradient = uw.vjp(run, args, wrt=["x"])({"y": cotangent})["x"]
        y = np.exp(x) / np.exp(x).sum(1, keepdims=True)
        np.testing.assert_allclose(args["y"], y, rtol=1e-12)
        np.testing.assert_allclose(gradient, y * (cotangent - (cotangent * y).sum(1, keepdims=True)), atol=1e-14)


@pytest.mark.parametrize(("blocks", "threads"), [(3, 64), (2, 64), (4, 48)])
def test_rows_that_are_read_once_twice_or_not_at_all(blocks, threads):
    rows, cols = 6, 1000
    visits = np.zeros((rows, cols))
    for thread in range(blocks * threads):
        visits[thread // 32, thread % threads % 32 :: 32] += 1
    x = np.random.default_rng(0).standard_normal((rows, cols))
    args = {"x": x, "y": np.zeros(rows), "rows": rows, "cols": cols}
    pullback = uw.vjp(uw.compile(SQUARES).k[blocks, threads], args, wrt=["x"])
    np.testing.assert_allclose(pullback({"y": np.ones(rows)})["x"], 2 * x * visits)
