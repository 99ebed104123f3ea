"""What must hold for every host function that program_generator makes."""

import numpy as np
from kernel_properties import SAME, copied, distance, flattened, require, require_clean
from program_generator import BUDGETS, BUFFERS, INPUTS, KERNELS

import unweave as uw

STEP = 1e-30


def load(programs, backend="interpreter"):
    return uw.compile(KERNELS + "".join(program.source for program in programs), backend=backend)


def reference_tangent(program, arguments, u):
    shifted = arguments | {name: arguments[name] + 1j * STEP * u.get(name, 0) for name in INPUTS}
    return flattened(program.reference(shifted), BUFFERS).imag / STEP


def verify(program, module):
    """Raises a Violation for the first property that fails."""
    run, arguments = module[f"program_{program.seed}"], program.arguments()
    rng = np.random.default_rng([program.seed, 1])
    wrt = INPUTS if program.seed % 2 else ["x"]
    u = {name: rng.standard_normal(np.shape(arguments[name]) or None) for name in wrt}
    v = {name: rng.standard_normal(arguments[name].shape) for name in BUFFERS}

    live = copied(arguments)
    tangents = uw.jvp(run, live, u)
    wanted = flattened(program.reference(arguments), BUFFERS)
    require("the run equals its twin", distance(flattened(live, BUFFERS), wanted), SAME)
    tangent = reference_tangent(program, arguments, u)
    unwritten = {name: u.get(name, 0 * v[name]) for name in BUFFERS}
    require("forward mode equals its twin", distance(flattened(unwritten | tangents, BUFFERS), tangent), SAME)

    v = {name: v[name] * (name in tangents) for name in BUFFERS}
    for budget in BUDGETS:
        gradients = uw.vjp(run, copied(arguments), wrt, memory_budget=budget)({name: v[name] for name in tangents})
        terms = np.concatenate([flattened(v, BUFFERS) * tangent, -flattened(gradients, wrt) * flattened(u, wrt)])
        require(f"<v, J u> equals <J'v, u> under budget {budget}", abs(terms.sum()), SAME * np.linalg.norm(terms))
    require_clean("it and its derivatives are clean", uw.check(run, arguments, wrt=wrt))
