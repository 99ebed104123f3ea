"""The workloads under torch.compile. It unrolls a Python loop, so there only the repeated part is compiled."""

from types import SimpleNamespace

import torch
from torch.nn.functional import grid_sample, pad
from torch.utils.checkpoint import checkpoint

import compare

# One step of the recurrence takes less time than a call of compiled code does.
STEPS_PER_CALL = 8
PAIRS_PER_CALL = 2**19

compiled = torch.compile(fullgraph=True, dynamic=False, options={"compile_threads": 1})


def flux(difference):
    return difference / (1 + difference * difference)


@compiled
def diffuse(u, rate):
    down, across = pad(flux(u[1:] - u[:-1]), (0, 0, 1, 1)), pad(flux(u[:, 1:] - u[:, :-1]), (1, 1))
    return u + rate * (down[1:] - down[:-1] + across[:, 1:] - across[:, :-1])


def diffusion(image, result, width, height, steps, rate):
    for _ in range(steps):
        image = diffuse(image, rate)
    return image


def attract(columns, bodies, mass, softening):
    dx, dy, dz = (column - own[:, None] for column, own in zip(columns, bodies.T, strict=True))
    pull = mass * torch.rsqrt(dx * dx + dy * dy + dz * dz + softening) ** 3
    return torch.stack([(pull * d).sum(1) for d in (dx, dy, dz)], 1)


@compiled
def attract_without_saving(*args):
    return checkpoint(attract, *args, use_reentrant=False)


def nbody(position, mass, acceleration, n, softening):
    """The backward pass stores arrays of pairs, and chunks keep those in cache."""
    columns, chunks = position.T.contiguous(), position.split(max(1, PAIRS_PER_CALL // n))
    return torch.cat([attract_without_saving(columns, bodies, mass, softening) for bodies in chunks])


@compiled
def march(density, origin, stride, step, total, transmittance, alive):
    p, last = origin + step * stride, len(density) - 1
    alive = alive & (transmittance > 0.01) & ((p >= 0) & (p < last)).all(1)
    sample = grid_sample(density[None, None], (p.flip(1) * (2 / last) - 1)[None, None, None], align_corners=True)
    alpha = torch.where(alive, 1 - torch.exp(-sample.view(-1)), 0.0)
    return total + transmittance * alpha * p[:, 2], transmittance * (1 - alpha), alive


def ray_march(density, origin, stride, depth, rays, size, max_steps):
    state = first_state(torch.zeros(rays)), first_state(torch.ones(rays)), torch.ones(rays, dtype=torch.bool)
    for step in torch.arange(float(max_steps)):
        state = march(density, origin, stride, step, *state)
    return state[0] / size


@compiled
def recur(state, gates, xs):
    states = []
    for gate, x in zip(gates.unbind(), xs.unbind(), strict=True):
        state = torch.tanh(gate * state + x)
        states.append(state)
    return state, torch.stack(states)


def recurrence(gate, x, y, steps, channels):
    state, parts = first_state(torch.zeros(channels)), []
    for gates, xs in zip(gate.split(STEPS_PER_CALL), x.split(STEPS_PER_CALL), strict=True):
        state, states = recur(state, gates, xs)
        parts.append(states)
    return torch.cat(parts)


def first_state(tensor):
    """Makes it like the later states, so that the first step is not compiled apart."""
    return tensor.requires_grad_(torch.is_grad_enabled())


REWRITTEN = {version.__name__: version for version in (diffusion, nbody, ray_march, recurrence)}


def calls(workload, *problem):
    version = REWRITTEN.get(workload.ENTRY) or compiled(workload.torch_version)
    return compare.torch_calls(SimpleNamespace(WRT=workload.WRT, torch_version=version), *problem)
