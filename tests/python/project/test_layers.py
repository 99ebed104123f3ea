"""The layers in examples/layers: their values, and that they pass check and gradcheck."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import unweave as uw

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples/layers/verify.py"))
ROWS, COLS = 3, 70
X, OTHER = np.random.default_rng(0).standard_normal((2, ROWS, COLS), np.float32)
GAMMA, BETA = OTHER[:2]
CENTRED = X - X.mean(1, keepdims=True)

# The arguments, with None for the output, and what that should hold.
REFERENCES = {
    "inverse_norms": ((X, None, COLS, 0.5), ((X * X).sum(1) + 0.5) ** -0.5),
    "row_dots": ((X, OTHER, None, COLS), (X * OTHER).sum(1)),
    "channel_multiply": ((X, GAMMA, None, ROWS, 7, 10), X * GAMMA[:7].repeat(10)),
    "layer_norm": ((X, GAMMA, BETA, None, COLS, 0.5), CENTRED / np.sqrt(X.var(1, keepdims=True) + 0.5) * GAMMA + BETA),
    "rms_norm": ((X, GAMMA, None, COLS, 0.5), X / np.sqrt((X * X).mean(1, keepdims=True) + 0.5) * GAMMA),
    "halting": ((X, GAMMA / 8, 0.5, None, COLS), 1 / (1 + np.exp(-(X @ GAMMA / 8 + 0.5)))),
}


def test_a_derivative_that_nearly_cancels_is_no_error():
    launch, shapes = EXAMPLE["LAYERS"]["layer_norm"]
    report = uw.gradcheck(EXAMPLE["load"]("layer_norm"), shapes, "x", launch=launch, sizes={"R": 150, "C": 2}, seed=40)
    assert report.ok, report


@pytest.mark.parametrize("name", EXAMPLE["LAYERS"])
def test_a_layer_is_right_on_one_row_and_on_many_blocks(name):
    kernel = EXAMPLE["load"](name, backend="interpreter")
    given, expected = REFERENCES[name]
    out = np.zeros_like(expected)
    arguments = [out if value is None else value for value in given]
    assert uw.check(kernel[ROWS, 64], arguments, wrt=next(iter(kernel.parameters))) == []
    kernel[ROWS, 64](*arguments)
    np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-5)

    launch, shapes = EXAMPLE["LAYERS"][name]
    report = uw.gradcheck(kernel, shapes, launch=launch, sizes={"R": (1, 3)})
    assert report.ok, report
    assert any(trial.ok and trial.sizes["R"] == 1 and trial.sizes["C"] > 128 for trial in report.trials)
    assert any(trial.ok and trial.sizes["R"] == 3 for trial in report.trials)
