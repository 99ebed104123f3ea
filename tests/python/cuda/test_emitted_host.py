"""Emitted host functions, in what the conformance cases do not reach. The interpreter is their reference."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from emitted import compile_with_nvcc, counts_of, emulate, kernels
from kernel_properties import copied
from kernels import needs_nvcc, raises, zeros

import unweave as uw
from unweave._cli import execute

SOURCE = Path(__file__).with_name("emitted_host.cu")
HAZARDS = Path(__file__).parents[2] / "conformance" / "hazards"
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONFIGURATION = 1, 2, 9
X, D_Y = np.random.default_rng(0).standard_normal((2, 21), np.float32)

REQUESTS = {
    "chain": {"wrt": ["x", "gain"]},
    "chain_small": {"wrt": ["x", "gain"], "memory_budget": 1},
    "chain_primal": {"mode": "primal"},
    "talk": {"mode": "primal"},
    "median": {"wrt": ["x"]},
    "median_primal": {"mode": "primal"},
}


@cache
def module():
    return uw.load(SOURCE, backend="interpreter")


@cache
def files():
    return {name: uw.emit_cuda(module()[name.split("_")[0]], **request) for name, request in REQUESTS.items()}


@cache
def emulated():
    return emulate(files())


def arguments(**scalars):
    return {"x": X, "y": zeros(len(X))} | scalars


def run(name, args, **environment):
    file, seeds = emulated()[name], {"d_x": zeros(len(X)), "d_y": D_Y, "d_gain": zeros(1)}
    return file.run(None, args | counts_of(args, file.text) | seeds, **environment)


def assert_gradients(name, args, outcome):
    assert not any(outcome.returned)
    expected = copied(args)
    gradients = uw.vjp(module()[name.split("_")[0]], expected, REQUESTS[name]["wrt"])({"y": D_Y})
    np.testing.assert_allclose(outcome.buffers["y"], expected["y"], atol=1e-5)
    for parameter, gradient in gradients.items():
        np.testing.assert_allclose(outcome.buffers[f"d_{parameter}"], gradient, rtol=1e-4, atol=1e-4)


@needs_nvcc
def test_nvcc_has_no_warning():
    assert compile_with_nvcc(files())


@pytest.mark.parametrize("steps", [0, 6])
def test_a_smaller_budget_recomputes_more_and_gives_the_same_gradient(steps):
    args = arguments(gain=0.5, steps=steps, n=21)
    outcomes = {name: run(name, args, trace=1) for name in ("chain", "chain_small")}
    for name, outcome in outcomes.items():
        assert_gradients(name, args, outcome)
    assert len(outcomes["chain_small"].launches) > len(outcomes["chain"].launches)
    assert "cudaMemGetInfo" in files()["chain"] and "cudaMemGetInfo" not in files()["chain_small"]


def test_nothing_leaks_whichever_allocation_fails():
    for allowed in range(99):
        returned = run("chain", arguments(gain=0.5, steps=2, n=21), allocations=allowed, stop=1).returned
        if not any(returned):
            break
        assert returned in ([OUT_OF_MEMORY], [0, OUT_OF_MEMORY, 0])
    assert 5 < allowed < 98


def test_a_kernel_that_is_launched_twice_is_printed_once_under_its_own_name():
    assert kernels(files()["chain_primal"]) == ["mix_kernel"]


@pytest.mark.parametrize("n", [20, 21])
def test_symbols_attributes_branches_and_printing(n):
    args = arguments(blocks=2, n=n)
    outcome = run("talk", args)
    module().talk(**args)
    np.testing.assert_allclose(outcome.buffers["y"], args["y"], atol=1e-5)
    assert f"first {X[0]:.2f} of {n}" in outcome.output and outcome.synchronized == 1


@pytest.mark.parametrize(
    ("blocks", "n", "error"),
    [(2**32 + 1, 20, INVALID_CONFIGURATION), (-1, 20, INVALID_CONFIGURATION), (1, 33, INVALID_VALUE), (0, 20, 0)],
)
def test_bad_extents_and_the_sources_own_failures_are_returned(blocks, n, error):
    outcome = run("talk", arguments(blocks=blocks, n=n))
    assert outcome.returned == [error] and not outcome.buffers["y"].any()


def test_memory_that_no_kernel_touches_is_the_hosts():
    args = arguments(n=21)
    assert run("median_primal", args, allocations=0).synchronized == 1
    assert_gradients("median", args, run("median", args))


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"block": 32}, "chooses its own blocks"),
        ({"memory_budget": 0}, "memory_budget"),
        ({"mode": "forward", "memory_budget": 99}, "memory_budget is only for the mode 'reverse'"),
    ],
)
def test_bad_options(options, phrase):
    with raises(uw.ArgumentError, phrase):
        uw.emit_cuda(module().chain, **options)


def test_the_command_line_prints_a_repaired_kernel(capsys):
    assert execute(["grad", str(HAZARDS / "two_phase.cu"), "--mode", "primal", "--grid-barrier", "6"]) == 0
    text = capsys.readouterr().out
    assert re.findall(r"(\w+)<<<", text) == ["smooth_energy_kernel", "smooth_energy_kernel_2"]
    assert "__syncthreads" not in text
