"""What spares a backward kernel its tape, its counting and its care: right where it applies, and where it must not."""

import numpy as np
import pytest
from kernels import module
from test_reverse_kernels import arguments, assert_derivatives_agree, kernel

import unweave as uw

TILED = """THREAD; {declaration}
    double s = 0;
    for (int start = 0; start < n; start += 16) {{
      {stage}
      for (int k = 0; k < {count}; ++k) s += sin(tile[k] * x[i]);
      __syncthreads();
      {after}
    }}
    y[i] = s;"""
STAGE = "if (threadIdx.x < 16 && start + threadIdx.x < n) tile[threadIdx.x] = a * x[start + threadIdx.x];"


def tiled(
    declaration="__shared__ double tile[16];", stage=STAGE + "__syncthreads();", count="min(16, n - start)", after=""
):
    return TILED.format(declaration=declaration, stage=stage, count=count, after=after)


TILES = {
    "staged": tiled(),
    "dynamic": tiled(declaration="extern __shared__ double tile[];"),
    "stale_in_the_last_round": tiled(count="16"),
    "stored_by_three_threads": tiled(stage="tile[threadIdx.x % 16] = x[start + threadIdx.x % 16]; __syncthreads();"),
    "staged_by_a_loop": tiled(
        stage="for (int c = threadIdx.x; c < 16 && threadIdx.x < 5; c += 5) tile[c] = x[start + c]; __syncthreads();"
    ),
    "changed_again_in_the_round": tiled(
        after="""if (threadIdx.x < 16) tile[threadIdx.x] *= a;
        __syncthreads();
        for (int k = 0; k < 3; ++k) s *= cos(tile[k]);
        __syncthreads();"""
    ),
    "read_without_a_barrier": tiled(stage="tile[0] = x[start];", count="1 + w[0]"),
    "of_indices": """THREAD; __shared__ int tile[48];
        double s = 0;
        for (int round = 0; round < 3 + w[0]; ++round) {
          tile[threadIdx.x] = (7 * i + round) % n;
          __syncthreads();
          for (int k = 0; k < n / 4; ++k) s += x[tile[k]] * x[i];
          __syncthreads();
        }
        y[i] = s;""",
}

ROWS = {
    "sum": "THREAD; double s = 0; for (int c = i; c < 3 * n; c += 50) s += x[c] * sin(x[c]); y[i] = s;",
    "sum_under_a_branch": "THREAD; double s = a; for (int c = i; c < n; c += 9) if (x[c] > 1) s += x[c] * a; y[i] = s;",
    "map": "THREAD; for (int c = i; c < 4 * n; c += 96) y[c] = exp(a * x[c]);",
    "map_downward": "THREAD; for (int c = 4 * n - 1 - i; c >= 0; c -= 96) y[c] = exp(a * x[c]);",
    "last_store_wins": "THREAD; for (int c = 0; c < i % 4; ++c) y[i] = a * x[c + i];",
    "stores_that_overlap": """THREAD; if (i >= 50) return;
        for (int c = 0; c < 3 + w[0]; ++c) { y[5 * i + c] = x[c]; y[5 * i + c + 1] = a * x[i]; }""",
    "reads_its_neighbour": """THREAD; if (i >= n) return;
        for (int c = 0; c < 3 + w[0]; ++c) y[4 * i + c + 1] = 2 * y[4 * i + c] + x[c];""",
    "decays": "THREAD; double s = 0; for (int c = i; c < n; c += 9) s = 0.5 * s + x[c]; y[i] = s;",
    "running_sum": """THREAD; if (i >= n) return;
        double s = 0;
        for (int c = 0; c < 4 + w[0]; ++c) { y[c * n + i] = 2 * s; s += x[c]; }""",
}


def recurrence(index, steps="n / 17", extra=""):
    return f"""THREAD; if (i >= n) return;
        double h = a * x[i], c = 1;
        for (int t = 0; t < {steps}; ++t) {{ {extra} h = tanh(h * x[t * n + i] + c); y[{index}] = h; }}"""


RECURRENCES = {
    "by_columns": recurrence("t * n + i"),
    "by_rows": recurrence("4 * i + t"),
    "uneven": recurrence("t * n + i", steps="i % 5"),
    "with_a_hidden_state": recurrence("t * n + i", extra="c = sin(c * h);"),
    "overwritten_for_some_sizes": recurrence("t * (n - 70) + i"),
    "overwritten_in_part": recurrence("t / 2 * n + i"),
    "overwritten_afterwards": recurrence("t * n + i") + "y[n + i] = 0;",
    "with_a_break": recurrence("t * n + i", extra="if (t == 2 && i % 3 == 0) break;"),
}
BODIES = TILES | ROWS | RECURRENCES


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
@pytest.mark.parametrize("name", BODIES)
def test_derivatives_agree(name, backend):
    assert_derivatives_agree(kernel(BODIES[name], backend, shape=(2, 48, 128)), ["x", "a"])


@pytest.mark.parametrize("name", TILES)
def test_undoing_a_tile_is_no_race(name):
    run = kernel(TILES[name], "interpreter", shape=(2, 48, 128))
    assert uw.check(run, arguments(np.random.default_rng(0)), wrt=["x"]) == []


def taped(body):
    plan = uw.explain(kernel(body, "cpu"), arguments(np.random.default_rng(0)), wrt=["x"])
    return [{value.name for value in tape.values} for launch in plan.kernels for tape in launch.tapes]


def test_what_is_taped():
    (only_tape,) = taped(TILES["staged"])
    assert "overwritten" in only_tape
    for name in ["by_columns", "by_rows", "uneven"]:
        assert taped(RECURRENCES[name]) == [], name
    assert taped(RECURRENCES["overwritten_for_some_sizes"])


def test_an_output_that_is_read_back_may_be_changed_afterwards():
    run, args = kernel(RECURRENCES["by_columns"], "cpu"), arguments(np.random.default_rng(0))
    pullback, cotangents = uw.vjp(run, args, wrt=["x"]), {"y": args["x"].copy()}
    expected = pullback(cotangents)["x"]
    args["y"].fill(np.nan)
    np.testing.assert_array_equal(pullback(cotangents)["x"], expected)


DISCARDED = """
__global__ void alone(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float root = sqrtf(x[i]) * logf(x[i]);
  y[i] = x[i] > 0 ? root : x[i];
}
__global__ void shared(const float* x, float* y, int n) {
  __shared__ float staged[64];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  staged[threadIdx.x] = x[i];
  __syncthreads();
  float root = __shfl_xor_sync(~0u, sqrtf(staged[threadIdx.x ^ 1]) * logf(staged[threadIdx.x ^ 1]), 1);
  y[i] = x[i] > 0 ? root : x[i];
}
void looped(const float* x, float* y, int n) {
  for (int step = 0; step < n; ++step) alone<<<512, 64>>>(x, y, n);
}"""


@pytest.mark.parametrize("name", ["alone", "shared", "looped"])
def test_one_discarded_nan_in_a_large_launch(name):
    run = module(DISCARDED)[name] if name == "looped" else module(DISCARDED)[name][512, 64]
    x = np.ones(512 * 64, np.float32)
    x[-3] = -1
    pullback = uw.vjp(run, (x, np.zeros_like(x), 2), wrt=["x"])
    for _ in range(2):
        np.testing.assert_allclose(pullback({"y": np.ones_like(x)})["x"], 1, rtol=1e-6)
    assert np.isnan(pullback({"y": np.full_like(x, np.nan)})["x"]).all()


def test_a_tile_is_restored_for_a_loop_that_is_recomputed_whole():
    source = """__global__ void taps(const double* x, double* y, int planes) {
      __shared__ double tile[48];
      double total = 0;
      for (int plane = 0; plane < planes; ++plane) {
        for (int c = threadIdx.x; c < 48; c += blockDim.x) tile[c] = x[48 * plane + c];
        __syncthreads();
        for (int e = threadIdx.x; e < 32; e += blockDim.x) {
          double sum = 0;
          for (int k = 0; k < 11; ++k) sum += tile[e + k];
          total += sum * sum;
        }
        __syncthreads();
      }
      y[threadIdx.x] = total;
    }"""
    x = np.random.default_rng(0).standard_normal((3, 48))
    got = uw.vjp(uw.compile(source).taps[1, 16], (x, np.zeros(16), 3), ["x"])({"y": np.ones(16)})["x"]
    window = np.array([[e <= c < e + 11 for c in range(48)] for e in range(32)], float)
    np.testing.assert_allclose(got, 2 * x @ window.T @ window, atol=1e-12)
