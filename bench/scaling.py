"""Shows how unweave's forward and backward pass scales with threads and with the amount of work, and its memory.

Each workload has a fresh process, in which the three timed settings take turns. The memory is the growth of the peak
resident size over two passes at ten times the work, once they are compiled. It includes the gradients, and is an upper
bound on what unweave allocates. It is set against twice the arguments, plus 16 MB, plus the budget of a host loop.
"""

import argparse
import ctypes
import functools
import multiprocessing
import re
import statistics
import timeit
from pathlib import Path

import numpy as np

import compare
import unweave as uw

MORE_WORK = 10
ROUNDS = 5
MB = 10**6
ALLOWANCE = 16 * MB
CHECKPOINT_BUDGET = 64 * MB
COLUMNS = ("1 thread, ms", "2 threads", "speed-up", "10x, ms", "per unit", "peak, MB", "limit, MB")


class Problem:
    def __init__(self, workload, scale):
        self.workload, self.scale, rng = workload, scale, np.random.default_rng(0)
        self.args = workload.arguments(rng, scale)
        self.cotangent = rng.standard_normal(self.args[workload.OUTPUT].shape, np.float32)
        self.args[workload.OUTPUT].fill(0)  # so that its pages are resident

    def pass_of(self, entry, memory_budget=None):
        shape = self.workload.launch(self.scale)
        run = entry if shape is None else entry[shape]
        vjp = functools.partial(uw.vjp, run, self.args, self.workload.WRT, copy=False, memory_budget=memory_budget)
        return lambda: vjp()({self.workload.OUTPUT: self.cotangent})

    def bytes(self):
        return sum(value.nbytes for value in self.args.values() if isinstance(value, np.ndarray))


def status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_growth(work):
    ctypes.CDLL(None).malloc_trim(0)  # what is free but resident would hide an allocation
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_bytes("VmRSS")
    work()
    work()
    return status_bytes("VmHWM") - before


def milliseconds(work, threads):
    uw.set_num_threads(threads)
    calls = max(1, round(compare.TURN_S / timeit.timeit(work, number=1)))
    return 1e3 * statistics.median(timeit.repeat(work, number=1, repeat=calls))


def measure(path, scale):
    workload = compare.load_workload(path)
    entry = uw.load(workload.source)[workload.ENTRY]
    tiny, small, large = (Problem(workload, amount) for amount in (0.001, scale, MORE_WORK * scale))
    budget = 0 if entry.is_kernel else CHECKPOINT_BUDGET

    uw.set_num_threads(2)
    tiny.pass_of(entry)()
    peak = peak_growth(large.pass_of(entry, budget or None))

    settings = (small.pass_of(entry), 1), (small.pass_of(entry), 2), (large.pass_of(entry), 2)
    rounds = [[milliseconds(*setting) for setting in settings] for _ in range(ROUNDS)]
    one, two, more = map(statistics.median, zip(*rounds, strict=True))
    return one, two, one / two, more, more / two / MORE_WORK, peak / MB, (2 * large.bytes() + ALLOWANCE + budget) / MB


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", type=compare.find_workload, default=sorted(compare.HERE.glob("*.cu")))
    parser.add_argument("--scale", type=float, default=1.0, help="the smaller amount of work (default 1)")
    options = parser.parse_args()

    print(f"{'workload':14}" + "".join(f"{column:>13}" for column in COLUMNS))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for path in options.workloads:
            figures = pool.apply(measure, [path, options.scale])
            print(f"{path.stem:14}" + "".join(f"{figure:13.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
