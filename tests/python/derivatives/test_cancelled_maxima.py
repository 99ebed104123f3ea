"""A maximum that a softmax subtracts has no derivative, and the loop that rescales by it has no tape."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

import unweave as uw

ROWS, LENGTH, BLOCK, SCALE = 3, 150, 64, 0.7

# Each kernel sees one row: the scores `x`, the values `v`, and the output `y`, all of length `n`.
TEMPLATE = """
#include <cfloat>
#include <cuda_fp16.h>
#define EACH for (int i = 0; i < n; ++i)
#define STRIDED for (int i = t; i < n; i += blockDim.x)
#define BUTTERFLY for (int by = 16; by > 0; by /= 2)
#define TREE for (int h = blockDim.x / 2; h > 0; __syncthreads(), h /= 2) if (t < h)
#define XOR(value) __shfl_xor_sync(~0u, value, by)
#define DOWN(value) __shfl_down_sync(~0u, value, by)
#define STEP(score) { float top = fmaxf(m, score); s = s * expf(m - top) + expf(score - top); m = top; }
#define MERGE(om, os) { float a = om, b = os, top = fmaxf(m, a); s = s * expf(m - top) + b * expf(a - top); m = top; }
struct Pair { float m, s; };
struct Merge {
  __device__ Pair operator()(Pair a, Pair b) const {
    bool first = a.m > b.m;
    Pair high = first ? a : b, low = first ? b : a;
    return {high.m, high.s + low.s * __expf(low.m - high.m)};
  }
};
__device__ float warp_max(float m) { BUTTERFLY m = fmaxf(m, XOR(m)); return m; }
__device__ float warp_sum(float s) { BUTTERFLY s += XOR(s); return s; }
__global__ void rows(const float* x, const float* v, float* y, int n, float scale) {
  int t = threadIdx.x, first = blockIdx.x * n;
  x += first, v += first, y += first;
  float m = -INFINITY, s = 0;
  BODY
}
"""


def largest(x):
    return np.take_along_axis(x, x.real.argmax(1)[:, None], 1)


def in_front(*columns):
    return np.pad(np.hstack(columns), ((0, 0), (0, LENGTH - sum(column.shape[1] for column in columns))))


def log_sum(x):
    return largest(x.real) + np.log(np.exp(x - largest(x.real)).sum(1, keepdims=True))


def lse(x, v, scale):
    return in_front(log_sum(x))


def scaled_lse(x, v, scale):
    return in_front(log_sum(x * scale))


def softmax(x, v, scale):
    return np.exp(x - log_sum(x))


def mean(x, v, scale):
    return in_front((softmax(x, v, scale) * v).sum(1, keepdims=True))


def means(x, v, scale):
    """Of each of the 70 shifts of the values."""
    return in_front(*(mean(x, np.roll(v, -d, 1), scale)[:, :1] for d in range(70)))


def wkv(x, v, scale):
    age = np.arange(LENGTH)[:, None] - np.arange(LENGTH)
    scores = np.where(age < 0, -np.inf, x[:, None] - scale * np.maximum(age - 1, 0) + 0.5 * (age == 0))
    weights = np.exp(scores - scores.real.max(2, keepdims=True))
    return (weights * v[:, None]).sum(2) / weights.sum(2)


@dataclass(frozen=True)
class Case:
    body: str
    formula: object
    threads: int = 1
    is_taped: bool = False  # For something else than the derivative of the maximum.
    takes_masks: bool = True  # Scores of -inf after the first 2 * BLOCK.


LSE = "y[0] = m + logf(s);"
MAXIMUM = "EACH m = fmaxf(m, x[i]);"
TWO_PASSES = MAXIMUM + "EACH s += expf(x[i] - m);"
ONLINE = "EACH STEP(x[i])"
SOFTMAX = "STRIDED y[i] = expf(x[i] - m) / s;"
PARTIAL = "m = -FLT_MAX; STRIDED STEP(x[i])"
CHUNKS = """float acc[70] = {}, p[16];
    for (int base = 0; base < n; base += 16) {
      float top = m;
      _Pragma("unroll 1") for (int j = 0; j < 16; ++j) top = fmaxf(top, p[j] = base + j < n ? x[base + j] : -INFINITY);
      float shrink = expf(m - top);
      s *= shrink, m = top;
      _Pragma("unroll 1") for (int d = 0; d < 70; ++d) acc[d] *= shrink;
      for (int j = 0; j < 16; ++j) s += p[j] = expf(p[j] - m);
      _Pragma("unroll 1") for (int j = 0; j < 16; ++j)
        _Pragma("unroll 1") for (int d = 0; d < 70; ++d) acc[d] += p[j] * v[(base + j + d) % n];
    }
    _Pragma("unroll 1") for (int d = 0; d < 70; ++d) y[d] = acc[d] / s;"""

CANCELLING = {
    "log_sum_exp": Case(TWO_PASSES + LSE, lse),
    "softmax": Case(TWO_PASSES + SOFTMAX, softmax),
    "log_softmax": Case(
        TWO_PASSES + "EACH y[i] = x[i] - m - logf(s);", lambda x, v, _: x - log_sum(x), 1, False, False
    ),
    "in_place": Case(MAXIMUM + "EACH s += y[i] = expf(x[i] - m); EACH y[i] *= 1 / s;", softmax, is_taped=True),
    "by_comparison": Case("m = x[0]; EACH if (x[i] > m) m = x[i]; EACH s += expf(x[i] - m);" + LSE, lse),
    "temperature": Case(
        MAXIMUM + "EACH s += expf((x[i] - m) / scale); y[0] = m / scale + logf(s);",
        lambda x, v, scale: scaled_lse(x, v, 1 / scale),
        takes_masks=False,
    ),
    "base_two": Case(
        """float k = scale * 1.44269504f;
        EACH { float top = fmaxf(m, x[i]); s = s * exp2f((m - top) * k) + exp2f(fmaf(x[i], k, -top * k)); m = top; }
        y[0] = m * scale + log2f(s) * 0.69314718f;""",
        scaled_lse,
        takes_masks=False,
    ),
    "online": Case(ONLINE + LSE, lse),
    "online_softmax": Case(ONLINE + SOFTMAX, softmax),
    "online_from_the_first": Case("m = x[0], s = 1; for (int i = 1; i < n; ++i) STEP(x[i])" + LSE, lse),
    "branch": Case(
        "EACH if (x[i] > m) { s = s * expf(m - x[i]) + 1; m = x[i]; } else s += expf(x[i] - m);" + LSE,
        lse,
    ),
    "rescale_if_it_grew": Case(
        "EACH { float top = fmaxf(m, x[i]); if (top > m) s *= expf(m - top); s += expf(x[i] - top); m = top; }" + LSE,
        lse,
    ),
    "two_factors": Case(
        """float sum = 0;
        EACH {
          float old = 1, fresh = 1;
          if (x[i] > m) { old = expf(m - x[i]); m = x[i]; } else fresh = expf(x[i] - m);
          s = s * old + fresh, sum = sum * old + fresh * v[i];
        }
        y[0] = sum / s;""",
        mean,
    ),
    "loads_in_the_arms": Case(
        """float sum = 0;
        EACH if (x[i] > m) { float e = expf(m - x[i]); sum = sum * e + v[i]; s = s * e + 1; m = x[i]; }
             else { float e = expf(x[i] - m); s += e; if (e >= 0) sum += e * v[i]; }
        y[0] = sum / s;""",
        mean,
        is_taped=True,
    ),
    "swapped_pairs": Case("Pair p{-FLT_MAX, 0}; EACH p = Merge()(p, {x[i], 1}); m = p.m, s = p.s;" + LSE, lse),
    "absolute_difference": Case(
        "EACH { float e = expf(-fabsf(x[i] - m)); s = x[i] > m ? s * e + 1 : s + e; m = fmaxf(m, x[i]); }" + LSE, lse
    ),
    "soft_minimum": Case(
        """m = INFINITY;
        EACH {
          float d = -x[i];
          if (d < m) { s = s * expf((d - m) * scale) + 1; m = d; } else s += expf((m - d) * scale);
        }
        y[0] = m - logf(s) / scale;""",
        lambda x, v, scale: -scaled_lse(x, v, scale) / scale,
        takes_masks=False,
    ),
    "halves": Case("EACH { float h = __half(x[i]); STEP(h) }" + LSE, lse),
    "sum_in_doubles": Case(
        """double sum = 0;
        EACH { float top = fmaxf(m, x[i]); sum = sum * exp((double)m - top) + expf(x[i] - top); m = top; }
        y[0] = m + log(sum);""",
        lse,
    ),
    "chunks": Case(CHUNKS, means, is_taped=True),
    "accumulated_in_the_output": Case(
        """for (int d = 0; d < n - 80; ++d) y[d] = 0;
        EACH {
          float top = fmaxf(m, x[i]), shrink = expf(m - top), p = expf(x[i] - top);
          s = s * shrink + p, m = top;
          for (int d = 0; d < n - 80; ++d) y[d] = y[d] * shrink + p * v[(i + d) % n];
        }
        for (int d = 0; d < n - 80; ++d) y[d] /= s;""",
        means,
        is_taped=True,
    ),
    "local_sums": Case(
        """float acc[128];
        for (int d = 0; d < n - 80; ++d) acc[d] = 0;
        EACH {
          float top = fmaxf(m, x[i]), shrink = expf(m - top), p = expf(x[i] - top);
          s = s * shrink + p, m = top;
          for (int d = 0; d < n - 80; ++d) acc[d] = acc[d] * shrink + p * v[(i + d) % n];
        }
        for (int d = 0; d < n - 80; ++d) y[d] = acc[d] / s;""",
        means,
        is_taped=True,
    ),
    "two_at_once": Case(
        """float low = INFINITY, other = 0;
        EACH { STEP(x[i]) float d = fminf(low, -v[i]); other = other * expf(d - low) + expf(d + v[i]); low = d; }
        y[0] = m + logf(s), y[1] = logf(other) - low;""",
        lambda x, v, _: in_front(log_sum(x), log_sum(v)),
    ),
    "nested_loops": Case(
        """for (int base = 0; base < n; base += 50) {
          float top = m;
          for (int i = base; i < min(n, base + 50); ++i) top = fmaxf(top, x[i]);
          s *= expf(m - top), m = top;
          for (int i = base; i < min(n, base + 50); ++i) s += expf(x[i] - m);
        }"""
        + LSE,
        lse,
    ),
    "rwkv": Case(
        """float sum = 0; m = -1e38f;
        EACH {
          float now = x[i] + 0.5f, top = fmaxf(m, now), old = expf(m - top), fresh = expf(now - top);
          y[i] = (old * sum + fresh * v[i]) / (old * s + fresh);
          top = fmaxf(m - scale, x[i]), old = expf(m - scale - top), fresh = expf(x[i] - top);
          sum = old * sum + fresh * v[i], s = old * s + fresh, m = top;
        }""",
        wkv,
        is_taped=True,
    ),
    "every_prefix": Case(
        "EACH { STEP(x[i]) y[i] = m + logf(s); }",
        lambda x, v, _: np.hstack([log_sum(x[:, : i + 1]) for i in range(LENGTH)]),
        is_taped=True,
    ),
    "warp": Case(
        "STRIDED m = fmaxf(m, x[i]); m = warp_max(m); STRIDED s += expf(x[i] - m); s = warp_sum(s);" + SOFTMAX,
        softmax,
        32,
    ),
    "block_in_place": Case(
        """__shared__ float tree[64];
        STRIDED m = fmaxf(m, x[i]);
        tree[t] = m; __syncthreads(); TREE tree[t] = fmaxf(tree[t], tree[t + h]);
        m = tree[0]; __syncthreads();
        STRIDED s += y[i] = expf(x[i] - m);
        tree[t] = s; __syncthreads(); TREE tree[t] += tree[t + h];
        STRIDED y[i] /= tree[0];""",
        softmax,
        BLOCK,
        is_taped=True,
    ),
    "butterfly_of_pairs": Case(PARTIAL + "BUTTERFLY MERGE(XOR(m), XOR(s))" + SOFTMAX, softmax, 32),
    "pairs_to_lane_0": Case(PARTIAL + "BUTTERFLY MERGE(DOWN(m), DOWN(s)) if (t == 0)" + LSE, lse, 32),
    "pairs_and_a_broadcast": Case(
        PARTIAL + "BUTTERFLY MERGE(DOWN(m), DOWN(s)) m = __shfl_sync(~0u, m, 0), s = __shfl_sync(~0u, s, 0);" + SOFTMAX,
        softmax,
        32,
    ),
    "maximum_then_sum": Case(
        PARTIAL + "float top = warp_max(m); s = warp_sum(s * expf(m - top)), m = top;" + SOFTMAX, softmax, 32
    ),
    "tree_of_pairs": Case(
        PARTIAL
        + """__shared__ float ms[64], ss[64];
        ms[t] = m, ss[t] = s; __syncthreads();
        TREE { m = ms[t], s = ss[t]; MERGE(ms[t + h], ss[t + h]) ms[t] = m, ss[t] = s; }
        if (t == 0) y[0] = ms[0] + logf(ss[0]);""",
        lse,
        BLOCK,
    ),
    "tree_with_branches": Case(
        PARTIAL
        + """__shared__ float ms[64], ss[64];
        ms[t] = m, ss[t] = s; __syncthreads();
        TREE {
          float a = ms[t], b = ms[t + h];
          if (b > a) ss[t] = ss[t] * expf(a - b) + ss[t + h], ms[t] = b; else ss[t] += ss[t + h] * expf(b - a);
        }
        if (t == 0) y[0] = ms[0] + logf(ss[0]);""",
        lse,
        BLOCK,
        is_taped=True,
    ),
    "tree_of_structs": Case(
        PARTIAL
        + """__shared__ Pair pairs[64];
        pairs[t] = {m, s}; __syncthreads(); TREE pairs[t] = Merge()(pairs[t], pairs[t + h]);
        m = pairs[0].m, s = pairs[0].s;"""
        + SOFTMAX,
        softmax,
        BLOCK,
    ),
    "tree_in_dynamic_memory": Case(
        PARTIAL
        + """extern __shared__ float ms[]; float* ss = ms + blockDim.x;
        ms[t] = m, ss[t] = s; __syncthreads();
        TREE {
          float a = ms[t], b = ms[t + h], top = ms[t] = fmaxf(a, b);
          ss[t] = ss[t] * expf(a - top) + ss[t + h] * expf(b - top);
        }
        m = ms[0], s = ss[0];"""
        + SOFTMAX,
        softmax,
        BLOCK,
    ),
    "warps_then_block": Case(
        PARTIAL
        + """__shared__ float ms[32], ss[32];
        BUTTERFLY MERGE(DOWN(m), DOWN(s))
        if (t % 32 == 0) ms[t / 32] = m, ss[t / 32] = s;
        __syncthreads();
        if (t < 32) {
          m = t < blockDim.x / 32 ? ms[t] : -FLT_MAX, s = t < blockDim.x / 32 ? ss[t] : 0;
          BUTTERFLY MERGE(DOWN(m), DOWN(s))
          if (t == 0) y[0] = m + logf(s);
        }""",
        lse,
        BLOCK,
    ),
    "cub": Case(
        """using Reduce = cub::BlockReduce<Pair, 64>;
        __shared__ Reduce::TempStorage storage; __shared__ Pair total;
        Pair p{-FLT_MAX, 0};
        STRIDED p = Merge()(p, {x[i], 1});
        p = Reduce(storage).Reduce(p, Merge());
        if (t == 0) total = p;
        __syncthreads();
        float inverse = 1 / total.s;
        STRIDED y[i] = __expf(x[i] - total.m) * inverse;""",
        softmax,
        BLOCK,
    ),
}

# These also take rows that begin with masks, and lanes that have nothing else.
GUARDED = {
    "zero_for_empty": Case(
        """EACH { float top = fmaxf(m, x[i]), safe = top == -INFINITY ? 0 : top;
          s = s * expf(m - safe) + expf(x[i] - safe); m = top; }"""
        + LSE,
        lse,
    ),
    "skipped_step": Case(
        """EACH { float score = x[i], top = fmaxf(m, score);
          if (top > -INFINITY) s = s * expf(m - top) + expf(score - top);
          m = top; }"""
        + LSE,
        lse,
    ),
    "skipped_mask": Case("EACH if (x[i] != -INFINITY) STEP(x[i])" + LSE, lse),
    "guarded_factors": Case(
        """STRIDED if (x[i] > -INFINITY) STEP(x[i])
        BUTTERFLY {
          float a = XOR(m), b = XOR(s), top = fmaxf(m, a);
          s = (m == -INFINITY ? 0 : s * expf(m - top)) + b * (isinf(a) ? 0 : expf(a - top)), m = top;
        }"""
        + SOFTMAX,
        softmax,
        32,
    ),
}


def shifted_sum(x):
    return np.exp(x - largest(x)).sum(1, keepdims=True)


def unscaled_sum(x):
    return sum(np.exp(x[:, [i]] - largest(x[:, : i + 1])) for i in range(LENGTH))


def by_lanes(x):
    """The sum of the lanes' sums, each with its own maximum."""
    return sum(shifted_sum(x[:, lane::32]) for lane in range(32))


def clamped(x):
    return np.exp(np.where((x - largest(x)).real < -2.01, -2.01, x - largest(x)))


NEAR_MISSES = {
    "epsilon": Case(
        ONLINE + "EACH y[i] = expf(x[i] - m) / (s + 0.5f);",
        lambda x, v, _: np.exp(x - largest(x)) / (shifted_sum(x) + 0.5),
    ),
    "maximum_is_an_output": Case(ONLINE + LSE + "y[1] = m;", lambda x, v, _: in_front(log_sum(x), largest(x))),
    "sum_is_an_output": Case(
        "EACH if (x[i] > m) { s = s * expf(m - x[i]) + 1; m = x[i]; } else s += expf(x[i] - m); y[0] = s;",
        lambda x, v, _: in_front(shifted_sum(x)),
    ),
    "another_scale": Case(
        MAXIMUM + "EACH s += expf((x[i] - m) * scale);" + LSE,
        lambda x, v, scale: in_front(largest(x) + np.log(shifted_sum(x * scale))),
    ),
    "another_base": Case(
        TWO_PASSES + "y[0] = m + log2f(s);", lambda x, v, _: in_front(largest(x) + np.log(shifted_sum(x)) / np.log(2))
    ),
    "never_rescaled": Case(
        "EACH { m = fmaxf(m, x[i]); s += expf(x[i] - m); }" + LSE,
        lambda x, v, _: in_front(largest(x) + np.log(unscaled_sum(x))),
    ),
    "clamp": Case(
        MAXIMUM + "EACH s += expf(fmaxf(x[i] - m, -2.01f));" + LSE,
        lambda x, v, _: in_front(largest(x) + np.log(clamped(x).sum(1, keepdims=True))),
    ),
    "one_element_left_out": Case(
        MAXIMUM + "EACH s += y[i] = expf(x[i] - m); for (int i = 1; i < n; ++i) y[i] /= s;",
        lambda x, v, _: np.exp(x - largest(x)) / np.where(np.arange(LENGTH) == 0, 1, shifted_sum(x)),
    ),
    "some_elements_left_out": Case(
        MAXIMUM + "EACH s += y[i] = expf(x[i] - m); EACH if (v[i] > 0) y[i] /= s;",
        lambda x, v, _: np.exp(x - largest(x)) / np.where(v.real > 0, shifted_sum(x), 1),
    ),
    "one_element_rescaled_often": Case(
        TWO_PASSES + "int stride = n / 1000; n /= 75; EACH y[i * stride] = expf(x[i] - m); EACH y[i * stride] /= s;",
        lambda x, v, _: in_front(np.exp(x[:, 1:2] - largest(x)) / shifted_sum(x) ** 2),
    ),
    "some_sums_not_rescaled": Case(
        """float acc[128];
        for (int d = 0; d < n - 80; ++d) acc[d] = 0;
        EACH {
          float top = fmaxf(m, x[i]), shrink = expf(m - top), p = expf(x[i] - top);
          s = s * shrink + p, m = top;
          for (int d = 1; d < n - 80; ++d) acc[d] *= shrink;
          for (int d = 0; d < n - 80; ++d) acc[d] += p;
        }
        y[0] = acc[n / 1000] / s;""",
        lambda x, v, _: in_front(unscaled_sum(x) / shifted_sum(x)),
    ),
    "maxima_of_the_lanes": Case(
        "STRIDED STEP(x[i]) s = warp_sum(s); if (t == 0)" + LSE,
        lambda x, v, _: in_front(largest(x[:, ::32]) + np.log(by_lanes(x))),
        32,
    ),
    "maxima_of_half_warps": Case(
        """STRIDED m = fmaxf(m, x[i]);
        for (int by = 1; by < 16; by *= 2) m = fmaxf(m, XOR(m));
        STRIDED s += expf(x[i] - m);
        s = warp_sum(s); if (t == 0)"""
        + LSE,
        lambda x, v, _: in_front(
            largest(x[:, np.arange(LENGTH) % 32 < 16])
            + np.log(sum(shifted_sum(x[:, np.arange(LENGTH) % 32 // 16 == half]) for half in (0, 1)))
        ),
        32,
    ),
    "beside_one_that_cancels": Case(
        """__shared__ float tree[32];
        tree[t] = v[t]; __syncthreads(); TREE tree[t] = fmaxf(tree[t], tree[t + h]);
        EACH STEP(x[i])
        if (t == 0) y[0] = m + logf(s) + tree[0];""",
        lambda x, v, _: in_front(log_sum(x) + largest(v[:, :32])),
        32,
    ),
    "a_neighbours_sum": Case(
        """__shared__ float ms[32], ss[32];
        STRIDED STEP(x[i]) ms[t] = m, ss[t] = s; __syncthreads();
        if (t == 0) y[0] = ms[1] + logf(ss[2]);""",
        lambda x, v, _: in_front(largest(x[:, 1::32]) + np.log(shifted_sum(x[:, 2::32]))),
        32,
    ),
    "a_neighbour_that_stores_nothing_new": Case(
        MAXIMUM
        + """__shared__ float es[32];
        es[t] = expf(x[t] - m); __syncthreads();
        if (t % 2 == 0) { es[t] = v[t]; y[t / 2] = es[t + 1]; }""",
        lambda x, v, _: in_front(np.exp(x - largest(x))[:, 1:32:2]),
        32,
    ),
    "a_huge_maximum": Case(
        """EACH m = fmaxf(m, (x[i] - 9) * 1e31f); EACH s += expf((x[i] - 9) * 1e31f - m);
        y[0] = 1e-31f * (m < -1e30f ? 2 * m : m + logf(s));""",
        lambda x, v, _: in_front(2 * (largest(x) - 9)),
    ),
    "below_an_infinite_one": Case(
        MAXIMUM
        + """float top = fmaxf(m, n * INFINITY); EACH s += expf(x[i] - top);
        y[0] = isinf(top) ? 2 * m : top + logf(s);""",
        lambda x, v, _: in_front(2 * largest(x)),
    ),
    "a_maximum_stored_again": Case(
        """__shared__ float ms[32], ss[32];
        STRIDED STEP(x[i]) ms[t] = m, ss[t] = s; __syncthreads();
        ms[t] = fmaxf(m, v[t]); __syncthreads();
        if (t == 0) y[0] = ms[1] + logf(ss[1]);""",
        lambda x, v, _: in_front(largest(np.hstack([x[:, 1::32], v[:, 1:2]])) + np.log(shifted_sum(x[:, 1::32]))),
        32,
    ),
}


@cache
def entry(case):
    return uw.compile(("#include <cub/cub.cuh>" if "cub::" in case.body else "") + TEMPLATE.replace("BODY", case.body))[
        "rows"
    ][ROWS, case.threads, 8 * BLOCK]


def scores(seed=0):
    """Halves hold them exactly, and no two in a row are equal."""
    rng = np.random.default_rng(seed)
    return np.stack([rng.permutation(LENGTH) for _ in range(ROWS)]) / 32 - 2


def arguments(x):
    v = np.random.default_rng(1).standard_normal(x.shape, np.float32)
    return dict(x=x.astype(np.float32), v=v, y=np.zeros_like(v), n=LENGTH, scale=SCALE)


def directions(seed):
    rng = np.random.default_rng(seed)
    return dict(x=rng.standard_normal((ROWS, LENGTH), np.float32), v=rng.standard_normal((ROWS, LENGTH), np.float32))


def slope(case, args, along):
    """By a complex step, which is exact."""
    moved = (np.float64(args[name]) + 1e-30j * np.float64(along.get(name, 0)) for name in ("x", "v", "scale"))
    with np.errstate(invalid="ignore"):
        return case.formula(*moved).imag * 1e30


def assert_derivatives(case, x, by_scale=True):
    args, along = arguments(x), directions(2) | ({"scale": 0.3} if by_scale else {})
    expected, cotangent = slope(case, args, along), directions(3)["x"]
    tolerance = 2e-3 if "__half" in case.body else 3e-5
    np.testing.assert_allclose(
        uw.jvp(entry(case), args, along)["y"], expected, atol=tolerance * np.abs(expected).max() + 1e-6
    )
    gradients = uw.vjp(entry(case), arguments(x), list(along))({"y": cotangent})
    terms = np.concatenate([np.ravel(np.float64(gradients[name]) * along[name]) for name in along])
    assert abs(terms.sum() - (cotangent * expected).sum()) <= tolerance * np.abs(terms).sum() / 4 + 1e-6


def tapes(case):
    return uw.explain(entry(case), arguments(scores()), wrt=["x", "v"]).kernels[-1].tapes


def shares_ties(case):
    """Whether the gradient asks which operand of a maximum has won."""
    listing = entry(case)._native.listing(None, uw._core.Mode.reverse, uw._core.Stage.kernel, ["x", "v"])
    return bool(re.search(r"0\.5:f32, 1\.0:f32|fmul [^,]*, 0\.5:f32| ballot ", listing))


@pytest.mark.parametrize("name", CANCELLING | GUARDED)
def test_the_maximum_has_no_derivative(name):
    case = (CANCELLING | GUARDED)[name]
    assert not shares_ties(case)
    assert case.is_taped or tapes(case) == []
    assert_derivatives(case, scores())
    assert_derivatives(case, np.round(scores()))
    assert_derivatives(case, scores() * 256, by_scale=False)
    if case.takes_masks:
        assert_derivatives(case, np.where(np.arange(LENGTH) > 2 * BLOCK, -np.inf, scores()))


@pytest.mark.parametrize("name", GUARDED)
def test_rows_may_begin_with_masks(name):
    masked = (np.arange(LENGTH) < 70) | (np.arange(LENGTH) % 32 < 5)
    assert_derivatives(GUARDED[name], np.where(masked, -np.inf, scores()))


# Of a row that has only masks, each gives the value at one place.
ALL_MASKED = {
    -1: """EACH { float top = fmaxf(m, x[i]), p = expf(top == -INFINITY ? 0 : x[i] - top);
        float shrink = m == -INFINITY ? 0 : expf(m - top);
        s = s * shrink + p, acc = acc * shrink + p * v[i], m = top; }""",
    0: """m = x[0], s = 1, acc = v[0];
        for (int i = 1; i < n; ++i) if (x[i] != -INFINITY) {
          float top = fmaxf(m, x[i]), p = expf(x[i] - top), shrink = expf(m - top);
          s = s * shrink + p, acc = acc * shrink + p * v[i], m = top; }""",
}


@pytest.mark.parametrize("place", ALL_MASKED)
def test_a_row_of_masks_may_still_have_a_term(place):
    case = Case("float acc = 0;" + ALL_MASKED[place] + "y[0] = acc / s;", lambda x, v, _: in_front(v[:, [place]]))
    assert_derivatives(case, scores() - np.inf)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_maximum_that_does_not_cancel_keeps_its_derivative(name):
    assert shares_ties(NEAR_MISSES[name])
    assert_derivatives(NEAR_MISSES[name], scores())


@pytest.mark.parametrize("name", ["in_place", "branch", "online_from_the_first", "soft_minimum", "rwkv", "cub"])
def test_second_derivatives(name):
    case, along, other, cotangent = CANCELLING[name], directions(2), directions(4), directions(3)["x"]
    args, step = arguments(np.round(scores())), 1e-5
    product = uw.hvp(entry(case), args, {"y": cotangent}, along)
    ahead, behind = (
        slope(case, args | {name: args[name] + h * np.float64(along[name]) for name in along}, other)
        for h in (step, -step)
    )
    terms = np.concatenate([np.ravel(np.float64(product[name]) * other[name]) for name in other])
    assert abs(terms.sum() - (cotangent * (ahead - behind)).sum() / (2 * step)) <= 1e-5 * np.abs(terms).sum()


def test_a_tie_of_a_maximum_that_does_not_cancel_is_shared():
    x = scores()
    x[:, [5, 9]] = 10
    cotangent = in_front(np.zeros((ROWS, 1)), np.ones((ROWS, 1))).astype(np.float32)
    gradient = uw.vjp(entry(NEAR_MISSES["maximum_is_an_output"]), arguments(x), ["x"])({"y": cotangent})["x"]
    np.testing.assert_array_equal(gradient, np.where(x == 10, 0.5, 0))


def test_an_infinite_score_takes_all_of_a_branching_sum():
    x = scores()
    x[:, 9] = np.inf
    cotangent = in_front(np.ones((ROWS, 1))).astype(np.float32)
    gradient = uw.vjp(entry(CANCELLING["branch"]), arguments(x), ["x"])({"y": cotangent})["x"]
    np.testing.assert_array_equal(gradient, np.isinf(x))


@pytest.mark.parametrize("name", ["tree_of_pairs", "tree_in_dynamic_memory", "warps_then_block", "chunks"])
def test_a_stand_in_has_no_hazards(name):
    assert not uw.check(entry(CANCELLING[name]), arguments(scores()), wrt=["x", "v"])
