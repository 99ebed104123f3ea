"""Pickling, workers, the number of threads, deterministic mode, and memory over many calls."""

import copy
import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kernels import SOURCE, floats, module, raises, zeros

import unweave as uw

SUMS = """
__global__ void gather(const float* table, const int* index, float a, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = sinf(a * table[index[i]]);
}
__global__ void scatter(const float* x, const int* index, float a, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&y[index[i]], sinf(a * x[i]));
}
__global__ void queue(const float* x, const int* index, float a, float* y) {
  static __device__ unsigned next;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[atomicAdd(&next, 1) % (gridDim.x * blockDim.x)] = sinf(a * x[i]);
}"""


def gradient(run):
    return uw.vjp(run, (floats(1, 2), 3, zeros(2), 2), "x")({"y": floats(1, 1)})["x"].tolist()


def test_an_entry_is_pickled_with_its_source_options_and_shape(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("include").mkdir()
    Path("include/scale.h").write_text(SOURCE.replace("a * x[i]", "GAIN * a * x[i]"))
    Path("f.cu").write_text('#include "scale.h"')
    pickled = pickle.dumps(uw.load("f.cu", ["include"], {"GAIN": 2}).scale[1, 2])
    Path("f.cu").unlink()
    monkeypatch.chdir("include")
    assert gradient(pickle.loads(pickled)) == [12, 24]


def test_a_copy_has_variables_of_its_own_with_the_values_that_were_set():
    original = uw.compile("__constant__ float gain; __global__ void f(float* y) { *y = gain; }")
    original.symbol("gain")[...] = 4
    y, (twin, entry) = zeros(1), copy.deepcopy((original, original.f[1, 1]))
    original.symbol("gain")[...] = 5
    entry(y)
    assert y == 4
    twin.symbol("gain")[...] = 6
    entry(y)
    assert y == 6


def test_a_pickle_has_the_values_that_kernels_wrote():
    loaded = uw.compile("""__device__ float table;
    __global__ void fill() { table = 10; }
    __global__ void look(float* y) { static __device__ int calls; *y = table + ++calls; }""")
    y, look = zeros(1), loaded.look[1, 1]
    loaded.fill[1, 1]()
    look(y)
    for _ in range(2):
        look = pickle.loads(pickle.dumps(look))
    look(y)
    assert y == 12


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_take_entries_and_return_errors(method):
    run = module().scale[1, 2]
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(gradient, [run]).get(200) == gradient(run) == [6, 12]
        with raises(uw.LaunchError, "1024"):
            pool.apply_async(gradient, [run[1, 2048]]).get(200)


def test_the_number_of_threads_follows_the_affinity_until_it_is_set(many_threads, monkeypatch):
    monkeypatch.delenv("UNWEAVE_NUM_THREADS", raising=False)
    assert uw.get_num_threads() == 4
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    uw.set_num_threads(None)
    count = uw.get_num_threads()
    os.sched_setaffinity(0, cores)
    assert count == 1
    for wrong in (0, -1, 1025, 1.5):
        with raises(uw.ArgumentError, "threads"):
            uw.set_num_threads(wrong)


@pytest.fixture
def deterministic():
    uw.set_deterministic(True)
    yield
    uw.set_deterministic(False)


@pytest.mark.parametrize("name", ["gather", "scatter", "queue"])
def test_deterministic_mode_gives_the_same_bits_with_any_number_of_threads(deterministic, many_threads, name):
    rng, count = np.random.default_rng(0), 1 << 18
    x, weights = rng.standard_normal((2, count), np.float32)
    index = rng.integers(100, size=count, dtype=np.int32)

    def results(threads):
        uw.set_num_threads(threads)
        y = zeros(count)
        gradients = uw.vjp(module(SUMS)[name][count // 256, 256], (x, index, 0.5, y))({"y": weights})
        return np.concatenate([y, *map(np.ravel, gradients.values())])

    first = results(1)
    assert uw.is_deterministic() and all(results(threads).tobytes() == first.tobytes() for threads in (2, 3, 7, 7))
    uw.set_deterministic(False)
    np.testing.assert_allclose(first, results(1), rtol=1e-3, atol=1e-3)


def test_a_hundred_thousand_gradients_leave_memory_flat():
    run, args, cotangents = module().scale[1, 32], (zeros(32), 3.0, zeros(32), 32), {"y": zeros(32)}

    def resident_bytes_after(calls):
        for _ in range(calls):
            uw.vjp(run, args)(cotangents)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_bytes_after(1000)
    assert resident_bytes_after(100_000) - before < 1 << 20


WITHIN_ULIMIT = """
import resource, sys, numpy as np, unweave as uw
simulate = uw.compile('''
__global__ void step(float* u) { float& v = u[blockIdx.x * 256 + threadIdx.x]; v -= 1e-3f * v * v; }
void simulate(float* u, int n) { for (int k = 0; k < 150; ++k) step<<<n / 256, 256>>>(u); }''').simulate
def gradient(**options):
    u = np.ones(1 << 18, np.float32)
    return uw.vjp(simulate, (u, u.size), **options)({"u": np.ones_like(u)})["u"]
expected = gradient(memory_budget=1 << 23)
limit, usage = getattr(resource, sys.argv[1]), open("/proc/self/status").read().split(sys.argv[2])[1].split()[0]
resource.setrlimit(limit, (int(usage) * 1024 + (64 << 20), resource.getrlimit(limit)[1]))
assert np.array_equal(gradient(), expected)
"""


@pytest.mark.parametrize("limit", [("RLIMIT_AS", "VmSize:"), ("RLIMIT_DATA", "VmData:")], ids=["-v", "-d"])
def test_the_default_budget_keeps_within_ulimit(limit):
    subprocess.run([sys.executable, "-c", WITHIN_ULIMIT, *limit], check=True, timeout=200)
