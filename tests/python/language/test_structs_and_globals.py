import gc

import numpy as np
import pytest
from kernels import floats, only_kernel, raises, zeros

import unweave as uw

BY_VALUE = """
struct Params { int n; float scale; float w[2]; bool negate; };
__global__ void k(Params p, const float* x, float* y) {
  float v = p.scale * (p.w[0] * x[0] + p.w[1] * x[1]) * p.n;
  *y = p.negate ? -v : v;
}"""
PARAMS = np.dtype([("n", "i4"), ("scale", "f4"), ("w", "f4", 2), ("negate", "?")], align=True)
AS_TUPLE = (2, 3.0, (5.0, 7.0), True)
AS_DICT = dict(zip(PARAMS.names, AS_TUPLE, strict=True))
BY_NAME = {"scale": -150, "w": (-6, -60)}


@pytest.mark.parametrize(
    ("given", "gradient"),
    [
        (AS_TUPLE, (None, -150, (-6, -60), None)),
        (AS_DICT, BY_NAME),
        (np.array(AS_TUPLE, PARAMS)[()], BY_NAME),
        (np.array(AS_TUPLE, PARAMS), BY_NAME),
    ],
    ids=["tuple", "dict", "structured scalar", "structured array"],
)
def test_a_struct_by_value_gets_a_gradient_in_its_own_form(backend, given, gradient):
    y = zeros(1)
    pullback = uw.vjp(only_kernel(BY_VALUE, backend)[1, 1], (given, floats(1, 10), y), wrt=["p"])
    assert y[0] == -450
    assert pullback({"y": floats(1)}) == {"p": gradient}


def test_members_have_names():
    run, args = only_kernel(BY_VALUE)[1, 1], (AS_DICT, floats(1, 10), zeros(1))
    assert uw.vjp(run, args, wrt=["p.scale", "p.w[1]"])({"y": floats(1)}) == {"p.scale": -150, "p.w[1]": -60}
    for tangents in ({"p.w[1]": 1}, {"p.w": (0, 1)}, {"p": {"w": floats(0, 1)}}, {"p": (0, None, (0, 1), False)}):
        assert uw.jvp(run, args, tangents)["y"][0] == -60
    with raises(uw.ArgumentError, "no parameter 'p.size'", "the members of 'p' are: n, scale, w, negate"):
        uw.vjp(run, args, wrt=["p.size"])
    with raises(uw.ArgumentError, "'p.n' (int) holds no floats"):
        uw.jvp(run, args, {"p": {"n": 1}})


@pytest.mark.parametrize(
    ("given", "wording"),
    [
        (AS_TUPLE[:3], "'p' takes 4 values, but was given 3, so 'p.negate' is missing"),
        (AS_DICT | {"size": 1}, "'p' has no member 'size'"),
        (AS_DICT | {"n": 2.5}, "'p.n' (int) takes an integer"),
        (AS_DICT | {"w": zeros(3)}, "has 2 scalars, but was given an array of 3"),
        (1.0, "takes a tuple or a dict of its members, but was given the float 1"),
    ],
)
def test_bad_structs(given, wording):
    with raises(uw.ArgumentError, wording):
        only_kernel(BY_VALUE)[1, 1](given, zeros(2), zeros(1))


@pytest.mark.parametrize("v", [(1, 2, 3), [1.0, 2.0, 3.0], floats(1, 2, 3)])
def test_a_vector_by_value(v):
    run = only_kernel("__global__ void k(float3 v, float* y) { *y = v.x * v.y * v.z; }")[1, 1]
    assert uw.vjp(run, (v, zeros(1)))({"y": floats(1)}) == {"v": (6, 3, 2)}


def test_a_struct_may_hold_arrays(backend):
    source = """struct View { float* data; int stride; };
    __global__ void k(View from, View to) {
      to.data[threadIdx.x * to.stride] = 2 * from.data[threadIdx.x * from.stride];
    }"""
    run, args = only_kernel(source, backend)[1, 2], ({"data": floats(1, 2, 3), "stride": 2}, (zeros(2), 1))
    assert uw.jvp(run, args, {"from.data": floats(1, 5, 7)})["to.data"].tolist() == [2, 14]
    assert uw.vjp(run, args)({"to.data": floats(1, 10)})["from"]["data"].tolist() == [2, 0, 20]


PARTICLES = """
struct Particle { float2 at; int kind; double mass; };
__global__ void k(const Particle* particles, double* y) {
  Particle p = particles[threadIdx.x];
  y[threadIdx.x] = p.kind * p.mass * p.at.y;
}"""
PARTICLE = np.dtype([("at", "f4", 2), ("kind", "i4"), ("mass", "f8")], align=True)


def test_a_structured_array_gets_a_structured_gradient(backend):
    particles, y = np.array([((1, 2), 3, 4), ((5, 6), 7, 8)], PARTICLE), np.zeros(2)
    gradient = uw.vjp(only_kernel(PARTICLES, backend)[1, 2], (particles, y))({"y": np.ones(2)})["particles"]
    assert y.tolist() == [24, 336]
    np.testing.assert_array_equal(gradient, np.array([((0, 12), 0, 6), ((0, 56), 0, 42)], PARTICLE), strict=True)


@pytest.mark.parametrize(
    "dtype",
    [
        np.dtype([("at", "f4", 2), ("kind", "i4"), ("mass", "f8")]),
        np.dtype([("at", "f4", 2), ("kind", "f4"), ("mass", "f8")], align=True),
        np.dtype([("at", [("y", "f4"), ("x", "f4")]), ("kind", "i4"), ("mass", "f8")], align=True),
        np.dtype("f8"),
    ],
    ids=["packed", "other type", "other order", "plain"],
)
def test_a_structured_array_must_match(dtype):
    with raises(uw.ArgumentError, "'particles'", "kind: int32 at 8, mass: float64 at 16", "align=True"):
        only_kernel(PARTICLES)[1, 1](np.zeros(3, dtype), np.zeros(1))


@pytest.mark.parametrize("pointee", ["void", "char"])
def test_an_untyped_pointer_takes_its_layout_from_the_array(backend, pointee):
    source = f"__global__ void k(const {pointee}* x, {pointee}* y) {{ *(float*)y = ((const float*)x)[1] * 3; }}"
    run = only_kernel(source, backend)[1, 1]
    assert uw.vjp(run, (floats(1, 2), zeros(1)))({"y": floats(1)})["x"].tolist() == [0, 3]
    with raises(uw.ArgumentError, "'x'", "holds no floats"):
        uw.vjp(run, (np.zeros(2, np.int32), zeros(1)), wrt=["x"])


def test_a_pointer_to_bytes_is_typed():
    with raises(uw.ArgumentError, "takes an array of uint8, but was given one of float32"):
        only_kernel("#include <cstdint>\n__global__ void k(uint8_t* mask) { *mask = 1; }")[1, 1](zeros(1))


GLOBALS = """
__constant__ float weights[2][2] = {{1, 2}, {3, 4}};
namespace stats { __device__ int calls; }
__global__ void weigh(const float* x, float* y) { *y = *x * weights[1][0] * ++stats::calls; }
__global__ void reset() { stats::calls = 100; }
"""


def test_globals_persist_and_belong_to_their_module(backend):
    module, other, y = uw.compile(GLOBALS, backend=backend), uw.compile(GLOBALS, backend=backend), zeros(1)
    assert module.symbol("weights").tolist() == [[1, 2], [3, 4]]
    module.symbol("weights")[1] = 5
    module.reset[1, 1]()
    module.weigh[1, 1](floats(1), y)
    assert y[0] == 505 and module.symbol("stats::calls") == 101
    other.weigh[1, 1](floats(1), y)
    assert y[0] == 3


def test_a_pullback_sees_globals_as_they_were(backend):
    module = uw.compile(GLOBALS, backend=backend)
    pullback = uw.vjp(module.weigh[1, 1], (floats(1), zeros(1)))
    module.symbol("weights")[:] = 0
    module.reset[1, 1]()
    assert pullback({"y": floats(1)})["x"][0] == 3
    assert module.symbol("stats::calls") == 100


def test_a_pullback_sees_what_globals_pointed_to_as_it_was(backend):
    source = """__device__ float low[2] = {2, 3}, high[2] = {5, 7};
    __device__ float* tables[2] = {low, high + 1};
    __global__ void k(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * *tables[threadIdx.x]; }"""
    module = uw.compile(source, backend=backend)
    pullback = uw.vjp(module.k[1, 2], (floats(1, 1), zeros(2)))
    module.symbol("high")[:] = 0
    assert pullback({"y": floats(1, 1)})["x"].tolist() == [2, 7]


def test_a_const_symbol_cannot_be_set():
    table = uw.compile("__device__ const float table[2] = {1, 2};").symbol("table")
    assert table.tolist() == [1, 2] and not table.flags.writeable


def test_a_symbol_of_mixed_structs_is_a_structured_array():
    source = "struct Layer { int width; float rate; }; __constant__ Layer layers[2] = {{3, 0.5f}, {4, 0.25f}};"
    layers = uw.compile(source).symbol("layers")
    assert layers["width"].tolist() == [3, 4] and layers["rate"].tolist() == [0.5, 0.25]


def test_a_symbol_may_be_an_argument(backend):
    module = uw.compile("__device__ float g; __global__ void k(float* x) { *x = 1; g = 2; *x *= 10; }", backend=backend)
    module.k[1, 1](module.symbol("g"))
    assert module.symbol("g") == 20


def test_a_symbol_outlives_its_module():
    weights = uw.compile(GLOBALS).symbol("weights")
    gc.collect()
    uw.compile(GLOBALS).symbol("weights")[:] = 0
    assert weights.tolist() == [[1, 2], [3, 4]]


def test_an_unknown_symbol_lists_those_that_exist():
    with raises(uw.Error, "weigths", "weights"):
        uw.compile(GLOBALS).symbol("weigths")
