"""Times forward plus backward of each workload, emitted and in PyTorch, after checking one against the other."""

import time

import numpy as np
import torch
from emitted import counts_of
from gpu_bundle.frameworks import compiled
from gpu_bundle.machine import build, device_for, files_of
from gpu_bundle.stages import BUNDLE

import compare

ROUNDS = 20
PEER_MS = 1000  # a slow peer gets fewer rounds


class Problem:
    def __init__(self, settings, name):
        self.settings, self.name, rng = settings, name, np.random.default_rng(0)
        self.workload = compare.load_workload(BUNDLE / "bench" / name)
        self.args = self.workload.arguments(rng, settings.scale)
        self.cotangent = rng.standard_normal(self.args[self.workload.OUTPUT].shape, np.float32)

    def in_torch(self, peer):
        """A function that gives the result and the gradients."""
        device, forward = device_for(self.settings), self.workload.torch_version
        args = {k: torch.tensor(v, device=device) if isinstance(v, np.ndarray) else v for k, v in self.args.items()}
        cotangent = torch.tensor(self.cotangent, device=device)
        leaves = [args[name].requires_grad_() for name in self.workload.WRT]
        forward = compiled(forward, self.settings) if peer == "compile" else forward

        def forward_backward():
            result = forward(**args)
            return [result.detach(), *torch.autograd.grad(result, leaves, cotangent)]

        return forward_backward

    def run_emitted(self, rounds=0):
        (program,) = build(self.settings, files_of("workloads", self.name)).values()
        values = self.args | counts_of(self.args, program.text) | {f"d_{self.workload.OUTPUT}": self.cotangent}
        values |= {f"d_{name}": np.zeros_like(self.args[name]) for name in self.workload.WRT}
        outcome = program.run(self.workload.launch(self.settings.scale), values, rounds=rounds)
        assert not any(outcome.returned), f"the launchers returned {outcome.returned}"
        return outcome


def milliseconds(call, settings, rounds):
    wait = getattr(torch, device_for(settings)).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(rounds):
        call()
    wait()
    return 1e3 * (time.perf_counter() - start) / rounds


def check(settings, name, _):
    """The results are those of one round, since a kernel may add to its output."""
    problem = Problem(settings, name)
    found, names = problem.run_emitted().buffers, [problem.workload.OUTPUT, *(f"d_{x}" for x in problem.workload.WRT)]
    expected = {key: value.cpu() for key, value in zip(names, problem.in_torch("eager")(), strict=True)}
    torch.cuda.empty_cache()
    compare.check(name, found, expected, 2 * compare.TOLERANCE)


def warm_up(settings, name, peer):
    milliseconds(Problem(settings, name).in_torch(peer), settings, 1)
    torch.cuda.empty_cache()


def measure(settings, name, contender):
    problem, rounds = Problem(settings, name), 1 if settings.emulate else ROUNDS
    if contender == "unweave":
        return {contender: problem.run_emitted(rounds).milliseconds}
    call = problem.in_torch(contender)
    call()
    rounds = int(np.clip(PEER_MS / milliseconds(call, settings, 1), 1, rounds))
    return {contender: milliseconds(call, settings, rounds)}
