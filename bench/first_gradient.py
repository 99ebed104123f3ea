"""Times each workload from its source text to its first gradient, in fresh processes.

The arguments are small and made beforehand, so that the time is that of compiling. Importing unweave is timed apart.
"""

import argparse
import multiprocessing
import os
import runpy
import statistics
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
SCALE = 0.001
STEPS = ("import", "front end", "vjp", "pullback")


def time_steps(name: str) -> list[float]:
    workload = runpy.run_path(str(HERE / f"{name}.py"))
    args = workload["arguments"](np.random.default_rng(0), SCALE)
    cotangents = {workload["OUTPUT"]: np.ones_like(args[workload["OUTPUT"]])}

    marks = [time.perf_counter()]
    import unweave

    marks.append(time.perf_counter())
    entry, shape = unweave.load(HERE / f"{name}.cu")[workload["ENTRY"]], workload["launch"](SCALE)
    run = entry if shape is None else entry[shape]
    marks.append(time.perf_counter())
    pullback = unweave.vjp(run, args, wrt=workload["WRT"])
    marks.append(time.perf_counter())
    pullback(cotangents)
    marks.append(time.perf_counter())
    return [end - start for start, end in pairwise(marks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=sorted(path.stem for path in HERE.glob("*.cu")))
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown (default: 3)")
    parser.add_argument("--warm", action="store_true", help="use the disk cache, and fill it first")
    options = parser.parse_args()
    if not options.warm:
        os.environ["UNWEAVE_CACHE_DIR"] = ""

    print(f"{'workload, ms':14}" + "".join(f"{step:>11}" for step in STEPS) + f"{'source to gradient':>20}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in options.workloads:
            runs = [pool.apply(time_steps, [name]) for _ in range(options.warm + options.repeats)][options.warm :]
            steps = "".join(f"{1e3 * statistics.median(times):11.0f}" for times in zip(*runs, strict=True))
            print(f"{name:14}{steps}{1e3 * statistics.median(sum(run[1:]) for run in runs):20.0f}", flush=True)


if __name__ == "__main__":
    main()
