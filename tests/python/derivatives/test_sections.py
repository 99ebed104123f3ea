"""Reductions and scans that a kernel spells out are differentiated as one operation each, and near misses are not."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import unweave as uw
from unweave import _core

ROWS = 2

# With HIDDEN, nothing is known of who exchanges with whom, so every step is mirrored.
PRELUDE = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/cub.cuh>
namespace cg = cooperative_groups;
#define ALL (0xffffffffu + HIDDEN * zero)
#define BUTTERFLY(v, f) for (int o = 16; o > 0; o /= 2) v = f(v, __shfl_xor_sync(ALL, v, o));
#define DOWN(v, f) for (int o = 16; o > 0; o /= 2) v = f(v, __shfl_down_sync(ALL, v, o));
#define UP(v) for (int o = 1; o < 32; o *= 2) { double b = __shfl_up_sync(ALL, v, o); if (lane >= o) v += b; }
#define SYNC __syncthreads();
#define TREE(v, f) s[t] = v; SYNC \\
  for (int h = blockDim.x / 2; h > 0; h /= 2) { if (t < h) s[t] = f(s[t], s[t + h]); SYNC } v = s[0]; SYNC
#define PARTS(v) if (lane == 0) s[warp] = v; SYNC
__device__ double add(double a, double b) { return a + b; }
__device__ double mul(double a, double b) { return a * b; }
__device__ double larger(double a, double b) { return a < b ? b : a; }
struct Compose {
  template <class Pair>
  __device__ Pair operator()(Pair p, Pair q) const { return {q.x * p.x, q.x * p.y + q.y}; }
};
template <class Count>
__device__ void merge(Count& n, double& m, double& q, Count n2, double m2, double q2) {
  if (n2 == 0) return;
  double share = double(n2) / (n + n2), delta = m2 - m;
  m += delta * share; q += q2 + delta * delta * n * share; n += n2;
}
"""
KERNEL = """
__global__ void {name}(const double* x, const double* w, double* y, int rows, int zero) {{
  __shared__ double s[1024];
  int t = threadIdx.x + blockDim.x * threadIdx.y + HIDDEN * zero, lane = t % 32, warp = t / 32;
  int i = blockIdx.x * blockDim.x * blockDim.y + t;
  double v = x[i], a = w[i];
  {body}
}}"""


def grouped(function, size=None):
    """Applies a function along each group, and gives every thread its result."""

    def apply(x):
        groups = x.reshape(-1, size or x.shape[1])
        return np.broadcast_to(function(groups, axis=1).reshape(len(groups), -1), groups.shape).reshape(x.shape)

    return apply


def largest(x, axis):
    return np.take_along_axis(x, x.real.argmax(axis, keepdims=True), axis)


def first_only(x, size=None):
    return x * (np.arange(x.shape[1]) % (size or x.shape[1]) == 0)


def recurrence(a, b):
    h = np.array(b + 0 * a)
    for t in range(1, h.shape[1]):
        h[:, t] += a[:, t] * h[:, t - 1]
    return h


def standardized(x, size, count):
    """By the mean and the spread of the first threads of each group."""
    groups = x.reshape(-1, size)
    mean = groups[:, :count].mean(1, keepdims=True)
    return ((groups - mean) / ((groups[:, :count] - mean) ** 2).sum(1, keepdims=True)).reshape(x.shape)


total, prefix, product, top = (grouped(f) for f in (np.sum, np.cumsum, np.prod, largest))


@dataclass
class Case:
    body: str
    reference: Callable
    block: tuple = (128,)


def scaled(steps, reference=total, block=128):
    return Case(steps + "y[i] = v * a;", lambda x, w: reference(x) * w, (block,))


SUMS = {
    "butterfly": scaled("BUTTERFLY(v, add)", grouped(np.sum, 32)),
    "rising_butterfly": scaled(
        "for (int o = 1; o < 8; o *= 2) v += __shfl_xor_sync(ALL, v, o, 8);", grouped(np.sum, 8)
    ),
    "down_and_broadcast": scaled("DOWN(v, add) v = __shfl_sync(ALL, v, 0);", grouped(np.sum, 32)),
    "down_to_lane_0": Case(
        "DOWN(v, add) if (i % 32 == 0 && i / 32 < 9 * rows) y[i] = v * v;",
        lambda x, w: first_only(grouped(np.sum, 32)(x) ** 2, 32),
    ),
    "half_a_warp": scaled(
        "if (lane >= 16) return; for (int o = 8; o > 0; o /= 2) v += __shfl_xor_sync(ALL & 0xffff, v, o);",
        lambda x: grouped(np.sum, 16)(x) * (np.arange(128) % 32 < 16),
    ),
    "tree": scaled("TREE(v, add)"),
    "large_tree": scaled("TREE(v, add)", block=512),
    "interleaved_tree": scaled(
        "s[t] = v; SYNC for (int h = 1; h < 96; h *= 2) { if (t % (2 * h) == 0 && t + h < 96) s[t] += s[t + h]; SYNC }"
        "v = s[0];",
        block=96,
    ),
    "uneven_block": scaled("s[t] = v; SYNC v = 0; for (int k = 0; k < blockDim.x; ++k) v += s[k];", block=50),
    "volatile_tail": Case(
        """s[t] = v; SYNC if (t < 64) s[t] += s[t + 64]; SYNC
        if (t < 32) { volatile double* p = s; for (int h = 32; h > 0; h /= 2) p[t] += p[t + h]; }
        if (t == 0) y[i] = s[0] * a;""",
        lambda x, w: first_only(total(x) * w),
    ),
    "second_stage_in_every_warp": scaled("BUTTERFLY(v, add) PARTS(v) v = lane < 4 ? s[lane] : 0; BUTTERFLY(v, add)"),
    "second_stage_in_warp_0": scaled(
        """__shared__ double result; DOWN(v, add) PARTS(v) v = t < blockDim.x / 32 ? s[lane] : 0;
        if (warp == 0) { DOWN(v, add) } if (t == 0) result = sin(v); SYNC v = result;""",
        lambda x: np.sin(total(x)),
    ),
    "serial_second_stage": scaled("DOWN(v, add) PARTS(v) v = 0; for (int k = 0; k < blockDim.x / 32; ++k) v += s[k];"),
    "guarded_store": scaled(
        "if (i < 1000 * rows) s[t] = x[i] * x[i]; else s[t] = 0; SYNC "
        "for (int h = 64; h > 0; h /= 2) { if (t < h) s[t] += s[t + h]; SYNC } v = s[0];",
        lambda x: total(x * x),
    ),
    "summed_in_shared_memory": scaled(
        """s[t] = 0; for (int k = 0; k < rows; ++k) s[t] += sin(k + v); SYNC
        for (int h = 64; h > 0; h /= 2) { if (t < h) s[t] += s[t + h]; SYNC } v = s[0];""",
        lambda x: total(np.sin(x) + np.sin(1 + x)),
    ),
    "broadcast_into_a_loop": Case(
        """typedef cub::BlockReduce<double, 1024> B; __shared__ B::TempStorage p; __shared__ double result;
        v = B(p).Reduce(v, cub::Sum(), blockDim.x); if (t == 0) result = sqrt(v); SYNC
        for (int k = t; k < 64 * rows; k += blockDim.x) y[i - t + k] = result * a;""",
        lambda x, w: np.sqrt(total(x)) * w,
    ),
    "two_at_once": Case(
        """__shared__ double2 p[128]; p[t] = make_double2(v, v * a); SYNC
        for (int h = 64; h > 0; h /= 2) { if (t < h) { p[t].x += p[t + h].x; p[t].y += p[t + h].y; } SYNC }
        y[i] = p[0].x / p[0].y;""",
        lambda x, w: total(x) / total(x * w),
    ),
    "one_array_twice": Case(
        "double u = v; TREE(u, add) v = (v - u / 128) * (v - u / 128); TREE(v, add) y[i] = v * a;",
        lambda x, w: total((x - total(x) / 128) ** 2) * w,
    ),
    "in_a_loop": Case(
        "if (blockIdx.x >= rows) return; for (int k = 0; k < rows; ++k) { double u = v * a; TREE(u, add) v += sin(u); }"
        "y[i] = v;",
        lambda x, w: (v := x + np.sin(total(x * w))) + np.sin(total(v * w)),
    ),
    "warp_for_each_row": scaled("int g = i; if (g / 32 >= 4 * rows) return; BUTTERFLY(v, add)", grouped(np.sum, 32)),
    "columns": Case(
        """s[t] = v; SYNC for (int h = 4; h > 0; h /= 2) { if (threadIdx.y < h) s[t] += s[t + 16 * h]; SYNC }
        y[i] = s[threadIdx.x] * a;""",
        lambda x, w: np.tile(x.reshape(ROWS, 8, 16).sum(1), 8) * w,
        (16, 8),
    ),
    "cub_reduce": Case(
        """typedef cub::BlockReduce<double, 128> B; __shared__ B::TempStorage p;
        v = B(p).Sum(v); if (t == 0) y[i] = v * a;""",
        lambda x, w: first_only(total(x) * w),
    ),
    "tile": scaled(
        "v = cg::reduce(cg::tiled_partition<16>(cg::this_thread_block()), v, cg::plus<double>());", grouped(np.sum, 16)
    ),
}
PRODUCTS = {
    "product_butterfly": scaled("BUTTERFLY(v, mul)", grouped(np.prod, 32)),
    "product_tree": scaled("TREE(v, mul)", product),
    "product_scan": scaled(
        "for (int o = 1; o < 32; o *= 2) { double u = __shfl_up_sync(ALL, v, o); if (lane >= o) v *= u; }",
        grouped(np.cumprod, 32),
    ),
}
MAXIMA = {
    "max_butterfly": scaled("BUTTERFLY(v, fmax)", grouped(largest, 32)),
    "min_rising": scaled(
        "for (int o = 1; o < 16; o *= 2) v = fmin(v, __shfl_xor_sync(ALL, v, o));", lambda x: -grouped(largest, 16)(-x)
    ),
    "max_tree": scaled("TREE(v, fmax)", top),
    "max_tree_by_comparison": scaled("TREE(v, larger)", top),
    "max_padded": scaled("BUTTERFLY(v, fmax) PARTS(v) v = lane < 3 ? s[lane] : 0; BUTTERFLY(v, fmax)", top, 96),
    "max_serial": scaled("DOWN(v, fmax) PARTS(v) v = s[0]; for (int k = 1; k < 4; ++k) v = fmax(v, s[k]);", top),
    "max_serial_padded": scaled(
        "DOWN(v, fmax) PARTS(v) v = 0; for (int k = 0; k < blockDim.x / 32; ++k) v = fmax(v, s[k]);", top
    ),
}
SCANS = {
    "hillis_steele": scaled("UP(v)", grouped(np.cumsum, 32)),
    "suffix": scaled(
        "for (int o = 1; o < 32; o *= 2) { double u = __shfl_down_sync(ALL, v, o); if (lane + o < 32) v += u; }",
        lambda x: grouped(np.sum, 32)(x) - grouped(np.cumsum, 32)(x) + x,
    ),
    "double_buffered": scaled(
        """double *from = s, *to = s + 128; from[t] = v; SYNC
        for (int o = 1; o < 128; o *= 2) { to[t] = t >= o ? from[t] + from[t - o] : from[t]; SYNC
          double* old = from; from = to; to = old; }
        v = from[t];""",
        prefix,
    ),
    "blelloch": Case(
        """s[2 * t] = v; s[2 * t + 1] = a; int o = 1;
        for (int d = 128; d > 0; d /= 2, o *= 2) { SYNC if (t < d) s[o * (2 * t + 2) - 1] += s[o * (2 * t + 1) - 1]; }
        if (t == 0) s[255] = 0;
        for (int d = 1; d < 256; d *= 2) { o /= 2; SYNC
          if (t < d) { int l = o * (2 * t + 1) - 1; double u = s[l]; s[l] = s[l + o]; s[l + o] += u; } }
        SYNC y[i] = s[2 * t] * s[2 * t + 1];""",
        lambda x, w: (prefix(x + w) - x - w) * (prefix(x + w) - w),
    ),
    "warps_then_block": scaled(
        """UP(v) if (lane == 31) s[warp] = v; SYNC
        if (warp == 0) { double p = lane < 4 ? s[lane] : 0; UP(p) s[lane] = p; } SYNC
        if (warp > 0) v += s[warp - 1];""",
        prefix,
    ),
    "chunks": Case(
        """double carry = 0;
        for (int k = 0; k < rows; ++k) { double u = k ? a : v; UP(u) if (lane == 31) s[warp] = u; SYNC
          double before = carry, all = 0;
          for (int j = 0; j < 4; ++j) { if (j < warp) before += s[j]; all += s[j]; }
          y[i] = before + u; carry += all; SYNC }""",
        lambda x, w: total(x) + prefix(w),
    ),
    "cub_exclusive": scaled(
        "typedef cub::BlockScan<double, 128> B; __shared__ B::TempStorage p; B(p).ExclusiveSum(v, v);",
        lambda x: prefix(x) - x,
    ),
    "affine": Case(
        """for (int o = 1; o < 32; o *= 2) { double p = __shfl_up_sync(ALL, a, o), u = __shfl_up_sync(ALL, v, o);
          if (lane >= o) { v += a * u; a *= p; } }
        y[i] = v;""",
        lambda x, w: recurrence(w, x),
        (32,),
    ),
    "cub_affine": Case(
        """typedef cub::BlockScan<double2, 128> B; __shared__ B::TempStorage p; double2 h = {a, v}, all;
        B(p).InclusiveScan(h, h, Compose(), all); y[i] = h.y * all.y;""",
        lambda x, w: recurrence(w, x) * recurrence(w, x)[:, -1:],
    ),
}
MERGE_LANES = (
    """for (int o = 16; o > 0; o /= 2) merge(n, m, q, SHUFFLE(ALL, n, o), SHUFFLE(ALL, m, o), SHUFFLE(ALL, q, o));"""
)
WELFORD = {
    "welford_butterfly": Case(
        "double n = lane < 10 * rows ? 1 : 0, m = v, q = 0;"
        + MERGE_LANES.replace("SHUFFLE", "__shfl_xor_sync")
        + "y[i] = (v - m) / q;",
        lambda x, w: standardized(x, 32, 20),
    ),
    "welford_down": Case(
        "int n = 1; double m = v, q = 0;"
        + MERGE_LANES.replace("SHUFFLE", "__shfl_down_sync")
        + "y[i] = (v - __shfl_sync(ALL, m, 0)) / __shfl_sync(ALL, q, 0);",
        lambda x, w: standardized(x, 32, 32),
    ),
    "welford_tree": Case(
        """__shared__ int counts[128]; int n = 0; double m = 0, q = 0;
        for (int k = t; k < 50 * rows; k += 128) merge(n, m, q, 1, x[i - t + k], 0.0);
        counts[t] = n; s[t] = m; s[128 + t] = q; SYNC
        for (int h = 64; h > 0; h /= 2) {
          if (t < h) { merge(n, m, q, counts[t + h], s[t + h], s[128 + t + h]);
            counts[t] = n; s[t] = m; s[128 + t] = q; }
          SYNC }
        y[i] = (v - s[0]) / s[128];""",
        lambda x, w: standardized(x, 128, 100),
    ),
}
RAISED = SUMS | PRODUCTS | MAXIMA | SCANS | WELFORD

STEPS = "s[t] = v; SYNC for (int h = 64; h > 0; h /= 2) {{ if ({}) s[t] += s[t + h]; SYNC }}"
NEAR_MISSES = {
    "leaf_twice": scaled(
        "s[t] = v; SYNC v = s[5]; for (int k = 0; k < 128; ++k) v += s[k];", lambda x: total(x) + x[:, 5:6]
    ),
    "lane_left_out": scaled(STEPS.format("t < h && t + h != 127") + "v = s[0];", lambda x: total(x) - x[:, 127:]),
    "halving_an_odd_size": scaled("TREE(v, add)", lambda x: total(x * (np.arange(96) % 3 != 2)), 96),
    "partial_results": scaled(
        STEPS.format("t < h") + "v = s[0] * s[1];", lambda x: total(x) * x[:, 1::2].sum(1, keepdims=True)
    ),
    "every_lane_of_a_down": Case(
        "for (int o = 2; o > 0; o /= 2) v += __shfl_down_sync(ALL, v, o, 4); y[i] = v;",
        lambda x, w: (x.reshape(-1, 4) @ [[1, 0, 0, 0], [1, 1, 0, 0], [1, 2, 2, 0], [1, 1, 2, 4]]).reshape(x.shape),
    ),
    "run_time_length": scaled(
        STEPS.format("t < h && t + h < 50 * rows") + "v = s[0];", lambda x: x[:, :100].sum(1, keepdims=True)
    ),
    "exited_threads": Case(
        "s[t] = 0; SYNC if (t >= 50 * rows) return;" + STEPS.format("t < h") + "y[i] = s[0];",
        lambda x, w: x[:, :100].sum(1, keepdims=True) * (np.arange(128) < 100),
    ),
    "left_from_the_last_iteration": Case(
        "if (t == 0) s[0] = 1; SYNC for (int k = 0; k < rows; ++k) { v = s[0] * x[i]; SYNC TREE(v, add) }y[i] = a * v;",
        lambda x, w: w * total(x) ** 2,
    ),
    "mask_from_the_data": Case(
        """unsigned mask = __ballot_sync(ALL, lane < 10 * rows); if (lane >= 10 * rows) return;
        for (int o = 16; o > 0; o /= 2) { double u = __shfl_down_sync(mask, v, o); if (lane + o < 10 * rows) v += u; }
        if (lane == 0) y[i] = v;""",
        lambda x, w: first_only(grouped(np.sum, 32)(x * (np.arange(128) % 32 < 20)), 32),
    ),
    "wrong_welford": Case(
        """double n = rows / 2, m = v;
        for (int o = 1; o < 4; o *= 2) { double k = __shfl_xor_sync(ALL, n, o);
          m += (__shfl_xor_sync(ALL, m, o) - m) * k / (n + k); n = n + k > 1.5 ? 1 : n + k; }
        y[i] = m;""",
        lambda x, w: grouped(np.mean, 4)(x),
    ),
}
CASES = RAISED | NEAR_MISSES


@cache
def module(backend="interpreter", hidden=False):
    source = PRELUDE + "".join(KERNEL.format(name=name, body=case.body) for name, case in CASES.items())
    return uw.compile(source, defines={"HIDDEN": int(hidden)}, backend=backend)


def entry(name, **options):
    return module(**options)[name][ROWS, CASES[name].block]


def draw(name, count):
    return np.random.default_rng(0).uniform(0.5, 1.5, (count, ROWS, np.prod(CASES[name].block)))


def derivatives(run, x, w, dx, dw, dy):
    arguments = (x, w, np.zeros_like(x), ROWS, 0)
    gradients = uw.vjp(run, arguments, wrt=["x", "w"])({"y": dy})
    return uw.jvp(run, arguments, {"x": dx, "w": dw})["y"], gradients["x"], gradients["w"]


def check_against_reference(name, run, x, w, dx, dw, dy):
    step = 1e-30
    expected = np.broadcast_to(CASES[name].reference(x + step * 1j * dx, w + step * 1j * dw).imag / step, x.shape)
    tangent, by_x, by_w = derivatives(run, x, w, dx, dw, dy)
    np.testing.assert_allclose(tangent, expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose((by_x * dx + by_w * dw).sum(), (expected * dy).sum(), rtol=1e-9, atol=1e-12)


def is_mirrored(run):
    text = run._native.listing(None, _core.Mode.reverse, _core.Stage.host, ["x", "w"])
    return bool(re.search(r"%d_\S+ = shared|transposed", text))


@pytest.mark.parametrize("name", CASES)
def test_derivatives_match_the_reference(name):
    check_against_reference(name, entry(name), *draw(name, 5))


@pytest.mark.parametrize("name", ["second_stage_in_warp_0", "large_tree", "max_padded", "cub_affine", "in_a_loop"])
def test_on_the_cpu(name):
    check_against_reference(name, entry(name, backend="cpu"), *draw(name, 5))


@pytest.mark.parametrize("name", RAISED)
def test_nothing_is_mirrored(name):
    assert not is_mirrored(entry(name))


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_mirrored(name):
    assert is_mirrored(entry(name))


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("zeros", [[3], [3, 20]])
def test_products_with_zeros(name, zeros):
    x, *rest = draw(name, 5)
    x[:, zeros] = 0
    check_against_reference(name, entry(name), x, *rest)


@pytest.mark.parametrize("name", MAXIMA)
def test_ties_and_nans_are_as_in_the_mirror(name):
    x, *rest = draw(name, 5)
    assert is_mirrored(entry(name, hidden=True))
    ties = [np.round(x * levels) - 1 for levels in (0, 2, 8)] + [np.minimum(np.round(2 * x) - 2, 0), x - np.inf]
    for values in [*ties, np.where(x > 1.3, np.nan, x)]:
        found, expected = (derivatives(entry(name, hidden=hidden), values, *rest) for hidden in (False, True))
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-12)


@pytest.mark.parametrize("name", ["one_array_twice", "product_tree", "max_tree", "affine", "welford_butterfly"])
def test_second_derivatives_are_as_in_the_mirror(name):
    x, w, dx, dw, dy = draw(name, 5)
    found, expected = (
        uw.hvp(entry(name, hidden=hidden), (x, w, np.zeros_like(x), ROWS, 0), {"y": dy}, {"x": dx, "w": dw})
        for hidden in (False, True)
    )
    for key in "xw":
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", ["in_a_loop", "second_stage_in_warp_0", "max_padded", "chunks"])
def test_derivatives_have_no_races(name):
    x, w = draw(name, 2)
    assert uw.check(entry(name), (x, w, np.zeros_like(x), ROWS, 0), wrt=["x", "w"]) == []


def test_a_block_size_from_the_host_has_a_version_for_the_usual_sizes():
    launcher = """void run(const double* x, const double* w, double* y, int threads) {
      tree<<<2, threads>>>(x, w, y, 2, 0); }"""
    source = PRELUDE + KERNEL.format(name="tree", body=CASES["tree"].body) + launcher
    run = uw.compile(source, defines={"HIDDEN": 0}, backend="interpreter").run
    for threads, is_usual in [(32, True), (512, True), (16, False)]:
        x, w, dy = np.random.default_rng(0).uniform(0.5, 1.5, (3, ROWS, threads))
        arguments = (x, w, np.zeros_like(x), threads)
        np.testing.assert_allclose(uw.vjp(run, arguments, wrt=["x"])({"y": dy})["x"], total(w * dy))
        shadows = [g for kernel in uw.explain(run, arguments, wrt=["x"]).kernels for g in kernel.gradients]
        assert any(gradient.name == "d_s" for gradient in shadows) != is_usual


def test_emitted_source_has_no_atomic_on_shared_memory():
    text = uw.emit_cuda(module()["tree"], mode="reverse", wrt=["x"], block=64)
    assert "d_s" not in text and "__shfl_xor_sync" in text
    anywhere = uw.emit_cuda(module()["tree"], mode="reverse", wrt=["x"])
    assert "y_count" not in anywhere
    assert "d_s" in anywhere and "__shfl_xor_sync" in anywhere


def test_a_struct_of_floats_goes_through_cub():
    source = """struct Pair { float x, y; };
    __global__ void scan(const float* x, const float* w, float* y) {
      typedef cub::BlockScan<Pair, 64> B; __shared__ B::TempStorage p; Pair h = {w[threadIdx.x], x[threadIdx.x]};
      B(p).InclusiveScan(h, h, Compose()); y[threadIdx.x] = h.y; }"""
    run = uw.compile(PRELUDE + source, backend="interpreter").scan[1, 64]
    x, w, dw = np.random.default_rng(0).uniform(0.5, 1.5, (3, 1, 64)).astype(np.float32)
    expected = recurrence(w + 1e-20j * dw.astype(float), x).imag * 1e20
    np.testing.assert_allclose(uw.jvp(run, (x, w, np.zeros_like(x)), {"w": dw})["y"], expected, rtol=1e-5)
    assert not is_mirrored(run)


@pytest.mark.parametrize("barrier", range(3))
def test_a_missing_barrier_leaves_a_section_alone(barrier):
    gaps = ["SYNC"] * 3
    gaps[barrier] = ""
    body = """s[t] = v; {} for (int h = 64; h > 0; h /= 2) {{ if (t < h) s[t] += s[t + h]; {} }}
    v = s[0]; {} s[t] = a; SYNC y[i] = s[t ^ 64] > 1 ? v : 0;""".format(*gaps)
    run = uw.compile(PRELUDE + KERNEL.format(name="racy", body=body), defines={"HIDDEN": 0}).racy[ROWS, 128]
    assert is_mirrored(run)
