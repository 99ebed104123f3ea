"""A small GPU bundle: on the emulator, and as far as nvcc gets without a GPU."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from emitted import CACHE, build_for_gpu
from gpu_bundle import build
from gpu_bundle.stages import STAGES
from gpu_bundle.workers import FAILED, NOT_RUN, OUT_OF_TIME, PASSED, Job, run_groups
from kernels import needs_nvcc

JOBS = """
import os, subprocess, time
from gpu_bundle.workers import NotRun

def process(_): return {"pid": os.getpid()}
def fail(_): raise ValueError("wrong")
def lack(_): raise NotRun("no such library")
def crash(_): print("last words", flush=True); os.abort()
def hang(_, path):
    with open(path, "w") as file:
        print(subprocess.Popen(["sleep", "100"]).pid, file=file)
    time.sleep(100)
"""


@pytest.fixture
def run_jobs(tmp_path, monkeypatch):
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(__file__).parents[2]}")
    return lambda jobs, limit=60, seconds=60: list(run_groups([jobs], {"limit": limit}, 1, time.monotonic() + seconds))


def job(name, *arguments, **flags):
    return Job(name, f"jobs:{name}", arguments, **flags)


def has_ended(pid):
    for _ in range(100):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    ("middle", "status", "phrase", "is_replaced"),
    [
        (job("fail"), FAILED, "ValueError: wrong", True),
        (job("fail", is_contained=True), FAILED, "ValueError: wrong", False),
        (job("lack"), NOT_RUN, "no such library", False),
        (job("crash"), FAILED, "status -6\nlast words", True),
        (job("crash", is_optional=True), NOT_RUN, "status -6", True),
    ],
)
def test_a_job_spoils_only_itself(run_jobs, middle, status, phrase, is_replaced):
    before, result, after = run_jobs([job("process"), middle, job("process")])
    assert (before.status, result.status, after.status) == (PASSED, status, PASSED) and phrase in result.detail
    assert (before.figures != after.figures) == is_replaced


@pytest.mark.parametrize(("bound", "statuses"), [("limit", [FAILED, PASSED]), ("seconds", [OUT_OF_TIME] * 2)])
def test_a_job_that_hangs_is_stopped_with_what_it_started(run_jobs, tmp_path, bound, statuses):
    results = run_jobs([job("hang", str(tmp_path / "pid")), job("process")], **{bound: 3})
    assert [result.status for result in results] == statuses and has_ended(int((tmp_path / "pid").read_text()))


@pytest.fixture
def bundle(tmp_path):
    build.build(tmp_path / "bundle", ["gelu"])
    return tmp_path / "bundle"


def start(bundle, *options):
    """What the emulator's compiler has made is shared with the other tests."""
    out, scratch = bundle.parent / "out", bundle.parent / "scratch"
    scratch.mkdir(exist_ok=True)
    (scratch / "xdg_cache_home").symlink_to(CACHE.parent)
    CACHE.mkdir(parents=True, exist_ok=True)
    command = [bundle / "run.sh", "--emulate", "--workers", "1", "--out", out, "--scratch", scratch, *options]
    return subprocess.Popen(command, env=os.environ | {"PYTHON": sys.executable}, stdout=subprocess.PIPE, text=True)


def results_of(bundle):
    results = map(json.loads, (bundle.parent / "out/results.jsonl").read_text().splitlines())
    return {f"{result['stage']} {result['name']}": result for result in results}


def damage(bundle, variant, old, new):
    path = bundle / f"cases/gelu.{variant}.cu"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_each_faulty_file_fails_alone_and_the_bundle_is_left_as_it_was(bundle, tmp_path):
    damage(bundle, "primal", "tanhf(", "sinf(")
    damage(bundle, "forward", "tanhf(", "undeclared(")
    damage(bundle, "overwrite", "const int i =", "abort(); const int i =")
    sanitizer = tmp_path / "sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "$2 objects"; exit 1\n')
    sanitizer.chmod(0o755)
    files = set(bundle.rglob("*"))
    process = start(bundle, "--stages", "cases", "racecheck", "--sanitizer", sanitizer)
    printed = process.communicate()[0]
    results = results_of(bundle)
    assert process.returncode == 1 and "cases: 1 passed, 3 failed" in printed
    assert printed == (tmp_path / "out/report.txt").read_text() and set(bundle.rglob("*")) == files
    for name, phrase in {"primal": "is off by", "forward": "undeclared", "overwrite": "status -6"}.items():
        assert phrase in results[f"cases gelu.{name}"]["detail"] and f"FAIL cases gelu.{name}" in printed
    assert "racecheck objects" in results["racecheck gelu.reverse"]["detail"]


def test_results_are_kept_when_the_run_is_cut_short_and_the_wheel_is_the_one_tried(bundle):
    with zipfile.ZipFile(bundle / "unweave-0-cp{0}{1}-cp{0}{1}-linux.whl".format(*sys.version_info), "w") as wheel:
        wheel.writestr("unweave/__init__.py", "raise ImportError('the wheel is broken')")
    with start(bundle, "--stages", "smoke", "cases") as process:
        next(line for line in process.stdout if line.startswith("FAIL"))
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and not (bundle / "unweave").exists()
    assert "the wheel is broken" in results_of(bundle)["smoke machine"]["detail"]


def test_a_stage_without_time_is_no_failure_and_no_success(bundle):
    process = start(bundle, "--stages", "jit", "--seconds", "0.001")
    assert "jit: 0 passed, 0 failed, 1 out of time" in process.communicate()[0] and process.returncode == 3


@pytest.mark.slow
def test_every_stage_passes_and_gives_its_times(tmp_path):
    build.build(bundle := tmp_path / "bundle", ["gelu", "cross_entropy"])
    process = start(bundle)
    printed = process.communicate()[0]
    passed = {name.split()[0] for name, result in results_of(bundle).items() if result["status"] == PASSED}
    assert process.returncode == 0 and passed == set(STAGES), printed
    for name, columns in [("gelu", 3), ("cross_entropy", 4)]:
        (row,) = (line.split() for line in printed.splitlines() if line.startswith(name))
        assert len(row) == columns + 2 and all(float(cell) > 0 for cell in row[1:-1])


def test_a_bundle_that_is_too_large_is_refused(tmp_path):
    assert build.check_size(tmp_path) < 20 << 20
    with open(tmp_path / "wheel", "wb") as file:
        file.truncate(55 << 20)
    with pytest.raises(SystemExit, match="the limit is 56"):
        build.check_size(tmp_path)


@needs_nvcc
def test_nvcc_builds_both_sides_of_a_pair():
    files = build.emit_pair(build.ROOT / "bench/pairs/cross_entropy.cu")
    assert all(os.access(program.path, os.X_OK) for program in build_for_gpu(files, "sm_90").values())
