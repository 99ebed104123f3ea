"""Derivatives of host functions, against differences of their plain runs."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kernel_properties import distance, flattened
from kernels import raises

import unweave as uw

DIFFUSION = Path(__file__).parents[3] / "bench" / "diffusion.cu"
N, STEP, WRT = 24, 1e-6, ["x", "y", "gain"]
ENTRIES = [
    "conjugate_gradients",
    "history_in_one_array",
    "buffers_by_parity",
    "pyramid",
    "compaction",
    "copied_structs",
    "workspace",
    "taps_from_the_host",
    "looks_at_addresses",
    "shifted_onto_itself",
    "virtual_calls",
]


@functools.cache
def module(backend="interpreter"):
    return uw.load(Path(__file__).with_name("host_derivatives.cu"), backend=backend)


def misaligned(values):
    """A copy that starts 8 bytes past a multiple of 256."""
    room = np.empty(len(values) + 40)
    first = -room.ctypes.data % 256 // 8 + 1
    room[first : first + len(values)] = values
    return room[first : first + len(values)]


def arguments(step=0.0, u=None):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, N))
    point = {"x": x, "y": y, "gain": 0.7}
    point |= {name: point[name] + step * u[name] for name in u or ()}
    return point | {"y": misaligned(point["y"]), "n": N}


def verify(run):
    a, b, v = np.random.default_rng(1).standard_normal((3, N))
    u = {"x": a, "y": b, "gain": 0.6}
    ahead, behind = arguments(STEP, u), arguments(-STEP, u)
    run(**ahead)
    run(**behind)
    tangent = uw.jvp(run, arguments(), u)["y"]
    assert distance(tangent, (ahead["y"] - behind["y"]) / (2 * STEP)) < 1e-6
    for budget in (None, 1, 2500):
        gradients = uw.vjp(run, arguments(), WRT, memory_budget=budget)({"y": v})
        assert flattened(gradients, WRT) @ flattened(u, WRT) == pytest.approx(v @ tangent, rel=1e-9)


@pytest.mark.parametrize("entry", ENTRIES)
def test_both_modes(entry):
    verify(module()[entry])
    assert uw.check(module()[entry], arguments(), wrt=WRT) == []


@pytest.mark.parametrize("entry", ["compaction", "buffers_by_parity"])
def test_compiled_with_bounded_tapes(entry, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CHECKPOINTS", "2")
    verify(module("cpu")[entry])


@pytest.mark.parametrize("x_is_lower", [True, False])
@pytest.mark.parametrize("copy", [True, False])
def test_the_order_of_two_arrays_is_remembered(x_is_lower, copy):
    x, y = np.full((2, N), 3.0)[:: 1 if x_is_lower else -1]
    kernel, host = module().square_if_lower[3, 8], module().orders_addresses
    for run, slope in [(kernel, 6 if x_is_lower else 0.5), (host, 8.5 if x_is_lower else 1.5)]:
        gradients = uw.vjp(run, (x, y, 0.5, N), ["x"], copy=copy)({"y": np.ones(N)})
        np.testing.assert_array_equal(gradients["x"], slope)


def test_an_array_that_could_be_filled_differently_is_refused():
    with raises(uw.CompileError, "host_derivatives.cu", "needs", "order in which threads run", "call of its own"):
        uw.vjp(module().first_come_first_served, arguments(), ["x"])


def test_every_budget_gives_the_same_gradient():
    image = np.random.default_rng(0).standard_normal((5, 8), np.float32)
    run, state_bytes = uw.load(DIFFUSION).diffusion, 2 * 256 + 16
    gradients = [
        uw.vjp(run, (image, np.zeros_like(image), 8, 5, 37, 0.1), ["image", "rate"], memory_budget=budget)(
            {"result": image}
        )
        for budget in [None, 1, *range(state_bytes, 40 * state_bytes, state_bytes), 2**62]
    ]
    assert gradients[0]["image"].any()
    for gradient in gradients[1:]:
        np.testing.assert_array_equal(gradient["image"], gradients[0]["image"])
        assert gradient["rate"] == gradients[0]["rate"]


PEAK_GROWTH = """
import resource, sys, numpy as np, unweave as uw
run, image = uw.load(sys.argv[1]).diffusion, np.ones((256, 256), np.float32)
for steps in (2, 300):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    uw.vjp(run, (image, image.copy(), 256, 256, steps, 0.1), "image", memory_budget=8 << 20)({"result": image})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


def test_the_budget_bounds_the_memory():
    kilobytes = int(subprocess.check_output([sys.executable, "-c", PEAK_GROWTH, DIFFUSION]))
    assert kilobytes < 12 << 10, "all the states would take 150 MB"
