"""Addresses that fall from lane to lane: against NumPy, with full and partial gangs, at both ends of an array."""

import re

import numpy as np
import pytest
from kernels import module
from listings import listing

import unweave as uw

BLOCK = 64
SIZES = [1, 7, 33, 64, 100, 128]

# Each names x[n - 1 - i].
SPELLINGS = {
    "difference": "x[n - 1 - i]",
    "unsigned_index": "x[unsigned(n) - 1u - unsigned(i)]",
    "wide_index": "x[size_t(n) - 1 - size_t(i)]",
    "from_the_end": "*(x + n - 1 - i)",
    "negative_subscript": "(x + n - 1)[-i]",
    "scaled": "x[n - 1 + -1 * i]",
}
# The type of an element, its dtype and fields, and the statement that squares v.
ELEMENTS = {
    "float": (np.float32, 1, "v *= v"),
    "double": (np.float64, 1, "v *= v"),
    "__half": (np.float16, 1, "v = v * v"),
    "float2": (np.float32, 2, "v = {v.x * v.x, v.y * v.y}"),
    "float3": (np.float32, 3, "v = {v.x * v.x, v.y * v.y, v.z * v.z}"),
    "float4": (np.float32, 4, "v = {v.x * v.x, v.y * v.y, v.z * v.z, v.w * v.w}"),
    "double2": (np.float64, 2, "v = {v.x * v.x, v.y * v.y}"),
}


def kernel(body, element="float"):
    return module(f"""#include <cuda_fp16.h>
    __global__ void k(const {element}* x, {element}* y, int n) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      {body}
    }}""").k[2, BLOCK]


def draw(*shape, dtype=np.float32):
    """Small whole numbers, with which every format is exact."""
    return np.random.default_rng(shape).integers(-9, 10, (2, *shape)).astype(dtype)


def goes_lane_by_lane(run, args):
    code = listing(run, args, "llvm") + listing(run, args, "llvm", ["x"])
    # A loop over the lanes clears the lowest bit of a mask, and a gather of fields takes the lanes' offsets apart.
    return bool(re.search(r"masked\.gather|llvm\.cttz|extractelement <\d+ x i32> %\d+, i64 3", code))


def check(run, x, cotangent, n, source, target):
    """The kernel is to set y[target] to the squares of x[source]."""
    y, values, gradient = np.zeros_like(x), np.zeros_like(x), np.zeros_like(x)
    values[target] = x[source] ** 2
    np.add.at(gradient, source, 2 * x[source] * cotangent[target])
    pullback = uw.vjp(run, {"x": x, "y": y, "n": n}, wrt=["x"])
    np.testing.assert_array_equal(y, values)
    np.testing.assert_array_equal(pullback({"y": cotangent})["x"], gradient)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_reversal_is_a_vector_access_whose_gradient_is_stored(spelling):
    run = kernel(f"if (i < n) {{ float v = {SPELLINGS[spelling]}; y[i] = v * v; }}")
    for n in SIZES:
        check(run, *draw(n), n, np.arange(n)[::-1], np.arange(n))
    args = {"x": draw(100)[0], "y": draw(100)[1], "n": 100}
    assert not goes_lane_by_lane(run, args)
    backward = listing(run, args, "kernel", ["x"])
    assert "atomic" not in backward and backward.count("= load") == 2


@pytest.mark.parametrize("element", ELEMENTS)
def test_elements_of_each_size_are_loaded_and_stored_backward(element):
    dtype, fields, square = ELEMENTS[element]
    run = kernel(f"if (i < n && i % 40 != 3) {{ auto v = x[n - 1 - i]; {square}; y[n - i] = v; }}", element)
    for n in SIZES:
        threads = np.flatnonzero(np.arange(n) % 40 != 3)
        check(run, *draw(n + 1, fields, dtype=dtype), n, n - 1 - threads, n - threads)
    x, y = draw(101, fields, dtype=dtype)
    # Halves under a mask have no vector form, whichever way they run.
    assert element == "__half" or not goes_lane_by_lane(run, {"x": x, "y": y, "n": 100})


INDICES = {
    "within_a_block": ("blockIdx.x * 64 + 63 - threadIdx.x", lambda i, n: i ^ 63),
    "complement": ("n + 128 + ~i", lambda i, n: n + 127 - i),
    "flipped_bits": ("i ^ 31", lambda i, n: i ^ 31),
    "some_bits_flipped": ("i ^ 5", lambda i, n: i ^ 5),
    "every_other": ("255 - 2 * i", lambda i, n: 255 - 2 * i),
    "clamped": ("max(n - i, 0)", lambda i, n: np.maximum(n - i, 0)),
    "periodic": ("(300 - i) % n", lambda i, n: (300 - i) % n),
    "row": ("(255 - i) / n", lambda i, n: (255 - i) // n),
    "masked": ("(n - i) & 63", lambda i, n: (n - i) & 63),
    "shifted": ("(n + 127 - i) >> 6", lambda i, n: (n + 127 - i) >> 6),
    "mirrored_rows": ("i / n * n + n - 1 - i % n", lambda i, n: i // n * n + n - 1 - i % n),
}


@pytest.mark.parametrize("name", INDICES)
def test_indices_that_fall_in_parts(name):
    index, reference = INDICES[name]
    run, threads = kernel(f"float v = x[{index}]; y[i] = v * v;"), np.arange(2 * BLOCK)
    for n in SIZES:
        check(run, *draw(256), n, reference(threads, n), threads)


def test_flipped_taps_and_a_mirrored_tile():
    run = kernel("""__shared__ float tile[2][32];
      int r = threadIdx.x / 32, c = threadIdx.x % 32;
      float sum = 0;
      for (int k = 0; k < n; ++k) sum += x[127 - i + k] * x[n - 1 - k];
      tile[r][c] = sum;
      __syncthreads();
      y[i] = tile[r][31 - c];""")
    (x, cotangent), n = draw(132), 5
    args = {"x": x, "y": np.zeros(128, np.float32), "n": n}
    gradient = uw.vjp(run, args, wrt=["x"])({"y": cotangent[:128]})["x"]
    window, taps = 127 - (np.arange(128)[:, None] ^ 31) + np.arange(n), np.arange(n)[::-1]
    expected = np.zeros_like(x)
    np.add.at(expected, window, cotangent[:128, None] * x[taps])
    expected[taps] += cotangent[:128] @ x[window]
    np.testing.assert_array_equal(args["y"], x[window] @ x[taps])
    np.testing.assert_array_equal(gradient, expected)
    assert "masked.gather" not in listing(run, args, "llvm") + listing(run, args, "llvm", ["x"])


def test_an_exchange_returns_each_lane_its_own_element():
    run = kernel("__shared__ float s[64]; s[i % 64] = x[i]; __syncthreads(); y[i] = atomicExch(s + 63 - i % 64, 0);")
    x, y = draw(128)
    run(x, y, 0)
    np.testing.assert_array_equal(y, x[np.arange(128) ^ 63])


@pytest.mark.parametrize("access", ["y[i] = x[j]", "y[j] = x[i]", "atomicAdd(y + j, x[i])"])
@pytest.mark.parametrize("index_type", ["int", "long long"])
def test_bounds_hold_at_both_ends(access, index_type):
    run = kernel(f"{index_type} j = ({index_type})x[0] - i; if (i < n) {access};")
    for n in (128, 100):
        x, y = np.ones(n, np.float32), np.zeros(n + 2, np.float32)
        for first, outside in [(n, n), (n - 2, -1)]:
            x[0] = first
            with pytest.raises(uw.LaunchError, match=rf"\[{outside}\]'"):
                run(x, y[1:-1], n)
        x[0] = n - 1
        run(x, y[1:-1], n)
        assert y[0] == y[-1] == 0 and y[1:-1].all()
