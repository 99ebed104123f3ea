"""The emitted gradients of random reductions, on the emulator, against the interpreter. UNWEAVE_SEEDS asks for more."""

import os
from functools import cache

import numpy as np
import pytest
from emitted import counts_of, emulate
from kernel_properties import SAME, copied, distance, flattened
from random_program import together
from reduction_generator import generate

import unweave as uw

DRAWN = map(generate, range(int(os.environ.get("UNWEAVE_SEEDS", 10))))
PROGRAMS = [program for program in DRAWN if program.entry == "kernel" and not program.is_single]


@cache
def module():
    return uw.compile(together(PROGRAMS), backend="interpreter")


@cache
def texts():
    """Half of them are emitted for their own block shape, and half for any."""
    blocks = {program.seed: program.launches[0].block if program.seed % 2 else None for program in PROGRAMS}
    return {f"seed_{p.seed}": uw.emit_cuda(module()[p.name], wrt=p.inputs, block=blocks[p.seed]) for p in PROGRAMS}


@cache
def emulated():
    return emulate(texts())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: f"seed{program.seed}")
def test_the_gradient(program):
    (launch,), rng, file = program.launches, np.random.default_rng(program.seed), f"seed_{program.seed}"
    arguments = launch.arguments
    cotangents = {name: rng.standard_normal(arguments[name].size) for name in program.outputs}
    gradients = uw.vjp(launch.of(module()[program.name]), copied(arguments), program.inputs)(cotangents)

    seeds = {name: np.zeros(np.size(arguments[name])) for name in program.inputs} | cotangents
    values = (
        copied(arguments) | counts_of(arguments, texts()[file]) | {f"d_{name}": seed for name, seed in seeds.items()}
    )
    outcome = emulated()[file].run((launch.grid, launch.block, launch.shared), values, "shuffle")
    assert not any(outcome.returned)
    got, want = (
        flattened(outcome.buffers, [f"d_{name}" for name in program.inputs]),
        flattened(gradients, program.inputs),
    )
    assert distance(got, want) <= SAME
