"""The emitted derivatives of random kernels, on the emulator, against the interpreter. UNWEAVE_SEEDS asks for more."""

import os
from functools import cache

import numpy as np
import pytest
from emitted import emulate
from kernel_generator import INPUTS, OUTPUTS, generate
from kernel_properties import SAME, copied, derivatives, distance, flattened, load

import unweave as uw

KERNELS = [generate(seed) for seed in range(int(os.environ.get("UNWEAVE_SEEDS", 12)))]


@cache
def entries():
    module, _ = load(KERNELS)
    return {kernel.seed: module[f"seed_{kernel.seed}::kernel"] for kernel in KERNELS}


@cache
def emulated():
    files = {f"forward_{seed}": uw.emit_cuda(entry, "forward", INPUTS) for seed, entry in entries().items()}
    files |= {f"reverse_{seed}": uw.emit_cuda(entry, wrt=INPUTS, checkpoints=2) for seed, entry in entries().items()}
    return emulate(files)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: f"seed{kernel.seed}")
def test_both_modes(kernel):
    arguments, rng = kernel.arguments(), np.random.default_rng(kernel.seed)
    u, v = ({name: rng.standard_normal(np.size(arguments[name])) for name in names} for names in (INPUTS, OUTPUTS))
    tangent, gradient = derivatives(entries()[kernel.seed][kernel.shape], arguments, u | {"gain": u["gain"][0]}, v)
    values = copied(arguments) | {f"{name}_count": np.size(value) for name, value in arguments.items()}
    zeros = {name: np.zeros_like(u[name]) for name in INPUTS}
    for mode, seeds, names, want in [("forward", u, OUTPUTS, tangent), ("reverse", zeros | v, INPUTS, gradient)]:
        seeded = values | {f"d_{name}": seed for name, seed in seeds.items()}
        outcome = emulated()[f"{mode}_{kernel.seed}"].run((*kernel.shape, 0)[:3], seeded, "shuffle")
        assert not any(outcome.returned)
        assert distance(flattened(outcome.buffers, [f"d_{name}" for name in names]), want) <= SAME
