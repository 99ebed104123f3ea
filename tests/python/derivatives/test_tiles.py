"""The gradients of stencils on tiles of shared memory, which are gathered, and of the tiles' other accesses."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from emitted import counts_of, emulate

import unweave as uw

SOURCE = Path(__file__).with_name("tiles.cu")
RADIUS, TILE, PLANES, HEIGHT, WIDTH = 1, 16, 2, 19, 35
TAPS, SIDE = 2 * RADIUS + 1, TILE + 2 * RADIUS
GRID, BLOCK = (3, 2), (TILE, TILE)
GATHERED = "gathered from neighbours, then plain add"


def filtered(image, weights):
    """With zeros beyond the border. The weights have an odd size each way."""
    padded = np.pad(image, [(size // 2,) * 2 for size in weights.shape])
    return sum(weight * padded[i : i + HEIGHT, j : j + WIDTH] for (i, j), weight in np.ndenumerate(weights))


def square(x, w, plane=0):
    return [filtered(x[plane], w[plane * TAPS**2 :][: TAPS**2].reshape(TAPS, TAPS))]


def separable(x, w):
    return [filtered(x[0], np.outer(w[TAPS : 2 * TAPS], w[:TAPS]))]


def summed(x, w):
    return [sum(square(x, w, plane)[0] for plane in range(PLANES))]


def products(x, w):
    return [filtered(x[0] * other, w[None, :TAPS]) for other in (x[1], x[0])]


GATHERING = {
    "separable": separable,
    "separable_carved": separable,
    "square": square,
    "square_corners": square,
    "square_blocked": square,
    "square_transposed": square,
    "summed_planes": summed,
    "summed_planes_by_turns": summed,
    "products_interleaved": products,
    "products_apart": products,
    "products_in_turn": products,
}
REFERENCES = GATHERING | {"square_indirect": square}


@cache
def module(backend):
    return uw.load(SOURCE, defines={"R": RADIUS}, backend=backend)


def shared_bytes(name):
    return 4 * SIDE * (SIDE + TILE) if name == "separable_carved" else 0


def launch(name, backend):
    return module(backend)[name][GRID, BLOCK, shared_bytes(name)]


def arguments():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((PLANES, HEIGHT, WIDTH), np.float32), rng.standard_normal(PLANES * TAPS**2, np.float32)
    return {"x": x, "w": w, "y": np.zeros_like(x), "planes": PLANES, "height": HEIGHT, "width": WIDTH}


COTANGENT = np.random.default_rng(1).standard_normal((PLANES, HEIGHT, WIDTH), np.float32)


def expect_gradients(reference, gradients):
    """Along random directions. A step along the imaginary axis gives the reference's slope without cancellation."""
    rng = np.random.default_rng(2)
    for name, gradient in gradients.items():
        for _ in range(3):
            point = {key: arguments()[key].astype(complex) for key in "xw"}
            direction = rng.standard_normal(gradient.shape)
            point[name] += 1e-20j * direction
            slope = sum(np.sum(plane.imag * seed) for plane, seed in zip(reference(**point), COTANGENT)) * 1e20  # noqa: B905
            assert np.sum(gradient * direction) == pytest.approx(slope, abs=2e-3)


def methods(run, wrt):
    """How the kernel adds to each of its shared shadows."""
    (kernel,) = uw.explain(run, arguments(), wrt=wrt).kernels
    return {method for shadow in kernel.gradients if shadow.name not in ("d_x", "d_w") for method in shadow.methods}


@pytest.mark.parametrize("name", REFERENCES)
def test_values_and_gradients(name, backend):
    args = arguments()
    pullback = uw.vjp(launch(name, backend), args, ["x", "w"])
    launch(name, backend)(**args)
    expected = REFERENCES[name](args["x"], args["w"])
    np.testing.assert_allclose(args["y"][: len(expected)], expected, atol=1e-4)
    expect_gradients(REFERENCES[name], pullback({"y": COTANGENT}))


@pytest.mark.parametrize("name", GATHERING)
def test_the_stencil_is_gathered(name, backend):
    assert methods(launch(name, backend), ["x"]) == {GATHERED}


def test_offsets_that_are_not_known_leave_the_scatter():
    assert methods(launch("square_indirect", "interpreter"), ["x"]) == {"atomic"}


@pytest.mark.parametrize("name", REFERENCES)
def test_the_derivatives_have_no_race_and_read_nothing_unwritten(name):
    assert uw.check(launch(name, "interpreter"), arguments(), wrt=["x", "w"]) == []


@pytest.mark.parametrize("name", ["summed_planes", "products_in_turn"])
def test_a_loop_over_tiles_fills_them_again_and_needs_no_tape(name):
    (kernel,) = uw.explain(launch(name, "cpu"), arguments(), wrt=["x", "w"]).kernels
    assert kernel.tapes == []


def test_a_block_that_has_no_output_reads_no_weight(backend):
    args = arguments() | {"w": np.zeros(0, np.float32), "height": 0}
    assert not uw.vjp(launch("products_apart", backend), args, ["x"])({"y": COTANGENT})["x"].any()


@cache
def emitted():
    return {name: uw.emit_cuda(module("interpreter")[name], wrt=["x"], block=BLOCK) for name in GATHERING}


@pytest.mark.parametrize("name", GATHERING)
def test_emitted_source_has_no_atomic_on_shared_memory(name):
    atomics = set(re.findall(r"(atomic\w+|add_to)\(&?(\w+)", emitted()[name].partition("__global__")[2]))
    on_shared = {atomic for atomic, target in atomics if not re.match("d_x|taken_y", target)}
    assert atomics
    # Of the threads that stored to one cell, just one may take its adjoint.
    assert on_shared == ({"atomicExch"} if name == "square_corners" else set())


def test_a_launcher_counts_static_arrays_when_it_asks_for_shared_memory():
    text = uw.emit_cuda(module("interpreter")["separable_carved"], wrt=["x", "w"], block=BLOCK)
    rooms = re.findall(r"> (\d+)\) \{\s+.*cudaFuncSetAttribute", text)
    assert min(map(int, rooms)) < 48 * 1024 == max(map(int, rooms))


def test_emitted_source_gives_the_gradients():
    names = ["separable_carved", "square", "summed_planes_by_turns", "products_in_turn"]
    for name, file in emulate({name: emitted()[name] for name in names}).items():
        args = arguments()
        values = args | counts_of(args, file.text) | {"d_x": np.zeros_like(args["x"]), "d_y": COTANGENT}
        outcome = file.run((GRID, BLOCK, shared_bytes(name)), values, "shuffle")
        expect_gradients(REFERENCES[name], {"x": outcome.buffers["d_x"]})


def test_stores_to_neighbouring_members_each_keep_their_member(backend):
    source = """__global__ void halves(const float* x, float* y) {
      __shared__ struct { float low[16], high[16]; } tile;
      int t = threadIdx.x;
      if (t < 16) tile.low[t] = x[t] * x[t];
      if (t >= 16) tile.high[t - 16] = 0;
      __syncthreads();
      if (t < 16) y[t] = 3 * tile.low[15 - t] + tile.high[t];
    }"""
    x = np.arange(16, dtype=np.float32)
    pullback = uw.vjp(uw.compile(source, backend=backend).halves[1, 32], {"x": x, "y": np.zeros_like(x)}, ["x"])
    np.testing.assert_array_equal(pullback({"y": np.ones_like(x)})["x"], 6 * x)


def filter_gradient(body, w, backend, **flags):
    """Of the sum of 32 outputs, which `body` makes of a tile of 40 cells."""
    source = f"""
    #define TAPS _Pragma("unroll") for (int k = 0; k < 5; ++k)
    __global__ void filter(const float* x, const float* w, float* y, int first, int second) {{
      __shared__ float tile[40];
      int t = threadIdx.x;
      for (int i = t; i < 40; i += 32) tile[i] = x[i];
      __syncthreads();
      float a = 0, b = 0;
      {body}
      y[t] = a + b;
    }}"""
    args = {"x": np.ones(40, np.float32), "w": np.array(w, np.float32), "y": np.zeros(96, np.float32), **flags}
    pullback = uw.vjp(uw.compile(source, backend=backend).filter[1, 32], args, ["x"])
    return pullback({"y": (np.arange(96) < 32).astype(np.float32)})["x"]


@pytest.mark.parametrize("first", [0, 1])
def test_two_branches_that_compute_the_same_weights_each_use_their_own(first, backend):
    body = """if (first) { TAPS a += expf(w[k]) * tile[t + k]; y[32 + t] = a; }
        if (second) { TAPS b += expf(w[k]) * tile[t + 7 - k]; y[64 + t] = b; }"""
    taps = np.pad(np.exp(np.arange(5)), (0, 3))
    gradient = filter_gradient(body, range(5), backend, first=first, second=1 - first)
    np.testing.assert_allclose(gradient[:-1], np.convolve(np.ones(32), taps if first else taps[::-1]), rtol=1e-5)


def test_weights_that_were_neither_loaded_nor_chosen_are_not_read(backend):
    body = """if (t < second) {
        float weights[5];
        TAPS if (k < first) weights[k] = w[k];
        y[32 + t] = 1;
        TAPS a += (k + second - 32 < first ? weights[k] : 0.0f) * tile[t + k];
      }"""
    gradient = filter_gradient(body, [2], backend, first=1, second=32)
    np.testing.assert_array_equal(gradient, 2 * (np.arange(40) < 32))
