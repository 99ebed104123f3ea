"""Makes a folder that checks and times CUDA on a machine that has a GPU. The Makefile adds the wheels."""

import argparse
import runpy
import shutil
import sys
from pathlib import Path

import unweave as uw

TESTS = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(TESTS), str(TESTS / "python")]

from emitted_cases import CASES, emit_variants  # noqa: E402

SCRIPTS = [
    "gpu_bundle/check.py",
    "gpu_bundle/jit.py",
    "gpu_bundle/timing.py",
    "python/emitted.py",
    "python/emitted_cases.py",
]


def emit_workloads(names):
    for source in sorted((TESTS.parent / "bench").glob("*.cu")):
        workload = runpy.run_path(str(source.with_suffix(".py")))
        if not names or source.stem in names:
            entry, launch = uw.load(source)[workload["ENTRY"]], workload["launch"](1)
            yield source, uw.emit_cuda(entry, wrt=workload["WRT"], overwrite=True, block=launch and launch[1])


def build(folder, names=()):
    """`names` picks cases and workloads; by default all go in."""
    shutil.copytree(TESTS / "conformance", folder / "conformance", ignore=shutil.ignore_patterns("hazards", "__*__"))
    for part in ("cases", "python", "workloads"):
        (folder / part).mkdir()
    shutil.copy(TESTS / "gpu_bundle/run.sh", folder)
    for path in [*SCRIPTS, "../bench/compare.py"]:
        shutil.copy(TESTS / path, folder / "python")
    for name in filter(lambda name: not names or name in names, CASES):
        for variant, text in emit_variants(CASES[name]).items():
            (folder / "cases" / f"{name}.{variant}.cu").write_text(text)
    for source, text in emit_workloads(names):
        (folder / "workloads" / source.name).write_text(text)
        shutil.copy(source.with_suffix(".py"), folder / "workloads")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    parser.add_argument("names", nargs="*", help="of cases and workloads (default: all)")
    options = parser.parse_args()
    build(options.folder, options.names)
