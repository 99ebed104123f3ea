"""uw.gradcheck of unweave's own derivatives: precisions, kinks, and drawn shapes."""

import json
from pathlib import Path

import numpy as np
import pytest
from conformance import run as conformance
from kernels import floats, module, raises, zeros

import unweave as uw
from unweave._cli import execute

FOLDER = Path(conformance.__file__).parent / "cases"
# Those that ask most of the widening of memory, or of the differences.
CASES = [
    "aliased_references",
    "compare_and_swap_floats",
    "float_bit_casts",
    "discarded_singularities",
    "double_precision",
    "dynamic_shared_carved",
    "float4_loads",
    "gelu",
    "host_memcpy_memset",
    "host_until_converged",
    "in_place_update",
    "layer_norm",
    "local_array",
    "pow_zero_base",
    "recurrence",
    "tied_softmax",
    "virtual_divergent",
]

SOURCE = r"""
#include <cuda_fp16.h>
#define EACH(i) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
__global__ void relu(const float* x, float* y, int n) { EACH(i) y[i] = fmaxf(x[i], 0.0f); }
__global__ void sum_of_sizes(const float* x, float* y, int n) { EACH(i) atomicAdd(y, fabsf(x[i])); }
__global__ void stairs(const float* x, float* y, int n) { EACH(i) y[i] = floorf(x[i]); }
__global__ void saw(const float* x, float* y, int n) { EACH(i) y[i] = x[i] - floorf(x[i]); }
__global__ void faint(const float* x, float* y, int n) { EACH(i) y[i] = 1000.0f + 2e-3f * sinf(x[i]); }
__global__ void split(const float* x, float* y, int n) { EACH(i) y[i] = x[i] == 0 ? 0 : x[i]; }
__global__ void racy(const float* x, float* y, int n) { EACH(i) *y += x[i]; }
__global__ void overflows(const float* x, float* y, int n) { EACH(i) y[i] = logf(x[i] * 1e-20f * 1e-20f); }
__global__ void halved(const __half* x, __half* y, int n) { EACH(i) y[i] = __float2half(sinf(x[i] * x[i])); }
__global__ void unpack(const float* x, const unsigned char* w, float* y, int n) {
  EACH(i) y[i] = x[i] * x[i] * (reinterpret_cast<const unsigned*>(w)[i] >> 8 & 0xff);
}

struct Body { int id; float mass; double charge; };
struct Field { float strength; int power; };
__constant__ float offsets[2];
__global__ void mixed(const Body* bodies, Field field, float* y, int n) {
  extern __shared__ char bytes[];
  int* ids = reinterpret_cast<int*>(bytes);
  float* masses = reinterpret_cast<float*>((reinterpret_cast<size_t>(ids + n) + 3) & ~size_t(3));
  int t = threadIdx.x;
  ids[t] = bodies[t].id, masses[t] = bodies[t].mass;
  __syncthreads();
  y[t] = powf(masses[ids[t]] + offsets[t % 2], field.power) * field.strength * bodies[t].charge;
}

__global__ void gather(const float* table, const int* which, float* y, int n) { EACH(i) y[i] = logf(table[which[i]]); }
"""


def kernel(name):
    return module(SOURCE, "interpreter")[name]


def elementwise(name, *x, **options):
    return uw.gradcheck(kernel(name)[1, 32], (floats(*x), zeros(len(x)), len(x)), "x", **options)


def first_row(report):
    row = report.trials[0].comparisons[0]
    return row.verdict, row.agreed, row.kinks, row.errors


@pytest.mark.parametrize("name", CASES)
def test_a_conformance_case_passes_in_double_precision(name):
    case = conformance.load_case(FOLDER / name)
    arguments = case.arguments(np.random.default_rng(0))
    live = conformance.copied(arguments)
    report = uw.gradcheck(conformance.bind(case, backend="interpreter"), live, case.WRT, check=False)
    assert report.ok, report
    assert report.trials[0].precision == "float64", report
    conformance.check_buffers("gradcheck", case, arguments, live, {})


def test_kinks_and_jumps_are_no_errors():
    report = elementwise("relu", -1, 0, 0, 1e-6, 2)
    assert report.ok
    assert first_row(report) == ("ok", 2, 2, 0)
    assert first_row(elementwise("saw", 0.5, 1, 2)) == ("ok", 1, 2, 0)


def test_a_kink_in_a_sum_does_not_hide_the_other_terms():
    assert first_row(elementwise("sum_of_sizes", 0, 0, 3)) == ("ok", 1, 1, 0)


def test_nothing_but_kinks_or_zeros_is_no_pass():
    for report, reason in [(elementwise("relu", 0, 0), "only kinks"), (elementwise("stairs", 0.5), "other than zero")]:
        assert not report.ok
        assert reason in str(report)


def test_a_wrong_derivative_of_a_smooth_function_fails():
    report = elementwise("split", 1, 0, -1)  # at 0 the value is a constant, which has no slope
    assert not report.ok
    forward, reverse = report.trials[0].comparisons[:2]
    assert forward.worst[0].element == "the tangent of y[1]"
    assert [(m.element, m.got, abs(m.expected) >= 0.5) for m in reverse.worst] == [("d_x[1]", 0, True)]
    assert str(report).endswith("failed\nto repeat it: seed=0, or --seed 0")


def test_the_float32_derivative_is_checked_too():
    verdicts = {
        (row.derivative, row.precision): row.verdict for row in elementwise("overflows", 2, 3).trials[0].comparisons
    }
    assert (verdicts["reverse", "float64"], verdicts["reverse", "float32"]) == ("ok", "failed")


def test_a_slope_that_float32_cannot_resolve_is_confirmed():
    assert first_row(elementwise("faint", 0.1, 0.2, 0.3)) == ("ok", 3, 0, 0)


def test_the_rounding_of_halves_is_taken_out():
    x = np.linspace(0.3, 1, 9, dtype=np.float16)
    report = uw.gradcheck(kernel("halved")[1, 32], (x, np.zeros_like(x), 9))
    assert report.ok, report
    assert {row.precision for row in report.trials[0].comparisons} == {"float64", "float16"}


def test_structs_globals_and_carved_shared_memory_are_widened(backend):
    loaded = module(SOURCE, backend)
    loaded.symbol("offsets")[:] = 0.25, 0.5
    bodies = np.array([(2, 1.5, -1), (0, 2.5, 2), (1, 0.5, 3)], np.dtype("i4,f4,f8", align=True))
    bodies.dtype.names = "id", "mass", "charge"
    report = uw.gradcheck(loaded.mixed[1, 3, 24], (bodies, (1.5, 3), zeros(3), 3))
    assert (report.ok, report.trials[0].precision) == (True, "float64"), report
    assert {row.input for row in report.trials[0].comparisons} == {"bodies", "field.strength"}


def test_a_program_that_cannot_be_widened_says_so():
    report = uw.gradcheck(kernel("unpack")[1, 2], (floats(1, 2), np.arange(8, dtype=np.uint8), zeros(2), 2))
    assert (report.ok, report.trials[0].precision) == (True, "float32"), report
    assert "the differences are only in float32, because its results change in double precision" in str(report)


def test_a_race_stops_it():
    report = elementwise("racy", 1, 2)
    assert not report.ok
    assert [finding.kind for finding in report.trials[0].findings] == ["global-race"]


def gather(**options):
    arguments = {"table": "0.5..2:M", "which": "0..M-1:N", "y": "N", "n": "N"}
    return uw.gradcheck(kernel("gather"), arguments, launch=("(N + 31) / 32", 32), **options)


def test_the_draws_cover_one_element_ragged_sizes_and_several_blocks():
    report = gather()
    assert report.ok, report
    for name in "MN":
        drawn = [trial.sizes[name] for trial in report.trials]
        assert min(drawn) == 1
        assert max(drawn) > 64
        assert all(size % 32 for size in drawn)


def test_constraints_hold_and_a_trial_can_be_repeated():
    report = gather(sizes={"M": 7, "N": range(4, 50, 4)}, trials=5, seed=3)
    assert len(report.trials) == 5
    assert all(trial.sizes["M"] == 7 and trial.sizes["N"] in range(4, 50, 4) for trial in report.trials)
    last = report.trials[-1]
    assert str(gather(sizes=last.sizes, seed=last.seed)) == str(last)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"K": 3}}, "nothing has the size 'K'"),
        ({"sizes": {"N": (5, 2)}}, "no size N fits (5, 2)"),
        ({"trials": 0}, "trials must be"),
        ({"tolerance": 2.0}, "tolerance must lie between 0 and 1"),
        ({"wrt": "which"}, "holds no floats"),
        ({"accumulates": True}, "need a backward pass"),
    ],
)
def test_bad_options_are_refused(options, message):
    with raises(uw.ArgumentError, message):
        gather(**options)


def test_a_formula_is_only_arithmetic():
    with raises(uw.ArgumentError, "is not a whole number, or sizes joined by"):
        uw.gradcheck(kernel("relu"), ("N", "N", "N"), launch=("print(N)", 32))


def test_the_command(tmp_path, capsys):
    (tmp_path / "k.cu").write_text(SOURCE)
    command = ["gradcheck", str(tmp_path / "k.cu"), "--backend", "interpreter", "--grid", "(N+31)/32", "--block", "32"]
    assert execute([*command, "--entry", "relu", "x=N", "y=zeros:N", "n=N", "--size", "N=1..40"]) == 0
    assert capsys.readouterr().out.endswith("passed\n")
    assert execute([*command, "--entry", "split", "x=zeros:N", "y=N", "n=N", "--size", "N=2", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["ok"], report["trials"][0]["sizes"]) == (False, {"N": 2})
    assert report["trials"][0]["comparisons"][0]["errors"] == 2
