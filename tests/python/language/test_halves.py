"""What __half and __nv_bfloat16 compute, against NumPy and ml_dtypes, and how their arrays come and go."""

from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from kernels import raises

import unweave as uw

TYPES = {"__half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16}


@cache
def api(backend):
    return uw.load(Path(__file__).with_name("halves_api.cu"), backend=backend)


@pytest.fixture(params=TYPES)
def name(request):
    return request.param


def assert_same(got, want):
    np.testing.assert_array_equal(got.astype(np.float64), np.asarray(want).astype(np.float64))


def every_value(dtype):
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32).astype(dtype)


def rounded(x, dtype):
    """Down, up and to the nearest with ties to even, by looking among all the values."""
    values = every_value(dtype).astype(np.float64)
    values = np.unique(values[~np.isnan(values)])
    down, up = values[np.searchsorted(values, x, "right") - 1], values[np.searchsorted(values, x, "left")]
    past_largest = 2.0 ** ml_dtypes.finfo(dtype).maxexp
    middle = (np.maximum(down, -past_largest) + np.minimum(up, past_largest)) / 2
    takes_down = (x < middle) | ((x == middle) & (down.astype(dtype).view(np.uint16) % 2 == 0))
    return down, up, np.where(takes_down, down, up)


def test_every_value_widens_exactly(name, backend):
    x, out = every_value(TYPES[name]), np.zeros(1 << 16, np.float32)
    api(backend)[f"widen<{name}>"][64, 1024](x, out)
    assert_same(out, x)


def test_each_rounding(name, backend):
    dtype, rng = TYPES[name], np.random.default_rng(0)
    bits = rng.integers(0, np.array(np.inf, dtype).view(np.uint16) - 1, 256).astype(np.uint16)
    low, high = (b.view(dtype).astype(np.float64) for b in (bits, bits + 1))
    wide = (low + (high - low) * rng.choice([0, 0.3, 0.5, 0.5 + 2**-35, 0.5 - 2**-35], 256)) * rng.choice([-1, 1], 256)
    wide[:6] = 3.4e38, -3.4e38, 1e-44, -1e-44, 65520, 0
    x, whole = wide.astype(np.float32), (rng.integers(-(2**31), 2**31, 256) >> rng.integers(0, 31, 256)).astype("i4")
    whole[0] = 2**30 + 2**22 + 1
    out = np.zeros((256, 7), dtype)
    api(backend)["roundings_" + name.split("_")[-1]][2, 128](x, wide, whole, out)

    down, up, nearest = rounded(x, dtype)
    below, above, nearest_whole = rounded(whole, dtype)
    columns = [nearest, up, down, np.where(x > 0, down, up), rounded(wide, dtype)[2]]
    assert_same(out, np.stack([*columns, nearest_whole, np.where(whole > 0, below, above)], 1))


def test_arithmetic_rounds_after_each_operation(name, backend):
    dtype = TYPES[name]
    a, b = np.random.default_rng(1).normal(size=(2, 32)).astype(dtype)
    gain, out = dtype(1.7), np.zeros((32, 14), dtype)
    api(backend)[f"arithmetic<{name}>"][1, 32](a, b, gain, out)
    fused = (a.astype(float) * b.astype(float) + float(gain)).astype(dtype)
    columns = [a + b, a - b, a * gain, a / b, -a, (a + dtype(1)) * b, np.maximum(a, b), np.maximum(fused, dtype(0))]
    columns += [np.sqrt(abs(a)), np.floor(a), np.clip(a + b, 0, 1), np.where(a < b, a, dtype(0.25))]
    columns += [a[np.arange(32) ^ 1], a >= b]
    assert_same(out, np.stack([column.astype(float) for column in columns], 1))


def test_pairs(name, backend):
    dtype = TYPES[name]
    a, b = np.random.default_rng(2).normal(size=(2, 32, 2)).astype(dtype)
    out = np.zeros((32, 4, 2), dtype)
    api(backend)[f"pairs<{name}2>"][1, 32](a, b, out)
    fused = (a.astype(float) * b.astype(float) + a[:, ::-1].astype(float)).astype(dtype)
    rows = [fused, a * b - np.stack([a[:, 1], b[:, 1]], 1), a < b, np.concatenate([a[1:], a[-1:]])]
    assert_same(out, np.stack([row.astype(float) for row in rows], 1))


def test_atomic_additions(name, backend):
    singles, both = np.ones(3, TYPES[name]), np.zeros(2, TYPES[name])
    api(backend)[f"count<{name}, {name}2>"][4, 30](singles, both)
    assert_same(singles, [41] * 3)
    assert_same(both, [120, -240])


def test_one_format_is_not_taken_for_the_other():
    with raises(uw.ArgumentError, "'x'", "array of bfloat16", "one of float16"):
        api("cpu")["widen<__nv_bfloat16>"][1, 1](np.zeros(1, np.float16), np.zeros(1, np.float32))


def test_a_scalar_must_fit():
    x = np.zeros(14, np.float16)
    with raises(uw.ArgumentError, "'gain'", "out of its range"):
        api("cpu")["arithmetic<half>"][1, 1](x, x, 1e5, x.copy())
