"""What jvp and vjp mean, on kernels whose derivatives are known in closed form."""

import gc

import numpy as np
import pytest
from kernels import floats, module, only_kernel, raises, zeros

import unweave as uw


def lists(results):
    return {name: np.asarray(value).tolist() for name, value in results.items()}


@pytest.fixture
def scale(backend):
    """y = 2 x^2, in the first two of three elements."""
    return module(backend=backend).scale[1, 4], {"x": floats(1, 2, 3), "a": 2.0, "y": floats(7, 7, 7), "n": 2}


def test_only_what_is_not_written_passes_a_tangent_through(scale):
    tangents = {"x": floats(1, 1, 1), "a": 10, "y": floats(5, 5, 5)}
    assert lists(uw.jvp(*scale, tangents)) == {"y": [14, 48, 5]}
    assert scale[1]["y"].tolist() == [2, 8, 7]
    assert lists(tangents) == {"x": [1, 1, 1], "a": 10, "y": [5, 5, 5]}


def test_only_what_is_not_written_passes_a_cotangent_through(scale):
    cotangents = {"y": floats(1, 10, 100)}
    gradients = uw.vjp(*scale, wrt=["x", "a", "y"])(cotangents)
    assert lists(gradients) == {"x": [4, 80, 0], "a": 41, "y": [0, 0, 100]}
    assert type(gradients["a"]) is float
    assert lists(cotangents) == {"y": [1, 10, 100]}


def test_what_is_missing_is_zero(scale):
    assert lists(uw.jvp(*scale, {})) == lists(uw.jvp(*scale, {"x": None})) == {"y": [0, 0, 0]}
    assert lists(uw.vjp(*scale, wrt=["x", "a"])({})) == {"x": [0, 0, 0], "a": 0}


def test_wrt_defaults_to_the_inputs_that_hold_floats(scale):
    assert list(uw.vjp(*scale)({})) == ["x", "a"]
    assert list(uw.vjp(module().square_in_place[1, 1], (zeros(1), 1))({})) == ["x"]
    assert uw.vjp(*scale, wrt=[])({"y": floats(1, 1, 1)}) == {}


def test_a_pullback_outlives_changes_to_the_arguments(scale):
    run, args = scale
    pullback = uw.vjp(run, args, wrt=["x"])
    args["x"][:] = args["y"][:] = -1
    first, second = pullback({"y": floats(1, 1, 1)}), pullback({"y": floats(2, 0, 0)})
    assert lists(first) == {"x": [4, 8, 0]} and lists(second) == {"x": [8, 0, 0]}
    assert args["x"].tolist() == args["y"].tolist() == [-1, -1, -1]


def test_copy_false_borrows_and_keeps_alive(backend):
    x = floats(1, 2)
    pullback = uw.vjp(
        uw.compile("""__global__ void k(const float* x, float* y) { y[0] = x[0] * x[1]; }""", backend=backend).k[1, 1],
        (x, zeros(1)),
        copy=False,
    )
    x[1] = 5
    del x
    gc.collect()
    assert lists(pullback({"y": floats(1)})) == {"x": [5, 1]}


@pytest.mark.parametrize("copy", [True, False])
def test_an_overwritten_input_is_kept(backend, copy):
    x = floats(3, 4, 5)
    pullback = uw.vjp(module(backend=backend).square_in_place[1, 4], (x, 2), copy=copy)
    for _ in range(2):
        assert lists(pullback({"x": floats(1, 1, 1)})) == {"x": [6, 8, 1]}
        assert x.tolist() == [9, 16, 5]


@pytest.mark.parametrize("grid", [0, (3, 0)])
def test_an_empty_grid_passes_everything_through(backend, grid):
    run, x, seed = module(backend=backend).square_in_place[grid, 4], floats(3, 4), {"x": floats(1, 2)}
    run(x, 2)
    assert lists(uw.jvp(run, (x, 2), seed)) == lists(uw.vjp(run, (x, 2))(seed)) == {"x": [1, 2]}
    assert x.tolist() == [3, 4]


def test_empty_arrays(backend):
    assert uw.vjp(module(backend=backend).scale[1, 4], (zeros(0, 3), 1, zeros(0), 0))({"y": zeros(0)})["x"].shape == (
        0,
        3,
    )


def test_one_array_for_two_parameters_is_one_buffer(backend):
    run, x, ones = module(backend=backend).multiply[1, 2], floats(3, 4), floats(1, 1)
    assert lists(uw.vjp(run, (x, x, zeros(2)))({"out": ones})) == {"a": [6, 8], "b": [6, 8]}
    assert lists(uw.jvp(run, (x, x, zeros(2)), {"b": ones})) == {"out": [6, 8]}
    assert lists(uw.jvp(run, (x, x, zeros(2)), {"a": ones, "b": ones.copy()})) == {"out": [6, 8]}
    assert lists(uw.vjp(run, (x, x.copy(), zeros(2)))({"out": ones})) == {"a": [3, 4], "b": [3, 4]}
    assert lists(uw.vjp(run, (x, floats(2, 5), x))({"out": ones})) == {"a": [2, 5], "b": [3, 4]}
    assert x.tolist() == [6, 20]


def test_one_buffer_takes_one_seed():
    run, x = module().multiply[1, 2], floats(3, 4)
    with raises(uw.ArgumentError, "'a' and 'b' are one and the same, but were given different tangents"):
        uw.jvp(run, (x, x, zeros(2)), {"a": floats(1, 1), "b": floats(1, 2)})
    with raises(uw.ArgumentError, "different cotangents"):
        uw.vjp(run, (x, x, x))({"a": floats(1, 1), "out": floats(1, 2)})


def test_a_tangent_may_be_an_array_that_the_run_overwrites(backend):
    source = "__global__ void k(const float* x, float* y) { y[0] = 2 * x[1]; y[1] = 3 * x[0]; }"
    y = floats(10, 100)
    assert lists(uw.jvp(only_kernel(source, backend)[1, 1], (floats(1, 1), y), {"x": y})) == {"y": [200, 30]}


def test_a_null_pointer_has_no_derivative(backend):
    source = """__global__ void k(const float* x, const float* bias, float* y, float* copy) {
      *y = bias ? *x * *bias : 3 * *x;
      if (copy) *copy = *x;
    }"""
    run, one = only_kernel(source, backend)[1, 1], floats(1)
    assert lists(uw.vjp(run, (floats(2), None, zeros(1), None), ["x", "bias"])({"y": one})) == {"x": [3], "bias": None}
    assert lists(uw.jvp(run, (floats(2), None, zeros(1), None), {"x": one})) == {"y": [3]}
    assert lists(uw.jvp(run, (floats(2), floats(5), zeros(1), zeros(1)), {"x": one})) == {"y": [5], "copy": [1]}


@pytest.mark.parametrize("count", [64, 40_000], ids=["small log", "log that overflows"])
def test_the_places_that_an_atomic_counter_gave_are_remembered(backend, count):
    source = """__global__ void k(const float* x, float* packed, int* used, float* visits) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      visits[i] += 1;
      packed[atomicAdd(used, 1)] = x[i];
    }"""
    x, packed, used, visits = np.arange(count, dtype=np.float32), zeros(count), np.zeros(1, np.int32), zeros(count)
    pullback = uw.vjp(only_kernel(source, backend)[count // 32, 32], (x, packed, used, visits), ["x"])
    assert used[0] == count and (visits == 1).all()
    np.testing.assert_array_equal(pullback({"packed": packed})["x"], x)


def test_a_snapshot_is_aligned_as_its_buffer_was(backend):
    source = "__global__ void k(const float* x, float* y) { *y = (size_t)x % 16 == 0 ? *x * *x : *x * *x * *x; }"
    memory = np.full(4, 2, np.float32)
    for x in (memory[i : i + 1] for i in range(4)):
        gradients = uw.vjp(only_kernel(source, backend)[1, 1], (x, zeros(1)))({"y": floats(1)})
        assert gradients["x"][0] == (4 if x.ctypes.data % 16 == 0 else 12)


@pytest.mark.parametrize(
    ("options", "wording"),
    [
        ({"wrt": ["n"]}, "'n' (int) holds no floats, so it has no derivative\nhelp: these do: x, a, y"),
        ({"wrt": ["z"]}, "no parameter 'z'\nhelp: the parameters of 'scale' are: x, a, y, n"),
        ({"wrt": [0]}, "wrt must be a list of the names of parameters"),
        ({"memory_budget": -1}, "memory_budget must be a positive number of bytes"),
        ({"memory_budget": "1GB"}, "memory_budget must be a whole number of bytes"),
    ],
)
def test_vjp_refuses_before_it_runs(scale, options, wording):
    with raises(uw.ArgumentError, wording):
        uw.vjp(*scale, **options)
    assert scale[1]["y"].tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("tangents", "wording"),
    [
        ({"n": 1}, "'n' (int) holds no floats"),
        ({"x": np.ones(3)}, "the tangent of 'x' must be an array of float32 like the argument, but is one of float64"),
        ({"x": zeros(2)}, "must have the argument's shape, (3), but has the shape (2)"),
        ({"x": 1.0}, "must be an array, but is the float 1"),
        ({"x": zeros(6)[::2]}, "not contiguous"),
        ([zeros(3)], "tangents must be a dict"),
    ],
)
def test_jvp_refuses_before_it_runs(scale, tangents, wording):
    with raises(uw.ArgumentError, wording):
        uw.jvp(*scale, tangents)
    assert scale[1]["y"].tolist() == [7, 7, 7]


def test_a_cotangent_must_be_of_an_output_and_of_its_shape():
    pullback = uw.vjp(module().scale[1, 6], (zeros(2, 3), 1, zeros(2, 3), 6), memory_budget=1 << 20)
    with raises(uw.ArgumentError, "'x' (const float*) takes no cotangent", "the outputs are: y"):
        pullback({"x": zeros(2, 3)})
    with raises(uw.ArgumentError, "the cotangent of 'y' must have the argument's shape, (2, 3)"):
        pullback({"y": zeros(3, 2)})
    assert pullback({"y": zeros(6)})["x"].shape == (2, 3)


@pytest.mark.parametrize(
    ("formula", "v", "slope"),
    [
        ("rsqrtf(v) * rsqrtf(v) * rsqrtf(v) * v", 1e-16, -5e23),
        ("logf(expf(v * v) + v * v * v)", 9.3, 18.6),
        ("logf(v * expf(v))", 84.28, 1 + 1 / 84.28),
    ],
)
def test_an_adjoint_keeps_large_partials_in_range(formula, v, slope, backend):
    source = f"__global__ void k(const float* x, float* y) {{ float v = *x; *y = {formula}; }}"
    pullback = uw.vjp(uw.compile(source, backend=backend).k[1, 1], (floats(v), floats(0)), wrt=["x"])
    assert pullback({"y": floats(1)})["x"][0] == pytest.approx(slope, rel=1e-5)
