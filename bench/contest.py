"""Times unweave beside PyTorch, JAX, torch.compile, Warp and Dr.Jit on the CPU.

The method and the workloads are those of compare.py, and the last three contenders are written in peers/. Every result
and gradient is checked against float64 at the size that is timed. A peer that is wrong, that fails or that takes too
long to compile is not timed, and a note says why. One that has no version of a workload is shown as absent.
"""

import argparse
import contextlib
import functools
import importlib
import json
import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import compare
import report

PEER_MODULES = {"torch.compile": "with_torch_compile", "warp": "with_warp", "drjit": "with_drjit"}
PEERS = (*compare.PEERS, *PEER_MODULES)
COMPILE_LIMIT_S = 180
BUDGET_S = 8


class Absent(Exception):
    """A peer has no version of the workload."""


def peer_calls(module, workload, *problem):
    """Calls each once, so that what is checked is a repeated call, like those that are timed."""
    peer = importlib.import_module(f"peers.{module}")
    if hasattr(peer, "VERSIONS") and workload.ENTRY not in peer.VERSIONS:
        raise Absent
    calls = peer.calls(workload, *problem)
    for call in calls:
        call()
    return calls


def extend_compare():
    compare.CALLS |= {name: functools.partial(peer_calls, module) for name, module in PEER_MODULES.items()}
    compare.REPLY_LIMIT_S = COMPILE_LIMIT_S
    compare.__file__ = __file__  # what it starts a contender's process with


def judge(name, prepared, reference):
    """The error of a contender's results, which are a future; or else why it is not timed."""
    try:
        results = prepared.result()
    except compare.Failure as failure:
        if str(failure).startswith(f"{name}: {Absent.__name__}:"):  # only its text leaves the contender's process
            return {"verdict": "absent"}
        return {"verdict": "failed", "reason": str(failure).splitlines()[0]}
    try:
        return {"error": compare.check(name, results, reference, compare.TOLERANCE)}
    except compare.Failure as failure:
        return {"verdict": "wrong", "reason": str(failure)}


def prepare_and_check(contenders, path, scale):
    """They compile side by side, and torch.compile starts first because it takes longest."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        others = sorted(set(contenders) - {"torch"}, key=lambda name: name != "torch.compile")
        prepared = {name: pool.submit(contenders[name], "prepare", name, path, scale) for name in others}
        reference = pool.submit(contenders["torch"], "prepare", "reference", path, scale).result()
        prepared["torch"] = pool.submit(contenders["torch"], "prepare", "torch", path, scale)
        return {name: judge(name, prepared[name], reference) for name in contenders}


def take_turns(contenders):
    """The median milliseconds of each contender, for each mode."""
    samples = {mode: {name: [] for name in contenders} for mode in compare.MODES}
    deadline = time.monotonic() + BUDGET_S
    for finished in range(compare.MOST_ROUNDS):
        if finished >= compare.LEAST_ROUNDS and time.monotonic() > deadline:
            break
        for mode in compare.MODES:
            for name, ask in contenders.items():
                samples[mode][name].append(statistics.median(ask("turn", mode)))
    return {mode: {name: 1e3 * statistics.median(times) for name, times in samples[mode].items()} for mode in samples}


def measure(path, scale, peers):
    """The result holds the "checks" by contender and, under each mode, the milliseconds of those that passed."""
    with contextlib.ExitStack() as stack:
        names = dict.fromkeys(["torch", *peers, "unweave"])
        contenders = {name: stack.enter_context(compare.contender_process(name)) for name in names}
        checks = prepare_and_check(contenders, path, scale)
        times = take_turns({name: ask for name, ask in contenders.items() if "error" in checks[name]})
    return {"name": path.stem, "scale": scale, "checks": checks, **times}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", type=compare.find_workload, default=sorted(compare.HERE.glob("*.cu")))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of work (default 1)")
    parser.add_argument("--peer", action="append", choices=PEERS, help="beside torch, only this one; may be repeated")
    parser.add_argument("--json", action="store_true", help="print a JSON list in place of the Markdown tables")
    parser.add_argument("--save", type=Path, metavar="FILE", help="also write that list, for report.py")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.scale > 0:
        parser.error("the scale must be positive")
    return options


def main():
    options = parse_options()
    extend_compare()
    if options.worker is not None:
        return compare.Worker().serve(options.worker)

    results = []
    for path in options.workloads:
        print(f"Timing {path.stem}", file=sys.stderr)
        results.append(measure(path.resolve(), options.scale, options.peer or PEERS))
    text = json.dumps(results, indent=2)
    print(text if options.json else report.tables(results))
    if options.save:
        options.save.write_text(text)
    if options.chart:
        options.chart.write_text(report.chart(results))
    return 0 if all("error" in result["checks"]["unweave"] for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
