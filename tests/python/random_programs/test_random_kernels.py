"""The first few random kernels, on the interpreter and the cpu backend, and under `check`."""

from dataclasses import replace

import pytest
from kernel_generator import generate
from kernel_properties import Violation, load, verify

KERNELS = [generate(seed) for seed in range(40)]


@pytest.fixture(scope="module")
def modules():
    return load(KERNELS)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: f"seed{kernel.seed}")
def test_random_kernel(kernel, modules):
    verify(kernel, modules)


def planted(statement):
    kernel = replace(KERNELS[0], grid=(1,), block=(2,))
    head = next(line for line in kernel.source.splitlines() if line.startswith("__global__"))
    return replace(
        kernel, source=f"{head}\n  if (n > 0) {{\n    {statement}\n  }}\n  state[threadIdx.x] *= gain;\n}}\n"
    )


@pytest.mark.parametrize(
    ("statement", "violated"),
    [
        ("out[0] = x[threadIdx.x];", "the kernel is clean"),
        ("out[threadIdx.x] = floor(x[0] * 1e12) / 1e12;", "forward mode equals finite differences"),
    ],
)
def test_a_planted_fault_is_noticed(statement, violated):
    kernel = planted(statement)
    with pytest.raises(Violation, match=violated):
        verify(kernel, load([kernel]))
