"""What a GPU cannot do as a CPU does: the JIT on the mock driver, and emitted source on the emulator and under nvcc."""

import ctypes

import mock_cuda
import numpy as np
import pytest
from emitted import compile_with_nvcc, counts_of, emulate
from kernels import module, needs_nvcc, only_kernel, raises, zeros
from mock_fixtures import NVRTC, needs_nvrtc

import unweave as uw

pytest_plugins = ["mock_fixtures"]

X, SEED = np.random.default_rng(0).standard_normal((2, 24), np.float32)
CAPTURE_UNSUPPORTED = 900

MOVES = """
__global__ void square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }
void on_device(float* x, int to, int from, int n) {
  square<<<1, 24>>>(x);
  cudaDeviceSynchronize();
  memmove(x + to, x + from, n * sizeof(float));
  square<<<1, 24>>>(x);
}
void on_host(float* x, int to, int from, int n) {
  float* copy = (float*)malloc(24 * sizeof(float));
  cudaMemcpy(copy, x, 24 * sizeof(float), cudaMemcpyDeviceToHost);
  for (int i = 0; i < 24; ++i) copy[i] *= copy[i];
  memmove(copy + to, copy + from, n * sizeof(float));
  cudaMemcpy(x, copy, 24 * sizeof(float), cudaMemcpyHostToDevice);
  free(copy);
  square<<<1, 24>>>(x);
}"""
RANGES = [(1, 0, 23), (0, 5, 19), (3, 3, 8), (12, 0, 12)]


def moved(to, source, n):
    """What MOVES makes of X, and its tangent and gradient for SEED."""
    at = np.arange(24)
    at[to : to + n] = range(source, source + n)
    return X[at] ** 4, (4 * X**3 * SEED)[at], 4 * X**3 * np.bincount(at, SEED, 24)


@pytest.mark.parametrize("name", ["on_device", "on_host"])
def test_a_copy_between_ranges_that_overlap(gpu, name):
    for where in RANGES:
        run, x = module(MOVES)[name], gpu.asarray(X)
        tangent = uw.jvp(run, (gpu.asarray(X), *where), {"x": gpu.asarray(SEED)})["x"]
        gradient = uw.vjp(run, (x, *where))({"x": gpu.asarray(SEED)})["x"]
        np.testing.assert_allclose([x.fetch(), tangent.fetch(), gradient.fetch()], moved(*where), rtol=1e-5)


@pytest.fixture(scope="module")
def moving_files():
    entries, modes = ("on_device", "on_host"), ("forward", "reverse")
    return {f"{name}_{mode}": uw.emit_cuda(module(MOVES)[name], mode) for name in entries for mode in modes}


def test_an_emitted_copy_between_ranges_that_overlap(moving_files):
    for name, program in emulate(moving_files).items():
        for where in RANGES:
            args = dict(zip(("x", "to", "from", "n"), (X, *where), strict=True))
            args |= counts_of(args, program.text) | {"d_x": SEED}
            outcome, (value, tangent, gradient) = program.run(None, args), moved(*where)
            found = [outcome.buffers["x"], outcome.buffers["d_x"]]
            np.testing.assert_allclose(found, [value, tangent if "forward" in name else gradient], rtol=1e-5)
        refusal = CAPTURE_UNSUPPORTED if "on_host" in name else 0
        assert program.run(None, args, capturing=1, stop=1).returned[0] == refusal


@pytest.fixture
def deterministic():
    uw.set_deterministic(True)
    yield
    uw.set_deterministic(False)


def kernel_with(body):
    return only_kernel(
        "__global__ void k(const float* x, float* y, int* n) {\n"
        "  __shared__ float sum; int i = blockIdx.x * blockDim.x + threadIdx.x;\n" + body + "}"
    )


@pytest.mark.parametrize(
    "body",
    [
        "atomicAdd(y + n[i], x[i]);",
        "atomicAdd(&sum, x[i]); __syncthreads(); y[i] = sum;",
        "y[atomicAdd(n, 1)] = x[i];",
        "atomicExch(n, i);",
        "atomicAdd(n, i); atomicMax(n, i);",
    ],
)
def test_deterministic_mode_refuses_atomics_whose_order_matters(mock, gpu, deterministic, body):
    arguments = gpu.asarray(X), gpu.asarray(zeros(24)), gpu.asarray(np.zeros(24, np.int32))
    with raises(uw.LaunchError, "source.cu:3", "'k' cannot be deterministic"):
        kernel_with(body)[2, 12](*arguments)
    assert mock.launches == []
    kernel_with(body)[1, 1](*arguments)
    uw.set_deterministic(False)
    kernel_with(body)[2, 12](*arguments)
    assert len(mock.launches) == 2


def test_deterministic_mode_takes_a_gradient_unless_it_is_summed_by_atomics(gpu, deterministic):
    def gradient(body):
        arguments = gpu.asarray(X), gpu.asarray(zeros(24)), gpu.asarray(np.zeros(24, np.int32))
        return uw.vjp(kernel_with(body)[2, 12], arguments, ["x"])({"y": gpu.asarray(SEED)})["x"].fetch()

    np.testing.assert_allclose(gradient("y[i] = x[i] * x[i]; atomicAdd(n, i);"), 2 * X * SEED, rtol=1e-6)
    with raises(uw.LaunchError, "source.cu:3", "deterministic", "gradient"):
        gradient("y[i] = x[n[i]];")


REVERSE = """__global__ void k(float* y) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = y[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = tile[23 - threadIdx.x];
}
void host(float* y, int bytes) { k<<<1, 24, bytes>>>(y); }"""


def test_the_limit_of_shared_memory_is_the_gpus_own(mock, gpu):
    entries, y = module(REVERSE), gpu.Array(zeros(24), mock_cuda.LARGE)
    for run in (lambda size: entries.k[1, 24, size](y), lambda size: entries.host(y, size)):
        run(200 << 10)
        assert mock.launches[-1].shared_bytes == 200 << 10
        with raises(uw.LaunchError, "'k'", "shared memory"):
            run(228 << 10)
    with raises(uw.LaunchError, "'k'", "shared memory", "166912"):
        entries.host(zeros(24), 200 << 10)


def test_local_arrays_past_the_limit_of_a_gpu_are_refused(mock, gpu):
    kernel = only_kernel("""__global__ void k(const float* x, float* y, int n) {
      float s[100000];
      for (int j = 0; j < n; ++j) s[j] = x[j];
      y[threadIdx.x] = s[n / 2] * s[n / 3];
    }""")
    assert "s[100000]" in uw.emit_cuda(kernel, "primal")
    with raises(uw.CompileError, "source.cu:", "800000 bytes of local memory", "524288"):
        uw.emit_cuda(kernel, "forward")
    with raises(uw.CompileError, "source.cu:", "local memory"):
        uw.jvp(kernel[1, 1], (gpu.asarray(X), gpu.asarray(zeros(1)), 24), {"x": gpu.asarray(X)})
    assert mock.launches == []


VOLATILE = """#include <cuda_bf16.h>
template <class T> __global__ void k(const volatile __half* x, volatile __half* y) {
  __shared__ T tile[24];
  volatile T* watched = tile;
  __half given = x[threadIdx.x];
  watched[threadIdx.x] = T(2 * float(given));
  __syncwarp();
  T other = watched[23 - threadIdx.x];
  y[threadIdx.x] = __half(float(other));
}"""
VOLATILE_ENTRIES = ("k<__half>", "k<__nv_bfloat16>")


@pytest.mark.parametrize("real_nvrtc", [False, pytest.param(True, marks=needs_nvrtc)])
@pytest.mark.parametrize("name", VOLATILE_ENTRIES)
def test_volatile_halves(mock, gpu, name, real_nvrtc):
    mock.real_nvrtc = ctypes.CDLL(NVRTC) if real_nvrtc else None
    values, y = np.arange(24, dtype=np.float16), gpu.asarray(np.zeros(24, np.float16))
    pullback = uw.vjp(uw.compile(VOLATILE)[name][1, 24], (gpu.asarray(values), y))
    gradient = pullback({"y": gpu.asarray(values)})["x"]
    if real_nvrtc:
        assert mock.launches and all(launch.image.startswith(b"\x7fELF") for launch in mock.launches)
    else:
        np.testing.assert_array_equal([y.fetch(), gradient.fetch()], [2 * values[::-1]] * 2)


@needs_nvcc
def test_nvcc_has_no_warning(moving_files):
    halves = {f"halves_{i}": uw.emit_cuda(module(VOLATILE)[name]) for i, name in enumerate(VOLATILE_ENTRIES)}
    assert compile_with_nvcc(moving_files | halves)
