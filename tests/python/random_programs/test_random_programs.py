"""The first few random host functions. UNWEAVE_RANDOM_PROGRAMS=500 in the environment runs more."""

import os
from dataclasses import replace

import pytest
from kernel_properties import Violation
from program_generator import generate
from program_properties import load, verify

ADDS_TO_A_DEAD_BUFFER = 37
SEEDS = {*range(int(os.environ.get("UNWEAVE_RANDOM_PROGRAMS", "16"))), ADDS_TO_A_DEAD_BUFFER}
PROGRAMS = [generate(seed) for seed in sorted(SEEDS)]


@pytest.fixture(scope="module")
def module():
    return load(PROGRAMS)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: f"seed{program.seed}")
def test_random_program(program, module):
    verify(program, module)


def test_a_planted_fault_is_noticed():
    flat = "0.5 * (std::floor(gain * 1e14) / 1e14)"
    program = replace(PROGRAMS[1], source=PROGRAMS[1].source.replace("0.5 * gain", flat))
    with pytest.raises(Violation, match="forward mode equals its twin"):
        verify(program, load([program]))
