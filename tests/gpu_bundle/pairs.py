"""Times unweave's gradient of each pair in bench/pairs against the hand-written one, after checking that they agree."""

import re
import runpy

import numpy as np
from emitted import counts_of, launchers
from gpu_bundle.machine import build, files_of
from gpu_bundle.stages import BUNDLE

TOLERANCE = 1e-4  # of the largest element
ROUNDS = 10
GENERATED = ("adding", "overwrite")


def with_launchers(source, functions):
    """Gives hand-written host functions the form of emitted launchers. The margin hides their kernels from tracing."""
    text = "namespace {\n" + re.sub(r"(?m)^(?=.)", "  ", source) + "}  // namespace\n"
    for function in functions:
        parameters = re.search(rf"^void {function}\((.*?)\) \{{", source, re.M | re.S)[1]
        names = ", ".join(parameter.split()[-1] for parameter in parameters.split(","))
        text += (
            f"cudaError_t run_{function}({parameters}) {{\n  {function}({names});\n  return cudaGetLastError();\n}}\n"
        )
    return text


def programs_of(settings, name):
    files = files_of("pairs", name)
    if settings.emulate:
        for side in (f"{name}_by_hand", f"{name}_forward"):
            files[side] = re.sub(
                r"(\w+(?:<[\w, ]+>)?)<<<(.*?)>>>", r"oracle::launcher(\1, \2)", files[side], flags=re.S
            )
    return {key.removeprefix(f"{name}_"): program for key, program in build(settings, files, size=1).items()}


class Problem:
    def __init__(self, settings, name, is_timed):
        self.pair, rng = runpy.run_path(str(BUNDLE / "bench/pairs" / f"{name}.py")), np.random.default_rng(0)
        scale = self.pair["GPU_SCALE"] if is_timed and not settings.emulate else 1
        self.args = self.pair["arguments"](rng, scale, **(self.pair["SMALL"] if settings.emulate else {}))
        self.seeds = {f"d_{key}": rng.standard_normal(self.args[key].shape, np.float32) for key in self.pair["OUTPUTS"]}

    def run(self, program, **environment):
        words = {word for words in launchers(program.text).values() for word in words}
        zeros = {f"d_{key}": np.zeros_like(value) for key, value in self.args.items() if f"d_{key}" in words}
        values = self.args | counts_of(self.args, program.text) | zeros | self.seeds
        outcome = program.run(None, {key: value for key, value in values.items() if key in words}, **environment)
        assert not any(outcome.returned), f"the launchers of {program.name} returned {outcome.returned}"
        return outcome


def check(settings, name):
    """At the pair's own size, where the order of a sum matters less than at the size that is timed."""
    problem, programs = Problem(settings, name, is_timed=False), programs_of(settings, name)
    wanted = problem.run(programs["by_hand"]).buffers
    for side in GENERATED:
        found = problem.run(programs[side]).buffers
        for key in (*problem.pair["OUTPUTS"], *(f"d_{key}" for key in problem.pair["WRT"])):
            error = np.abs(found[key] - wanted[key]).max() / np.abs(wanted[key]).max()
            assert error <= TOLERANCE, f"{side}: {key} is off by {error:.1e} of its largest element"


def measure(settings, name):
    problem, rounds = Problem(settings, name, is_timed=True), 1 if settings.emulate else ROUNDS
    programs = programs_of(settings, name)
    return {
        side: problem.run(programs[side], rounds=rounds).milliseconds for side in ("forward", "by_hand", *GENERATED)
    }
