"""UNWEAVE_VECTOR_BITS, which a process reads once."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

FLAGS = Path("/proc/cpuinfo").read_text().split()
HOST_BITS = 512 if "avx512f" in FLAGS else 256 if "avx2" in FLAGS else 128
REGISTERS = {"xmm": 128, "ymm": 256, "zmm": 512}

SOURCE = "__global__ void f(const float* x, float* y) { y[threadIdx.x] = expf(x[threadIdx.x]) * x[threadIdx.x] + 1; }"
RUN = """
import numpy as np, unweave as uw
x, y = np.linspace(0, 1, 64, dtype=np.float32), np.zeros(64, np.float32)
uw.load("f.cu", backend="cpu").f[1, 64](x, y)
np.testing.assert_allclose(y, np.exp(x) * x + 1, rtol=1e-6)
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "f.cu").write_text(SOURCE)

    def run(bits, *arguments):
        environment = {**os.environ, "UNWEAVE_VECTOR_BITS": str(bits), "UNWEAVE_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("bits", REGISTERS.values())
def test_the_registers_are_no_wider_than_asked_or_than_the_hosts(python, bits):
    listing = python(bits, "-m", "unweave", "ir", "f.cu", "--entry", "f", "--stage", "assembly", "--block", "64")
    assert listing.returncode == 0, listing.stderr
    assert max(REGISTERS[name] for name in re.findall("[xyz]mm", listing.stdout)) == min(bits, HOST_BITS)


def test_each_width_is_right_and_has_its_own_code_in_the_cache(python, tmp_path):
    entries = []
    for bits in (128, 256, 512, 128):
        result = python(bits, "-c", RUN)
        assert result.returncode == 0, result.stderr
        entries.append(len(list(tmp_path.glob("cache/*/*"))))
    assert entries[0] < entries[1] < entries[2] == entries[3]


@pytest.mark.parametrize("bits", ["1024", "avx2"])
def test_a_bad_width_is_an_argument_error(python, bits):
    message = f"ArgumentError: UNWEAVE_VECTOR_BITS must be 128, 256 or 512, but is '{bits}'"
    assert message in python(bits, "-c", RUN).stderr
