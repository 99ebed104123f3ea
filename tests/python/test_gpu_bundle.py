"""A small GPU bundle: on the emulator, and as far as nvcc gets without a GPU."""

import os
import subprocess
import sys

import pytest
from emitted import build_for_gpu
from gpu_bundle.build import build
from kernels import needs_nvcc

import unweave

# Runs the program that it is given, and objects to one kind of them.
SANITIZER = """#!/bin/sh
case "$2 $6" in "racecheck "*_reverse) echo "a race"; exit 1;; esac
shift 4
exec "$@"
"""


@pytest.fixture
def bundle(tmp_path):
    build(tmp_path / "bundle", ["gelu", "scatter"])
    return tmp_path / "bundle"


def run(bundle, *options):
    tools = bundle.parent / "tools"
    tools.mkdir()
    (tools / "compute-sanitizer").write_text(SANITIZER)
    (tools / "compute-sanitizer").chmod(0o755)
    (tools / "pytest.py").write_text("raise ImportError")
    (bundle / "unweave").symlink_to(unweave.__path__[0])
    environment = {"PYTHON": sys.executable, "PYTHONPATH": str(tools), "PATH": f"{tools}:{os.environ['PATH']}"}
    command = [bundle / "run.sh", "--emulate", *options]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_every_stage_runs_and_each_fault_is_counted(bundle):
    wrong = bundle / "cases/gelu.primal.cu"
    wrong.write_text(wrong.read_text().replace("tanhf(", "sinf("))
    done = run(bundle, "--scale", "0.001", "--peers", "eager")
    lines = done.stdout.splitlines()
    assert done.returncode == 1 and lines[-1].startswith("2 failures"), done.stdout + done.stderr
    failed = [line.partition(":")[0] for line in lines if line.startswith("FAIL")]
    assert failed == ["FAIL cases gelu_primal", "FAIL racecheck gelu_reverse"]
    assert {"jit: 1 passed, 0 failed", "memcheck: 2 passed, 0 failed"} <= set(lines)
    (row,) = (line.split() for line in lines if line.startswith("gelu"))
    assert all(float(cell) > 0 for cell in row[1:3])


@needs_nvcc
def test_nvcc_builds_a_program(bundle):
    (program,) = build_for_gpu({"gelu": (bundle / "workloads/gelu.cu").read_text()}, "sm_90").values()
    assert os.access(program.path, os.X_OK)
