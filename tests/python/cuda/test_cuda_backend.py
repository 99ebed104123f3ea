"""The backend "cuda", against a mock of the driver whose kernels run on the emulator."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import mock_cuda
import numpy as np
import pytest
from conformance import run as conformance
from emitted_cases import CASES
from kernels import SOURCE, floats, raises, zeros
from mock_fixtures import NVRTC, install, needs_nvrtc

import unweave as uw

pytest_plugins = ["mock_fixtures"]

WAITS = {"cuStreamSynchronize", "cuMemcpyDtoHAsync"}
X = np.linspace(-1, 1, 50, dtype=np.float32)


def scale(**options):
    return uw.compile(SOURCE, **options).scale[2, 32]


@pytest.mark.parametrize(("name", "stream"), [("torch", 0), ("torch", 77), ("cupy", 77), ("other", 0)])
def test_a_gradient_stays_on_the_callers_stream_and_never_waits(mock, monkeypatch, name, stream):
    library = install(name, mock, monkeypatch)
    library.stream = stream
    x, y = library.Array(X.copy(), 1), library.Array(zeros(50), 1)
    gradient = uw.vjp(scale(), (x, 3, y, 50), ["x"])({"y": library.Array(X + 2, 1)})["x"]
    assert not WAITS & set(mock.calls) and not y.values.any()
    assert mock.streams_used == {(1, stream)} and set(library.streams_asked_for) == {stream or 1}
    assert type(gradient) is library.Array and gradient.ordinal == 1
    np.testing.assert_allclose(gradient.fetch(), 6 * X * (X + 2), rtol=1e-6)
    np.testing.assert_allclose(y.fetch(), 3 * X * X, rtol=1e-6)


def test_a_pullback_on_another_stream_follows_the_run_and_precedes_the_release_of_its_snapshots(mock, gpu):
    gpu.stream = 5
    pullback = uw.vjp(scale(), (gpu.Array(X.copy()), 3, gpu.Array(zeros(50)), 50), ["x"])
    gpu.stream = 6
    first = pullback({"y": gpu.Array(X + 2)})["x"]
    np.testing.assert_allclose(first.fetch(), 6 * X * (X + 2), rtol=1e-6)
    second = pullback({"y": gpu.Array(X + 2)})["x"]
    del pullback
    mock.finish(5)
    np.testing.assert_array_equal(second.fetch(), first.fetch())
    assert not WAITS & set(mock.calls)


def test_a_result_is_made_ready_on_the_stream_of_whoever_takes_it(mock, gpu):
    stranger = mock_cuda.array_library("not_imported", mock)
    x, y, seed = (stranger.Array(values) for values in (X.copy(), zeros(50), X + 2))
    tangent = uw.jvp(scale(), (x, 3, y, 50), {"x": seed})["y"]
    gpu.stream = 9
    np.testing.assert_allclose(gpu.from_dlpack(tangent).fetch(), 6 * X * (X + 2), rtol=1e-6)


def test_the_gradient_of_a_scalar_through_a_taped_loop(gpu):
    run = uw.compile("""__global__ void k(const float* x, float rate, float* y, int steps) {
      float state = x[threadIdx.x];
      for (int t = 0; t < steps; ++t) state = sinf(state * rate) + 0.1f;
      y[threadIdx.x] = state;
    }""").k[1, 50]
    want = uw.vjp(run, (X, 1.01, zeros(50), 300))({"y": X + 2})
    got = uw.vjp(run, (gpu.Array(X.copy()), 1.01, gpu.Array(zeros(50)), 300))({"y": gpu.Array(X + 2)})
    assert got["rate"] == pytest.approx(want["rate"], rel=1e-4)
    np.testing.assert_allclose(got["x"].fetch(), want["x"], rtol=1e-3, atol=1e-30)


def test_a_log_that_overflows_is_recorded_again(mock, gpu):
    run = uw.compile("""__global__ void k(const float* x, int* count, float* y, int rounds) {
      for (int r = 0; r < rounds; ++r) y[atomicAdd(count, 1)] = x[threadIdx.x] * x[threadIdx.x];
    }""").k[1, 32]
    count, y = gpu.Array(np.zeros(1, np.int32)), gpu.Array(zeros(32 * 600))
    pullback = uw.vjp(run, (gpu.Array(X[:32].copy()), count, y, 600), ["x"])
    assert len(mock.launches) > 1 and count.fetch() == 32 * 600
    gradient = pullback({"y": gpu.Array(zeros(32 * 600) + 1)})["x"]
    np.testing.assert_allclose(gradient.fetch(), 1200 * X[:32], rtol=1e-4)


def test_a_host_loop_keeps_its_checkpoints_books_on_the_host_and_never_waits(mock, gpu):
    run = uw.load(Path(__file__).with_name("emitted_host.cu")).chain
    want = uw.vjp(run, (X, zeros(50), 0.5, 5, 50), ["x"])({"y": X + 2})
    pullback = uw.vjp(run, (gpu.Array(X.copy()), gpu.Array(zeros(50)), 0.5, 5, 50), ["x"], memory_budget=1)
    got = pullback({"y": gpu.Array(X + 2)})
    assert not (WAITS | {"cuMemcpyHtoDAsync"}) & set(mock.calls)
    np.testing.assert_allclose(got["x"].fetch(), want["x"], rtol=1e-4)


def test_the_checkpoints_of_a_run_serve_a_pullback_on_any_stream(mock, gpu):
    run, launches = uw.load(Path(__file__).with_name("emitted_host.cu")).chain, {}
    want = uw.vjp(run, (X, zeros(50), 0.5, 5, 50), ["x"])({"y": X + 2})
    for stream in (5, 6):
        gpu.stream = 5
        unused, pullback = (uw.vjp(run, (gpu.Array(X.copy()), gpu.Array(zeros(50)), 0.5, 5, 50), ["x"]) for _ in "12")
        gpu.stream, before = stream, len(mock.launches)
        np.testing.assert_allclose(pullback({"y": gpu.Array(X + 2)})["x"].fetch(), want["x"], rtol=1e-4)
        launches[stream] = len(mock.launches) - before
        del unused, pullback
        mock.finish(5)
    assert launches[6] == launches[5] == 7


def test_an_array_that_only_the_host_indexes_is_read_back_at_once(mock, gpu):
    run, want, y = uw.load(Path(__file__).with_name("emitted_host.cu")).median, zeros(50), gpu.Array(zeros(50))
    run(X[::-1].copy(), want, 50)
    run(gpu.Array(X[::-1].copy()), y, 50)
    assert mock.calls.count("cuMemcpyDtoHAsync") == 1
    np.testing.assert_allclose(y.fetch(), want, rtol=1e-5)


def test_a_failed_assertion_names_its_thread_and_the_gpu_stays_usable(gpu):
    run = uw.compile("""#include <cassert>
    __global__ void k(float* y, int bad) {
      assert(blockIdx.x * blockDim.x + threadIdx.x != bad);
      y[blockIdx.x * blockDim.x + threadIdx.x] = 1;
    }""").k[2, 8]
    y = gpu.Array(zeros(16))
    with raises(uw.LaunchError, "source.cu:3", "in thread (3,0,0) of block (1,0,0)"):
        run(y, 11)
    assert y.fetch()[11] == 0
    run(y, -1)
    assert y.fetch().all()


def test_globals_move_only_when_they_are_needed_elsewhere(mock, gpu):
    module = uw.compile("""__constant__ float step = 2;
    __device__ float total;
    __device__ float* where = &total;
    __global__ void k(float* y) { *where += step; *y = total; }""")
    run, y = module.k[1, 1], gpu.Array(zeros(1))
    run(y)
    mock.calls.clear()
    run(y)
    assert not (WAITS | {"cuMemcpyHtoDAsync"}) & set(mock.calls) and y.fetch() == 4
    on_host = zeros(1)
    run(on_host)
    run(y)
    assert (on_host, y.fetch()) == (6, 8)
    total = module.symbol("total")
    assert total == 8
    module.symbol("step")[...], total[...] = 0.5, 100
    run(y)
    assert (total, y.fetch()) == (100.5, 100.5)


def test_a_new_size_does_not_load_again_but_a_new_gpu_does(mock, gpu, empty_cache):
    kernel = uw.compile(SOURCE, backend="cuda").scale
    for blocks, ordinal in [(1, 0), (2, 0), (0, 0), (3, 1)]:
        kernel[blocks, 16](gpu.Array(zeros(48), ordinal), 1, gpu.Array(zeros(48), ordinal), 16 * blocks)
    assert [launch.grid for launch in mock.launches] == [(1, 1, 1), (2, 1, 1), (3, 1, 1)]
    assert len(mock.sources) == 1 and "--gpu-architecture=sm_90" in mock.options
    del kernel
    assert mock.calls.count("cuModuleUnload") == 2


def test_the_larger_limit_of_shared_memory(mock, gpu):
    kernel = uw.compile("""__global__ void k(float* y) {
      extern __shared__ float tile[];
      tile[threadIdx.x] = y[threadIdx.x];
      __syncthreads();
      y[threadIdx.x] = tile[31 - threadIdx.x];
    }""").k
    y = gpu.Array(zeros(32))
    for size, opted_in in [(47 * 1024, 0), (48 * 1024, 1), (mock_cuda.MOST_DYNAMIC_BYTES, 2), (64 * 1024, 2)]:
        kernel[1, 32, size](y)
        assert mock.launches[-1].shared_bytes == size and mock.calls.count("cuFuncSetAttribute") == opted_in
    with raises(uw.LaunchError, "'k'", "shared memory", "Mock GPU", str(mock_cuda.SHARED_BYTES)):
        kernel[1, 32, mock_cuda.MOST_DYNAMIC_BYTES + 16](y)


@pytest.mark.parametrize(
    "function",
    [
        "cuCtxPushCurrent",
        "cuMemAllocFromPoolAsync",
        "cuMemcpyDtoDAsync",
        "cuModuleLoadData",
        "cuModuleGetFunction",
        "cuLaunchKernel",
        "cuEventCreate",
        "cuEventRecord",
        "cuStreamWaitEvent",
        "cuMemsetD8Async",
        "cuMemcpyDtoHAsync",
        "cuStreamSynchronize",
    ],
)
def test_a_driver_error_is_named_and_leaks_nothing(mock, gpu, function):
    mock.errors[function] = mock_cuda.ILLEGAL_ADDRESS
    with raises(uw.LaunchError, function, "CUDA_ERROR_ILLEGAL_ADDRESS"):
        pullback = uw.vjp(scale(), (gpu.Array(X.copy()), 3, gpu.Array(zeros(50)), 50))
        gpu.stream = 4
        pullback({"y": gpu.Array(X.copy())})


def test_other_failures(mock, gpu, empty_cache):
    with raises(uw.LaunchError, "cuDeviceGet", "CUDA_ERROR_INVALID_DEVICE"):
        scale()(gpu.Array(zeros(50), 7), 1, gpu.Array(zeros(50), 7), 50)
    arguments = gpu.Array(zeros(50)), 1, gpu.Array(zeros(50)), 50
    mock.errors = {"nvrtcCompileProgram": 6}
    with raises(uw.InternalError, "NVRTC_ERROR_COMPILATION", "scale"):
        scale()(*arguments)
    mock.errors = {"cuLaunchKernel": 12345}
    with raises(uw.LaunchError, "cuLaunchKernel", "12345"):
        scale()(*arguments)


def test_arrays_in_the_wrong_place(mock, gpu, monkeypatch):
    x, y = gpu.Array(X.copy()), gpu.Array(zeros(50))
    torch, jax = install("torch", mock, monkeypatch), install("jax", mock, monkeypatch)
    torch.stream = 3
    for run, arguments, phrases in [
        (scale(), (x, 1, zeros(50), 50), ["'y'", "host's memory", "'x'", "cuda:0"]),
        (scale(), (X, 1, y, 50), ["'y'", "cuda:0", "host's memory"]),
        (scale(), (x, 1, gpu.Array(zeros(50), 1), 50), ["'y'", "cuda:1", "'x'", "cuda:0"]),
        (scale(), (x, 1, torch.Array(zeros(50)), 50), ["'y'", "another stream", "'x'"]),
        (scale(), (x, 1, jax.Array(zeros(50)), 50), ["'y'", "read-only"]),
        (scale(), (gpu.Array(zeros(100)[::2]), 1, y, 50), ["'x'", "not contiguous"]),
        (scale(), (x, gpu.Array(floats(1).reshape(())), y, 50), ["'a'", "cuda:0", "by value"]),
        (scale(backend="cpu"), (x, 1, y, 50), ["'x'", "cuda:0", "CPU"]),
        (scale(backend="cuda"), (X, 1, zeros(50), 50), ["'x'", "host's memory", "'cuda'"]),
    ]:
        with raises(uw.ArgumentError, *phrases):
            run(*arguments)
    with raises(uw.ArgumentError, "tangent of 'x'", "host's memory"):
        uw.jvp(scale(), (x, 1, y, 50), {"x": X})
    with raises(uw.ArgumentError, "check runs on the CPU"):
        uw.check(scale(), (x, 1, y, 50))
    assert mock.launches == []
    with raises(uw.ArgumentError, "cotangent of 'y'", "host's memory"):
        uw.vjp(scale(), (x, 1, y, 50))({"y": X})


def test_explain_touches_nothing_on_the_gpu(mock, gpu):
    (kernel,) = uw.explain(scale(), (gpu.Array(X.copy()), 1, gpu.Array(zeros(50)), 50), ["x"]).kernels
    assert kernel.gradients[0].name == "d_x" and mock.streams_used == set()


def test_without_a_driver(tmp_path):
    script = "import unweave._cli; assert unweave._cli.main() == 0; unweave.compile('', backend='cuda')"
    environment = os.environ | {"UNWEAVE_CUDA_DRIVER": str(tmp_path / "missing.so")}
    done = subprocess.run([sys.executable, "-c", script, "doctor"], env=environment, capture_output=True, text=True)
    assert "not available: the backend 'cuda' needs the NVIDIA driver" in done.stdout
    assert "LaunchError: the backend 'cuda' needs the NVIDIA driver" in done.stderr and "help: " in done.stderr


@needs_nvrtc
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_nvrtc_compiles_each_conformance_case(mock, gpu, case):
    mock.real_nvrtc = ctypes.CDLL(NVRTC)
    values = case.arguments(np.random.default_rng(0))
    arguments = {name: gpu.Array(v) if isinstance(v, np.ndarray) else v for name, v in values.items()}
    run = conformance.bind(case)
    run(**arguments) if case.MAY_REFUSE else uw.vjp(run, arguments, case.WRT)({})
    assert mock.launches and all(launch.image.startswith(b"\x7fELF") for launch in mock.launches)


HALVES = """#include <cuda_bf16.h>
__global__ void k(const half2* x, half gain, half* sum) {
  half2 pair = x[threadIdx.x];
  atomicAdd(sum, half(nv_bfloat16(pair.x * gain)) * pair.y);
}"""


@pytest.mark.parametrize("real_nvrtc", [False, pytest.param(True, marks=needs_nvrtc)])
def test_halves_need_no_header_of_cuda(mock, gpu, real_nvrtc):
    mock.real_nvrtc = ctypes.CDLL(NVRTC) if real_nvrtc else None
    x, total, seed = (gpu.Array(np.array(values, np.float16)) for values in ([1, 2, 3, 4], [0], [1]))
    gradient = uw.vjp(uw.compile(HALVES).k[1, 2], (x, 2, total), ["x"])({"sum": seed})["x"]
    if real_nvrtc:
        assert mock.launches and all(launch.image.startswith(b"\x7fELF") for launch in mock.launches)
    else:
        assert total.fetch().tolist() == [28] and gradient.fetch().tolist() == [4, 2, 8, 6]
