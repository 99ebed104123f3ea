"""uw.check on host functions."""

import numpy as np
import pytest
from kernels import zeros

import unweave as uw

KERNELS = """\
__global__ void square(const float* from, float* to) { to[threadIdx.x] = from[threadIdx.x] * from[threadIdx.x]; }
__global__ void move(const float* from, float* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void total(const float* from, float* to) { atomicAdd(to, from[threadIdx.x]); }
#define START float *a, *b; cudaMalloc(&a, 32); cudaMalloc(&b, 32);
#define COPY(to, from, bytes) cudaMemcpy(to, from, bytes, cudaMemcpyDefault)
"""
# Each body is one line, and comes with the kind of its finding and a part of the message.
PROGRAMS = [
    ("square<<<1, 8>>>(x, a); cudaFree(a); square<<<1, 8>>>(a, y);", "use-after-free", "reads 'a[0]', which has been"),
    ("cudaFree(a); float* c; cudaMalloc(&c, 32); square<<<1, 8>>>(x, a);", "use-after-free", "writes 'a[0]'"),
    ("COPY(a, x, 32); cudaFree(a); COPY(y, a, 32);", "use-after-free", "the host reads 'a[0]'"),
    ("cudaFree(a); cudaMemset(a, 0, 32);", "use-after-free", "the host writes 'a[0]'"),
    ("cudaFree(a); cudaFree(a);", "double-free", "'a' is freed a second time"),
    ("square<<<1, 8>>>(x, a); cudaFree(a + 1);", "invalid-free", "'a[1]' is freed"),
    ("COPY(a, x, 36);", "out-of-bounds", "the host reads 36 bytes at 'x[0]', but 'x' has 8 elements (32 bytes)"),
    ("cudaMemset(y + 1, 0, 32);", "out-of-bounds", "the host writes 32 bytes at 'y[1]'"),
    ("square<<<1, 5>>>(x, a); square<<<1, 8>>>(a, y);", "uninitialized-read", "reads 'a[5]', which nothing has"),
    ("total<<<1, 8>>>(x, a); COPY(y, a, 4);", "uninitialized-read", "adds to 'a[0]'"),
    ("cudaMemset(a, 0, 8); COPY(b, a, 32); square<<<1, 8>>>(b, y);", "uninitialized-read", "reads 'b[2]'"),
    ("move<<<1, 8>>>(a, b); square<<<1, 8>>>(b, y);", "uninitialized-read", "reads 'b[0]'"),
    ("float v; COPY(&v, a, 4); if (v > 0) square<<<1, 8>>>(x, y);", "uninitialized-read", "the host reads"),
    ("square<<<1, 6>>>(x, a); COPY(y, a, 32);", "uninitialized-read", "the result 'y[6]' is copied from"),
    ("square<<<1, 5>>>(x, a); COPY(b, a, 32); move<<<1, 8>>>(b, a); square<<<1, 5>>>(a, y); cudaFree(a);", None, ""),
    (
        "COPY(a, x, 16); for (int i = 0; i < 3; ++i) { square<<<1, 4>>>(a, b); COPY(a, b, 32); } COPY(y, a, 16);",
        None,
        "",
    ),
    ("cudaFree(nullptr); cudaMemset(a, 0, 4); total<<<1, 8>>>(x, a); square<<<1, 1>>>(a, y);", None, ""),
]


@pytest.fixture(scope="module")
def programs():
    functions = [f"void f{i}(const float* x, float* y) {{ START {body} }}" for i, (body, *_) in enumerate(PROGRAMS)]
    return uw.compile(KERNELS + "\n".join(functions))


@pytest.mark.parametrize("number", range(len(PROGRAMS)), ids=lambda number: PROGRAMS[number][0])
def test_the_memory_of_a_host_function(programs, number):
    _, kind, message = PROGRAMS[number]
    findings = uw.check(programs[f"f{number}"], (np.linspace(0.5, 1, 8, dtype=np.float32), zeros(8)), wrt="x")
    assert [finding.kind for finding in findings] == ([kind] if kind else []), findings
    for finding in findings:
        assert message in finding.message
        assert f"void f{number}(" in str(finding), "it shows the host's line"
