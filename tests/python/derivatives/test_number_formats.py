"""Derivatives through halves, floats in integers, and compare-and-swap loops, against PyTorch in float64."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from emitted import compile_with_nvcc, counts_of, emulate
from kernels import needs_nvcc, raises
from ml_dtypes import bfloat16, finfo

import unweave as uw

RNG = np.random.default_rng(0)
LANES = torch.arange(32)


def normal(count, dtype=np.float32):
    return RNG.normal(size=count).astype(dtype)


def positive(count, dtype=np.float32):
    return RNG.uniform(0.5, 1, count).astype(dtype)


def wide(value):
    return torch.tensor(np.asarray(value).astype(np.float64))


@cache
def module(backend=None):
    return uw.load(Path(__file__).with_name("number_formats.cu"), backend=backend)


@dataclass
class Case:
    """Every float is an input. The seeds are positive, so that long sums do not cancel."""

    entry: str
    launch: tuple
    args: dict
    reference: object

    def __post_init__(self):
        self.wrt = [name for name, value in self.args.items() if "float" in np.asarray(value).dtype.name]
        self.seeds = {name: positive(np.shape(self.args[name]), self.args[name].dtype) for name in self.wrt}
        self.point = {name: wide(self.args[name]) for name in self.wrt}
        self.outputs = list(self.function(*self.point.values()))

    def function(self, *floats):
        return self.reference(**self.args | dict(zip(self.wrt, floats, strict=True)))

    def fresh(self):
        return {name: np.copy(value) if np.ndim(value) else value for name, value in self.args.items()}

    def seeds_of(self, names):
        return {name: self.seeds[name].copy() for name in names}

    def expect(self, got, want):
        roughest = max(float(finfo(self.args[name].dtype).eps) for name in self.wrt)
        for name, value in want.items():
            assert np.ndim(got[name]) == 0 or got[name].dtype == self.args[name].dtype
            error = abs(wide(got[name]) - value.reshape(np.shape(got[name]))).max()
            assert error <= max(2 * roughest, 1e-12 if roughest < 1e-10 else 2e-6) * abs(value).max(), name

    def expect_tangents(self, buffers, tangents):
        seeds = tuple(map(wide, self.seeds.values()))
        values, want = torch.func.jvp(self.function, tuple(self.point.values()), seeds)
        self.expect(buffers, values)
        self.expect(tangents, want)

    def expect_gradients(self, gradients):
        values, pullback = torch.func.vjp(self.function, *self.point.values())
        want = pullback({name: wide(self.seeds[name]) for name in values})
        self.expect(gradients, dict(zip(self.wrt, want, strict=True)))


def many_terms(name, dtype):
    n = 6000
    args = {"x": positive(n, dtype), "w": positive(2, dtype), "gain": dtype(0.75), "y": np.zeros(n, dtype), "n": n}
    return Case(f"many_terms<{name}>", (47, 128, 0), args, lambda x, w, gain, y, n: {"y": x * w.repeat(n // 2) * gain})


def pairs_in_place(x, a, b):
    x = x.reshape(32, 2)
    v = x * b[:, None] + x[LANES ^ 1]
    chosen = a[torch.where(LANES % 2 == 1, (LANES % 3 - LANES) % 4, LANES % 3)]
    return {"x": torch.stack([v.amax(1), v[:, 1] * chosen], 1).flatten()}


def packets(name, dtype):
    count = 8 * 16 // np.dtype(dtype).itemsize
    args = {"x": normal(count, dtype), "y": np.zeros(count, dtype)}
    return Case(f"packets<{name}>", (1, 8, 128), args, lambda x, y: {"y": x.reshape(8, -1).flip(0).sin().flatten()})


def halves_in_float4(x, y, n):
    tile = torch.cat([x, torch.zeros(64 - 8 * n)])
    return {"y": tile * tile.flip(0) + tile}


def packed_words(x, h, y, steps):
    pair, h = torch.stack([x, x * x], 1), h.reshape(32, 2)
    for _ in range(steps):
        pair = pair[LANES ^ 1].flip(1)
        h = torch.where(LANES[:, None] % 2 == 1, torch.stack([-h[:, 1], h[:, 0]], 1), h)
    return {"y": (pair * h).flatten()}


def signs_in_memory(x, other):
    a, b, c = x.reshape(32, 3).T
    return {"x": torch.stack([torch.where(LANES % 2 == 1, a, other), -b, c.relu()], 1).flatten()}


def shifted_bfloats(x, noise, y):
    a, b = x.reshape(32, 2).T
    return {"y": torch.stack([a * b, a + b, a * a, b * b], 1).flatten()}


def swap_loops(name, dtype):
    def reference(x, sums, products, least):
        rows = x.reshape(-1, 4)
        lowest = torch.cat([rows, least[None]]).amin(0)
        return {"sums": sums - (rows * rows).sum(0), "products": products * rows.prod(0), "least": lowest}

    x = normal(24, dtype)
    x[[1, 2, 6]] = 0  # one zero in a product, and two
    args = {"x": x, "sums": normal(4, dtype), "products": normal(4, dtype), "least": np.array([9, 9, 9, -9], dtype)}
    return Case(f"swap_loops<{name}>", (2, 12, 0), args, reference)


def tied_maxima(x, by_bits, by_loop, n):
    rows = x.reshape(-1, 4)
    return {"by_bits": torch.cat([rows, by_bits[None]]).amax(0), "by_loop": torch.cat([rows, by_loop[None]]).amax(0)}


def maximum_in_block(x, y):
    rows = x.reshape(2, -1)
    return {"y": (rows - rows.amax(1, keepdim=True)).exp().flatten()}


HALF, SINGLE, WARP = np.float16, np.float32, (1, 32, 0)
TIES = (RNG.integers(1, 4, (30, 4)) * [1, -1, 1, 1]).astype(SINGLE).ravel()
STARTS = np.array([-9, -9, 3, 7], SINGLE)  # beaten twice, tied, and unbeaten
CASES = {
    "many_halves": many_terms("half", HALF),
    "many_bfloats": many_terms("bf16", bfloat16),
    "through_shared": Case(
        "through_shared",
        (1, 48, 0),
        {"w": positive(3, bfloat16), "x": positive(4800), "y": np.zeros(4800, SINGLE), "steps": 100},
        lambda w, x, y, steps: {"y": x * w.repeat(1600)},
    ),
    "pairs_in_place": Case(
        "pairs_in_place", WARP, {"x": normal(64, HALF), "a": normal(4, HALF), "b": positive(32)}, pairs_in_place
    ),
    "scatter": Case(
        "scatter",
        WARP,
        {"x": normal(32, HALF), "sums": normal(16, HALF)},
        lambda x, sums: {"sums": sums + (x * x).reshape(2, 16).sum(0)},
    ),
    "float_packets": packets("float", SINGLE),
    "bfloat_packets": packets("bf16", bfloat16),
    "halves_in_float4": Case(
        "halves_in_float4", (1, 64, 0), {"x": normal(48, HALF), "y": np.zeros(64, HALF), "n": 6}, halves_in_float4
    ),
    "packed_words": Case(
        "packed_words", WARP, {"x": normal(32), "h": normal(64, HALF), "y": normal(64), "steps": 3}, packed_words
    ),
    "double_in_two_words": Case(
        "double_in_two_words", WARP, {"x": normal(32, float), "y": np.zeros(32)}, lambda x, y: {"y": x * x[LANES ^ 1]}
    ),
    "signs_in_memory": Case(
        "signs_in_memory", WARP, {"x": normal(96) * (np.arange(96) != 1), "other": normal(32)}, signs_in_memory
    ),
    "shifted_bfloats": Case(
        "shifted_bfloats",
        WARP,
        {"x": normal(64, bfloat16), "noise": RNG.integers(0, 2**32, 32, np.uint32), "y": np.zeros(128, bfloat16)},
        shifted_bfloats,
    ),
    "float_swaps": swap_loops("float, int", SINGLE),
    "double_swaps": swap_loops("double, unsigned long long", np.float64),
    "tied_maxima": Case(
        "tied_maxima", (2, 20, 0), {"x": TIES, "by_bits": STARTS, "by_loop": STARTS.copy(), "n": 120}, tied_maxima
    ),
    "odd_updates": Case(
        "odd_updates",
        (1, 4, 0),
        {"x": np.array([1, -3, 3, 0.5], HALF), "sum": np.ones(1, HALF), "largest": np.ones(1, SINGLE)},
        lambda x, sum, largest: {"sum": sum + x.sum(), "largest": torch.cat([x.abs(), largest]).amax(0, True)},
    ),
    "maximum_in_block": Case("maximum_in_block", (2, 60, 0), {"x": TIES, "y": TIES * 0}, maximum_in_block),
}


@pytest.mark.parametrize("name", CASES)
def test_both_modes(name, backend):
    case = CASES[name]
    run, args = module(backend)[case.entry][case.launch], case.fresh()
    case.expect_tangents(args, uw.jvp(run, args, case.seeds))
    case.expect_gradients(uw.vjp(run, case.fresh(), case.wrt)(case.seeds_of(case.outputs)))


def test_gradients_stay_wide_between_launches(backend):
    args = {"x": positive(32, bfloat16), "rate": np.zeros(1, bfloat16), "bias": 0.5, "y": np.zeros(32, bfloat16)}
    args |= {"peak": np.zeros(1, SINGLE), "steps": 600}
    run, seed = module(backend).many_launches, positive(32, bfloat16)
    gradients = uw.vjp(run, args, ["x", "rate"])({"y": seed, "peak": np.ones(1, SINGLE)})
    winners = args["x"] == args["x"].max()
    np.testing.assert_allclose(wide(gradients["rate"]), 300 * wide(seed).sum(), rtol=2**-8)
    np.testing.assert_allclose(wide(gradients["x"]), wide(seed) + wide(winners / winners.sum()), rtol=2**-8)
    tangents = uw.jvp(run, args, {"rate": np.ones(1, bfloat16), "bias": 1.0})
    np.testing.assert_array_equal(wide(tangents["y"]), 300)


def test_a_loop_that_lets_a_nan_win_does_so_in_a_derivative():
    x, (most, least) = np.float32([1, np.nan, -2, -3, 5, 4]), np.zeros((2, 2), SINGLE)
    tangents = uw.jvp(module().extrema_of_nans[1, 6], (x, most, least), {"x": np.arange(6, dtype=SINGLE)})
    np.testing.assert_array_equal([most, least], [[np.nan, 5], [np.nan, -3]])
    assert (tangents["most"][1], tangents["least"][1]) == (4, 3)


def test_a_second_derivative_through_halves_and_a_product():
    case = CASES["double_swaps"]
    cotangent, tangent = case.seeds["products"], case.seeds["x"]
    got = uw.hvp(module()[case.entry][case.launch], case.fresh(), {"products": cotangent}, {"x": tangent})["x"]
    weights = wide(cotangent) * case.point["products"]
    want = torch.autograd.functional.hvp(lambda x: weights @ x.reshape(-1, 4).prod(0), case.point["x"], wide(tangent))
    np.testing.assert_allclose(got, want[1], atol=1e-12)

    case = CASES["scatter"]
    cotangent, tangent = case.seeds["sums"], case.seeds["x"]
    got = uw.hvp(module().scatter[WARP], case.fresh(), {"sums": cotangent}, {"x": tangent})["x"]
    np.testing.assert_allclose(wide(got), 2 * wide(cotangent).repeat(2) * wide(tangent), rtol=2**-9)


@cache
def files():
    return {
        f"{name}_{mode}": uw.emit_cuda(module()[case.entry], mode=mode, wrt=case.wrt)
        for name, case in CASES.items()
        for mode in ("forward", "reverse")
    }


@pytest.fixture(scope="module")
def emulated():
    return emulate(files())


def run_emitted(file, case, seeds):
    args = case.fresh()
    scalars = {name: float(value) for name, value in args.items() if name in case.wrt and not np.ndim(value)}
    counts = counts_of(args, file.text)
    if case.entry == "pairs_in_place":
        counts["x_count"] = 32
    zeros = {name: np.zeros_like(seed) for name, seed in case.seeds.items()}
    derivatives = {f"d_{name}": seed for name, seed in (zeros | seeds).items()}
    outcome = file.run(case.launch, counts | args | scalars | derivatives, "shuffle")
    assert not any(outcome.returned)
    return outcome.buffers, {name: outcome.buffers[f"d_{name}"] for name in case.wrt}


@pytest.mark.parametrize("name", CASES)
def test_emitted(name, emulated):
    case = CASES[name]
    case.expect_tangents(*run_emitted(emulated[f"{name}_forward"], case, case.seeds))
    case.expect_gradients(run_emitted(emulated[f"{name}_reverse"], case, case.seeds_of(case.outputs))[1])


@needs_nvcc
def test_nvcc_takes_halves():
    names = ["many_bfloats_reverse", "pairs_in_place_reverse", "scatter_forward", "shifted_bfloats_forward"]
    assert compile_with_nvcc({name: files()[name] for name in names})


@pytest.mark.parametrize("name", ["through_shared", "tied_maxima", "maximum_in_block"])
def test_the_derivatives_have_no_race(name):
    case = CASES[name]
    findings = uw.check(module()[case.entry][case.launch], case.fresh(), wrt=case.wrt)
    assert [str(finding) for finding in findings if name != "tied_maxima" or "d_" in str(finding)] == []


def test_packets_that_are_read_once_need_no_wider_sum():
    case = CASES["bfloat_packets"]
    assert "d_x_wide" not in str(uw.explain(module()[case.entry][case.launch], case.fresh(), wrt=["x"]).kernels[0])


BITS = "bits of a float", "UNWEAVE_DERIVATIVE"
REFUSED = {
    "inverse_root": ("y[i] = __int_as_float(0x5f3759df - (__float_as_int(x[i]) >> 1));", BITS),
    "fast_exponential": ("y[i] = __int_as_float(int(12102203 * x[i]) + 1064866805);", BITS),
    "fast_logarithm": ("y[i] = __float_as_int(x[i]) * 1.2e-7f - 127;", BITS),
    "three_bits_of_fraction": ("y[i] = __int_as_float(__float_as_int(x[i]) & 0xfff00000);", BITS),
    "other_format": ("y[i] = __ushort_as_half(__bfloat16_as_ushort(x[i]));", BITS),
    "half_of_a_float": ("y[i] = ((const half*)x)[i];", ("another size",)),
    "pair_or_float": (
        "__shared__ char raw[32]; ((nv_bfloat16*)raw)[i] = x[i]; ((float*)raw)[4 + i] = x[i]; __syncthreads();"
        "y[i] = __uint_as_float(((unsigned*)raw)[i] & 0xffff0000);",
        ("another size",),
    ),
    "read_before_done": ("atomicMax((int*)y, __float_as_int(x[i])); y[i + 1] = y[0];", ("atomic operation",)),
    "order_matters": (
        "int a, b = 0; do a = b, b = atomicCAS((int*)y, a, __float_as_int(__int_as_float(a) * 0.5f + x[i]));"
        "while (a != b);",
        ("atomic operation",),
    ),
    "gives_up": ("atomicCAS((int*)y, 0, __float_as_int(x[i]));", ("atomic operation",)),
    "stops_at_a_limit": (
        "int a, b = 0; do a = b, b = atomicCAS((int*)y, a, __float_as_int(__int_as_float(a) + x[i]));"
        "while (a != b && __int_as_float(b) < 1000);",
        ("atomic operation",),
    ),
}
REFUSED_SOURCE = "#include <cuda_bf16.h>\n" + "\n".join(
    f"__global__ void {name}(const float* x, float* y) {{ int i = threadIdx.x; {body} }}"
    for name, (body, _) in REFUSED.items()
)


@cache
def refused():
    return uw.compile(REFUSED_SOURCE)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    with raises(uw.CompileError, f":{list(REFUSED).index(name) + 2}:", *REFUSED[name][1]):
        uw.vjp(refused()[name][1, 4], (positive(8), positive(8)), ["x"])


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize(("name", "dtype"), [("half", "float16"), ("bf16", "bfloat16")])
def test_arrays_of_other_libraries(library, name, dtype):
    library = pytest.importorskip(library)
    x, w = (library.asarray(values, dtype=getattr(library, dtype)) for values in ([1, 2, 3, 4], [2, 3]))
    y = torch.zeros(4, dtype=getattr(torch, dtype))
    gradients = uw.vjp(module()[f"many_terms<{name}>"][1, 4], (x, w, w[0], y, 4), ["w"])({"y": x})
    assert y.tolist() == [4, 12, 12, 24]
    assert type(gradients["w"]) is type(w) and gradients["w"].dtype == w.dtype
    assert gradients["w"].tolist() == [20, 40]
