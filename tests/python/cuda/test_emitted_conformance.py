"""The emitted CUDA of each conformance case: under nvcc, on the emulator, and read back by our own front end."""

import re
from functools import cache
from pathlib import Path

import pytest
from emitted import NVCC, ORDERS, compile_with_nvcc, compiled, emulate
from emitted_cases import CASES, VARIANTS, Expectation, emit_variants
from kernels import needs_nvcc

import unweave as uw


@cache
def files():
    return {f"{name}_{variant}": text for name, case in CASES.items() for variant, text in emit_variants(case).items()}


@pytest.fixture(scope="module")
def emulated():
    return emulate(files())


@pytest.mark.parametrize("name", CASES)
def test_values_under_each_thread_order_and_no_findings(name, emulated):
    expectation = Expectation(CASES[name])
    for variant in VARIANTS:
        if not (file := emulated.get(f"{name}_{variant}")):
            continue
        trial = expectation.trial(variant)
        for order in ORDERS if variant != "overwrite" else ORDERS[-1:]:
            outcome = trial.check(file, order, trace=1)
            assert bool(outcome.synchronized) <= ("waits for the stream" in re.sub(r"\s*\n//\s*", " ", file.text))
            assert not outcome.synchronized or CASES[name].TIER == "host"
        if variant != "overwrite":
            assert file.findings(outcome) == []


def test_some_cases_have_checkpoints():
    assert {"long_uneven_loop_two_checkpoints", "recurrence_two_checkpoints"} <= set(files())


@needs_nvcc
def test_nvcc_has_no_warning():
    # In a host program, two checkpoints only change a number.
    repeats = {f"{name}_two_checkpoints" for name, case in CASES.items() if case.TIER == "host"}
    assert compile_with_nvcc(
        {name: text for name, text in files().items() if not name.endswith("_overwrite") and name not in repeats}
    )


def machine_code(workload, wrt):
    """What ptxas says of the reverse kernels, and the PTX of those for threads that keep to their own elements."""
    text = uw.emit_cuda(uw.load(Path(__file__).parents[3] / "bench" / f"{workload}.cu")[workload], wrt=wrt)
    log = compile_with_nvcc({workload: text})[workload]
    ptx = compiled((*NVCC[:2], "-arch=sm_90", "-ptx"), text, ".cu")[0].read_text()
    usual = [entry for entry in ptx.split(".entry ") if re.match(r"\w+backward_(kernelILb1E|interior_kernel)", entry)]
    return re.findall(r"properties for \w+backward\w+\n\s*(.*)", log), usual


@needs_nvcc
@pytest.mark.parametrize(
    ("workload", "wrt", "may_tape"),
    [
        ("gelu", ["x"], False),
        ("layer_norm", ["x", "gamma", "beta"], False),
        ("recurrence", ["gate", "x"], True),
        ("nbody", ["position", "mass"], True),
        ("diffusion", ["image"], False),
        ("ray_march", ["density"], True),
    ],
)
def test_reverse_kernels_stay_in_registers(workload, wrt, may_tape):
    reports, _ = machine_code(workload, wrt)
    assert {report.split(", ", 1)[1] for report in reports} == {"0 bytes spill stores, 0 bytes spill loads"}
    assert may_tape or all(report.startswith("0 bytes stack frame") for report in reports)


@needs_nvcc
@pytest.mark.parametrize(
    ("workload", "wrt", "expected"),
    [
        ("gelu", ["x"], set()),
        ("layer_norm", ["x"], set()),
        ("layer_norm", ["x", "gamma"], {"global"}),
        ("recurrence", ["gate", "x"], set()),
        ("diffusion", ["image"], set()),
    ],
)
def test_the_usual_kernel_has_no_needless_atomic(workload, wrt, expected):
    _, (ptx,) = machine_code(workload, wrt)
    assert set(re.findall(r"\b(?:atom|red)\.(\w+)", ptx)) == expected
