"""Derivatives against central differences, and hand-written backward passes against derivatives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unweave import _core
from unweave._audit import Backward, make_audit
from unweave._derivatives import Arguments, Names, name_list, native_entry, split_arguments
from unweave._draws import Launch, Recipe, plan_sizes, shaped
from unweave._errors import ArgumentError, Error
from unweave._module import Entry
from unweave._sizes import Sizes


class Trial:
    """The comparisons at one set of arguments."""

    def __init__(self, sizes: Sizes, seed: int, native: _core.GradcheckReport) -> None:
        self.sizes, self.seed, self.ok = dict(sizes), seed, native.ok()
        self.precision, self.note = native.precision, native.note
        self.findings, self.comparisons = native.findings, native.comparisons
        self.ignored = native.ignored
        self._native = native

    def __repr__(self) -> str:
        return self._native.table() + ("" if self.ok else f"\n{_how_to_repeat(self.sizes, self.seed)}")


@dataclass(frozen=True, repr=False)
class GradcheckReport:
    """It prints as a table."""

    trials: list[Trial]

    @property
    def ok(self) -> bool:
        """Whether no trial failed, and one at least was conclusive."""
        return any(trial.ok for trial in self.trials) and not any(trial._native.failed() for trial in self.trials)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if len(self.trials) == 1:
            return repr(self.trials[0])
        outcomes = ["failed" if t._native.failed() else "passed" if t.ok else "inconclusive" for t in self.trials]
        shown = outcomes.index("failed" if "failed" in outcomes else "passed" if self.ok else "inconclusive")
        lines = [
            f"trial {number + 1}  {outcome:12}  {trial.precision:8}  {_spelled(trial.sizes)}".rstrip()
            for number, (trial, outcome) in enumerate(zip(self.trials, outcomes, strict=True))
        ]
        return "\n".join([*lines, "", f"trial {shown + 1}:", repr(self.trials[shown])])


def _spelled(sizes: Sizes, prefix: str = "") -> str:
    return " ".join(f"{prefix}{name}={size}" for name, size in sizes.items())


def _how_to_repeat(sizes: Sizes, seed: int) -> str:
    if not sizes:
        return f"to repeat it: seed={seed}, or --seed {seed}"
    return f"to repeat it: seed={seed}, sizes={dict(sizes)}, or --seed {seed} {_spelled(sizes, '--size ')}"


def gradcheck(
    run: Entry,
    args: Arguments,
    wrt: Names = None,
    *,
    launch: Launch = None,
    sizes: Mapping[str, Any] | None = None,
    trials: int | None = None,
    seed: int = 0,
    backward: Backward | None = None,
    backward_launch: Launch = None,
    backward_args: Mapping[str, Any] | None = None,
    accumulates: bool | None = None,
    tolerance: float | None = None,
    check: bool = True,
) -> GradcheckReport:
    """Compares forward and reverse mode with central differences, in double precision. No buffer is changed.

    A text in `args`, such as "ROWSxCOLS" or "0.5..2:COLS", is drawn anew for each of several trials. `launch` is
    (grid, block) or (grid, block, shared_bytes), with texts such as "(N + 255) / 256". `sizes` holds a size to a
    number, a pair of bounds, a range or a list.

    `backward` is a kernel, a host function or a Python function to compare with reverse mode. Its parameters are bound
    by name: `x` is the entry's argument, and `d_x` its cotangent or gradient. `backward_args` gives the others a value
    or such a name. `accumulates` demands that it add to the gradients, or that it overwrite them.

    `tolerance` is the relative error allowed to what runs in the entry's own precision. `check=False` skips the search
    for races and other faults that comes first.
    """
    native_entry(run)
    _check_options(trials, seed, tolerance, sizes=sizes, backward_args=backward_args)
    if backward is None and any(option is not None for option in (backward_launch, backward_args, accumulates)):
        raise ArgumentError("backward_launch, backward_args and accumulates need a backward pass to apply to")
    recipe, names = Recipe(run, _by_name(run, args)), name_list(wrt)

    def run_trial(drawn: Sizes, seed: int) -> Trial:
        rng = np.random.default_rng(seed)
        values, audit = recipe.draw(drawn, rng), None
        if backward is not None:
            must_add = None if accumulates is None else bool(accumulates)
            audit = make_audit(backward, backward_launch, backward_args or {}, must_add, run, names, drawn, rng)
        entry = shaped(run, launch, drawn)._native
        return Trial(drawn, seed, _core.gradcheck(entry, (), values, names, audit, seed, tolerance, bool(check)))

    done = []
    for number, drawn in enumerate(plan_sizes(recipe, launch, sizes or {}, trials, np.random.default_rng(seed))):
        try:
            done.append(run_trial(drawn, seed + number))
        except Error as error:
            if drawn:
                error.args = (f"{error}\nnote: in a trial with drawn sizes; {_how_to_repeat(drawn, seed + number)}",)
            raise
    return GradcheckReport(done)


def _check_options(trials: Any, seed: Any, tolerance: Any, **dicts: Any) -> None:
    if not (trials is None or (isinstance(trials, int) and trials > 0)):
        raise ArgumentError(f"trials must be a whole number from 1 up, but is {trials!r}")
    if not (isinstance(seed, int) and 0 <= seed < 2**63):
        raise ArgumentError(f"seed must be a whole number from 0 to 2**63 - 1, but is {seed!r}")
    if not isinstance(tolerance, float | int | None):
        raise ArgumentError(f"tolerance must be a number, but is {tolerance!r}")
    for name, value in dicts.items():
        if not (value is None or (isinstance(value, Mapping) and all(isinstance(key, str) for key in value))):
            raise ArgumentError(f"{name} must be a dict by name, but is {value!r}")


def _by_name(run: Entry, args: Arguments) -> dict[str, Any]:
    positional, named = split_arguments(args)
    if len(positional) > len(run.parameters):
        raise ArgumentError(f"'{run.name}' takes {len(run.parameters)} values, but was given {len(positional)}")
    return dict(zip(run.parameters, positional, strict=False)) | named
