"""Layers keep residuals as arrays of their framework, and must give the gradients of uw.vjp whatever is done to those."""

import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from kernels import module
from numpy.testing import assert_allclose
from torch.utils.checkpoint import checkpoint

import unweave as uw

SOURCE = """
__global__ void norm(const float* x, float* y, int n) {
  float s = 0;
  for (int c = threadIdx.x; c < n; c += 32) s += x[c] * x[c];
  for (int step = 16; step > 0; step /= 2) s += __shfl_xor_sync(~0u, s, step);
  for (int c = threadIdx.x; c < n; c += 32) y[c] = x[c] * rsqrtf(s);
}
__global__ void recurrence(const float* x, float* y, int n) {
  float h = 0;
  for (int t = 0; t < n / 32; ++t) y[t * 32 + threadIdx.x] = h = tanhf(h + x[t * 32 + threadIdx.x]);
}
__global__ void step(const float* from, float* to, int n) {
  for (int c = threadIdx.x; c < n; c += 32) to[c] = sinf(from[c]) + 0.5f * from[(c + 1) % n];
}
__global__ void gather(const float* from, float* to, int n) {
  for (int c = threadIdx.x; c < n; c += 32) to[c] = sinf(from[(c + (from[c] > 0 && c + 1 < n))]) + from[(int)from[0] / 99];
}
template <bool isChecked>
void simulate(const float* x, float* y, int n) {
  float *from, *to, *between;
  cudaMalloc(&from, 4 * n), cudaMalloc(&to, 4 * n), cudaMalloc(&between, 4 * n);
  cudaMemcpy(from, x, 4 * n, cudaMemcpyDeviceToDevice);
  for (int t = 0; t < n / 16; ++t) {
    step<<<1, 32>>>(from, between, n);
    if (isChecked) gather<<<1, 32>>>(between, to, n);
    else step<<<1, 32>>>(between, to, n);
    float* old = from;
    from = to, to = old;
  }
  step<<<1, 32>>>(from, y, n);
}
__global__ void part(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i];
}"""
NAMES = ["norm", "recurrence", "simulate<false>", "simulate<true>"]
X, COTANGENT = np.random.default_rng(0).uniform(-1, 1, (2, 96)).astype(np.float32)
each_entry = pytest.mark.parametrize("name", NAMES)


def entry(name):
    return module(SOURCE)[name] if "simulate" in name else module(SOURCE)[name][1, 32]


def expected(name, x=X):
    return uw.vjp(entry(name), (x, np.zeros_like(x), x.size), ["x"])({"y": COTANGENT[: x.size]})["x"]


def assert_is_gradient(gradient, name, x=X):
    assert_allclose(gradient, expected(name, x), rtol=1e-4, atol=1e-6)


def torch_layer(name, n=None, **options):
    return lambda x: uw.torch.call(entry(name), (x, uw.Output(x.shape, x.dtype), x.numel() if n is None else n), **options)["y"]


def jax_layer(name):
    return lambda x, n=X.size: uw.jax.call(entry(name), (x, uw.Output(x.shape, x.dtype), n))["y"]


def torch_gradient(layer, x=X):
    leaf = torch.tensor(x, requires_grad=True)
    return torch.autograd.grad(layer(leaf), leaf, torch.tensor(COTANGENT[: x.size]))[0]


def saved_by(layer):
    """The tensors that it saves besides its input."""
    x, saved = torch.tensor(X, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        layer(x)
    return [t for t in saved if t.numel() and t.data_ptr() != x.data_ptr()]


@each_entry
def test_residuals_are_saved_tensors_that_no_backward_pass_changes(name):
    x = torch.tensor(X, requires_grad=True)
    y = torch_layer(name)(x)
    (residual,) = y.grad_fn.saved_tensors[2:]
    before = residual.clone()
    for _ in range(2):
        assert_is_gradient(torch.autograd.grad(y, x, torch.tensor(COTANGENT), retain_graph=True)[0], name)
    assert torch.equal(residual, before)
    watch = weakref.ref(residual.untyped_storage())
    del y, residual
    assert watch() is None


@pytest.mark.parametrize("name", NAMES[:3])
def test_the_gradient_reads_its_residuals(name):
    def spoil(tensor):
        if tensor.dtype == torch.uint8:
            return torch.cat([tensor[:64], torch.zeros_like(tensor[64:])])
        return tensor if np.array_equal(tensor.detach(), X) else torch.zeros_like(tensor)

    with torch.autograd.graph.saved_tensors_hooks(spoil, lambda t: t):
        assert not np.allclose(torch_gradient(torch_layer(name)), expected(name), rtol=1e-2)


def test_what_is_not_kept():
    assert saved_by(torch_layer("part")) == []
    assert saved_by(torch_layer("simulate<false>", memory_budget=1000)) == []
    assert_is_gradient(torch_gradient(torch_layer("simulate<false>", memory_budget=1000)), "simulate<false>")


@each_entry
def test_a_size_that_is_a_tensor_an_output_that_changes_and_checkpoints(name):
    layer = torch_layer(name)
    assert_is_gradient(torch_gradient(torch_layer(name, n=torch.tensor(X.size))), name)
    assert_is_gradient(torch_gradient(lambda x: layer(x).add_(1)), name)
    assert_is_gradient(torch_gradient(lambda x: checkpoint(layer, x, use_reentrant=False)), name)


@each_entry
def test_torch_function_transforms(name):
    def loss(x):
        return torch_layer(name)(x) @ torch.tensor(COTANGENT)

    rows = torch.func.vmap(torch.func.grad(loss))(torch.tensor(np.stack([X, -X / 2])))
    assert_is_gradient(rows[0], name)
    assert_is_gradient(rows[1], name, -X / 2)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("name", NAMES[:3])
def test_torch_compile(name, is_dynamic):
    run = entry(name)
    torch.compiler.reset()
    layer = torch.compile(
        lambda x: uw.torch.call(run, (x, uw.Output(x.shape, x.dtype), x.numel()))["y"],
        fullgraph=True,
        dynamic=is_dynamic,
        backend="aot_eager",
    )
    assert_is_gradient(torch_gradient(layer), name)
    with torch.compiler.set_stance("fail_on_recompile" if is_dynamic else "default"):
        assert_is_gradient(torch_gradient(layer, X[:64]), name, X[:64])


@each_entry
def test_jax_transforms(name):
    layer = jax_layer(name)
    _, pullback = jax.vjp(layer, X)
    assert len(jax.tree.leaves(pullback)) == 2, "the input, and one residual"
    for _ in range(2):
        assert_is_gradient(pullback(COTANGENT)[0], name)
    scanned = lambda x: jax.lax.scan(lambda _, row: (None, layer(row)), None, x[None])[1][0]  # noqa: E731
    for wrapped in (jax.checkpoint(layer), scanned, lambda x: layer(x, jnp.int32(X.size))):
        assert_is_gradient(jax.jit(jax.grad(lambda x, f=wrapped: f(x) @ COTANGENT))(X), name)
    assert_is_gradient(jax.vmap(jax.grad(lambda x: layer(x) @ COTANGENT))(np.stack([-X, X]))[1], name)


@pytest.mark.parametrize("missing", [0, 1])
def test_a_large_output_is_cleared_unless_it_is_all_written(missing, many_threads):
    x, run = torch.ones(1 << 16), module(SOURCE).part[256, 256]
    for n in (x.numel(), x.numel() - missing):  # the second finds the memory of the first
        y = uw.torch.call(run, (x, uw.Output(x.shape, x.dtype), n))["y"]
        assert y.sum() == n
        del y
    assert uw.torch.call(run, (x, 3 * x, n))["y"].sum() == n + 3 * missing
