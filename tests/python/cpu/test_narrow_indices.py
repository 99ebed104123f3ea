import ctypes
import mmap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import only_kernel, zeros

import unweave as uw

ROOT = Path(__file__).parents[3]
TWO_TO_31 = 2**31


def index_bits(run, args, wrt=None):
    return max(kernel.index_bits for kernel in uw.explain(run, args, wrt=wrt).kernels)


def untouched(count, dtype):
    """An array that costs memory only where it is written."""
    return np.frombuffer(mmap.mmap(-1, count * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE), dtype)


@pytest.mark.parametrize("wrt", [None, ["x"]])
@pytest.mark.parametrize(("count", "bits"), [(1, 32), (2**24, 32), (TWO_TO_31 - 1, 32), (TWO_TO_31 + 1, 64)])
def test_gelu(count, bits, wrt):
    run = uw.load(ROOT / "bench/gelu.cu").gelu[-(-count // 256), 256]
    assert index_bits(run, (zeros(1), zeros(1), count), wrt) == bits


@pytest.mark.parametrize("wrt", [None, ["gate", "up", "bias"]])
@pytest.mark.parametrize(("count", "bits"), [(1, 32), (2**30, 32), (TWO_TO_31 + 1, 64)])
def test_a_grid_stride_loop(count, bits, wrt):
    run = uw.load(ROOT / "tests/conformance/cases/grid_stride_range.cu").swiglu[1024, 256]
    assert index_bits(run, (zeros(1), zeros(1), zeros(1), zeros(1), 768, count), wrt) == bits


SAMPLE = """__global__ void k(unsigned char* bytes, size_t n, size_t stride) {
  for (size_t i = (blockIdx.x * size_t(blockDim.x) + threadIdx.x) * stride; i < n;
       i += size_t(gridDim.x) * blockDim.x * stride)
    bytes[i] = i % 251 + 1;
}"""


def test_either_side_of_the_last_step_of_a_loop(backend):
    stride, threads = 2**21 + 1, 64
    run = only_kernel(SAMPLE, backend=backend)[2, threads // 2]
    largest_narrow = TWO_TO_31 - threads * stride
    for n, bits in [(largest_narrow, 32), (largest_narrow + 1, 64), (TWO_TO_31 - 1, 64), (2**32 + stride, 64)]:
        data = untouched(n, np.uint8)
        assert index_bits(run, (data, n, stride)) == bits
        run(data, n, stride)
        np.testing.assert_array_equal(data[::stride], np.arange(0, n, stride) % 251 + 1)


def test_every_byte_of_more_than_two_to_the_31():
    n, period = TWO_TO_31 + 4099, 2**20
    run = only_kernel("""__global__ void k(unsigned char* bytes, long long n) {
      long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) bytes[i] += (i >> 20) % 255 + 1;
    }""")[-(-n // 1024), 1024]
    data = np.zeros(n, np.uint8)
    assert index_bits(run, (data, n)) == 64
    run(data, n)
    for number, start in enumerate(range(0, n, period)):
        piece = data[start : start + period]
        assert piece.min() == piece.max() == number % 255 + 1


# Each is C++ and, with the helpers below, Python. They mix subscripts with arithmetic that must keep its 64 bits.
EXPRESSIONS = [
    "add(mul(i, a), b)",
    "srem(add(mul(i, a), b), c)",
    "sdiv(sub(i, a), c)",
    "urem(sub(i, 1), c)",
    "udiv(add(i, a), c)",
    "add(mul(sdiv(i, c), a), srem(i, c))",
    "umin(sub(i, a), b)",
    "add(smin(mul(i, a), b), lshr(add(i, b), 3))",
    "mul(sub(i, a), sub(b, i))",
    "add(zext(sub(i, a)), b)",
    "add(sext(mul(i, a)), b)",
]
HELPERS = """typedef long long S; typedef unsigned long long U;
#define add(x, y) S(U(x) + U(y))
#define sub(x, y) S(U(x) - U(y))
#define mul(x, y) S(U(x) * U(y))
#define sdiv(x, y) (S(x) / S(y))
#define srem(x, y) (S(x) % S(y))
#define udiv(x, y) S(U(x) / U(y))
#define urem(x, y) S(U(x) % U(y))
#define lshr(x, y) S(U(x) >> y)
#define smin(x, y) min(S(x), S(y))
#define umin(x, y) S(min(U(x), U(y)))
#define zext(x) S(unsigned(x))
#define sext(x) S(int(x))
"""


def unsigned(x):
    return x % 2**64


def quotient(x, y):
    return abs(x) // y * (1 if x >= 0 else -1)


REFERENCE = {
    name: lambda *operands, rule=rule: ctypes.c_int64(rule(*operands)).value
    for name, rule in {
        "add": lambda x, y: x + y,
        "sub": lambda x, y: x - y,
        "mul": lambda x, y: x * y,
        "sdiv": quotient,
        "srem": lambda x, y: x - quotient(x, y) * y,
        "udiv": lambda x, y: unsigned(x) // y,
        "urem": lambda x, y: unsigned(x) % y,
        "lshr": lambda x, y: unsigned(x) >> y,
        "smin": min,
        "umin": lambda x, y: min(unsigned(x), unsigned(y)),
        "zext": lambda x: x % 2**32,
        "sext": lambda x: ctypes.c_int32(x).value,
    }.items()
}
NEAR_A_BOUNDARY = st.builds(
    int.__add__, st.sampled_from([0, 0, 0, 2**15, TWO_TO_31 // 15, TWO_TO_31, 2**32, 2**62]), st.integers(-17, 17)
)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_are_those_of_64_bit_arithmetic(expression):
    # The comparison makes the value a candidate, and nothing is accessed through it.
    source = f"""{HELPERS} __global__ void k(S* out, S a, S b, S c) {{
      S i = S(blockIdx.x) * blockDim.x + threadIdx.x, value = {expression};
      out[i] = value < i ? value ^ 1 : value;
    }}"""
    run = only_kernel(source, backend="interpreter")[2, 8]

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(NEAR_A_BOUNDARY, NEAR_A_BOUNDARY, NEAR_A_BOUNDARY.filter(lambda c: c > 0))
    def agrees(a, b, c):
        out = np.zeros(16, np.int64)
        run(out, a, b, c)
        values = [eval(expression, REFERENCE | {"i": i, "a": a, "b": b, "c": c}) for i in range(16)]
        assert out.tolist() == [value ^ (value < i) for i, value in enumerate(values)]

    agrees()
