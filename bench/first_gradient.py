"""Times each workload from its source text to its first gradient, in fresh processes.

The arguments are small and made beforehand, so that the time is that of compiling. Importing unweave is timed apart.
"""

import argparse
import multiprocessing
import os
import runpy
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
CONFORMANCE = HERE.parent / "tests/conformance"
SCALE = 0.001
STEPS = ("import", "front end", "vjp", "pullback")


class Problem(NamedTuple):
    source: Path
    entry: str
    shape: Any
    args: dict[str, Any]
    wrt: list[str]
    outputs: list[str]


def workload_problem(name: str) -> Problem:
    fields = runpy.run_path(str(HERE / f"{name}.py"))
    args = fields["arguments"](np.random.default_rng(0), SCALE)
    return Problem(
        HERE / f"{name}.cu", fields["ENTRY"], fields["launch"](SCALE), args, fields["WRT"], [fields["OUTPUT"]]
    )


def conformance_problems() -> Iterator[Problem]:
    """Apart from those that may be refused, which have no gradient to time."""
    suite = runpy.run_path(str(CONFORMANCE / "run.py"))
    for case in suite["find_cases"]([CONFORMANCE / "cases"]):
        if not case.MAY_REFUSE:
            args = case.arguments(np.random.default_rng(0))
            reference, point = suite["reference_function"](case, args)
            outputs = [name for name in reference(*point) if args[name].dtype.kind == "f"]
            yield Problem(case.source, case.ENTRY, case.LAUNCH, args, case.WRT, outputs)


def time_steps(problem: Problem) -> list[float]:
    cotangents = {name: np.ones_like(problem.args[name]) for name in problem.outputs}
    marks = [time.perf_counter()]
    import unweave

    marks.append(time.perf_counter())
    entry = unweave.load(problem.source)[problem.entry]
    run = entry if problem.shape is None else entry[problem.shape]
    marks.append(time.perf_counter())
    pullback = unweave.vjp(run, problem.args, wrt=problem.wrt)
    marks.append(time.perf_counter())
    pullback(cotangents)
    marks.append(time.perf_counter())
    return [end - start for start, end in pairwise(marks)]


def row(problem: Problem, runs: list[list[float]]) -> str:
    steps = "".join(f"{1e3 * statistics.median(times):11.0f}" for times in zip(*runs, strict=True))
    return f"{problem.source.stem:26}{steps}{1e3 * statistics.median(sum(run[1:]) for run in runs):20.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", type=workload_problem)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown (default: 3)")
    parser.add_argument("--warm", action="store_true", help="use the disk cache, and fill it first")
    parser.add_argument("--conformance", type=int, metavar="N", help="also show the N slowest conformance cases")
    options = parser.parse_args()
    if not options.warm:
        os.environ["UNWEAVE_CACHE_DIR"] = ""

    print(f"{'milliseconds':26}" + "".join(f"{step:>11}" for step in STEPS) + f"{'source to gradient':>20}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:

        def measure(problem: Problem, repeats: int) -> list[list[float]]:
            return [pool.apply(time_steps, [problem]) for _ in range(options.warm + repeats)][options.warm :]

        for problem in options.workloads:
            print(row(problem, measure(problem, options.repeats)), flush=True)
        if options.conformance:
            problems = sorted(conformance_problems(), key=lambda problem: -sum(measure(problem, 1)[0][1:]))
            print(f"The slowest of {len(problems)} conformance cases:")
            for problem in problems[: options.conformance]:
                print(row(problem, measure(problem, options.repeats)), flush=True)


if __name__ == "__main__":
    main()
