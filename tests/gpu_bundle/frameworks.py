"""Entries as operations of PyTorch and of JAX. Each job imports only its own framework."""

import importlib.util

from gpu_bundle.features import AT, SEED, N, X, expect, square_at
from gpu_bundle.machine import device_for
from gpu_bundle.workers import NotRun

import unweave as uw


def compiled(function, settings):
    """Inductor takes long over code for a CPU, and that would say nothing of a GPU."""
    import torch

    return torch.compile(function, backend="aot_eager" if settings.emulate else "inductor")


def tensors(settings, kind="float32"):
    import torch

    x, seed = (torch.tensor(values, dtype=getattr(torch, kind), device=device_for(settings)) for values in (X, SEED))
    return x, torch.tensor(AT, device=x.device), seed


def torch_gradient(settings, kind, transform):
    run, (x, at, seed) = square_at(kind), tensors(settings, kind)
    y = transform(lambda x: uw.torch.call(run, (-x, at, uw.Output((N,), x.dtype), N))["y"])(x.requires_grad_())
    y.backward(seed)
    expect(y.detach().float().cpu(), x.grad.float().cpu())


def torch_halves(settings, kind):
    torch_gradient(settings, kind, lambda function: function)


def torch_compile(settings):
    importlib.import_module("unweave.torch")
    torch_gradient(settings, "float32", lambda function: compiled(function, settings))


def torch_graph(settings):
    if settings.emulate:
        raise NotRun("a CUDA graph needs a GPU")
    import torch

    run, (x, at, seed), graph = square_at(), tensors(settings), torch.cuda.CUDAGraph()
    y, gradient = torch.zeros_like(seed), torch.zeros_like(x)

    def step():
        gradient.copy_(uw.vjp(run, (x, at, y, N))({"y": seed})["x"])

    step()
    with torch.cuda.graph(graph):
        step()
    for shift in (1, 2):
        x.add_(1)
        graph.replay()
        expect(y.cpu(), gradient.cpu(), X + shift)


def jax_gradient(settings, kind):
    if not importlib.util.find_spec("jax"):
        raise NotRun("JAX is not installed")
    import jax

    if not settings.emulate and jax.default_backend() != "gpu":
        raise NotRun("this JAX has no GPU")
    run = square_at(kind)

    def both(x, at, seed):
        y, pullback = jax.vjp(lambda x: uw.jax.call(run, (x, at, uw.Output((N,), x.dtype), N))["y"], x)
        return y, *pullback(seed)

    expect(*jax.jit(both)(jax.numpy.asarray(X, kind), jax.numpy.asarray(AT), jax.numpy.asarray(SEED, kind)))
