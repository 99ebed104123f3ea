"""The cpu backend's short cuts for regular gangs, against the interpreter, on both sides of each edge."""

import numpy as np
import pytest
from kernels import module

import unweave as uw

LARGEST = 2**31 - 1
COUNT = 4096

# Each is an index into x, from the thread i and the arguments n and m.
INDICES = {
    "clamped_below": "max(i - n, 0)",
    "clamped_above": "min(i + 1, n)",
    "clamped_twice": "min(max(i - m, 0), n)",
    "clamped_unsigned": "min(unsigned(i - m), unsigned(n))",
    "counting_down": "max(n - i, m)",
    "least_of_two_counts": "min(2 * i, i + n)",
    "chosen": "i > m ? i - 1 : 0",
    "chosen_by_equality": "i == m ? n : i + 1",
    "reflected": "i < n ? i : 2 * n + 300 - i",
    "inside_a_box": "m <= i && i < n ? i + 7 : i",
    "outside_a_box": "i < m || i >= n ? 3 : i",
    "periodic": "(i + m) % (n + 1)",
    "negative_dividend": "(i - m) % (n + 1) + 200",
    "row_and_column": "i / (n + 1) * 7 + min(i % (n + 1) + 1, n)",
    "masked_bits": "(i + m) & n",
    "shifted": "((i + m) >> (n & 7)) + i",
    "wide": "min((long long)i + m, (long long)n)",
    "wrapping_signed": f"max(int(unsigned(i) + {LARGEST - 40}u + m), {LARGEST - 500}) - {LARGEST - 500}",
    "wrapping_unsigned": "min(unsigned(i) - m, 900u)",
}

STATEMENTS = {
    **{name: f"y[i] = x[{index}] * x[i];" for name, index in INDICES.items()},
    "guard": "if (i < n) y[i] = x[i] * x[i]; else if (i != n + m) y[i] = 3 * x[i];",
    "borders": "if (m % 3 <= i && i < n) y[i] = x[i] * x[i + 1]; else y[i] = x[max(i - 1, 0)] * x[n];",
    "guard_that_wraps": f"if (int(unsigned(i) + {LARGEST - 40}u + m) > n) y[i] = x[i] * x[i];",
    "guard_on_two_counts": "if (2 * i - m <= i + n) y[i] = x[i] * x[i + 1];",
    "strided_sum": "float s = 0; for (int c = i; c < 4 * n + m; c += 50) s += x[c] * x[c]; y[i] = s;",
    "strided_product": "float s = 1; int c = i; for (; c < 3 * n; c += 64) s *= x[c]; y[i] = s * c;",
    "strided_down": "float s = 1; for (int c = 400 - i; c >= n; c -= 96) s = s * x[c] + 1; y[i] = s;",
    "corners": """int a = 20 * x[i], b = 9 * x[i + 1], w = n + 1;
        if (i % 5 != m)
          y[i] = x[a * w + b] * x[a * w + b + 1] + x[(a + 1) * w + b] * x[(a + 1) * w + b + 1] + x[a * w + b + m];""",
    "corners_in_a_branch": """int a = 20 * x[i] + 30, w = n + 1;
        float s = x[a + w];
        if (a >= w) s *= x[a - w] * x[a - w + 1];
        y[i] = s;""",
    "scatters": """int a = 30 * x[i];
        if (i < n) { atomicAdd(y + a, x[i]); atomicAdd(y + a + 1, x[i + 1]); atomicAdd(y + a + m, x[i] * x[i]); }""",
    "columns": """if (i < n) {
          float s = 0;
          for (int t = 0; t < 5 + (blockIdx.x + m) % 3; ++t) y[t * n + i] = s = tanhf(s * x[t * n + i] + blockIdx.x);
        }""",
}
SOURCE = "".join(
    f"__global__ void {name}(const float* x, float* y, int n, int m) {{\n"
    f"int i = blockIdx.x * blockDim.x + threadIdx.x;\n{body}\n}}\n"
    for name, body in STATEMENTS.items()
)


def results(name, backend, block, n, m):
    rng = np.random.default_rng(n)
    args = (rng.uniform(0.5, 1, COUNT).astype(np.float32), np.zeros(COUNT, np.float32), n, m)
    pullback = uw.vjp(module(SOURCE, backend)[name][192 // block, block], args, wrt=["x"])
    return args[1], pullback({"y": rng.uniform(0.5, 1, COUNT).astype(np.float32)})["x"]


@pytest.mark.parametrize("name", STATEMENTS)
def test_the_lanes_agree_with_the_interpreter(name):
    for block in (64, 48):
        for n, m in [(0, 0), (31, 1), (32, 32), (33, 31), (63, 9), (64, 41), (100, 33), (127, 64)]:
            got, expected = (results(name, backend, block, n, m) for backend in ("cpu", "interpreter"))
            np.testing.assert_allclose(got, expected, rtol=2e-5, atol=1e-6, err_msg=f"{block=} {n=} {m=}")


def test_a_failure_names_its_block_among_those_that_run_together():
    source = """#include <cassert>
    __global__ void k(float* y, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      for (int t = 0; t < n; ++t) {
        assert(i != 200 || t != 3);
        y[t * n + i] = t;
      }
    }"""
    with pytest.raises(uw.LaunchError, match=r"thread \(8,0,0\) of block \(3,0,0\)"):
        module(source).k[8, 64](np.zeros((512, 512), np.float32), 512)
