"""The conformance cases as emitted files, and what those must compute. The GPU bundle uses this too."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from conformance import run
from emitted import counts_of

CASES = {case.source.stem: case for case in run.find_cases([Path(run.__file__).parent / "cases"])}
MODES = ("primal", "forward", "reverse")
VARIANTS = (*MODES, "two_checkpoints", "overwrite")


def emit_variants(case):
    """Only a variant that may be refused, or that changes nothing, is missing."""
    import unweave as uw

    kernel, texts = uw.load(case.source)[case.ENTRY], {}
    options = {mode: {"mode": mode} for mode in MODES} | {
        "two_checkpoints": {"checkpoints": 2, "memory_budget": 1},
        "overwrite": {"overwrite": True, "block": case.LAUNCH and case.LAUNCH[1]},
    }
    for variant in VARIANTS:
        try:
            text = uw.emit_cuda(kernel, wrt=None if variant == "primal" else case.WRT, **options[variant])
        except uw.CompileError as refusal:
            assert case.MAY_REFUSE and variant != "primal" and case.source.name in str(refusal), refusal
            continue
        if text != texts.get("reverse"):
            texts[variant] = text
    return texts


class Expectation:
    """A case's arguments and seeds, and what its reference makes of them."""

    def __init__(self, case):
        self.case, self.rng = case, np.random.default_rng(0)
        self.args = case.arguments(self.rng)
        reference, self.point = run.reference_function(case, self.args)
        self.want = reference(*self.point)
        self.outputs = [name for name in self.want if self.args[name].dtype.kind == "f"]
        self.smooth = lambda *point: tuple(
            value.reshape(self.args[name].shape) for name, value in reference(*point).items() if name in self.outputs
        )

    def trial(self, variant):
        return Trial(self, *getattr(self, variant)())

    def noise(self, names):
        like = {name: np.asarray(self.args[name], getattr(self.args[name], "dtype", self.scalar)) for name in names}
        return {name: np.asarray(self.rng.standard_normal(a.shape), a.dtype) for name, a in like.items()}

    @property
    def scalar(self):
        return self.args[self.outputs[0]].dtype

    def primal(self):
        return {}, {}

    def forward(self):
        tangents = self.noise(self.case.WRT)
        results = torch.func.jvp(self.smooth, self.point, widened(tangents))[1]
        zeros = {name: np.zeros_like(self.args[name]) for name in self.outputs}
        return zeros | tangents, tangents | dict(zip(self.outputs, results, strict=True))

    def reverse(self, overwrite=False):
        cotangents, before = self.noise(self.outputs), self.noise(self.case.WRT)
        gradients = torch.func.vjp(self.smooth, *self.point)[1](widened(cotangents))
        want = dict(cotangents)
        for name, gradient in zip(self.case.WRT, gradients, strict=True):
            # What is there beforehand is of the gradient's own size, so that it hides nothing.
            before[name] *= float(gradient.abs().mean())
            if overwrite:
                before[name] *= gradient.numpy().reshape(before[name].shape) != 0
            kept = 0 if overwrite or name in cotangents else before[name]
            want[name] = gradient.numpy().reshape(before[name].shape) + kept
        return before | cotangents, want

    def two_checkpoints(self):
        return self.reverse()

    def overwrite(self):
        return self.reverse(overwrite=True)


def widened(arrays):
    return tuple(torch.tensor(array, dtype=torch.float64) for array in arrays.values())


@dataclass
class Trial:
    expectation: Expectation
    seeds: dict
    derivatives: dict

    def check(self, file, order="up", **environment):
        """Runs the file, compares all that it computes, and returns the outcome."""
        case, args, what = self.expectation.case, self.expectation.args, f"{file.name}, {order}"
        values = counts_of(args, file.text) | args | {f"d_{key}": seed for key, seed in self.seeds.items()}
        outcome = file.run(case.LAUNCH, values, order, **environment)
        assert not any(outcome.returned), f"the launchers returned {outcome.returned}"
        buffers = {key: outcome.buffers[key] for key in args if key in outcome.buffers}
        run.check_buffers(what, case, args, buffers, self.expectation.want)
        for key, want in self.derivatives.items():
            floor = 0.0 if np.size(args[key]) > 1 else 10.0
            run.compare(f"{what}: d_{key}", outcome.buffers[f"d_{key}"], want, case.RTOL, floor)
        return outcome
