"""uw.check on CUDA source. The checker's rules are tested on IR, in tests/cpp/check."""

import json
from pathlib import Path

import numpy as np
import pytest
from conformance import run as conformance
from kernels import floats, module, raises, zeros

import unweave as uw
from unweave._cli import execute

FOLDER = Path(conformance.__file__).parent
CASES = [case for case in conformance.find_cases([FOLDER / "cases"]) if case.TIER in ("threads", "blocks")]


def by_name(case):
    return case.source.stem


@pytest.mark.parametrize("case", conformance.find_cases([FOLDER / "hazards"]), ids=by_name)
def test_hazard(case):
    conformance.check_hazard(case)


@pytest.mark.parametrize("case", CASES, ids=by_name)
def test_a_correct_kernel_and_its_derivatives_are_clean(case):
    arguments = case.arguments(np.random.default_rng(0))
    live = conformance.copied(arguments)
    assert uw.check(conformance.bind(case), live, wrt=None if case.MAY_REFUSE else case.WRT) == []
    conformance.check_buffers("check", case, arguments, live, {})


def found(body, threads=64, blocks=1, wrt=None):
    """The body starts on line 1."""
    source = (
        f"__global__ void k(float* x, float* y, int* flag) {{ int t = threadIdx.x; __shared__ float s[64]; {body} }}"
    )
    arguments = (np.linspace(1, 2, 256, dtype=np.float32), np.zeros(256, np.float32), np.zeros(1, np.int32))
    findings = uw.check(uw.compile(source).k[blocks, threads], arguments, wrt)
    return [(finding.kind, *finding.lines) for finding in findings]


@pytest.mark.parametrize(
    "body",
    [
        "if (t >= 40) return; s[t] = x[t]; __syncthreads(); y[t] = s[39 - t];",
        "if (t < 40) { s[t] = x[t]; __syncthreads(); y[t] = s[63 - t]; } else { s[t] = 0; return; }",
        "s[t] = x[t]; for (int i = 0; i < 4; ++i) { __syncthreads(); if (t % 5 == i) return; y[t] += s[i]; }",
        "for (int i = 0; i < 4; ++i) { if (t == i) { s[i] = x[i]; return; } __syncthreads(); y[t] += s[i]; }",
        "if (t < 2) s[t] = x[t]; __syncthreads(); float v = s[t]; if (t >= 2) v = 0; y[t] = v * v;",
        "if (t >= 20) return; float v = __shfl_down_sync(0xfffff, x[t], 4); y[t] = t < 16 ? v * x[t] : 0;",
        "float own[3] = {x[0], x[1], x[2]}; for (int i = 0; i < 3; ++i) if (i + 1 < 3) y[t] += own[i + 1];",
        "if (t == 0) s[0] = x[0]; y[t] = t == 0 ? s[0] : 1;",
        "for (int i = 0; i < 3; ++i) if (t == 0) s[0] = x[i]; else if (t == 99) y[t] += s[0];",
    ],
)
def test_look_alikes_are_clean(body):
    assert found(body, wrt=["x"]) == []


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("if (t < 40) {\n__syncthreads(); }\ny[t] = 1;", ("divergent-barrier", 2)),
        ("for (int i = 0; i < t % 3; ++i) {\n__syncthreads(); y[t] += 1; }", ("divergent-barrier", 2)),
        ("y[t] =\nreinterpret_cast<float4*>(x + 1)[0].x;", ("misaligned", 2)),
        ("float own[4] = {x[0], x[1]};\ny[t] = own[t];", ("out-of-bounds", 2)),
        ("float own[4]; for (int i = 0; i <= 4; ++i)\nown[i] = x[i];\ny[t] = own[1];", ("out-of-bounds", 2)),
        ("float own[2] = {x[0], x[1]};\ny[t] = own[2];", ("out-of-bounds", 2)),
        ("volatile float* v = s; v[t] = x[t];\ny[t] = v[t ^ 1];", ("shared-race", 1, 2)),
        ("s[0] = x[t]; y[t] = s[0];", ("shared-race", 1)),
        ("s[t + 1] = x[t]; y[t] = s[t + 1];", ("out-of-bounds", 1)),
        ("atomicAdd(y, x[t]);\nx[t] = *y;", ("global-race", 1, 2)),
    ],
)
def test_faults_are_found(body, finding):
    assert found(body) == [finding]


def test_a_lock_needs_its_fence():
    locked = (
        "if (t == 0) {{ while (atomicCAS(flag, 0, 1) != 0) {{}}\n*y += 1; {} atomicExch(flag, 0); }} __syncthreads();"
    )
    assert found(locked.format("__threadfence();"), blocks=3) == []
    assert found(locked.format(""), blocks=3) == [("grid-race", 2)]


def test_equal_values_with_different_derivatives_race_in_the_derivative():
    run = uw.compile("__global__ void k(const float* x, float* y) { *y = x[threadIdx.x]; }").k[1, 2]
    arguments = (np.ones(2, np.float32), np.zeros(1, np.float32))
    assert uw.check(run, arguments) == []
    (finding,) = uw.check(run, arguments, wrt=["x"])
    assert "'d_y[0]'" in str(finding)
    assert "note: this happens in the forward-mode derivative" in str(finding)


def test_it_changes_and_prints_nothing(capfd):
    module = uw.compile("""
        __device__ int calls;
        __device__ int* where = &calls;
        __global__ void k(float* x, float* same) { ++*where; *same *= *x; printf("%d", calls); }""")
    x = np.full(1, 3, np.float32)
    assert uw.check(module.k[1, 1], (x, x)) == []
    assert (x[0], module.symbol("calls"), capfd.readouterr().out) == (3, 0, "")


NOT_FINITE = """\
__global__ void k(const float* x, float* y) {
  float root = sqrtf(x[0]), masked = x[1] - INFINITY;
  float discarded = logf(x[1] - 1);
  y[0] = 2 * root + (x[1] > 1 ? discarded : expf(masked));
  y[1] = 3 * (1 / x[2]) + 1 / (1 + expf(1000 * x[1]));
}"""


@pytest.mark.parametrize(
    ("x", "lines", "phrases"),
    [
        ((4, 1, 1), None, []),
        ((-4, 1, 0), [2], ["computes sqrt(-4), which is a NaN", "4:8: note: the value matters here"]),
        ((4, 1, 0), [5], ["computes 1 / 0, which is infinite"]),
        ((0, 1, 1), [2], ["which is infinite", "this happens in the reverse-mode derivative"]),
    ],
)
def test_the_first_nan_or_infinity_that_matters_is_named(x, lines, phrases):
    run, arguments = module(NOT_FINITE).k[1, 1], (floats(*x), zeros(2))
    assert uw.check(run, arguments, wrt="x") == []
    findings = uw.check(run, arguments, wrt="x", non_finite=True)
    assert [(finding.kind, finding.lines) for finding in findings] == ([("not-finite", lines)] if lines else [])
    for phrase in phrases:
        assert phrase in str(findings[0])


def test_a_failure_is_raised_unless_a_finding_may_have_caused_it():
    assert found("y[t + 256] = 1;\nassert(t < 0);") == [("out-of-bounds", 1)]
    with raises(uw.LaunchError, "t < 0"):
        found("assert(t < 0);")


def test_the_command_reports_findings_in_its_status(capsys):
    command = ["check", str(FOLDER / "hazards/read_past_end.cu"), "--grid", "1", "--block", "8", "y=zeros:8", "n=8"]
    assert execute([*command, "x=randn:9", "--wrt", "x"]) == 0
    assert capsys.readouterr().out == "nothing was found\n"
    assert execute([*command, "x=randn:8", "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)
    assert (finding["kind"], finding["lines"]) == ("out-of-bounds", [5])
    assert "reads 'x[8]', but 'x' has 8 elements" in finding["diagnostic"]
