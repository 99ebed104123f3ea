"""Runs cases through uw.torch.call, so through NVRTC, the driver and PyTorch's stream, against their references."""

import numpy as np
import torch
from conformance import run as conformance
from emitted_cases import CASES
from gpu_bundle.machine import device_for
from gpu_bundle.workers import NotRun

import unweave as uw


def check(settings, name):
    case, device, rng = CASES[name], device_for(settings), np.random.default_rng(0)
    args = case.arguments(rng)
    if any(isinstance(value, np.ndarray) and value.dtype.names for value in args.values()):
        raise NotRun("PyTorch has no arrays of structs")
    reference, point = conformance.reference_function(case, args)
    wanted = reference(*(leaf.requires_grad_() for leaf in point))

    def tensor(name, value):
        if not isinstance(value, np.ndarray) and name not in case.WRT:
            return value
        return torch.tensor(np.asarray(value), device=device, requires_grad=name in case.WRT)

    given = {name: tensor(name, value) for name, value in args.items()}
    found = uw.torch.call(conformance.bind(case), given)
    for name, want in wanted.items():
        conformance.compare(name, found[name].detach().cpu(), want.detach(), case.RTOL)

    weights = {name: rng.standard_normal(y.numel()) for name, y in wanted.items() if y.is_floating_point()}

    def gradients(results, leaves):
        loss = sum(results[name].cpu().double().flatten() @ torch.tensor(w) for name, w in weights.items())
        return torch.autograd.grad(loss, leaves)

    try:
        ours = gradients(found, [given[name] for name in case.WRT])
    except uw.CompileError as refusal:
        if "uses the result of an atomic" not in str(refusal):
            raise
        raise NotRun("on a GPU, only uw.vjp has the gradient of an entry that uses the result of an atomic") from None
    pairs = zip(ours, gradients(wanted, point), strict=True)
    for name, (got, want) in zip(case.WRT, pairs, strict=True):
        conformance.compare(f"gradient of {name}", got.cpu(), want, case.RTOL, 0.0 if want.numel() > 1 else 10.0)
