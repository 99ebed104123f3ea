"""Checks unweave's JIT and its emitted source on a GPU, and times them. See docs/internals/gpu-bundle.md.

The exit status is 1 if anything failed, else 3 if anything ran out of time, and else 0.
"""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
import time
import zipfile
from dataclasses import replace
from pathlib import Path

from gpu_bundle.report import Report
from gpu_bundle.stages import BUNDLE, PEERS, STAGES
from gpu_bundle.workers import FAILED, OUT_OF_TIME, PASSED, run_groups

SMOKE_S = 50
MOST_WORKERS = 16
# A stage may overrun its part of the time that is left by this factor, since most end early.
OVERRUN = 1.5
# Of a stage that has timings, the part that comes before them.
CHECKING = 0.55
CACHES = (
    "XDG_CACHE_HOME",
    "UNWEAVE_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TMPDIR",
)


def positive(kind):
    def number(text):
        if not (value := kind(text)) > 0:
            raise ValueError
        return value

    return number


def parse_options():
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    add, cores = parser.add_argument, min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    add("--stages", nargs="+", choices=STAGES, default=list(STAGES), help="in this order (default: all)")
    add("--only", nargs="+", metavar="NAME", help="only these cases, pairs, workloads and features")
    add("--sample", type=positive(int), metavar="N", help="only N cases, pairs and workloads, evenly spread")
    add("--out", type=Path, help="the folder for report.txt and results.jsonl, which are added to (default: a new one)")
    add("--scratch", type=Path, help="a folder that keeps what is built, for later runs (default: a temporary one)")
    add("--seconds", type=positive(float), help="to finish in (default 550; 7200 with --emulate)")
    add("--limit", type=positive(float), help="the seconds after which a job has hung (default 45; 300 with --emulate)")
    add("--workers", type=positive(int), default=cores, help=f"jobs at once (default {cores})")
    add("--scale", type=positive(float), help="of the workloads (default 16; 0.001 with --emulate)")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="what the workloads are timed beside")
    add(
        "--sanitizer",
        type=os.path.abspath,
        metavar="FILE",
        help="compute-sanitizer, if it is not on the PATH or beside nvcc",
    )
    add("--emulate", action="store_true", help="try the bundle without a GPU; its times mean nothing")
    options = parser.parse_args()
    for name, defaults in {"seconds": (550, 7200), "limit": (45, 300), "scale": (16, 0.001)}.items():
        setattr(options, name, getattr(options, name) or defaults[options.emulate])
    stages = {name: STAGES[name](options) for name in options.stages}
    known = {
        part for stage in stages.values() for group in stage.groups for job in group for part in job.name.split(".")
    }
    if unknown := set(options.only or ()) - known:
        parser.error(f"these stages have nothing called {', '.join(sorted(unknown))}")
    return options, stages


def prepare_environment(scratch, emulate):
    """Workers inherit it. All that they write goes to `scratch`."""
    for variable in CACHES:
        (scratch / variable.lower()).mkdir(parents=True, exist_ok=True)
        os.environ[variable] = str(scratch / variable.lower())
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if emulate:
        os.environ.update(JAX_PLATFORMS="cpu", CUDA_VISIBLE_DEVICES="")
    # Without a wheel for this Python, the unweave that it has installed is tried.
    for wheel in BUNDLE.glob(f"unweave-*-cp{sys.version_info.major}{sys.version_info.minor}-*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(scratch / "packages")
        os.environ["PYTHONPATH"] = f"{scratch / 'packages'}{os.pathsep}{os.environ['PYTHONPATH']}"


def run_stage(name, stage, options, seconds, report):
    settings = {key: getattr(options, key) for key in ("emulate", "limit", "scale", "sanitizer")}
    start, unsound = time.monotonic(), set()

    def run(groups, width, share):
        with contextlib.closing(run_groups(groups, settings, width, start + share * seconds)) as results:
            for result in results:
                report.add(name, result)
                if result.status != PASSED:
                    unsound.add(result.name)

    run(stage.groups, options.workers, CHECKING if stage.timings else 1)
    run([[replace(job, name=f"{job.name}.time") for job in stage.timings if job.name not in unsound]], 1, 1)
    if stage.timings:
        report.tabulate(name, stage.ratio, stage.caption)
    report.summarize(name)


def run_stages(stages, options, deadline, report):
    weight = sum(stage.weight for stage in stages.values())
    for name, stage in stages.items():
        left = deadline - time.monotonic()
        seconds = min(left, OVERRUN * left * stage.weight / weight if stage.weight else SMOKE_S)
        run_stage(name, stage, options, seconds, report)
        weight -= stage.weight


def main():
    start = time.monotonic()
    options, stages = parse_options()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the workers are stopped
    report = Report(options.out or Path(tempfile.mkdtemp(prefix="unweave-results-")))
    report.say(f"{'without a GPU; ' * options.emulate}results go to {report.folder}")
    with tempfile.TemporaryDirectory(prefix="unweave-", ignore_cleanup_errors=True) as temporary:
        prepare_environment((options.scratch or Path(temporary)).resolve(), options.emulate)
        run_stages(stages, options, start + options.seconds, report)
    report.say(f"\nin {time.monotonic() - start:.0f} s:")
    for name in stages:
        report.summarize(name)
    return 1 if report.count(FAILED) else 3 if report.count(OUT_OF_TIME) else 0


if __name__ == "__main__":
    sys.exit(main())
