"""Our own headers for the C++ library, Thrust, CUB, cooperative groups and ATen, and inline PTX, against NumPy."""

import functools
from pathlib import Path

import numpy as np
import pytest
from emitted import compile_with_nvcc
from kernels import needs_nvcc, raises, zeros

import unweave as uw

N = 80
LANES = np.arange(N)


@functools.cache
def kernels(backend="interpreter"):
    return uw.load(Path(__file__).with_name("libraries.cu"), backend=backend)


def algorithms(x):
    a, b = np.minimum(x, x[::-1]), np.maximum(x, x[::-1])
    return np.clip(b - 2 * a, -1, 0.5) + np.maximum(np.maximum(a, 0.9), b / 2) * a


def recurrence(x):
    states = [0]
    for factor in 2 * [*x[:75], *[1] * 5]:
        states.append(factor / 2 * states[-1] + 1)
    return states[81:151]


def labels(x):
    groups = [LANES[np.equal(LANES // 16, i // 16) & np.equal(LANES % 3, i % 3)] for i in LANES]
    return [x[group].sum() * x[group[group < i]].sum() + x[group[1]] * len(group) for i, group in enumerate(groups)]


def coalesced(x):
    y = np.zeros(N)
    for group in np.split(LANES[1::4], [8, 16]):
        ballot = 0x55 % (1 << len(group))
        y[group] = x[[*group[1:], group[-1]]] * np.arange(len(group)) + ballot + x[group[0]]
    return y


def ptx_maths(x):
    return np.arange(1, 9) @ [2**x, np.log2(x), 1 / x, x**-0.5, x**0.5, np.sin(x), np.cos(x), np.tanh(x)]


REFERENCES = {
    "hints": lambda x: x * np.tile([x[0], x[1], 1, 1], 20),
    "algorithms": algorithms,
    "containers": lambda x: 4 * x**1.5 + LANES % 2 * x**2,
    "thrust_tuples": lambda x: np.minimum(x, x[::-1]) / np.maximum(x, x[::-1]),
    "warp_reduce": lambda x: x.reshape(5, 16).sum(1) * x.reshape(5, 16)[:, :11].max(1),
    "warp_scan": lambda x: [*x[:20].cumsum(), *np.cumprod([2, *x[:19]]), *[x[:20].sum() * x[3]] * 20],
    "block_reduce": lambda x: [(x + x * x).sum(), x[:37].sum(), x.argmax() * x.max()],
    "overlaid_storage": lambda x: [x.sum() * x.argmax() * x.max(), *(x[1:] * (x > 1).cumsum()[:-1])],
    "block_scan": lambda x: (x.cumsum() - x) / x.sum(),
    "recurrence": recurrence,
    "labels": labels,
    "coalesced": coalesced,
    "staged": lambda x: x * x[::-1],
    "atomics": lambda x: [*((x[i::3] ** 2).sum() for i in range(3)), np.maximum(x, 1).sum(), x.sum()],
    "ptx_maths": ptx_maths,
    "ptx_memory": lambda x: [*(x[2::2] * x[3::2] + 1), *[0] * 40, x[2::2].sum()],
}


@pytest.mark.parametrize("name", REFERENCES)
def test_values_and_both_derivatives(name):
    def reference(x):
        y = np.asarray(REFERENCES[name](x), float)
        return np.pad(y, (0, N - len(y)))

    rng = np.random.default_rng(0)
    x, dx, dy = rng.uniform(0.5, 1.5, (3, N)).astype(np.float32)
    exact, step = x.astype(float), 1e-6
    jacobian = np.transpose([(reference(exact + h) - reference(exact - h)) / (2 * step) for h in step * np.eye(N)])
    run, y = kernels()[name][1, 40 if name == "recurrence" else N], zeros(N)
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
    close(uw.jvp(run, (x, y), {"x": dx})["y"], jacobian @ dx)
    close(y, reference(exact))
    close(uw.vjp(run, (x, zeros(N)), ["x"])({"y": dy})["x"], dy @ jacobian)
    assert not uw.check(run, (x, zeros(N)))


def test_integer_ptx():
    a, b, c = 0x123456F8, 0x9ABCDEF0, 0x0F0F3355
    y = np.zeros((40, 6), np.uint32)
    kernels().ptx_integers[1, 40](np.array([a, b, c], np.uint32), y)
    assert y.tolist() == [
        [i % 32, (1 << i % 32) - 1, a & b | ~a & c, 0xFFFFDE34, 0x56F, round(i / 2)] for i in range(40)
    ]


def test_ptx_on_halves():
    x, y = np.linspace(-2, 2, 8).astype(np.float16), zeros(8)
    tangent = uw.jvp(kernels().ptx_halves[1, 4], (x, y), {"x": np.ones_like(x)})["y"]
    np.testing.assert_allclose(y, 2 ** x.astype(float), rtol=1e-3)
    np.testing.assert_allclose(tangent, np.log(2) * 2 ** x.astype(float), rtol=2e-3)


def test_the_halves_of_aten():
    x, y = np.linspace(0.1, 2, 8).astype(np.float16), np.zeros(8, np.float16)
    gradient = uw.vjp(kernels().aten_half[1, 8], (x, y), ["x"])({"y": np.ones_like(y)})["x"]
    v = (x * x + 1) / 2
    np.testing.assert_array_equal(y, np.where(v > 0.75, np.exp(-v.astype(float)), v).astype(np.float16))
    np.testing.assert_allclose(gradient, np.where(v > 0.75, -np.exp(-v), 1) * x, rtol=3e-3)
    y = zeros(1)
    kernels().aten_bfloat16[1, 1](np.float32([1.01]), y)
    assert y[0] == 1 + 2**-6  # 1.01 rounds to 1 + 2^-7


def test_an_optional_by_value_may_hold_an_array():
    """It is given as the library lays it out: a payload of the value, in its union, and a flag."""
    y = zeros(1)
    uw.vjp(kernels().optional[1, 1], ([[[zeros(1) + 3], True]], y), ["x"])
    assert y[0] == 9


VIEWS = {
    "contiguous": lambda base: base[:12].reshape(3, 4),
    "transposed": lambda base: base[:12].reshape(4, 3).T,
    "sliced": lambda base: base.reshape(6, 10)[1::2, 2::2],
}


@pytest.mark.parametrize("seed_view", VIEWS)
@pytest.mark.parametrize("view", VIEWS)
def test_an_accessor_takes_a_strided_array(view, seed_view, backend):
    bases = np.random.default_rng(0).normal(size=(4, 60)).astype(np.float32)
    x, w, y, seed = VIEWS[view](bases[0]), bases[1, :12:3], VIEWS[view](bases[2]), VIEWS[seed_view](bases[3])
    expected = bases[2].copy()
    VIEWS[view](expected)[:] = x * x * w
    run = kernels(backend).accessors[1, 32]
    np.testing.assert_allclose(uw.jvp(run, (x, w, y), {"x": seed[::-1]})["y"], 2 * x * w * seed[::-1], rtol=1e-5)
    np.testing.assert_array_equal(bases[2], expected)
    gradients = uw.vjp(run, (x, w, y))({"y": seed})
    np.testing.assert_allclose(gradients["x"], 2 * x * w * seed, rtol=1e-5)
    np.testing.assert_allclose(gradients["w"], (x * x * seed).sum(0), rtol=1e-5)


@pytest.mark.parametrize("view", VIEWS)
def test_second_derivatives_and_gradcheck_through_accessors(view):
    bases = np.random.default_rng(0).normal(size=(4, 60)).astype(np.float32)
    (x, y), (dx, dy), w = map(VIEWS[view], bases[:2]), map(VIEWS["sliced"], bases[2:]), bases[2, :12:3]
    run = kernels().accessors[1, 32]
    products = uw.hvp(run, (x, w, y), {"y": dy}, {"x": dx}, ["x", "w"])
    np.testing.assert_allclose(products["x"], 2 * dx * w * dy, rtol=1e-5)
    np.testing.assert_allclose(products["w"], (2 * x * dx * dy).sum(0), rtol=1e-5)
    assert uw.gradcheck(run, (x, w, y))

    def backward(x, w, d_y, d_x, d_w):
        d_x += 2 * x * w * d_y
        d_w += (x * x * d_y).sum(0)

    assert uw.gradcheck(run, (x, w, y), backward=backward)
    assert uw.gradcheck(run, (x, w, y), ["x"], backward=lambda x, w, d_y: 2 * x * w * d_y)
    fault = np.ones((3, 4), np.float32)
    fault[2, 1] = -1
    assert "d_x[2, 1]" in str(uw.gradcheck(run, (x, w, y), ["x"], backward=lambda x, w, d_y: 2 * x * w * d_y * fault))


def test_gradcheck_draws_arrays_for_accessors():
    assert uw.gradcheck(kernels().accessors[1, 32], ("ROWSxCOLS", "COLS", "ROWSxCOLS"), sizes={"ROWS": (1, 32)})


def test_what_an_accessor_refuses():
    run, x, w = kernels().accessors[1, 32], zeros(3, 4) + 2, np.broadcast_to(np.float32(3), 4)
    with raises(uw.ArgumentError, "'x' (", "Accessor<float, 2", "2 dimensions", "one of 1"):
        run(x.ravel(), w, zeros(3, 4))
    with raises(uw.ArgumentError, "'x'", "stride of -16"):
        run(x[::-1], w, zeros(3, 4))
    with raises(uw.ArgumentError, "'x'", "float32", "float64"):
        run(x.astype(float), w, zeros(3, 4))
    with raises(uw.ArgumentError, "'w'", "broadcast"):
        uw.vjp(run, (x, w, zeros(3, 4)), ["w"])
    assert (uw.vjp(run, (x, w, zeros(3, 4)), ["x"])({"y": x})["x"] == 24).all()


@needs_nvcc
def test_the_derivatives_of_accessors_are_emitted():
    files = {mode: uw.emit_cuda(kernels().accessors, mode) for mode in ("forward", "reverse")}
    compile_with_nvcc(files)


def test_glm():
    run = uw.compile("""#include <glm/glm.hpp>
    __global__ void turn(const glm::mat3* m, const glm::vec3* x, glm::vec3* y) {
      y[threadIdx.x] = glm::inverse(*m) * x[threadIdx.x] * glm::length(x[threadIdx.x]);
    }""").turn[1, 2]
    m, (x, dy) = np.float32([[2, 1, 0], [0, 3, 1], [1, 0, 4]]), np.random.default_rng(0).random((2, 2, 3), np.float32)
    y, length, inverse = zeros(2, 3), np.linalg.norm(x, axis=1, keepdims=True), np.linalg.inv(m)
    gradient = uw.vjp(run, (m, x, y), ["x"])({"y": dy})["x"]
    np.testing.assert_allclose(y, x @ inverse * length, atol=1e-6)
    np.testing.assert_allclose(
        gradient, dy @ inverse.T * length + (dy * y).sum(1, keepdims=True) * x / length**2, atol=1e-6
    )
