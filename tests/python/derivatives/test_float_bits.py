"""Integers that come from floats and become floats again are refused, unless they are sure to change only in steps."""

from functools import cache

import numpy as np
import pytest
from kernels import raises

import unweave as uw

PRELUDE = """#include <cuda_fp16.h>
#include <unweave/rules.h>
#define SYNC __syncthreads()
#define BITS __float_as_int
#define FLOAT __int_as_float
struct Pair { int cell; float v; };
#define ENTRY(name, ...) __global__ void name(const float* x, float* y, int* w, int n) { \\
  extern __shared__ float f[]; int *same = (int*)f, *after = same + n, i = threadIdx.x, j = n - 1 - i; \\
  float v = x[i]; int fine = __float2int_rn(12102203 * v) + 1064866805, cell = floorf(4 * v); __VA_ARGS__ }
"""
N = 32

REFUSED = {
    "rounded": "y[i] = FLOAT(fine);",
    "clamped": "y[i] = FLOAT(min(max(fine, 0), 0x7f000000));",
    "high_word": "y[i] = __hiloint2double(1512775 * v + 1072632447, 0);",
    "of_a_half": "y[i] = __short_as_half(short(1477 * v) + 15301);",
    "fraction_apart": "y[i] = FLOAT(cell + 127 << 23) * FLOAT(0x3f800000 | fine & 0x7fffff);",
    "shifted_up": "y[i] = FLOAT(int(47274 * v) + 4159636 << 8);",
    "converted_twice": "y[i] = FLOAT((long long)double(fine));",
    "rounded_by_addition": "y[i] = FLOAT(BITS(rintf(47274 * v) + 12548244) << 8);",
    "of_a_lost_float": "y[i] = FLOAT(int(FLOAT(BITS(v) + 1) * 12102203) + 1064866805);",
    "in_a_loop": "int k = 0; for (int t = 0; t < w[0]; ++t) k += fine / w[0]; y[i] = FLOAT(k);",
    "shuffled": "y[i] = FLOAT(__shfl_xor_sync(~0u, fine, 1));",
    "stored_in_the_output": "((int*)y)[i] = fine;",
    "added_to_the_output": "atomicAdd((int*)y + i, fine);",
    "through_a_buffer": "w[i] = fine; SYNC; y[i] = 2 * ((float*)w)[j];",
    "through_a_local": "int k[4] = {}; k[i % 4] = fine; y[i] = FLOAT(k[w[0]]);",
    "exchanged": "atomicExch(w + i, fine); y[i] = FLOAT(atomicAdd(w + i, 0));",
    "beside_floats": "f[i] = v; after[i] = fine; SYNC; y[i] = f[j] * ((float*)after)[j];",
    "after_floats": "f[i] = v; SYNC; v = f[j]; SYNC; same[i] = fine; SYNC; y[i] = v * f[j];",
    "partly_overwritten": "same[i] = fine; SYNC; if (v < 0) f[i] = 0; SYNC; y[i] = f[j];",
    "largest_bits": "same[i] = BITS(v); SYNC; y[i] = FLOAT(max(same[j], same[0]));",
    "logarithm_in_a_buffer": "w[i] = BITS(v); SYNC; y[i] = w[j] * 1.2e-7f - 127;",
    "logarithm_beside_integers": "f[i] = v; after[i] = i; SYNC; y[i] = same[j] * 1.2e-7f * after[j] + f[0];",
    "logarithm_past_a_sentinel": "same[0] = 0; f[i + 1] = v; SYNC; y[i] = same[i] * 1.2e-7f + f[1];",
    "logarithm_of_a_field": (
        "Pair* p = (Pair*)f; p[i] = {cell, v}; SYNC; y[i] = same[2 * j + 1] * 1.2e-7f * p[j].cell + p[i ^ 1].v;"
    ),
    "index_that_strays": "same[i] = i; f[n + i] = v; SYNC; y[i] = f[n] + FLOAT(same[w[i]] + 0x800000);",
    "word_of_a_double": "((double*)f)[i / 2] = v; after[i] = i; SYNC; y[i] = same[j] * 1e-6f * after[j] + *(double*)f;",
    "sum_of_bits": "same[i] = 0; SYNC; atomicAdd(same + j, BITS(v)); SYNC; y[i] = FLOAT(same[i]);",
}

X = np.linspace(0.51, 1.97, N, dtype=np.float32)
CELL, ONE = np.floor(4 * X), np.ones(N)
# The gradient of the sum of y. None stands for y / x.
KEPT = {
    "power_of_two": ("y[i] = v * FLOAT(cell + 127 << 23);", 2**CELL),
    "clamped_power": ("y[i] = v * FLOAT(max(cell * 0x800000 + 0x3f800000, 0));", 2**CELL),
    "double_power": ("y[i] = v * __hiloint2double(cell + 1023 << 20, 0);", 2**CELL),
    "half_power": ("y[i] = v * float(__short_as_half(cell + 15 << 10));", 2**CELL),
    "power_in_memory": ("w[i] = cell + 127 << 23; SYNC; y[i] = x[j] * ((float*)w)[j];", 2**CELL),
    "sign_of_a_quadrant": ("y[i] = FLOAT(BITS(v) ^ cell << 31);", (-1) ** CELL),
    "rounded_float_that_moves": ("w[i] = BITS(floorf(4 * v)); SYNC; y[i] = x[j] * FLOAT(w[j] ^ 1 << 31);", -CELL),
    "rounded_magnitude": ("y[i] = FLOAT((BITS(-v) & 0x7fffffff) + 0x8000 & 0xffff0000);", ONE),
    "exponent_beside_a_float": (
        "long pair = (long)BITS(v) << 32 | BITS(v) & 0x7f800000; y[i] = FLOAT(i % 2 ? pair : pair >> 32);",
        1 - np.arange(N) % 2,
    ),
    "index_in_a_float": ("f[i] = FLOAT(cell); SYNC; y[i] = x[j] * BITS(f[j]);", CELL),
    "noise": ("unsigned h = cell * 0x9e3779b1u; h ^= h >> 16; y[i] = v * FLOAT(0x3f800000 | h >> 9);", None),
    "xorshift": ("unsigned h = cell; h ^= h << 13; h ^= h >> 17; y[i] = v * FLOAT(0x3f800000 | h >> 9);", None),
    "stopped": ("y[i] = v * FLOAT(int(12102203 * unweave::stop_gradient(v)) + 1064866805);", None),
    "cells_beside_floats": ("f[i] = v; after[i] = cell; SYNC; y[i] = f[j] * after[j];", CELL),
    "cells_by_index": ("f[i] = v; same[n + i] = cell; SYNC; y[i] = f[i ^ 1] * same[n + (i ^ 1)];", CELL),
    "cells_in_static_memory": (
        "__shared__ char raw[256]; float* a = (float*)raw; int* b = (int*)(raw + 128);"
        "a[i] = v; b[i] = cell; SYNC; b[j] |= 8; SYNC; y[i] = a[31 - i] * b[31 - i];",
        CELL + 8,
    ),
    "fields_read_backward": ("Pair* p = (Pair*)f; p[i] = {cell, v}; SYNC; y[i] = p[j].v * p[j].cell;", CELL),
    "fields_of_a_neighbour": (
        "Pair* p = (Pair*)f; p[i] = {cell, v}; SYNC; if (i) y[i] = p[i - 1].v * p[i - 1].cell;",
        CELL * (X[-1] > X),
    ),
    "cell_of_a_neighbour": (
        "int* b = same + 32; f[i] = v; b[i] = cell; SYNC; if (i) y[i] = f[i - 1] * b[i - 1];",
        CELL * (X[-1] > X),
    ),
    "cells_after_floats": ("f[i] = v; SYNC; v = f[j]; SYNC; same[i] = cell; SYNC; y[i] = v * same[j];", CELL),
    "floats_after_cells": ("same[i] = cell; SYNC; cell = same[j]; SYNC; f[i] = v; SYNC; y[i] = f[j] * cell;", CELL),
    "counts_beside_packets": (
        "if (i < 8) ((int4*)f)[i] = ((const int4*)x)[i]; after[i] = 0; SYNC; atomicAdd(after + i / 2, 1); SYNC;"
        "y[i] = f[j] / after[i / 2];",
        ONE / 2,
    ),
    "cells_beside_bits": ("same[i] = BITS(v); after[i] = cell; SYNC; y[i] = FLOAT(same[j]) * after[j];", CELL),
    "long_counts_beside_halves": (
        "((half*)f)[i] = v; ((long*)after)[i] = cell; SYNC; y[i] = float(((half*)f)[j]) * ((long*)after)[j];",
        CELL,
    ),
}


@cache
def module():
    bodies = REFUSED | {name: body for name, (body, _) in KEPT.items()}
    return uw.compile(PRELUDE + "\n".join(f"ENTRY({name}, {body})" for name, body in bodies.items()))


def bound(name):
    return module()[name][1, N, 12 * N], (X, np.zeros(N, np.float32), np.ones(N, np.int32), N)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    for differentiate in (lambda: uw.vjp(*bound(name), ["x"]), lambda: uw.jvp(*bound(name), {"x": X})):
        with pytest.raises(uw.CompileError, match=r"(?s)source.cu:\d+:.*cannot differentiate 'y'.*help:"):
            differentiate()


@pytest.mark.parametrize("name", KEPT)
def test_kept(name):
    run, args = bound(name)
    gradient = uw.vjp(run, args, ["x"])({"y": np.ones(N, np.float32)})["x"]
    expected = KEPT[name][1]
    np.testing.assert_allclose(gradient, args[1] / X if expected is None else expected, rtol=1e-6)


LAUNCHES = """
__global__ void put(const float* x, float* values, int* numbers) {
  int i = threadIdx.x;
  values[i] = x[i], numbers[i] = NUMBER;
}
__global__ void use(float* values, const int* numbers) { int i = threadIdx.x; values[i] *= USE; }
void entry(const float* x, float* y, int n) {
  char* workspace;
  cudaMalloc(&workspace, 8 * n);
  int* numbers = (int*)workspace;
  float* values = (float*)(numbers + n);
  put<<<1, n>>>(x, values, numbers);
  use<<<1, n>>>(values, numbers);
  cudaMemcpy(y, values, 4 * n, cudaMemcpyDeviceToDevice);
  cudaFree(workspace);
}"""


def across_launches(number, use):
    entry = uw.compile(LAUNCHES.replace("NUMBER", number).replace("USE", use)).entry
    return uw.vjp(entry, (X, np.zeros(N, np.float32), N), ["x"])({"y": np.ones(N, np.float32)})["x"]


def test_a_workspace_that_launches_share():
    np.testing.assert_array_equal(across_launches("4 * x[i]", "numbers[i]"), CELL)
    with raises(uw.CompileError, ":4:", "taken as the bits of a float", "stop_gradient"):
        across_launches("12102203 * x[i] + 1064866805", "__int_as_float(numbers[i])")
    with raises(uw.CompileError, ":6:", "arithmetic on the bits of a float"):
        across_launches("__float_as_int(x[i])", "numbers[i]")
