"""Makes a folder that checks and times unweave on a machine that has a GPU."""

import argparse
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/python")]

from emitted_cases import CASES, emit_variants  # noqa: E402
from gpu_bundle.features import square_at  # noqa: E402
from gpu_bundle.pairs import with_launchers  # noqa: E402
from gpu_bundle.stages import SMOKE_CASE  # noqa: E402

import unweave as uw  # noqa: E402

# With the repository, so that both fit what a remote runner takes in one upload.
MOST_BYTES = 56 << 20
# They keep their places, so that they find each other as they do here.
COPIED = (
    "tests/gpu_bundle/*.py",
    "tests/gpu_bundle/*.cu",
    "tests/conformance/run.py",
    "tests/conformance/cases/*.*",
    "tests/conformance/oracle/include/**/*.h",
    "tests/python/emitted.py",
    "tests/python/emitted_cases.py",
    "tests/python/mock_cuda.py",
    "src/cuda/run/Api.h",
    "bench/*.py",
    "bench/pairs/*.py",
)


def emit_workload(source):
    workload = runpy.run_path(str(source.with_suffix(".py")))
    entry, launch = uw.load(source)[workload["ENTRY"]], workload["launch"](1)
    return {"overwrite": uw.emit_cuda(entry, wrt=workload["WRT"], overwrite=True, block=launch and launch[1])}


def emit_pair(source):
    entry, wrt = uw.load(source).forward, runpy.run_path(str(source.with_suffix(".py")))["WRT"]
    return {
        "adding": uw.emit_cuda(entry, wrt=wrt),
        "overwrite": uw.emit_cuda(entry, wrt=wrt, overwrite=True),
        "forward": with_launchers(source.read_text(), ["forward"]),
        "by_hand": with_launchers(source.read_text(), ["forward", "backward"]),
    }


def emit_all(names):
    """Yields a folder, a name, and the text of each variant."""
    yield "features", "halves", {"reverse": uw.emit_cuda(square_at("float16"))}
    for name, case in CASES.items():
        if not names or name in (*names, SMOKE_CASE):
            yield "cases", name, emit_variants(case)
    for folder, sources, emit in [("workloads", "bench/*.cu", emit_workload), ("pairs", "bench/pairs/*.cu", emit_pair)]:
        for source in ROOT.glob(sources):
            if not names or source.stem in names:
                yield folder, source.stem, emit(source)


def build(folder, names=()):
    """`names` picks cases, pairs and workloads; by default all go in."""
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "tests/gpu_bundle/run.sh", folder)
    for path in (path for pattern in COPIED for path in ROOT.glob(pattern)):
        (folder / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.relative_to(ROOT))
    for part, name, variants in emit_all(names):
        (folder / part).mkdir(exist_ok=True)
        for variant, text in variants.items():
            (folder / part / f"{name}.{variant}.cu").write_text(text)


def check_size(folder):
    """Returns the bytes of the bundle and of the repository's files."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = {ROOT / name for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")}
    size = sum(path.stat().st_size for path in paths | set(folder.resolve().rglob("*")) if path.is_file())
    if size >= MOST_BYTES:
        sys.exit(f"error: {folder} and the repository take {size / 2**20:.1f} MiB, and the limit is {MOST_BYTES >> 20}")
    return size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    parser.add_argument("names", nargs="*", help="of cases, pairs and workloads (default: all)")
    parser.add_argument("--wheel", type=Path, help="unweave's wheel; without one, the bundle uses an installed unweave")
    options = parser.parse_args()
    build(options.folder, options.names)
    if options.wheel:
        shutil.copy(options.wheel, options.folder)
    print(f"{options.folder} and the repository take {check_size(options.folder) / 2**20:.1f} MiB")
