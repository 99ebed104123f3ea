"""Checkpoints of host loops: what they copy, what they share, and what `vjp` keeps of them."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from kernel_properties import flattened
from kernels import raises

import unweave as uw

SOURCE = Path(__file__).with_name("time_steps.cu")
N, WRT = 12, ["x", "y", "gain"]
ENTRIES = [
    "swapped",
    "by_parity",
    "rotated",
    "copied_back",
    "leapfrog",
    "sometimes_covered",
    "in_branches",
    "history",
    "ring",
    "nested",
]
X, Y, D_X, D_Y, COTANGENT = np.random.default_rng(0).uniform(-1, 1, (5, N))
TANGENTS = {"x": D_X, "y": D_Y, "gain": 0.6}


@functools.cache
def module(backend):
    return uw.load(SOURCE, backend=backend)


def arguments(steps):
    return {"x": X.copy(), "y": Y.copy(), "gain": 0.7, "n": N, "steps": steps}


def assert_is_transpose(gradients, entry, steps):
    tangent = uw.jvp(module("interpreter")[entry], arguments(steps), TANGENTS)["y"]
    assert flattened(gradients, WRT) @ flattened(TANGENTS, WRT) == pytest.approx(COTANGENT @ tangent, rel=1e-9)


@pytest.mark.parametrize("entry", ENTRIES)
def test_every_budget_gives_the_same_gradient(entry):
    for steps in (0, 1, 4, 13):
        first, *others = (
            uw.vjp(module("interpreter")[entry], arguments(steps), WRT, memory_budget=budget)({"y": COTANGENT})
            for budget in (None, 1, 1700, 2500, 4000, 7000)
        )
        assert_is_transpose(first, entry, steps)
        for gradients in others:
            np.testing.assert_array_equal(flattened(gradients, WRT), flattened(first, WRT))


@pytest.mark.parametrize("entry", ENTRIES)
def test_vjp_gives_the_outputs_and_keeps_its_checkpoints(entry):
    run = module("cpu")[entry]
    for steps, budget in [(0, None), (4, None), (13, None), (13, 2500)]:
        plain, live = arguments(steps), arguments(steps)
        run(**plain)
        pullback = uw.vjp(run, live, WRT, memory_budget=budget)
        np.testing.assert_array_equal(live["y"], plain["y"])
        live["x"][:] = live["y"][:] = 9
        for _ in range(2):
            assert_is_transpose(pullback({"y": COTANGENT}), entry, steps)
        np.testing.assert_array_equal(live["y"], 9)
    assert uw.check(run, arguments(7), wrt=WRT) == []


def test_second_derivatives_from_kept_checkpoints():
    kept, rerun = (
        uw.hvp(module(backend).rotated, arguments(9), {"y": COTANGENT}, TANGENTS) for backend in ("cpu", "interpreter")
    )
    np.testing.assert_allclose(flattened(kept, WRT), flattened(rerun, WRT), rtol=1e-9)


def test_the_widened_shadows_of_halves_wait_for_the_pullback():
    def results(backend):
        live = arguments(3) | {"x": X.astype(np.float16), "y": Y.astype(np.float16)}
        gradients = uw.vjp(module(backend).in_halves, live, WRT)({"y": COTANGENT.astype(np.float16)})
        return np.append(flattened(gradients, WRT), live["y"])

    np.testing.assert_allclose(results("cpu"), results("interpreter"), rtol=2e-3)


def test_one_of_several_threads_gets_the_checkpoints():
    pullback = uw.vjp(module("cpu").swapped, arguments(13), WRT)
    with ThreadPoolExecutor(4) as pool:
        for gradients in pool.map(pullback, [{"y": COTANGENT}] * 4):
            assert_is_transpose(gradients, "swapped", 13)


def test_vjp_fails_as_the_entry_does():
    plain, live = arguments(3), arguments(3)
    for run in (lambda: module("cpu").overruns(**plain), lambda: uw.vjp(module("cpu").overruns, live, WRT)):
        with raises(uw.LaunchError, "time_steps.cu", "the host writes 104 bytes", "'y'"):
            run()
    np.testing.assert_array_equal(live["y"], plain["y"])
