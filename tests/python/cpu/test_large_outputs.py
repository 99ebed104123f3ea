"""Stores that go past the cache."""

import numpy as np
import pytest
from kernels import module
from listings import listing

import unweave as uw

COUNT = (1 << 22) + 77
BODIES = {
    "guarded": "if (i < n) y[i] = x[i] * x[i];",
    "grid_stride": "for (; i < n; i += gridDim.x * blockDim.x) y[i] = x[i] * x[i];",
    "mirrored": "if (i < n) y[n - 1 - i] = x[n - 1 - i] * x[n - 1 - i];",
}


def kernel(body, count):
    source = f"""__global__ void k(const float* x, float* y, int n) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      {body}
    }}"""
    return module(source).k[count // 256 + 1, 256]


def arguments(count, offset=0):
    """y starts so many floats after a cache line."""
    memory = np.zeros(count + 32, np.float32)
    y = memory[-memory.ctypes.data % 64 // 4 + offset :][:count]
    return {"x": (np.arange(count) % 1000).astype(np.float32), "y": y, "n": count}


@pytest.mark.parametrize("name", BODIES)
def test_a_large_output_is_right_wherever_it_starts(name, many_threads):
    run = kernel(BODIES[name], COUNT)
    for offset in (0, 3):
        args = arguments(COUNT, offset)
        gradient = uw.vjp(run, args, wrt=["x"])({"y": args["x"]})["x"]
        assert np.array_equal(args["y"], args["x"] ** 2) and np.array_equal(gradient, 2 * args["y"])
    assert "nontemporal" in listing(run, args, "llvm")


@pytest.mark.parametrize(("body", "count"), [(BODIES["guarded"], 1 << 18), ("if (i < n) y[i] += x[i];", COUNT)])
def test_an_output_that_is_small_or_read_stays_in_the_cache(body, count):
    assert "nontemporal" not in listing(kernel(body, count), arguments(count), "llvm")
