"""Fixtures that put the backend "cuda" on the mock driver. A test module names this among its `pytest_plugins`.

It is imported before pytest loads it, hence PYTEST_DONT_REWRITE.
"""

import ctypes.util
import gc
import sys

import mock_cuda
import pytest

NVRTC = ctypes.util.find_library("nvrtc")
needs_nvrtc = pytest.mark.skipif(not NVRTC, reason="NVRTC is not installed")


@pytest.fixture(scope="session")
def mock_library(tmp_path_factory):
    return mock_cuda.build_library(tmp_path_factory.mktemp("mock"))


@pytest.fixture(scope="session")
def installed(mock_library):
    """A process loads one driver, and keeps it."""
    mock = mock_cuda.Mock(mock_library)
    yield mock
    mock.close()


@pytest.fixture
def mock(installed, mock_library, monkeypatch):
    """Every test also checks that nothing leaks and that the driver is not misused."""
    monkeypatch.setenv("UNWEAVE_CUDA_DRIVER", str(mock_library))
    monkeypatch.setenv("UNWEAVE_NVRTC", str(mock_library))
    installed.reset()
    yield installed
    gc.collect()
    leaked, installed.allocations = installed.allocations, {}
    assert not installed.faults, installed.faults
    assert not leaked and installed.is_balanced(), "something has leaked"


def install(name, mock, monkeypatch):
    monkeypatch.setitem(sys.modules, name, mock_cuda.array_library(name, mock))
    return sys.modules[name]


@pytest.fixture
def gpu(mock, monkeypatch):
    return install("cupy", mock, monkeypatch)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNWEAVE_CACHE_DIR", str(tmp_path))
