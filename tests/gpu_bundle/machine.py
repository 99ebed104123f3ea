"""What the other jobs run on."""

import functools
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import emitted
import mock_cuda
from gpu_bundle.stages import BUNDLE

LIBRARIES = ("torch", "jax", "cupy", "numpy")


def device_for(settings):
    """PyTorch's name for it."""
    return "cpu" if settings.emulate else "cuda"


def build(settings, files, size=48):
    """A program for each emitted file. `size` of them go into one run of the compiler."""
    return emitted.emulate(files) if settings.emulate else emitted.build_for_gpu(files, size=size)


def files_of(folder, name):
    return {path.stem.replace(".", "_"): path.read_text() for path in sorted((BUNDLE / folder).glob(f"{name}.*.cu"))}


@functools.cache
def mock_driver():
    """From now on, this process's backend "cuda" runs on the mock."""
    library = mock_cuda.build_library(Path(tempfile.mkdtemp()))
    os.environ.update(UNWEAVE_CUDA_DRIVER=str(library), UNWEAVE_NVRTC=str(library))
    return mock_cuda.Mock(library)


def describe(settings):
    """Fails unless NVRTC compiles a kernel that the driver loads."""
    import unweave._core

    if settings.emulate:
        mock_driver()
    found = unweave._core.describe_installation()
    assert found.has_gpu, found.gpu
    compiler = subprocess.check_output(["g++" if settings.emulate else "nvcc", "--version"], text=True).splitlines()
    installed = {(it.name or "").lower(): it.version for it in importlib.metadata.distributions()}
    versions = [f"{name} {version}" for name, version in installed.items() if name.partition("-")[0] in LIBRARIES]
    return {
        "GPU": found.gpu,
        "compiler": compiler[0 if settings.emulate else -1],
        "Python": ", ".join([sys.version.split()[0], *sorted(versions)]),
        "unweave": f"{found.version} in {os.path.dirname(unweave.__file__)}",
    }
