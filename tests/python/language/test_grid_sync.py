"""Kernels that are split at grid-wide syncs and evaluated loops."""

import functools
from pathlib import Path

import numpy as np
import pytest
from conformance import run as conformance
from kernel_properties import copied
from kernels import floats, module, raises, zeros

import unweave as uw

PATH = Path(__file__).with_name("grid_sync.cu")
RANKS = np.arange(96)


def lines_with(text, source):
    return [number for number, line in enumerate(source.splitlines(), 1) if text in line]


def passed(v):
    return np.roll(v, -40)


def early_return(x, a, k, n):
    u, v = x[:n], a
    for _ in range(n // 30):
        u, v = v + np.sin(passed(u)), u
    return np.concatenate([u * v, np.zeros(96 - n)])


def until_large(x, a, k, n):
    for steps in range(1, 99):
        x = 1.5 * x * a + 0.125 * passed(x)
        if x[0].real > 4:
            return x * steps
        x = x + 0.25


def nested(x, a, k, n):
    for outer in range(k[2]):
        for _ in range(outer + 1):
            x = np.tanh(a * passed(x))
        x = x + passed(x * x) * (outer == 0)
    return x


def pointers(x, a, k, n):
    v = x
    for own in (a, 2 * a, x[0]):
        v = v[::-1] * np.where(k % 2, x, own)
    return v


def arrays(x, a, k, n):
    own, tile = a * k, x
    for _ in range(n // 30):
        own = own + passed(tile)
        tile = np.sin(tile * own.reshape(3, 32).mean(1).repeat(32))
    return tile[RANKS ^ 31] + own * np.where(k == 3, own, 3 * a)


def carved(x, a, k, n):
    return a * x[RANKS // 32 * 32 + k[RANKS ^ 31]] * passed(x)


def uneven(x, a, k, n):
    j, is_active = np.zeros(96), k > 0
    while is_active.any():
        x = np.where(is_active, np.sin(np.sin(x + a) + a), x)
        is_active &= x.real <= 0.9
        j += is_active
        is_active &= j < k
    return x * (j + 1) * (n > RANKS)


def uneven_blocks(x, a, k, n):
    tile = x.reshape(3, 32)
    for j in range(2):
        tile = np.where(np.arange(3)[:, None] > j, tile * a * np.roll(tile, -1, 1), tile)
    return tile.ravel()


REFERENCES = [early_return, until_large, nested, pointers, arrays, carved, uneven, uneven_blocks]


@functools.cache
def load(backend):
    return uw.load(PATH, backend=backend, evaluated_loops=lines_with("// evaluated", PATH.read_text()))


def launch(reference, backend):
    return load(backend)[reference.__name__][3, 32, 32 * 10]


def arguments():
    rng = np.random.default_rng(0)
    k = np.concatenate([[0, 1, 2], rng.integers(0, 4, 93)]).astype(np.int32)
    return {"x": rng.uniform(0.1, 1, 96), "a": 0.75, "k": k, "work": np.zeros(192), "y": np.zeros(96), "n": 90}


def slope(reference, args, d_x, d_a):
    """By a step in the imaginary direction, which is exact."""
    return reference(args["x"] + 1e-30j * d_x, args["a"] + 1e-30j * d_a, args["k"], args["n"]).imag * 1e30


each_kernel = pytest.mark.parametrize("reference", REFERENCES, ids=lambda reference: reference.__name__)


@each_kernel
def test_values(reference, backend):
    args = arguments()
    launch(reference, backend)(**args)
    np.testing.assert_allclose(args["y"], reference(args["x"], args["a"], args["k"], args["n"]), rtol=1e-11)


@each_kernel
def test_derivatives(reference):
    run, args = launch(reference, "interpreter"), arguments()
    d_x, d_y = np.random.default_rng(1).standard_normal((2, 96))
    tangent = uw.jvp(run, copied(args), {"x": d_x, "a": 0.5})["y"]
    np.testing.assert_allclose(tangent, slope(reference, args, d_x, 0.5), rtol=1e-9)
    gradients = uw.vjp(run, copied(args), ["x", "a"])({"y": d_y})
    np.testing.assert_allclose(gradients["x"], [d_y @ slope(reference, args, d, 0) for d in np.eye(96)], atol=1e-9)
    np.testing.assert_allclose(gradients["a"], d_y @ slope(reference, args, 0, 1), rtol=1e-9)


@each_kernel
def test_check_finds_nothing(reference):
    assert not uw.check(launch(reference, "interpreter"), arguments(), wrt=["x", "a"])


def test_a_loop_of_constant_length_is_not_unrolled_when_it_is_evaluated():
    source = "__global__ void k(float* x) {\n for (int j = 0; j < 2; ++j) x[j + 1] += x[j];\n}"
    plan = uw.explain(uw.compile(source, evaluated_loops=[2]).k[1, 1], (zeros(3),))
    assert [kernel.in_host_loop for kernel in plan.kernels] == [True]


@pytest.mark.parametrize(("name", "loop"), [("function_table_divergent", "int left"), ("virtual_divergent", "int k")])
def test_indirect_calls_in_an_evaluated_loop(name, loop, backend):
    (case,) = conformance.find_cases([Path(conformance.__file__).parent / "cases" / f"{name}.py"])
    lines = lines_with(f"for ({loop}", case.source.read_text())
    conformance.check_any(case, backend=backend, evaluated_loops=lines)
    run = conformance.bind(case, backend=backend, evaluated_loops=lines)
    for wrt in (None, case.WRT):
        plan = uw.explain(run, case.arguments(np.random.default_rng(0)), wrt)
        assert {kernel.in_host_loop for kernel in plan.kernels} == {False, True}


FAULTY = """#include <cooperative_groups.h>
__device__ void sync_grid() { cooperative_groups::this_grid().sync(); }
__global__ void second_sync_missing(float* x, int steps) {
  for (int step = 0; step < steps; ++step) {
    float other = x[1 - blockIdx.x];  // second_sync_missing
    sync_grid();
    x[blockIdx.x] += other;  // second_sync_missing
  }
}
__global__ void unwritten(float* x, int index) {
  __shared__ float tile[4];
  tile[0] = 1;
  sync_grid();
  x[blockIdx.x] = tile[index];  // unwritten
}
__global__ void past_the_tile(float* x, int index) {
  __shared__ float tile[2];
  tile[0] = tile[1] = 1;
  sync_grid();
  if (blockIdx.x == 0) x[0] = tile[index];  // past_the_tile
}
__global__ void skipped(float* x, int index) {
  if (threadIdx.x == 0) cooperative_groups::this_grid().sync();  // skipped
  x[blockIdx.x] = index;
}
"""


@pytest.mark.parametrize(
    ("name", "threads", "kind"),
    [
        ("second_sync_missing", 1, "grid-race"),
        ("unwritten", 1, "uninitialized-read"),
        ("past_the_tile", 1, "out-of-bounds"),
        ("skipped", 2, "divergent-barrier"),
    ],
)
def test_check_sees_faults_as_the_source_has_them(name, threads, kind):
    (finding,) = uw.check(module(FAULTY)[name][2, threads], (floats(1, 2), 2))
    assert (finding.kind, sorted(finding.lines)) == (kind, lines_with(f"// {name}", FAULTY))


def test_an_undefined_value_may_cross_a_sync_if_it_is_then_discarded():
    source = """#include <cooperative_groups.h>
    __global__ void k(const float* x, float* y) {
      float next = __shfl_down_sync(~0u, x[threadIdx.x], 1);
      cooperative_groups::this_grid().sync();
      y[threadIdx.x] = threadIdx.x + 1 < blockDim.x ? next : 0;
    }"""
    assert not uw.check(uw.compile(source).k[1, 2], (floats(1, 2), zeros(2)), wrt=["x"])


RACY = """template <class T> __global__ void mirror(T* x, T* y) {
  for (int j = 0; j < 1; ++j) x[blockIdx.x] *= 2;
  __syncthreads();
  y[blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
}
"""


def test_a_block_barrier_becomes_grid_wide_at_any_grid_size():
    run = uw.compile(RACY, grid_barriers=[3])["mirror<float>"]
    x, y = np.arange(100_000, dtype=np.float32), zeros(100_000)
    run[len(x), 1](x, y)
    np.testing.assert_array_equal(y, 2 * np.arange(len(x))[::-1])
    run[0, 1](x, y)
    assert not uw.check(run[3, 1], (x, y))


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"grid_barriers": [2]}, ["no __syncthreads() starts on line 2", "lines that have one are: 3"]),
        ({"evaluated_loops": [3]}, ["no loop starts on line 3", "lines that have one are: 2"]),
        ({"evaluated_loops": [0]}, ["evaluated_loops", "counted from 1"]),
        ({"grid_barriers": 3}, ["grid_barriers must be a list of line numbers"]),
    ],
)
def test_a_line_must_hold_what_it_is_said_to(options, phrases):
    with raises(uw.ArgumentError, *phrases):
        uw.compile(RACY, **options)


def test_a_pointer_from_a_table_of_arrays_is_refused():
    source = """#include <cooperative_groups.h>
    __device__ float a[4], b[4], *table[] = {a, b};
    __global__ void k(float* x) {
      float* chosen = table[blockIdx.x];
      cooperative_groups::this_grid().sync();
      x[blockIdx.x] = *chosen;
    }"""
    with raises(uw.CompileError, "source.cu:4", "may lead to several arrays", "keep an index"):
        uw.compile(source).k[2, 1](zeros(2))
