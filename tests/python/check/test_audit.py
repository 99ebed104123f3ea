"""uw.gradcheck of hand-written backward passes, right and with planted faults."""

import numpy as np
import pytest
from kernels import floats, module, raises, zeros

import unweave as uw
from unweave._cli import execute

SOURCE = r"""
// y[r, c, p] = gamma[c] * tanh(x[r, c, p]), and the tanh is saved. One block for each row.
__global__ void forward(const float* x, const float* gamma, float* y, float* saved, int channels, int plane) {
  for (int j = threadIdx.x; j < channels * plane; j += blockDim.x) {
    int i = blockIdx.x * channels * plane + j;
    saved[i] = tanhf(x[i]);
    y[i] = gamma[j / plane] * saved[i];
  }
}

enum Fault { None, WrongIndex, LosesTerms, Overwrites, OverwritesOne, Races };
template <Fault fault>
__global__ void backward(const float* saved, const float* gamma, const float* d_y, float* d_x, float* d_gamma,
                         int channels, int plane) {
  for (int c = threadIdx.x; c < channels; c += blockDim.x) {
    float sum = 0;
    for (int p = 0; p < plane; ++p) {
      int i = (blockIdx.x * channels + c) * plane + p;
      float term = d_y[i] * gamma[fault == WrongIndex ? p / plane : c] * (1 - saved[i] * saved[i]);
      d_x[i] = fault == Overwrites || (fault == OverwritesOne && i == 1) ? term : d_x[i] + term;
      sum = (fault == LosesTerms ? 0 : sum) + d_y[i] * saved[i];
    }
    if (fault == Races) d_gamma[c] += sum;
    else atomicAdd(&d_gamma[c], sum);
  }
}

void host_backward(const float* saved, const float* gamma, const float* upstream, float* dx, float* gamma_grad,
                   int rows, int channels, int plane) {
  cudaMemset(gamma_grad, 0, channels * sizeof(float));
  backward<None><<<rows, 32>>>(saved, gamma, upstream, dx, gamma_grad, channels, plane);
}

__global__ void relu(const float* x, float a, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = a * fmaxf(x[i], 0.0f);
}
__global__ void cube(float* x) { x[threadIdx.x] *= x[threadIdx.x] * x[threadIdx.x]; }
"""
SHAPES = {"x": "RxCxP", "gamma": "C", "y": "RxCxP", "saved": "RxCxP", "channels": "C", "plane": "P"}
SMALL = {"R": 2, "C": 3, "P": 4}


def entries():
    return module(SOURCE, "interpreter")


def audit(fault, **options):
    options = {"backward_launch": ("R", 32), "sizes": SMALL} | options
    return uw.gradcheck(
        entries().forward, SHAPES, launch=("R", 32), backward=entries()[f"backward<{fault}>"], **options
    )


def rows_of(report):
    return {row.input: row for row in report.trials[0].comparisons if row.derivative == "backward"}


def verdicts(report):
    return {name: (row.verdict, row.writes) for name, row in rows_of(report).items()}


def test_a_right_kernel_passes():
    report = audit("None", sizes={"R": (1, 3), "P": 2}, accumulates=True)
    assert report.ok, report
    assert verdicts(report) == {"x": ("ok", "adds"), "gamma": ("ok", "adds")}


def test_a_wrong_index_into_a_parameter_fails_and_ones_would_hide_it():
    report = audit("WrongIndex")
    assert not report.ok
    assert verdicts(report) == {"x": ("failed", "adds"), "gamma": ("ok", "adds")}
    assert rows_of(report)["x"].errors == 16, "all but the first channel"
    assert "to repeat it: seed=0, sizes={'R': 2, 'C': 3, 'P': 4}, or --seed 0 --size R=2 " in str(report)
    arguments = (np.ones(24, np.float32), floats(1, 1, 1), zeros(24), zeros(24), 3, 4)
    assert uw.gradcheck(entries().forward[2, 32], arguments, backward=entries()["backward<WrongIndex>"][2, 32]).ok


def test_an_overwrite_in_the_place_of_an_addition_fails():
    assert verdicts(audit("LosesTerms"))["gamma"] == ("failed", "adds")
    assert verdicts(audit("Overwrites"))["x"] == ("ok", "overwrites")
    assert verdicts(audit("Overwrites", accumulates=True))["x"] == ("failed", "overwrites")
    assert verdicts(audit("None", accumulates=False))["x"] == ("failed", "adds")
    row = rows_of(audit("OverwritesOne"))["x"]
    assert (row.writes, row.errors) == ("mixed", 1)
    assert row.worst[0].element.startswith("d_x[0, 0, 1], which held ")


def test_a_race_in_the_backward_kernel_is_found():
    assert [finding.kind for finding in audit("Races").trials[0].findings] == ["grid-race"]


def test_a_host_function_with_its_own_names():
    names = {"upstream": "d_y", "rows": "R"}
    report = uw.gradcheck(
        entries().forward, SHAPES, launch=("R", 32), sizes=SMALL, backward=entries().host_backward, backward_args=names
    )
    assert verdicts(report) == {"x": ("ok", "adds"), "gamma": ("ok", "overwrites")}


@pytest.mark.parametrize("factor", [1, 1.01])
def test_one_percent_in_one_element_of_a_large_array(factor):
    x = np.random.default_rng(0).standard_normal(2**17, np.float32)
    x[99_999] = 0.5

    def backward(x, a, d_y):
        gradient = a * d_y * (x > 0)
        gradient[99_999] *= factor
        return gradient

    run = module(SOURCE).relu[x.size // 256, 256]
    report = uw.gradcheck(run, (x, 3.0, np.zeros_like(x)), "x", backward=backward, check=False)
    assert report.ok == (factor == 1), report
    assert [mismatch.element for mismatch in rows_of(report)["x"].worst] == ([] if factor == 1 else ["d_x[99999]"])


def relu(backward, wrt=None):
    return uw.gradcheck(entries().relu[1, 4], (floats(-1, 0, 1, 2), 3.0, zeros(4)), wrt, backward=backward)


def test_another_choice_at_a_kink_is_no_error():
    report = relu(lambda x, a, d_y: {"x": a * d_y * (x >= 0), "a": float(d_y @ np.maximum(x, 0))})
    assert report.ok, report
    assert (rows_of(report)["x"].kinks, rows_of(report)["x"].writes) == (1, "returns")


@pytest.mark.parametrize("garbage", [lambda: np.nan, np.random.default_rng(0).random])
def test_garbage_is_not_taken_for_rounding(garbage):
    assert not relu(lambda x, a, d_y: a * d_y * (x > 0) + [0, 0, garbage(), 0], "x").ok


def test_a_function_may_write_its_gradients_and_harms_no_argument():
    def backward(old_x, x, d_x):
        d_x *= 3 * old_x**2
        old_x[:] = x[:] = 0

    x = floats(1, 2, 3)
    assert uw.gradcheck(entries().cube[1, 3], (x,), backward=backward).ok
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda x, upstream: x, "there is nothing called 'upstream'"),
        (lambda x: x, "takes no cotangent"),
        (lambda d_y: None, "gives no gradient for 'x'"),
        (lambda d_y: d_y[:2], "should hold 4 floats, but holds 2"),
        (lambda d_y: (d_y, d_y), "returned 2 gradient(s), and wrt names 1"),
        (3, "must be an entry or a Python function"),
    ],
)
def test_a_backward_pass_that_does_not_fit_is_refused(backward, message):
    with raises(uw.ArgumentError, message):
        relu(backward, "x")


def test_an_exception_of_the_function_comes_through():
    with pytest.raises(ZeroDivisionError):
        relu(lambda d_y: 1 / 0, "x")


def test_the_command(tmp_path, capsys):
    (tmp_path / "k.cu").write_text(SOURCE)
    command = ["gradcheck", str(tmp_path / "k.cu"), "--entry", "forward", "--grid", "R", "--block", "32"]
    command += [f"{name}={text}" for name, text in SHAPES.items()]
    command += ["--backend", "interpreter", "--trials", "1", "--size", "R=2", "--backward", "backward<Overwrites>"]
    assert execute(command) == 0
    assert "ok (overwrites)" in capsys.readouterr().out
    assert execute([*command, "--backward-writes", "adds"]) == 1


def test_each_output_whose_cotangent_is_ignored_is_named():
    (trial,) = audit("None").trials
    assert trial.ok
    assert trial.ignored == ["saved"]
    assert "ignores the cotangent of 'saved'" in str(trial)

    run = uw.compile("__global__ void k(const float* x, float* a, float* b) { *a = 2 * *x, *b = 3 * *x; }").k[1, 1]

    def ignored(backward):
        return uw.gradcheck(run, (floats(1), zeros(1), zeros(1)), ["x"], backward=backward).trials[0].ignored

    assert ignored(lambda d_a, d_b: 2 * d_a + 3 * d_b) == []
    assert ignored(lambda d_a, d_b: 2 * d_a + 4 * d_b) == []
    assert ignored(lambda d_a, d_b: 3 * d_b) == ["a"]
