"""Runs the emitted files of the conformance cases against their references, plainly or under compute-sanitizer."""

import functools
import shutil
from dataclasses import replace
from pathlib import Path

from emitted_cases import CASES, Expectation
from gpu_bundle.machine import build, files_of
from gpu_bundle.workers import NotRun

# The emulator always watches the margins of its memory, and another order of its threads brings out a race.
EMULATED_ORDERS = {None: "up", "memcheck": "down", "racecheck": "shuffle"}
UNBUILDABLE = set()


def program_of(settings, name, variant):
    """A case's files are built together, which is quicker. If that fails, each is built alone."""
    files, wanted = files_of("cases", name), f"{name}_{variant}"
    if name not in UNBUILDABLE:
        try:
            return build(settings, files)[wanted]
        except AssertionError:
            UNBUILDABLE.add(name)
    return build(settings, {wanted: files[wanted]})[wanted]


@functools.cache
def find_sanitizer():
    beside_nvcc = Path(shutil.which("nvcc") or "nvcc").resolve().parent
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=beside_nvcc)


def prefix_for(settings, tool):
    if not tool or (settings.emulate and not settings.sanitizer):
        return ()
    if not (sanitizer := settings.sanitizer or find_sanitizer()):
        raise NotRun("compute-sanitizer is neither on the PATH nor beside nvcc")
    return sanitizer, "--tool", tool, "--error-exitcode", "1"


def check(settings, name, variant, tool):
    prefix = prefix_for(settings, tool)
    program = replace(program_of(settings, name, variant), prefix=prefix)
    try:
        Expectation(CASES[name]).trial(variant).check(program, EMULATED_ORDERS[tool])
    except AssertionError as error:
        if prefix and "Device not supported" in str(error):
            raise NotRun("compute-sanitizer does not support this device") from None
        raise
