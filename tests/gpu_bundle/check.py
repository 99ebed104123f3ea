"""Runs every case against its reference, through the wheel's JIT and as emitted source, then the derivatives under
compute-sanitizer, and then times the workloads beside PyTorch. The exit status is 0 only if all of that was done and
nothing failed."""

import argparse
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import emitted
import jit
import timing
import torch
from emitted_cases import CASES, Expectation

BUNDLE = Path(__file__).resolve().parents[1]
STAGES = ("jit", "cases", "memcheck", "racecheck", "workloads")
# The sanitizers leave the workloads this long.
WORKLOADS_S = 200


def report(stage, jobs, deadline):
    """Runs the jobs, which are by name, on every core. Returns how many failed."""

    def problem_of(job):
        try:
            assert time.monotonic() < deadline, "there was no time left for it"
            job()
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems = {name: text for name, text in zip(jobs, pool.map(problem_of, jobs.values()), strict=True) if text}
    for name, problem in problems.items():
        print(f"FAIL {stage} {name}: {problem}")
    print(f"{stage}: {len(jobs) - len(problems)} passed, {len(problems)} failed", flush=True)
    return len(problems)


def find_sanitizer():
    beside_nvcc = Path(shutil.which("nvcc") or "nvcc").resolve().parent
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=beside_nvcc)


def check_cases(stages, build, deadline):
    paths = {path.stem.replace(".", "_"): path for path in sorted((BUNDLE / "cases").glob("*.cu"))}
    programs = build({name: path.read_text() for name, path in paths.items()})
    variants = {name: path.stem.split(".") for name, path in paths.items()}
    # In this thread, because PyTorch's forward mode cannot be used from several.
    trials = {name: Expectation(CASES[case]).trial(variant) for name, (case, variant) in variants.items()}

    def job(name, prefix):
        return lambda: trials[name].check(replace(programs[name], prefix=prefix))

    failures = report("cases", {name: job(name, ()) for name in paths}, deadline) if "cases" in stages else 0
    for tool in filter(stages.__contains__, ("memcheck", "racecheck")):
        if sanitizer := find_sanitizer():
            prefix = (sanitizer, "--tool", tool, "--error-exitcode", "1")
            jobs = {name: job(name, prefix) for name in paths if variants[name][1] in ("forward", "reverse")}
            failures += report(tool, jobs, deadline)
        else:
            print(f"FAIL {tool}: compute-sanitizer is neither on the PATH nor beside nvcc")
            failures += 1
    return failures


def main():
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--scale", type=float, default=16, help="of the workloads (default 16)")
    parser.add_argument("--seconds", type=float, default=460, help="to finish in (default 460)")
    parser.add_argument("--peers", nargs="+", choices=timing.PEERS, default=timing.PEERS)
    parser.add_argument("--emulate", action="store_true", help="use the emulator, to try the bundle without a GPU")
    options = parser.parse_args()
    start = time.monotonic()
    if not options.emulate and not (shutil.which("nvcc") and torch.cuda.is_available()):
        parser.error("this needs nvcc on the PATH, and a PyTorch that can see a GPU")
    print("on the emulator" if options.emulate else f"on {torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    build = emitted.emulate if options.emulate else emitted.build_for_gpu

    failures, deadline = 0, start + options.seconds
    device = "cpu" if options.emulate else "cuda"
    if "jit" in options.stages:
        failures += report("jit", jit.trials(BUNDLE / "cases", device), deadline)
    if set(options.stages) - {"jit", "workloads"}:
        failures += check_cases(options.stages, build, deadline - WORKLOADS_S * ("workloads" in options.stages))
    if "workloads" in options.stages:
        programs = build({path.stem: path.read_text() for path in sorted((BUNDLE / "workloads").glob("*.cu"))})
        failures += timing.compare_workloads(programs, options.peers, options.scale, device, deadline)
    print(f"{failures} failures in {time.monotonic() - start:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
