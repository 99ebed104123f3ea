"""Reverse mode as a GPU runs it, with bounded tapes: against the references, and against tapes that grow."""

import re
from pathlib import Path

import numpy as np
import pytest
from conformance import run
from emitted import counts_of, emulate
from kernel_generator import generate
from kernel_properties import load, verify

import unweave as uw

LOOP = r"\b(for|while|goto)\b"
CASES = [
    case
    for case in run.find_cases([Path(run.__file__).parent / "cases"])
    if case.TIER in ("threads", "blocks") and not case.MAY_REFUSE and re.search(LOOP, case.source.read_text())
]

BY_SIZE = 0
WRT = ["x", "y", "a"]
BLOCKS, THREADS, ROW = 2, 40, 13
PRELUDE = f"""
constexpr int kThreads = {THREADS}, kRow = {ROW};
struct Cursor {{ const double* from; double sum; }};
__global__ void k(double* x, double* y, int* w, double a, int n) {{
  extern __shared__ double dynamic[];
  int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  double *row = x + i * kRow, s = y[i];
"""

# `w` holds numbers below kRow, and `n` is kRow.
KERNELS = {
    "uneven_nest": """
        for (int p = 0; p < w[i]; ++p) {
          if ((p + i) % 3 == 0) continue;
          for (int q = w[i + p]; q > 0; --q) {
            for (int r = 0; r < 3; ++r) s = sin(s * row[r]) + a;
            if (s > 1.65) break;
          }
          s *= row[p];
        }""",
    "loops_in_both_branches": """
        bool flip = false;
        if (t % 3) for (int k = 0; k < w[i]; ++k, flip = !flip) s = flip ? cos(s) * row[k] : s * a;
        else for (const double* p = row; p != row + n; p += *p > 1 && p + 1 != row + n ? 2 : 1) s = tanh(s + *p);""",
    "shuffles_among_those_still_in_the_loop": """
        for (int k = 0; k < w[i / 4 * 4 * (blockIdx.x + 1) % n]; ++k)
          s = sin(s + row[k] * __shfl_xor_sync(0xfu << (t & 28), s, 1 + k % 3));""",
    "votes_of_a_shrinking_warp": """
        for (int k = 0; k < w[i]; ++k) s = sin(s * row[k] + __popc(__ballot_sync(__activemask(), s > 0.8)));""",
    "local_array_changed_and_then_overwritten": """
        double v[4] = {s, a, 1, 2};
        for (int k = 0; k < n; ++k) v[w[i + k] % 4] = sin(v[k % 4] * row[k]);
        for (int k = 0; k < w[i]; ++k) s = cos(s * v[k % 4]);
        v[w[i] % 4] = s;
        s *= v[w[i + 1] % 4];""",
    "pointers_beside_floats": """
        Cursor cursors[2] = {{row, s}, {row + 1, a}};
        for (int k = 0; k < n - 2; ++k) {
          Cursor& cursor = cursors[w[i + k] % 2];
          cursor.sum = sin(cursor.sum * *cursor.from++);
        }
        s = cursors[0].sum * cursors[1].sum;""",
    "element_of_a_buffer": "if (t % 5) for (int k = 0; k < w[i]; ++k) { row[0] = sin(row[0] * s); if (k % 2) s *= a; }",
    "updated_in_place": "for (int k = 0; k < n; ++k) row[k] = s = sin(row[k] * s);",
    "updated_in_place_with_a_stride_of_zero": "for (int k = 0; k < n; ++k) row[k * (n - kRow)] *= cos(s += a);",
    "updated_in_place_twice": """
        for (int k = 0; k < w[i]; ++k) s = cos(s * row[k]);
        for (int k = 0; k < n; ++k) s += row[k] = exp(row[k] - s);
        for (int k = 0; k < n; ++k) row[k] /= s;""",
    "every_block_updates_its_rows_in_place": """
        for (int p = 0; p < n; ++p) {
          double* line = x + (blockIdx.x * n + p) * kThreads;
          for (int k = t; k < kThreads; k += blockDim.x) line[k] *= sin(line[k] + s);
          s *= a;
        }""",
    "each_element_read_by_the_next_iteration": "for (int k = 1; k < n; ++k) row[k] *= sin(row[k - 1]);",
    "scanned_in_place": "for (int k = 1; k < w[i]; ++k) row[k] *= sin(row[w[i + k] % k]);",
    "swept_in_place_many_times": """
        for (int p = 0; p < w[i] % 6; ++p) {
          row[p] += s;
          if (p != 2) for (int k = 1; k < n; ++k) row[k] = sin(row[k] * row[k - 1]);
          row[w[p]] *= a;
          for (int k = 0; k < w[p]; ++k) s = cos(s * row[k]);
          row[w[p + 1]] = s;
        }""",
    "indices_overwritten_in_halves": """
        long long* pair = reinterpret_cast<long long*>(w) + kThreads + i;
        for (int k = 0; k < n; ++k) {
          s = sin(s * row[reinterpret_cast<int*>(pair)[k % 2]]);
          if (k % 3) *pair = k + (k / 2ll << 32); else reinterpret_cast<int*>(pair)[k % 2] = k;
        }""",
    "block_updates_a_buffer_together": """
        double* mine = x + blockIdx.x * kThreads;
        for (int k = 0; k < n; ++k) {
          s = sin(s * mine[w[i + k]]);
          __syncthreads();
          mine[(t + 7 * k) % kThreads] += s;
          __syncthreads();
        }""",
    "tiles": """
        __shared__ double tile[kThreads + 8];
        for (int k = 0; k < n; ++k) {
          tile[t] = row[k] * s;
          __syncthreads();
          for (int j = 0; j < w[i]; ++j) s = sin(s + tile[j]);
          __syncthreads();
        }""",
    "threads_that_return_between_barriers": """
        dynamic[t] = s;
        for (int k = 0; k < n - 3; ++k) {
          if (k == w[i]) { y[i] = s; return; }
          __syncthreads();
          s = sin(dynamic[0] * row[k] + dynamic[t]);
          __syncthreads();
          dynamic[t] = s;
        }""",
    "slices_of_shared_memory_in_uneven_loops": """
        double* slice = dynamic + t * 6;
        for (int k = 0; k < 6; ++k) slice[k] = row[k];
        for (int k = 0; k < w[i]; ++k) slice[w[i + k] % 6] *= sin(slice[k % 6] + s);
        __syncthreads();
        s *= dynamic[w[i]];""",
    "slices_too_large_for_local_copies": """
        double* slice = dynamic + t * 6;
        for (int k = 0; k < 5; ++k) slice[k] = row[k];
        for (int k = 0; k < n; ++k) s = slice[w[i + k] % 5] *= sin(slice[k % 5] + s);""",
    "overwritten_by_threads_that_skip_the_loop": """
        dynamic[t] = row[0];
        __syncthreads();
        for (int k = 0; k < w[i]; ++k) s = sin(s * dynamic[k]);
        if (t >= kRow) for (int k = 0; k < n; ++k) s = cos(s * dynamic[k]);
        __syncthreads();
        dynamic[t] = s;
        __syncthreads();
        s *= dynamic[w[i]];""",
    "warp_on_its_own": """
        if (t < 32) {
          dynamic[t] = s;
          __syncwarp();
          for (int k = 0; k < n; ++k) {
            if (t >= kRow) for (int j = 0; j < w[k]; ++j) s = sin(s * dynamic[j] / 8 + row[k]);
            __syncwarp();
            dynamic[(t + k) % 32] += s;
            __syncwarp();
          }
        }""",
    "histogram_in_each_round": """
        __shared__ double bins[kRow];
        if (t < kRow) bins[t] = 0;
        for (int k = 0; k < n; ++k) {
          __syncthreads();
          atomicAdd(&bins[w[i + k]], s * row[k] / 64);
          __syncthreads();
          s = cos(s + bins[k]);
        }""",
}


def bind(body, backend):
    source = f"{PRELUDE}{body}\n  y[i] = s;\n}}"
    return uw.compile(source, backend=backend).k[BLOCKS, THREADS, THREADS * 6 * 8]


def arguments():
    rng, count = np.random.default_rng(0), BLOCKS * THREADS
    x, y = rng.uniform(0.5, 1.5, count * ROW), rng.uniform(0.5, 1.5, count)
    return {"x": x, "y": y, "w": rng.integers(0, ROW, 3 * count, np.int32), "a": 0.7, "n": ROW}


@pytest.mark.parametrize("name", KERNELS)
def test_checkpoints_give_what_tapes_do(name, monkeypatch):
    rng, taped = np.random.default_rng(1), bind(KERNELS[name], "interpreter")
    written = uw.jvp(taped, arguments(), {"a": 1.0})
    cotangents = {buffer: rng.standard_normal(tangent.shape) for buffer, tangent in written.items()}
    expected = uw.vjp(taped, arguments(), WRT)(cotangents)
    assert np.any(expected["x"])

    for checkpoints, backend in [(3, "interpreter"), (BY_SIZE, "cpu"), (2, "interpreter")]:
        monkeypatch.setenv("UNWEAVE_CHECKPOINTS", str(checkpoints))
        kernel = bind(KERNELS[name], backend)
        for parameter, gradient in uw.vjp(kernel, arguments(), WRT)(cotangents).items():
            np.testing.assert_allclose(gradient, expected[parameter], rtol=1e-9, atol=1e-11)
    assert uw.check(kernel, arguments(), wrt=WRT) == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.source.stem)
def test_conformance_with_room_for_two(case, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CHECKPOINTS", "2")
    run.check_case(case, backend="interpreter")
    kernel = run.bind(case, backend="interpreter")
    assert uw.check(kernel, case.arguments(np.random.default_rng(0)), wrt=case.WRT) == []


@pytest.mark.parametrize("seed", range(100, 104))
def test_random_kernel_with_room_for_two(seed, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CHECKPOINTS", "2")
    kernel = generate(seed)
    verify(kernel, load([kernel]))


# Every thread stores the same values, and nothing orders the threads. `at` counts up, and again at half the pace.
SAME_VALUES = {
    "table": "table[at[k]] = sin(x[0] * (k + 1)); h = sin(h + own * table[at[steps + k]]);",
    "element": "table[0] = sin(x[0]); mine[at[k] % 2] = h; h = sin(h + own * table[at[steps + k] / steps]);",
}


@pytest.mark.parametrize("name", SAME_VALUES)
def test_threads_that_store_the_same_values_do_not_take_them_back(name, monkeypatch, many_threads):
    source = f"""__global__ void k(const double* x, double* table, double* y, const int* at, int steps) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      double h = 0.1, own = x[1 + i], *mine = y + 2 * i;
      for (int k = 0; k < steps; ++k) {{ {SAME_VALUES[name]} }}
      mine[0] = h;
    }}"""
    blocks, threads, steps = 400, 40, 12
    x, at = np.linspace(0.3, 0.9, blocks * threads + 1), np.int32([*range(steps), *np.arange(steps) // 2])

    def gradient():
        y = np.zeros(2 * blocks * threads)
        run = uw.compile(source).k[blocks, threads]
        return uw.vjp(run, (x, np.zeros(steps), y, at, steps), ["x"])({"y": np.ones_like(y)})["x"]

    expected = gradient()
    monkeypatch.setenv("UNWEAVE_CHECKPOINTS", "2")
    np.testing.assert_allclose(gradient(), expected, rtol=1e-9, atol=1e-11)


LARGE_ARRAY = """__global__ void k(const double* x, double* y, int n, int steps) {
  double s[12000];
  for (int j = 0; j < n; ++j) s[j] = x[j + threadIdx.x];
  for (int t = 0; t < steps; ++t)
    for (int j = 1; j < n; ++j) s[j] = sin(s[j] * s[j - 1] + 1);
  y[blockIdx.x * blockDim.x + threadIdx.x] = s[n - 1];
}"""


def test_large_local_arrays_move_to_global_memory():
    kernel, x = uw.compile(LARGE_ARRAY).k, np.linspace(0.5, 1, 9)
    text = uw.emit_cuda(kernel, wrt=["x"])
    frames = [re.findall(r"double \w+\[(\d+)\]", body) for body in text.split("__global__") if "backward" in body]
    assert max(8 * sum(map(int, sizes)) for sizes in frames) <= 64 << 10

    args = {"x": x, "y": np.zeros(6), "n": 6, "steps": 7}
    values = counts_of(args, text) | args | {"d_x": np.zeros(9), "d_y": np.ones(6)}
    got = emulate({"large": text})["large"].run((2, 3, 0), values).buffers["d_x"]
    np.testing.assert_allclose(got, uw.vjp(kernel[2, 3], args, ["x"])({"y": np.ones(6)})["x"], rtol=1e-9)


def test_a_loop_that_keeps_pointers_and_floats_in_one_place_is_refused(monkeypatch):
    body = """union { const double* address; double value; } cells[2];
        for (int k = 0; k < n; ++k) {
          cells[k % 2].address = row + k;
          cells[k % 2].value = s * *cells[(k + n - kRow) % 2].address;
          s = sin(cells[(k + n - kRow) % 2].value);
        }"""
    monkeypatch.setenv("UNWEAVE_CHECKPOINTS", "2")
    with pytest.raises(uw.CompileError, match=r"(?s)source.cu:\d+:.*pointers and floats in the same memory.*help:"):
        uw.vjp(bind(body, "interpreter"), arguments(), WRT)


@pytest.mark.parametrize("count", ["-1", "256", "two", ""])
def test_a_bad_number_of_checkpoints_is_refused(count, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CHECKPOINTS", count)
    with pytest.raises(uw.ArgumentError, match="UNWEAVE_CHECKPOINTS"):
        uw.vjp(bind("", "interpreter"), arguments(), WRT)
