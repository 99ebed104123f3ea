"""Times each workload as a layer of PyTorch and of JAX, beside uw.vjp: forward and backward, on the CPU.

The method and the workloads are those of compare.py, but malloc and the threads keep their default settings. The layers'
results are checked against those of uw.vjp. A ratio is a layer's time over that of uw.vjp.
"""

import argparse
import contextlib
import json
import statistics
import sys
from pathlib import Path

import compare
import numpy as np

LAYERS = ("torch", "jax")
ROUNDS = 9


def entry_of(workload, scale):
    import unweave as uw

    entry, launch = uw.load(workload.source)[workload.ENTRY], workload.launch(scale)
    return entry if launch is None else entry[launch]


def torch_calls(workload, scale, args, cotangent):
    import torch

    import unweave as uw

    run, cotangent = entry_of(workload, scale), torch.tensor(cotangent)
    args = {name: torch.tensor(value) if isinstance(value, np.ndarray) else value for name, value in args.items()}
    args[workload.OUTPUT] = uw.Output(cotangent.shape, cotangent.dtype)
    leaves = [args[name].requires_grad_() for name in workload.WRT]
    other_layer = torch.zeros(1 << 16)

    def forward():
        other_layer.add_(1)  # as in any model, this leaves PyTorch's threads spinning
        return uw.torch.call(run, args)[workload.OUTPUT]

    def forward_backward():
        result = forward()
        return [result.detach(), *torch.autograd.grad(result, leaves, cotangent)]

    return forward_backward, torch.no_grad()(forward)


def jax_calls(workload, scale, args, cotangent):
    import unweave as uw

    run = entry_of(workload, scale)

    def layer(**given):
        return uw.jax.call(run, given | {workload.OUTPUT: uw.Output(cotangent.shape, cotangent.dtype)})[workload.OUTPUT]

    workload.jax_version = layer
    return compare.jax_calls(workload, scale, args, cotangent)


def extend_compare():
    compare.CALLS |= {"torch": torch_calls, "jax": jax_calls}
    compare.ENVIRONMENT = {"JAX_PLATFORMS": "cpu"}
    compare.__file__ = __file__  # what it starts a contender's process with


def measure(contenders, path, scale, rounds):
    """The median milliseconds of each contender."""
    expected = contenders["unweave"]("prepare", "unweave", path, scale)
    for name in set(contenders) - {"unweave"}:
        compare.check(name, contenders[name]("prepare", name, path, scale), expected, compare.TOLERANCE)
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, ask in contenders.items():
            samples[name].append(statistics.median(ask("turn", "forward_backward")))
    return {name: 1e3 * statistics.median(times) for name, times in samples.items()}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", type=compare.find_workload, default=sorted(compare.HERE.glob("*.cu")))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of work (default 1)")
    parser.add_argument("--layer", action="append", choices=LAYERS, help="only this framework")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help=f"turns for each contender (default {ROUNDS})")
    parser.add_argument("--json", action="store_true", help="print a JSON list in place of the table")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.scale > 0 or options.rounds < 1:
        parser.error("the scale and the rounds must be positive")
    return options


def main():
    options = parse_options()
    extend_compare()
    if options.worker is not None:
        return compare.Worker().serve(options.worker)

    layers, results = options.layer or LAYERS, []
    if not options.json:
        print(f"{'workload':18}{'uw.vjp, ms':>12}" + "".join(f"{name + ', ms':>12}{'ratio':>7}" for name in layers))
    for path in options.workloads:
        with contextlib.ExitStack() as stack:
            contenders = {name: stack.enter_context(compare.contender_process(name)) for name in ("unweave", *layers)}
            ms = measure(contenders, Path(path).resolve(), options.scale, options.rounds)
        ratios = {name: ms[name] / ms["unweave"] for name in layers}
        results.append({"name": path.stem, "scale": options.scale, "ms": ms, "ratios": ratios})
        if not options.json:
            cells = "".join(f"{ms[name]:12.2f}{ratios[name]:7.2f}" for name in layers)
            print(f"{path.stem:18}{ms['unweave']:12.2f}{cells}", flush=True)
    if options.json:
        print(json.dumps(results, indent=2))
    return 0


if __name__ == "__main__":
    sys.exit(main())
