"""Slopes where one value meets several kinks at one point. Lone kinks are in test_maths.py."""

from functools import cache

import numpy as np
import pytest
from emitted import counts_of, emulate

import unweave as uw

C = 0.75
PRELUDE = """#include <cuda_fp16.h>
__device__ float relu(float x) { return fmaxf(x, 0); }
__device__ float sign(float x) { return (x > 0) - (x < 0); }
"""

# A statement that sets y from x, the point, and the first and second derivative there. `c` is C, `one` points to a 1,
# `on` is true, and `p` points to x. These are all smooth. None is where the second derivative jumps.
SMOOTH = [
    ("y = relu(x) - relu(-x);", 0, 1, 0),
    ("y = fmaxf(x, 0) + fminf(x, 0);", 0, 1, 0),
    ("y = 2 * relu(x) - fabsf(x);", 0, 1, 0),
    ("y = relu(x) + log1pf(expf(-fabsf(x)));", 0, 0.5, 0.25),
    ("y = fmax((double)x, 0.) + log1p(exp(-fabs((double)x)));", 0, 0.5, 0.25),
    ("y = (x >= 0 ? x : 0) + log1pf(expf(x >= 0 ? -x : x));", 0, 0.5, 0.25),
    ("y = (x < 0 ? 0 : x) + log1pf(expf(x < 0 ? x : -x));", 0, 0.5, 0.25),
    ("y = x * (x > 0) + log1pf(expf(-fabsf(x)));", 0, 0.5, 0.25),
    ("y = relu(x) + log1pf(expf(-x * copysignf(1, x)));", 0, 0.5, 0.25),
    ("y = relu(x) + log1pf(expf(copysignf(x, -1)));", 0, 0.5, 0.25),
    ("y = relu(x) + log1pf(expf(__int_as_float(__float_as_int(x) | 0x80000000)));", 0, 0.5, 0.25),
    ("y = relu(x) + log1pf(expf(-fabsf(4 * x))) / 4;", 0, 0.5, 1),
    ("y = relu(x) + log1pf(expf(-fabsf(-c * x))) / c;", 0, 0.5, C / 4),
    ("y = fminf(x, 0) - log1pf(expf(-fabsf(x)));", 0, 0.5, -0.25),
    ("float m = relu(-x); y = m + logf(expf(-m) + expf(-x - m));", 0, -0.5, 0.25),
    ("y = fmaxf(x, 2) + log1pf(expf(-fabsf(x - 2)));", 2, 0.5, 0.25),
    ("y = fmaxf(x, c) + log1pf(expf(-fabsf(c - x)));", C, 0.5, 0.25),
    ("y = relu(x - c) + fminf(x, c);", C, 1, 0),
    ("y = relu(3 * x - 6) / 3 + fminf(x, 2);", 2, 1, 0),
    ("y = relu(*p); __syncthreads(); if (on) y -= relu(-*p);", 0, 1, 0),
    ("for (int k = 0; k < *one; ++k) y += relu(p[k]); for (int k = 0; k < *one; ++k) y -= relu(-p[k]);", 0, 1, 0),
    ("y = relu(x) + fminf(0, expf(x) - 1);", 0, 1, None),
    ("y = relu(x) + fminf(0, c * expm1f(x / c));", 0, 1, None),
    ("y = relu(x) + expm1f(fminf(x, 0));", 0, 1, None),
    ("y = relu(x); if (x < 0) y += expm1f(x);", 0, 1, None),
    ("if (x > 0) y += sinf(x); if (x < 0) y += tanhf(x);", 0, 1, 0),
    ("y = x > 0 ? sinf(x) : x < 0 ? x : 0;", 0, 1, 0),
    ("y = relu(x); if (x < 0) y += x * one[on];", 0, 1, 0),
    ("float a = fabsf(x), q = fminf(a, 1); y = q * q / 2 + relu(a - 1);", -1, -1, None),
    ("float a = fabsf(x), q = fminf(a, c); y = q * q / 2 + c * relu(a - c);", C, C, None),
    ("float q = fminf(fabsf(x), 1); y = q * q / 2 + relu(x - 1) + relu(-1 - x);", -1, -1, None),
    ("y = fminf(fmaxf(x, -1), 1) + relu(x - 1) + fminf(x + 1, 0);", 1, 1, 0),
    ("y = fminf(fmaxf(x, -c), c) + relu(x - c) + fminf(x + c, 0);", -C, 1, 0),
    ("y = copysignf(log1pf(fabsf(x)), x);", 0, 1, None),
    ("y = copysignf(sqrtf(fabsf(x) + 1) - 1, x);", -0.0, 0.5, None),
    ("y = sign(x) * tanhf(fabsf(x));", 0, 1, 0),
    ("y = fabsf(x); for (int k = 0; k < *one; ++k) y = sinf(y); y = x < 0 ? -y : y;", 0, 1, 0),
    ("y = fabsf(x); for (int k = 0; k < *one; ++k) y = sinf(y); y = copysignf(y, x);", -0.0, 1, 0),
    ("float e = expf(-fabsf(x)); y = x >= 0 ? 1 / (1 + e) : e / (1 + e);", 0, 0.25, 0),
    ("float e = expf(-fabsf(x)); y = (x < 0 ? e : 1) / (1 + e);", 0, 0.25, 0),
    ("float e = expf(-fabsf(x)); if (x > 0) y = one[on] / (1 + e); else y = e / (1 + e);", 0, 0.25, 0),
    ("float m = fmaxf(c, x), s = 1; if (m > c) s = expf(c - m); y = m + logf(s + expf(x - m));", C, 0.5, 0.25),
    ("float m = fmaxf(x, c), s = 1; if (m != c) s = expf(c - m); y = m + logf(s + expf(x - m));", C, 0.5, 0.25),
    ("float m = fmaxf(x, c); y = m + log1pf(expf((m == x ? c : x) - m));", C, 0.5, 0.25),
    ("float m = x < c ? x : c; y = m + (m < c ? c : x);", C, 1, 0),
    ("half h = x; y = __hmax(h, half(0)) - __hmax(-h, half(0));", 0, 1, 0),
    ("half h = x, z = 0; y = (h > z ? h : z) + (h < z ? h : z);", 0, 1, 0),
    ("y = (x >= 0 ? x : 0) + (one[x >= 0] - (x >= 0)) * x;", 0, 1, 0),
    ("y = relu(x) - relu(-x); y *= y;", 0, 0, 2),
    ("float a = fabsf(x), q = fminf(a, c); y = q * q / 2 + c * (a - q);", 0, 0, 1),
    ("float a = fabsf(x); y = a < 1 ? a * a / 2 : a - 0.5f;", 0, 0, 1),
    ("float a = fabsf(x); y = a + log1pf(expf(-2 * a));", 0, 0, 1),
]

# Kinks that are left over take the mean. A lone one keeps its own rule.
ROUGH = [
    ("y = relu(x) + fabsf(x);", 0, 0.5, 0),
    ("y = relu(x) + relu(2 * x);", 0, 1.5, 0),
    ("y = relu(x) + 0.25f * fminf(x, 0);", 0, 0.625, 0),
    ("y = (relu(x) + fabsf(x)) * x;", 0, 0, 1),
    ("y = relu(x) + (x > 0 ? x : 0);", 0, 0, 0),
    ("y = relu(relu(x));", 0, 0, 0),
    ("y = expf(-fabsf(x));", 0, 0, 0),
    ("y = fmaxf(fabsf(x), 0);", 0, 0, 0),
    ("y = __saturatef(x);", 1, 0, 0),
    ("y = relu(x) + fabsf(x - 1);", 0, -1, 0),
    ("y = on ? relu(x) : fabsf(x);", 0, 0, 0),
    ("y = relu(x); if (!on) y += fabsf(x);", 0, 0, 0),
    ("y = relu(x) + (fabsf(x) > 5);", 0, 0, 0),
    ("y = relu(x) + (x >= 0);", 0, 0, 0),
    ("y = relu(x) + (x >= 0 ? x * x : 0);", 0, 0, 2),
    ("y = fabsf(x) + (x > 0 ? sqrtf(x) : 0);", 0, 0, 0),
    ("y = fabsf(x) + (x > 0 ? x * logf(x) : 0);", 0, 0, 0),
    ("y = fabsf(x) + sqrtf(relu(x));", 0, 0, None),
    ("y = copysignf(sqrtf(fabsf(x)), x);", 0, 0, None),
    ("y = x != 0 && x > 0 ? sinf(fabsf(x)) / fabsf(x) : 1;", 0, 0, 0),
]
ROWS = SMOOTH + ROUGH
STATEMENTS = [row[0] for row in ROWS]


@cache
def kernel(backend=None):
    rows = (
        f"{{ const float* p = xs + {2 * k}; float x = *p, y = 0; {statement} ys[{k}] = y; }}"
        for k, statement in enumerate(STATEMENTS)
    )
    head = "__global__ void rows(const float* xs, float* ys, const int* one, float c, bool on) {"
    return uw.compile("\n".join([PRELUDE, head, *rows, "}"]), backend=backend).rows


def arguments(shift=0):
    xs = np.repeat(np.float32([row[1] for row in ROWS]), 2)
    xs = xs + np.float32(shift) if shift else xs
    return {"xs": xs, "ys": np.zeros(len(ROWS), np.float32), "one": np.ones(2, np.int32), "c": C, "on": True}


def ones(count=1):
    return np.ones(count * len(ROWS), np.float32)


def assert_column(got, column):
    pairs = zip(ROWS, got.tolist(), strict=True)
    assert [(row[0], g) for row, g in pairs if row[column] is not None and not abs(g - row[column]) < 1e-6] == []


def test_both_modes(backend):
    run = kernel(backend)[1, 1]
    assert_column(uw.jvp(run, arguments(), {"xs": ones(2)})["ys"], 2)
    assert_column(uw.vjp(run, arguments(), ["xs"])({"ys": ones()})["xs"][::2], 2)


def test_second_derivatives():
    assert_column(uw.hvp(kernel()[1, 1], arguments(), {"ys": ones()}, {"xs": ones(2)})["xs"][::2], 3)


@pytest.mark.parametrize("shift", [-1 / 64, 1 / 64])
def test_the_slopes_nearby_are_near(shift):
    got = uw.vjp(kernel()[1, 1], arguments(shift), ["xs"])({"ys": ones()})["xs"][::2]
    np.testing.assert_allclose(got[: len(SMOOTH)], [row[2] for row in SMOOTH], atol=2.1 / 64)


def test_emitted():
    files = emulate({mode: uw.emit_cuda(kernel(), mode=mode, wrt=["xs"]) for mode in ("forward", "reverse")})

    def run(mode, d_xs, d_ys):
        values = counts_of(arguments(), files[mode].text) | arguments() | {"d_xs": d_xs, "d_ys": d_ys}
        return files[mode].run((1, 1, 0), values).buffers

    assert_column(run("forward", ones(2), 0 * ones())["d_ys"], 2)
    assert_column(run("reverse", 0 * ones(2), ones())["d_xs"][::2], 2)


@pytest.mark.parametrize(
    "step",
    [
        "if (s > m) { for (int d = 0; d < n; ++d) y[d] *= expf(m - s); m = s; }",
        "if (s > m) for (int d = 0; d < n; ++d) y[d] *= expf(m - s); m = fmaxf(m, s);",
        "float top = fmaxf(m, s); if (top != m) for (int d = 0; d < n; ++d) y[d] *= expf(m - top); m = top;",
    ],
)
def test_sums_in_memory_that_are_rescaled_when_the_maximum_moves(step):
    run = uw.compile(f"""__global__ void k(const float* x, float* y, int n) {{
      float m = x[0];
      for (int k = 1; k < n; ++k) {{
        float s = x[k];
        {step}
        for (int d = 0; d < n; ++d) y[d] += expf(s - m);
      }}
      for (int d = 0; d < n; ++d) y[d] = m + logf(y[d]);
    }}""").k[1, 1]
    one = np.ones(4, np.float32)
    np.testing.assert_allclose(uw.vjp(run, (0 * one, one.copy(), 4), ["x"])({"y": one})["x"], 1, rtol=1e-6)


@pytest.mark.parametrize(
    "source",
    [
        """__global__ void k(const float* x, float* y) {
          int i = threadIdx.x;
          float e = expf(-fabsf(x[i]));
          if (x[i] >= 0) y[i] = 1 / (1 + e); else atomicAdd(y + i, e / (1 + e));
        }
        void entry(const float* x, float* y) { k<<<1, 4>>>(x, y); }""",
        """__global__ void up(const float* x, float* y) { y[threadIdx.x] = fmaxf(x[threadIdx.x], 0) / 4; }
        __global__ void down(const float* x, float* y) { y[threadIdx.x] += fminf(x[threadIdx.x], 0) / 4; }
        void entry(const float* x, float* y) { up<<<1, 4>>>(x, y); down<<<1, 4>>>(x, y); }""",
    ],
    ids=["arms_that_store", "two_launches"],
)
def test_kinks_that_meet_in_memory(source):
    x, y = np.zeros((2, 4), np.float32)
    got = uw.vjp(uw.compile(source).entry, (x, y), ["x"])({"y": np.ones(4, np.float32)})["x"]
    np.testing.assert_allclose(got, 0.25)


# Each finds the maximum m of four numbers and its index j.
ARGMAX = {
    "first": "for (int k = 0; k < n; ++k) if (x[k] > m) m = x[k], j = k;",
    "last": "for (int k = 0; k < n; ++k) if (x[k] >= m) m = x[k], j = k;",
    "unrolled": "\n#pragma unroll\nfor (int k = 0; k < 4; ++k) if (x[k] > m) m = x[k], j = k;",
    "beside_fmax": "for (int k = 0; k < n; ++k) { if (x[k] > m) j = k; m = fmaxf(m, x[k]); }",
    "after_fmax": "for (int k = 0; k < n; ++k) { float top = fmaxf(m, x[k]); if (top != m) j = k; m = top; }",
    "as_a_float": "float at = 0; for (int k = 0; k < n; ++k) if (x[k] > m) m = x[k], at = k; j = at;",
    "as_a_pointer": "auto p = x; for (int k = 0; k < n; ++k) if (x[k] > m) m = x[k], p = x + k; j = p - x;",
    "through_memory": """for (int k = 0; k < n; ++k) if (x[k] > m) m = x[k], j = k;
                         __shared__ int at[4]; at[t] = j; __syncthreads(); j = at[0];""",
    "down_the_lanes": """m = x[t], j = t;
                         for (int d = 2; d; d /= 2) {
                           float o = __shfl_down_sync(15, m, d, 4); int i = __shfl_down_sync(15, j, d, 4);
                           if (o > m) m = o, j = i;
                         }
                         m = __shfl_sync(15, m, 0), j = __shfl_sync(15, j, 0);""",
}
BUTTERFLY = """m = x[t], j = t;
               for (int d = %s; d; d /= 2) {
                 float o = __shfl_xor_sync(15, m, d); int i = __shfl_xor_sync(15, j, d);
                 %s
               }
               j = __shfl_sync(15, j, 0);"""
ARGMAX["butterfly"] = BUTTERFLY % ("2", "if (o > m) m = o, j = i;")
ARGMAX["butterfly_that_swaps"] = BUTTERFLY % ("n / 2", "if (o >= m) m = o, j = i;")
ARGMAX["butterfly_of_fmax"] = BUTTERFLY % ("n / 2", "if (o > m) j = i; m = fmaxf(m, o);")
ARGMAX["butterfly_by_index"] = BUTTERFLY % ("2", "if (o > m || (o == m && i < j)) m = o, j = i;")
LOG_SUM_EXP = "float s = 0; for (int k = 0; k < n; ++k) if (k != j) s += expf(x[k] - m); y[t] = m + log1pf(s);"
TIES = np.float32([[0, 0, 0, 0], [0, 0, -1, 0], [-1, 0, 0, -2], [0.5, 0, 1, 1]])


def with_argmax(search, rest, backend=None):
    return uw.compile(
        f"""__global__ void k(const float* x, float* y, int* index, int n) {{
          int t = threadIdx.x, j = 0;
          float m = -1e30f;
          {search}
          {rest}
        }}""",
        backend=backend,
    ).k[1, 4]


def jacobians(run, x):
    """Of y by x, from each mode."""
    call, units = (np.float32(x), np.zeros(4, np.float32), np.zeros(4, np.int32), 4), np.eye(4, dtype=np.float32)
    pullback = uw.vjp(run, call, ["x"])
    return np.array(
        [[pullback({"y": e})["x"] for e in units], np.transpose([uw.jvp(run, call, {"x": e})["y"] for e in units])]
    )


@pytest.mark.parametrize("name", ARGMAX)
def test_a_maximum_is_the_element_that_its_index_names(name):
    run = with_argmax(ARGMAX[name], LOG_SUM_EXP, "interpreter")
    for x in TIES:
        np.testing.assert_allclose(
            jacobians(run, x), np.broadcast_to(np.exp(x) / np.exp(x).sum(), (2, 4, 4)), atol=1e-6
        )


@pytest.mark.parametrize("source", ["__shfl_xor_sync(15, %s, d)", "__shfl_sync(15, %s, t ^ d)"])
def test_lanes_that_keep_different_indices_still_share_one_maximum(source):
    search = f"""m = x[t], j = t;
      for (int d = 2; d; d /= 2) {{ float o = {source % "m"}; int i = {source % "j"}; if (o > m) m = o, j = i; }}"""
    rest = """float e = expf(x[t] - m), s = e;
      for (int d = 2; d; d /= 2) s += __shfl_xor_sync(15, s, d);
      y[t] = j < n ? e / s : 0;"""
    run = with_argmax(search, rest)
    for x in TIES:
        p = np.exp(x) / np.exp(x).sum()
        np.testing.assert_allclose(jacobians(run, x), [np.diag(p) - np.outer(p, p)] * 2, atol=1e-6)


def test_the_curvature_where_an_index_goes_with_a_maximum():
    for name in ("first", "last", "butterfly"):
        run, first = with_argmax(ARGMAX[name], LOG_SUM_EXP, "interpreter"), np.float32([1, 0, 0, 0])
        got = uw.hvp(run, (0 * first, 0 * first, np.zeros(4, np.int32), 4), {"y": first[::-1].copy()}, {"x": first})
        np.testing.assert_allclose(got["x"], first / 4 - 1 / 16, atol=1e-6)


@pytest.mark.parametrize(
    "search",
    [
        """float w = 1, s = 0; m = x[0];
           for (int k = 1; k < n; ++k) {
             float v = x[k], u = k + 1;
             s += v > m ? w * m : u * v;
             if (v > m) m = v, w = u;
           }
           y[t] = s + w * m;""",
        """m = x[t], j = t;
           float o = __shfl_xor_sync(15, m, 1); int i = __shfl_xor_sync(15, j, 1);
           if (t & 1 ? o > m : o < m) j = i;
           m = t & 1 ? (o > m ? o : m) : (o < m ? o : m);
           y[t] = (j + 1) * m;
           for (int d = 2; d; d /= 2) y[t] += __shfl_xor_sync(15, y[t], d);""",
    ],
    ids=["a_weight", "a_sort"],
)
def test_a_value_keeps_its_payload(search):
    run = with_argmax(search, "", "interpreter")
    for x in TIES:
        np.testing.assert_allclose(jacobians(run, x), np.broadcast_to([1, 2, 3, 4], (2, 4, 4)))


@pytest.mark.parametrize("name", ["first", "through_memory", "butterfly"])
def test_an_index_that_is_only_stored_leaves_the_halves(name):
    run = with_argmax(ARGMAX[name], "y[t] = m, index[t] = j;", "interpreter")
    assert (jacobians(run, TIES[2]) == [0, 0.5, 0.5, 0]).all()


def test_three_equal_values():
    """A network that sorts them is exact. Otherwise only the sum of the three slopes is."""
    run = with_argmax(
        "float a = x[0], b = x[1], c = x[2], low = fminf(a, b), high = fmaxf(a, b), middle = fminf(high, c);",
        """if (t == 0) y[0] = fmaxf(high, c) + fminf(low, middle) + fmaxf(low, middle);
           if (t == 1) y[1] = fmaxf(high, c) + fminf(low, c) + fmaxf(low, middle);""",
        "interpreter",
    )
    got = jacobians(run, [1, 1, 1, 0])
    assert (got[:, 0] == [1, 1, 1, 0]).all() and (got[:, 1].sum(1) == 3).all()


@pytest.mark.parametrize("inside", ["t + d < 32", "t % 32 + d < 32 && t + d < blockDim.x"])
def test_guards_that_give_zero_do_not_hide_the_kink_of_a_rescaled_sum(inside):
    source = f"""__global__ void merge(const float* x, float* y, int n) {{
      int t = threadIdx.x;
      float m = -1e30f, s = 0;
      if (t < n) m = x[t], s = 1;
      for (int d = 16; d > 0; d >>= 1) {{
        float o = __shfl_down_sync(~0u, m, d), p = __shfl_down_sync(~0u, s, d);
        o = {inside} ? o : -1e30f, p = {inside} ? p : 0;
        if (o > m) s = s * exp2f(m - o) + p, m = o;
        else s += p * exp2f(o - m);
      }}
      if (t == 0) y[0] = m + log2f(s) + 1e-9f * m;
    }}"""
    x = np.linspace(-1, 0, 32, dtype=np.float32)
    x[[0, 4]] = 2
    run = uw.compile(source, backend="interpreter").merge[1, 32]
    got = uw.vjp(run, (x, np.zeros(1, np.float32), 32), ["x"])({"y": np.ones(1, np.float32)})["x"]
    np.testing.assert_allclose(got, 2**x / (2**x).sum(), atol=1e-6)
