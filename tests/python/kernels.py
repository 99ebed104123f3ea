"""What several test files share."""

import functools
import re
import shutil

import numpy as np
import pytest

import unweave as uw

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the PATH")

SOURCE = """
__global__ void scale(const float* x, float a, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] * x[i];
}
__global__ void multiply(const float* a, const float* b, float* out) {
  out[threadIdx.x] = a[threadIdx.x] * b[threadIdx.x];
}
__global__ void square_in_place(float* x, int n) {
  if (threadIdx.x < n) x[threadIdx.x] *= x[threadIdx.x];
}
"""

ACCESSORS = """#include <torch/extension.h>
__global__ void cube(at::PackedTensorAccessor32<float, 2> x, at::PackedTensorAccessor64<float, 2> y) {
  for (int j = 0; j < x.size(1); ++j) y[threadIdx.x][j] += (j + 1) * powf(x[threadIdx.x][j], 3);
}
"""


@functools.cache
def module(source=SOURCE, backend=None):
    return uw.compile(source, backend=backend)


def only_kernel(source, backend=None):
    (name,) = module(source, backend).entries
    return module(source, backend)[name]


def floats(*values):
    return np.array(values, np.float32)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def raises(error, *phrases):
    """The message must hold the phrases, in this order."""
    return pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, phrases)))
