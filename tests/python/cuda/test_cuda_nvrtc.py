"""How the backend "cuda" finds NVRTC, and chooses one for the driver and the GPU."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mock_cuda
import numpy as np
import pytest
from kernels import SOURCE, raises, zeros
from mock_fixtures import needs_nvrtc

import unweave as uw
from unweave._cli import execute

pytest_plugins = ["mock_fixtures"]

X = np.linspace(-1, 1, 50, dtype=np.float32)
MISSING_BUILTINS = 7
LOADER = Path("/lib64/ld-linux-x86-64.so.2")


def scale():
    return uw.compile(SOURCE).scale[2, 32]


def launch(gpu, ordinal=0):
    scale()(gpu.Array(zeros(50), ordinal), 1, gpu.Array(zeros(50), ordinal), 50)


def test_the_disk_cache_keeps_what_nvrtc_made_for_each_target(mock, gpu, empty_cache):
    for architectures, compilations in [([90], 1), ([90], 1), ([86], 2), ([90], 2)]:
        mock.architectures, y = architectures, gpu.Array(zeros(50))
        scale()(gpu.Array(X.copy()), 3, y, 50)
        np.testing.assert_allclose(y.fetch(), 3 * X * X, rtol=1e-6)
        assert len(mock.sources) == compilations


def test_an_nvrtc_that_is_older_or_newer_than_the_gpu(mock, gpu, empty_cache):
    arguments = gpu.Array(zeros(50)), 1, gpu.Array(zeros(50)), 50
    mock.architectures = [70, 86]
    scale()(*arguments)
    assert "--gpu-architecture=compute_86" in mock.options and "nvrtcGetPTX" in mock.calls
    mock.architectures = [100]
    with raises(uw.LaunchError, "NVRTC 12.4", "sm_90"):
        scale()(*arguments)


@pytest.fixture
def two_versions(mock, mock_library, tmp_path, monkeypatch):
    """Versions that no machine has: 31.2 in a wheel, and 30.8 in a toolkit. Only the older knows sm_70."""
    monkeypatch.delenv("UNWEAVE_NVRTC")
    monkeypatch.setenv("UNWEAVE_CACHE_DIR", "")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    mocks = {}
    for major, minor, folder in [(31, 2, "packages/nvidia/cu31/lib"), (30, 8, "toolkit/lib64")]:
        (tmp_path / folder).mkdir(parents=True)
        mocks[major] = mock_cuda.Mock(shutil.copy(mock_library, tmp_path / folder / f"libnvrtc.so.{major}"))
        mocks[major].nvrtc_version = 1000 * major + 10 * minor
    mocks[30].architectures = [70, 80, 90]
    yield mocks
    for nvrtc in mocks.values():
        nvrtc.close()


@pytest.mark.parametrize(
    ("driver", "ordinal", "chosen"), [(31000, 0, 31), (32000, 0, 31), (30040, 0, 30), (31000, mock_cuda.VOLTA, 30)]
)
def test_the_newest_that_suits_the_driver_and_the_gpu(mock, gpu, two_versions, driver, ordinal, chosen):
    mock.driver_version = driver
    launch(gpu, ordinal)
    assert [major for major, nvrtc in two_versions.items() if nvrtc.sources] == [chosen]


def test_one_that_knows_the_gpu_is_preferred_to_ptx(mock, gpu, two_versions):
    mock.driver_version, two_versions[31].architectures = 31020, [80]
    launch(gpu)
    assert "--gpu-architecture=sm_90" in two_versions[30].options


@pytest.mark.parametrize(("version", "architectures"), [(13000, [90]), (12080, [80])])
def test_code_that_the_driver_could_not_load_is_never_made(mock, gpu, version, architectures):
    mock.driver_version, mock.nvrtc_version, mock.architectures = 12040, version, architectures
    with raises(uw.LaunchError, f"NVRTC {version // 1000}.", "too new", "CUDA 12.4", "UNWEAVE_NVRTC"):
        launch(gpu)
    assert mock.sources == []


def test_a_broken_installation_is_not_called_a_bug(mock, gpu, empty_cache, monkeypatch):
    mock.errors["nvrtcCompileProgram"] = MISSING_BUILTINS
    with raises(uw.LaunchError, "help: put libnvrtc-builtins.so.12.4 beside"):
        launch(gpu)
    monkeypatch.setenv("UNWEAVE_NVRTC", "/nowhere/libnvrtc.so")
    with raises(uw.LaunchError, "needs NVRTC", "/nowhere/libnvrtc.so"):
        launch(gpu)


def test_doctor_compiles_and_loads_a_kernel_each_time(mock, capsys, empty_cache):
    def detail():
        assert execute(["doctor", "--json"]) == 0
        return json.loads(capsys.readouterr().out)["cuda"]["detail"]

    assert detail() == "Mock GPU, sm_90, driver for CUDA 12.4, NVRTC 12.4"
    for function in ("nvrtcCompileProgram", "cuModuleLoadData"):
        mock.errors = {function: MISSING_BUILTINS}
        assert function in detail()


PROBE = """
import mock_cuda, sys, unweave._core
mock = mock_cuda.Mock(sys.argv[1])
mock.driver_version = 13000
found = unweave._core.describe_installation()
assert found.has_gpu, found.gpu
"""


@needs_nvrtc
@pytest.mark.skipif(not LOADER.exists(), reason="the loader has another name")
def test_a_real_nvrtc_that_the_loader_does_not_know(mock_library):
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    environment["UNWEAVE_CUDA_DRIVER"] = str(mock_library)
    command = [LOADER, "--inhibit-cache", sys.executable, "-c", PROBE, mock_library]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
