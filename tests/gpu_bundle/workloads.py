"""Times forward plus backward of each workload, emitted and in PyTorch, after checking one against the other.

torch.compile can take minutes, so every peer prepares at once in a process of its own. Those that are ready in time
then take turns on an otherwise idle GPU.
"""

import multiprocessing
import time
from pathlib import Path

import numpy as np
import torch
from emitted import counts_of

import compare

WORKLOADS = Path(__file__).resolve().parents[1] / "workloads"
PEERS = ("eager", "compile")
ROUNDS = 20
TURN_S = 10  # the most that a workload's turns should take together


class Problem:
    def __init__(self, name, scale):
        self.workload, rng = compare.load_workload(WORKLOADS / name), np.random.default_rng(0)
        self.launch, self.args = self.workload.launch(scale), self.workload.arguments(rng, scale)
        self.cotangent = rng.standard_normal(self.args[self.workload.OUTPUT].shape, np.float32)
        self.results = [self.workload.OUTPUT, *(f"d_{name}" for name in self.workload.WRT)]

    def in_torch(self, peer, device):
        """A function that gives the results."""
        args = {k: torch.tensor(v, device=device) if isinstance(v, np.ndarray) else v for k, v in self.args.items()}
        cotangent = torch.tensor(self.cotangent, device=device)
        leaves = [args[name].requires_grad_() for name in self.workload.WRT]
        forward = torch.compile(self.workload.torch_version) if peer == "compile" else self.workload.torch_version

        def forward_backward():
            result = forward(**args)
            return [result.detach(), *torch.autograd.grad(result, leaves, cotangent)]

        return forward_backward

    def emitted_milliseconds(self, program, device):
        """Fails unless the results are PyTorch's. They are those of one round, since a kernel may add to its output."""
        values = self.args | counts_of(self.args, program.text) | {f"d_{self.workload.OUTPUT}": self.cotangent}
        values |= {f"d_{name}": np.zeros_like(self.args[name]) for name in self.workload.WRT}
        outcome = program.run(self.launch, values)
        assert not any(outcome.returned), f"the launchers returned {outcome.returned}"
        expected = {name: v.cpu() for name, v in zip(self.results, self.in_torch("eager", device)(), strict=True)}
        compare.check(program.name, outcome.buffers, expected, 2 * compare.TOLERANCE)
        return program.run(self.launch, values, rounds=ROUNDS if device == "cuda" else 1).milliseconds


def milliseconds(call, device, rounds):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(rounds):
        call()
    wait()
    return 1e3 * (time.perf_counter() - start) / rounds


def serve_peer(pipe, name, peer, scale, device):
    """Sends None once it is ready and its time when it is asked, or else what went wrong."""
    try:
        call = Problem(name, scale).in_torch(peer, device)
        call()
        rounds = int(np.clip(1e3 / milliseconds(call, device, 1), 1, ROUNDS))
        pipe.send(None)
        pipe.recv()
        pipe.send(milliseconds(call, device, rounds))
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")


def receive(pipe, deadline):
    try:
        return pipe.recv() if pipe.poll(max(deadline - time.monotonic(), 0)) else "it ran out of time"
    except EOFError:
        return "it crashed"


def time_peers(names, peers, scale, device, deadline):
    """Milliseconds by workload and peer, or why there are none."""
    context, children = multiprocessing.get_context("spawn"), {}
    try:
        for key in ((name, peer) for name in names for peer in peers):
            pipe, theirs = context.Pipe()
            children[key] = pipe, context.Process(target=serve_peer, args=(theirs, *key, scale, device))
            children[key][1].start()
            theirs.close()
        results = {key: receive(pipe, deadline - TURN_S * len(names)) for key, (pipe, _) in children.items()}
        for key in filter(results.get, children):
            children[key][1].kill()
        for key, (pipe, _) in children.items():
            if results[key] is None:
                pipe.send("time it")
                results[key] = receive(pipe, deadline)
        return results
    finally:
        for _, child in children.values():
            child.kill()


def compare_workloads(programs, peers, scale, device, deadline):
    """Prints a table, and returns how many workloads were wrong. A peer that gives no time is only noted."""
    ours = {}
    for name, program in programs.items():
        try:
            ours[name] = Problem(name, scale).emitted_milliseconds(program, device)
        except Exception as error:
            print(f"FAIL workloads {name}: {type(error).__name__}: {error}")
    torch.cuda.empty_cache()
    theirs = time_peers(ours, peers, scale, device, deadline)

    print(f"forward plus backward at scale {scale:g}, in ms; the ratio is the fastest peer's time over unweave's")
    print(f"{'':12}" + "".join(f"{column:>10}" for column in (*peers, "unweave", "ratio")))
    for name, own in ours.items():
        times = [theirs[name, peer] if isinstance(theirs[name, peer], float) else np.nan for peer in peers]
        cells = (*times, own, np.fmin.reduce(times) / own)
        print(f"{name:12}" + "".join(f"{'-':>10}" if np.isnan(cell) else f"{cell:10.3f}" for cell in cells))
    for (name, peer), problem in theirs.items():
        if isinstance(problem, str):
            print(f"no time for {name} with {peer}: {problem}")
    return len(programs) - len(ours)
