"""uw.vjp and uw.jvp on the device arrays of PyTorch and of CuPy, and emitted source on halves."""

import contextlib
import importlib.util
import sys
from types import SimpleNamespace

import mock_cuda
import numpy as np
from emitted import counts_of
from gpu_bundle.features import AT, LAUNCH, SEED, N, X, entries, expect, square_at
from gpu_bundle.machine import build, device_for, files_of, mock_driver
from gpu_bundle.workers import NotRun

import unweave as uw

SETTLING_STEPS = 5_000_000  # tens of milliseconds on a GPU


@contextlib.contextmanager
def with_torch(settings):
    import torch

    streams = getattr(torch, device_for(settings))
    yield SimpleNamespace(
        put=lambda values: torch.tensor(values, device=device_for(settings)),
        get=lambda tensor: tensor.cpu().numpy(),
        new_stream=streams.Stream,
        on=streams.stream,
    )


def like_cupy(cupy):
    return SimpleNamespace(
        put=cupy.asarray, get=cupy.asnumpy, new_stream=lambda: cupy.cuda.Stream(non_blocking=True), on=lambda it: it
    )


@contextlib.contextmanager
def with_cupy(settings):
    if not importlib.util.find_spec("cupy"):
        raise NotRun("CuPy is not installed")
    if settings.emulate:
        raise NotRun("CuPy needs a GPU")
    yield like_cupy(importlib.import_module("cupy"))


@contextlib.contextmanager
def with_mock(_):
    """CuPy's steps, on a stand-in for it and the mock driver."""
    mock = mock_driver()
    sys.modules["cupy"] = mock_cuda.array_library("cupy", mock)
    try:
        yield like_cupy(sys.modules["cupy"])
    finally:
        del sys.modules["cupy"]
    assert not mock.faults, mock.faults


def vjp(arrays, _, kind="float32"):
    x, at, y, seed = map(arrays.put, (X.astype(kind), AT, np.zeros(N, kind), SEED.astype(kind)))
    gradient = uw.vjp(square_at(kind), (x, at, y, N))({"y": seed})["x"]
    expect(arrays.get(y), arrays.get(gradient))
    tangent = uw.jvp(square_at(kind), (x, at, y, N), {"x": x})["y"]
    np.testing.assert_array_equal(arrays.get(tangent), 2 * X[AT] ** 2, "the tangent")


def halves(arrays, settings):
    vjp(arrays, settings, "float16")


def streams(arrays, settings):
    """A pullback on a second stream, while the first has yet to compute the input. The first round compiles."""
    first, second = arrays.new_stream(), arrays.new_stream()
    for wanted in (X + 1, X):
        with arrays.on(second):
            seed = arrays.put(SEED)
        with arrays.on(first):
            target, x, at, y = map(arrays.put, (wanted, np.zeros_like(X), AT, np.zeros_like(SEED)))
            entries().settle[1, len(X)](target, x, 30 if settings.emulate else SETTLING_STEPS)
            pullback = uw.vjp(square_at(), (x, at, y, N))
        with arrays.on(second):
            gradient = arrays.get(pullback({"y": seed})["x"])
        with arrays.on(first):
            expect(arrays.get(y), gradient, wanted)


def overlap(arrays, _):
    x, seed, source = arrays.put(X), SEED[: len(X)], np.maximum(np.arange(len(X)) - 1, 0)
    gradient = uw.vjp(entries().square_and_shift, (x, len(X)))({"x": arrays.put(seed)})["x"]
    np.testing.assert_array_equal(arrays.get(x), X[source] ** 2, "the result")
    np.testing.assert_array_equal(arrays.get(gradient), 2 * X * np.bincount(source, seed, len(X)), "the gradient")


LIBRARIES = {"torch": with_torch, "cupy": with_cupy, "mock": with_mock}
FEATURES = {"vjp": vjp, "streams": streams, "halves": halves, "overlap": overlap}


def check(settings, library, feature):
    with LIBRARIES[library](settings) as arrays:
        FEATURES[feature](arrays, settings)


def check_emitted_halves(settings):
    (program,) = build(settings, files_of("features", "halves")).values()
    values = {"x": X, "y": 0 * SEED, "d_x": 0 * X, "d_y": SEED}
    values = {name: value.astype(np.float16) for name, value in values.items()} | {"at": AT, "n": N}
    outcome = program.run(LAUNCH, values | counts_of(values, program.text))
    assert not any(outcome.returned), f"the launchers returned {outcome.returned}"
    expect(outcome.buffers["y"], outcome.buffers["d_x"])
