"""What the forward function keeps for the backward one: where it pays, where it must not, and with it left out."""

import numpy as np
import pytest
from kernels import module
from test_reverse_kernels import arguments, assert_derivatives_agree, kernel

import unweave as uw
from unweave import _core

HELPERS = """
__device__ double butterfly(double v, int width = 32) {
  for (int step = width / 2; step > 0; step /= 2) v += __shfl_xor_sync(~0u, v, step, width);
  return v;
}
__device__ double by_warps(double v) {
  __shared__ double partial[32];
  v = butterfly(v);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
  __syncthreads();
  return butterfly(threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : 0);
}
__device__ double by_tree(double v) {
  __shared__ double tree[64];
  tree[threadIdx.x] = v;
  __syncthreads();
  for (int half = 32; half > 0; half /= 2) {
    if (threadIdx.x < half) tree[threadIdx.x] += tree[threadIdx.x + half];
    __syncthreads();
  }
  return tree[0];
}
__device__ double by_atomics(double v) {
  __shared__ double total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, v);
  __syncthreads();
  return total;
}
__device__ double down(double v) {
  for (int step = 16; step > 0; step /= 2) v += __shfl_down_sync(~0u, v, step);
  return v;
}"""


def normalized(total, guard=""):
    return f"""THREAD; {guard}
        double s = 0;
        for (int c = i; c < 4 * n; c += 128) s += x[c] * x[c];
        double r = rsqrt({total} + a);
        for (int c = i; c < 4 * n; c += 128) y[c] = x[c] * r;"""


# With the threads of a launch of 2 x 64 that share each saved value.
SAVED = {
    "warps_then_block": (normalized("by_warps(s)"), 64),
    "tree": (normalized("by_tree(s)"), 64),
    "shared_atomics": (normalized("by_atomics(s)"), 64),
    "butterfly": (normalized("butterfly(s)"), 32),
    "butterfly_of_some_warps": (normalized("butterfly(s)", "if (i / 32 >= n / 20) return;"), 32),
    "broadcast": (normalized("__shfl_sync(~0u, down(s), 0)"), 32),
    "quarter_warps": (normalized("butterfly(s, 8)"), 8),
    "own_sum": (normalized("s").replace("* x[c];", "* exp(x[c]);"), 1),
    "half_a_butterfly": (normalized("s + __shfl_xor_sync(~0u, s, 16)"), 1),
    "not_broadcast": (normalized("down(s)"), 1),
    "not_commutative": (normalized("9 + s - __shfl_xor_sync(~0u, s, 1)"), 1),
    "another_value_shuffled": (normalized("s + __shfl_xor_sync(~0u, 2 * s, 1)"), 1),
    "butterfly_of_some_lanes": (normalized("(i % 32 < 16 ? s + __shfl_xor_sync(0xffffu, s, 1) : s)"), 1),
    "trip_count": (
        """THREAD; if (i >= n) return;
        double s = 0;
        for (int c = i; c < 4 * n && exp(x[c]) < 4; c += 3) s = 0.5 * s + x[c];
        y[i] = s;""",
        1,
    ),
}
RECOMPUTED = {
    "elementwise": "THREAD; y[i] = tanh(a * x[i]) * erf(x[i]);",
    "linear": "THREAD; double s = 0; for (int c = i; c < 4 * n; c += 128) s += x[c]; y[i] = by_warps(s);",
    "on_a_tape": "THREAD; double s = a; for (int c = i; c < 4 * n; c += 50) s = sin(s * x[c]); y[i] = s * s;",
    "logged": normalized("butterfly(s) + 0 * atomicAdd(w, 1)") + "if (atomicAdd(w + 1, 1) < 0) y[i] = 0;",
    "from_a_tile": """THREAD; __shared__ double tile[65];
        for (int e = threadIdx.x; e < 65; e += 64) tile[e] = sin(x[e]);
        __syncthreads();
        y[i] = tile[threadIdx.x] * tile[threadIdx.x + 1];""",
    "too_large": """THREAD; double s[8] = {};
        for (int c = 0; c < n; ++c)
    #pragma unroll
          for (int k = 0; k < 8; ++k) s[k] += sin(x[c] + i + k) / n;
        y[i] = s[0] * s[1] * s[2] * s[3] * s[4] * s[5] * s[6] * s[7];""",
}
BODIES = {name: body for name, (body, _) in SAVED.items()} | RECOMPUTED


def backward_kernels(run, args, wrt):
    return run._native.listing(((), args), _core.Mode.reverse, _core.Stage.kernel, wrt)


def loads_saved_values(run):
    return "ptr_add %saved" in backward_kernels(run, arguments(np.random.default_rng(0)), ["x", "a"])


@pytest.mark.parametrize("name", BODIES)
def test_derivatives_agree(name, backend):
    run = kernel(BODIES[name], backend, HELPERS, (2, 64))
    assert_derivatives_agree(run, ["x", "a"])
    assert loads_saved_values(run) == (name in SAVED)


@pytest.mark.parametrize("name", ["warps_then_block", "butterfly_of_some_warps", "own_sum"])
def test_saving_is_no_hazard(name):
    run = kernel(BODIES[name], "cpu", HELPERS, (2, 64))
    assert uw.check(run, arguments(np.random.default_rng(0)), wrt=["x"]) == []


@pytest.mark.parametrize("block", [(33, 1), (48, 1), (16, 4)])
def test_a_butterfly_in_ragged_warps_is_not_taken_for_uniform(block):
    body = normalized("butterfly(s)").replace("THREAD", "int i = blockIdx.x * 64 + threadIdx.y * 16 + threadIdx.x")
    assert_derivatives_agree(kernel(body, "interpreter", HELPERS, (2, block)), ["x", "a"])


def test_the_replay_goes_with_its_barriers():
    text = backward_kernels(kernel(BODIES["warps_then_block"], "cpu", HELPERS, (2, 64)), arguments(RNG), ["x"])
    assert "rsqrt" not in text and "%partial" not in text


RNG = np.random.default_rng(0)
HOST = (
    HELPERS
    + """
__global__ void normalize(const double* x, double* y, double a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  """
    + normalized("by_warps(s)").replace("THREAD;", "")
    + """
}
__global__ void sine(const double* x, double* y, int n) {
  for (int c = threadIdx.x; c < 4 * n; c += blockDim.x) y[c] = sin(x[c]);
}
void once(double* x, double* y, int* w, double a, int n) { normalize<<<2, 64>>>(x, y, a * a, n); }
void in_a_branch(double* x, double* y, int* w, double a, int n) {
  if (n > 9) normalize<<<2, 64>>>(x, y, a, n);
  else sine<<<1, 32>>>(x, y, n);
}
void through_a_temporary(double* x, double* y, int* w, double a, int n) {
  double* t;
  cudaMalloc(&t, 4 * n * sizeof(double));
  sine<<<1, 32>>>(x, t, n);
  normalize<<<2, 64>>>(t, y, a, n);
  cudaFree(t);
}
void in_place_twice(double* x, double* y, int* w, double a, int n) {
  sine<<<1, 32>>>(x, y, n);
  sine<<<1, 32>>>(y, y, n);
  normalize<<<2, 64>>>(y, y, a, n);
}
void after_a_loop(double* x, double* y, int* w, double a, int n) {
  double *from, *to;
  cudaMalloc(&from, 4 * n * sizeof(double));
  cudaMalloc(&to, 4 * n * sizeof(double));
  cudaMemcpy(from, x, 4 * n * sizeof(double), cudaMemcpyDeviceToDevice);
  for (int step = 0; step < n / 20; ++step) {
    sine<<<1, 32>>>(from, to, n);
    double* old = from;
    from = to, to = old;
  }
  normalize<<<2, 64>>>(from, y, a, n);
}"""
)
HOST_FUNCTIONS = ["once", "in_a_branch", "through_a_temporary", "in_place_twice", "after_a_loop"]


@pytest.mark.parametrize("name", HOST_FUNCTIONS)
def test_host_functions(name, backend):
    run = module(HOST, backend)[name]
    assert_derivatives_agree(run, ["x", "a"])
    assert loads_saved_values(run)


@pytest.mark.parametrize("name", HOST_FUNCTIONS)
def test_values_stay_and_every_pullback_gives_the_same(name):
    run, plain, live = module(HOST, "cpu")[name], *(arguments(np.random.default_rng(0)) for _ in range(2))
    run(**plain)
    pullback, cotangents = uw.vjp(run, live, ["x"]), {"y": plain["x"]}
    np.testing.assert_array_equal(live["y"], plain["y"])
    live["x"][:] = live["y"][:] = np.nan
    np.testing.assert_allclose(pullback(cotangents)["x"], pullback(cotangents)["x"], rtol=1e-12, equal_nan=False)


def test_two_versions_of_a_launch_need_no_count():
    source = """__global__ void scale(const double* x, double* y) {
      double v = x[threadIdx.x];
      y[threadIdx.x] = v * by_warps(v);
    }
    void twice(const double* x, double* y, int n) {
      double* between;
      cudaMalloc(&between, 8 * n);
      scale<<<1, n>>>(x, between);
      scale<<<1, n>>>(between, y);
    }"""
    twice = uw.compile(HELPERS + source, backend="interpreter").twice
    assert "y_count" not in uw.emit_cuda(twice)
    for n in (64, 96):
        x, seed = np.random.default_rng(0).uniform(0, 1, (2, n))
        between = x * x.sum()
        d_between = seed * between.sum() + seed @ between
        gradient = uw.vjp(twice, (x, np.zeros(n), n), ["x"])({"y": seed})["x"]
        np.testing.assert_allclose(gradient, d_between * x.sum() + d_between @ x)
