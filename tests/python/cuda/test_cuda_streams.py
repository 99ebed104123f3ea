"""What the driver allows on a stream: in a CUDA graph, from another thread, and without memory pools."""

from concurrent.futures import ThreadPoolExecutor

import mock_cuda
import numpy as np
import pytest
from kernels import SOURCE, raises, zeros

import unweave as uw

pytest_plugins = ["mock_fixtures"]

X = np.linspace(-1, 1, 50, dtype=np.float32)
CAPTURED = 8
ENTRIES = """#include <cassert>
__device__ const float table[4] = {2, 3, 5, 7};
__device__ float total;
__global__ void look_up(float* y) { y[threadIdx.x] *= table[threadIdx.x % 4]; }
__global__ void count(float* y) { *y = ++total; }
__global__ void insist(float* y) { assert(y[0] >= 0); }
__global__ void twice(float* y) { y[threadIdx.x] *= 2; }
void set_one(float* y, float value) {
  cudaMemcpy(y, &value, sizeof value, cudaMemcpyHostToDevice);
  twice<<<1, 2>>>(y);
}
void set_many(float* y, int n) {
  float* values = (float*)malloc(n * sizeof(float));
  for (int i = 0; i < n; ++i) values[i] = i;
  cudaMemcpy(y, values, n * sizeof(float), cudaMemcpyHostToDevice);
  free(values);
}
void read_one(float* y) {
  float first;
  cudaMemcpy(&first, y, sizeof first, cudaMemcpyDeviceToHost);
  if (first > 0) twice<<<1, 2>>>(y);
}"""


def scale():
    return uw.compile(SOURCE).scale[2, 32]


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_a_graph_replays_a_gradient_with_new_values_and_outlives_its_module(mock, gpu):
    gpu.stream, (x, y, seed) = CAPTURED, map(gpu.asarray, (X, zeros(50), X + 2))
    with mock.capture(CAPTURED) as replay:
        gradient = uw.vjp(scale(), (x, 3, y, 50), ["x"])({"y": seed})["x"]
    assert "cuModuleUnload" not in mock.calls and not y.fetch().any()
    for shift in (0, 1):
        x.values[:] = X + shift
        replay()
        np.testing.assert_allclose(gradient.fetch(), 6 * (X + shift) * (X + 2), rtol=1e-6)


def test_a_graph_holds_a_number_that_the_host_stores(mock, gpu):
    gpu.stream, y = CAPTURED, gpu.asarray(zeros(2) + 1)
    with mock.capture(CAPTURED) as replay:
        uw.compile(ENTRIES).set_one(y, 0.3)
    replay()
    replay()
    assert y.fetch().tolist() == [np.float32(0.6), 4]


def test_a_graph_gets_constants_that_were_placed_on_another_stream(mock, gpu):
    run, y = uw.compile(ENTRIES).look_up[1, 4], gpu.asarray(zeros(4) + 1)
    with mock.capture(0), raises(uw.LaunchError, "CUDA graph", "once before the capture"):
        run(y)
    run(gpu.asarray(zeros(4)))
    gpu.stream = CAPTURED
    with mock.capture(CAPTURED) as replay:
        run(y)
    del run
    replay()
    assert y.fetch().tolist() == [2, 3, 5, 7]
    mock.allocations.popitem()  # the table stays, for the graph


@pytest.mark.parametrize(
    ("call", "phrases"),
    [
        (lambda module, y: module.count[1, 1](y), ["CUDA graph", "'total'"]),
        (lambda module, y: module.insist[1, 1](y), ["source.cu:6", "CUDA graph"]),
        (lambda module, y: module.set_many(y, 50), ["CUDA graph", "array from the host"]),
        (lambda module, y: module.read_one(y), ["CUDA graph", "the host waits"]),
        (lambda _, y: uw.vjp(scale(), (y, 3, y, 50), ["a"])({"y": y}), ["CUDA graph", "wrt"]),
    ],
)
def test_what_a_replay_could_not_repeat_is_refused(mock, gpu, call, phrases):
    module, y = uw.compile(ENTRIES), gpu.asarray(zeros(50))
    call(module, y)
    gpu.stream = CAPTURED
    with mock.capture(CAPTURED), raises(uw.LaunchError, *phrases):
        call(module, y)


def test_a_pullback_cannot_follow_a_run_that_is_only_captured(mock, gpu):
    gpu.stream = CAPTURED
    with mock.capture(CAPTURED):
        pullback = uw.vjp(scale(), (gpu.asarray(X), 3, gpu.asarray(zeros(50)), 50), ["x"])
        gpu.stream = 0
        with raises(uw.LaunchError, "CUDA graph", "another stream"):
            pullback({"y": gpu.asarray(X)})


@pytest.mark.parametrize("stream", [0, CAPTURED])
def test_dropping_an_earlier_result_does_not_spoil_a_capture(mock, gpu, stream):
    def tangent():
        return uw.jvp(scale(), (gpu.asarray(X), 3, gpu.asarray(zeros(50)), 50), {"x": gpu.asarray(X)})

    gpu.stream = stream
    earlier = tangent()
    with mock.capture(CAPTURED):
        del earlier
    tangent()
    assert mock.allocations == {}


def test_a_pullback_follows_a_run_on_the_own_stream_of_another_thread(mock, gpu):
    gpu.stream = mock_cuda.PER_THREAD
    pullback = in_another_thread(uw.vjp, scale(), (gpu.asarray(X), 3, gpu.asarray(zeros(50)), 50), ["x"])
    gradient = pullback({"y": gpu.asarray(X + 2)})["x"]
    np.testing.assert_allclose(gradient.fetch(), 6 * X * (X + 2), rtol=1e-6)


def test_memory_that_another_thread_drops_is_released_after_its_use(mock, gpu):
    gpu.stream = mock_cuda.PER_THREAD
    held = [uw.vjp(scale(), (gpu.asarray(X), 3, gpu.asarray(zeros(50)), 50), ["x"])]
    gradient = held[0]({"y": gpu.asarray(X + 2)})["x"]
    in_another_thread(lambda: (held.clear(), mock.finish(mock_cuda.PER_THREAD), mock.finish(0)))
    np.testing.assert_allclose(gradient.fetch(), 6 * X * (X + 2), rtol=1e-6)


def test_a_result_is_ready_for_the_own_stream_of_the_thread_that_takes_it(mock, gpu):
    class Unknown(gpu.Array):
        """It has no from_dlpack, so its results stay unweave's own."""

    del gpu.from_dlpack
    gpu.stream, taker = mock_cuda.PER_THREAD, mock_cuda.array_library("taker", mock)
    x, y = Unknown(X.copy()), Unknown(zeros(50))
    tangent = uw.jvp(scale(), (x, 3, y, 50), {"x": Unknown(X + 2)})["y"]
    taker.stream = mock_cuda.PER_THREAD
    taken = in_another_thread(lambda: taker.from_dlpack(tangent).fetch())
    np.testing.assert_allclose(taken, 6 * X * (X + 2), rtol=1e-6)


def test_a_gpu_without_memory_pools(mock, gpu):
    gpu.stream = CAPTURED
    x, y, seed = (gpu.Array(values, mock_cuda.WITHOUT_POOLS) for values in (X.copy(), zeros(50), X + 2))
    gradient = uw.vjp(scale(), (x, 3, y, 50), ["x"])({"y": seed})["x"]
    np.testing.assert_allclose(gradient.fetch(), 6 * X * (X + 2), rtol=1e-6)
    with mock.capture(CAPTURED), raises(uw.LaunchError, "CUDA graph", "no memory pools"):
        uw.vjp(scale(), (x, 3, y, 50), ["x"])
