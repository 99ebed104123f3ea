"""Layers keep residuals as arrays of their framework, and give the gradients of uw.vjp whatever is done to those."""

import subprocess
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax._src.interpreters import ad
from kernels import module
from numpy.testing import assert_allclose
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import unweave as uw
from unweave import _jax_linearize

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
  for (int c = threadIdx.x; c < n; c += 32)
    to[c] = sinf(from[(c + (from[c] > 0 && c + 1 < n))]) + from[(int)from[0] / 99];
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
    return lambda x: uw.torch.call(
        entry(name), (x, uw.Output(x.shape, x.dtype), x.numel() if n is None else n), **options
    )["y"]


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


@pytest.mark.parametrize("name", [name for name in NAMES if name != "recurrence"])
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


@pytest.mark.parametrize("name", [name for name in NAMES[:3] if name != "recurrence"])
def test_the_gradient_reads_its_residuals(name):
    def spoil(tensor):
        if tensor.dtype == torch.uint8:
            return torch.cat([tensor[:64], torch.zeros_like(tensor[64:])])
        return tensor if np.array_equal(tensor.detach(), X) else torch.zeros_like(tensor)

    with torch.autograd.graph.saved_tensors_hooks(spoil, lambda t: t):
        assert not np.allclose(torch_gradient(torch_layer(name)), expected(name), rtol=1e-2)


def test_an_output_may_be_changed_where_pytorch_cannot_see():
    def layer(x):
        y = torch_layer("recurrence")(x)
        y.detach().numpy()[...] = 0
        return y

    assert_is_gradient(torch_gradient(layer), "recurrence")


def test_what_is_not_kept():
    assert saved_by(torch_layer("recurrence")) == []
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


def test_an_output_that_changes_under_a_transform():
    run, seed = entry("recurrence"), torch.tensor(COTANGENT)

    def layer(x):
        return uw.torch.call(run, (x, uw.Output(x.shape, x.dtype), x.numel()))["y"]

    assert_is_gradient(torch.func.grad(lambda x: layer(x).add_(1) @ seed)(torch.tensor(X)), "recurrence")
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_is_gradient(torch_gradient(lambda x: compiled(x).add_(1)), "recurrence")


def test_a_backward_pass_that_makes_no_graph_may_still_be_differentiated():
    layer, x, seed = torch_layer("norm"), torch.tensor(X, requires_grad=True), torch.tensor(COTANGENT)
    y, (_, pullback) = layer(x), torch.func.vjp(layer, x)
    with torch.no_grad():
        assert_is_gradient(pullback(seed)[0], "norm")
        assert_is_gradient(torch.func.jvp(pullback, (2 * seed,), (seed,))[1][0], "norm")
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(2 * seed, seed))
        assert_is_gradient(forward_ad.unpack_dual(gradient).tangent, "norm")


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


@pytest.mark.parametrize("form", ["structured", "unknown"])
def test_other_forms_of_jax_rules(form, monkeypatch):
    class Rules(dict):
        """Calls its rules as JAX 0.11 does, or in a way that none expects."""

        def __setitem__(self, primitive, rule):
            def adapted(*arguments, **parameters):
                results, is_moved, saved, structured, linear = rule(*arguments, **parameters)
                assert form == "structured"
                return results, is_moved, saved, lambda saved, *tangents: linear(saved, structured, *tangents)

            super().__setitem__(primitive, adapted)

    if jax.__version_info__ >= (0, 11):
        pytest.skip("it is the real thing")
    primitive, rules = uw.jax._primitive, Rules(ad.primitive_linearizations)
    del rules[primitive]
    monkeypatch.setattr(ad, "primitive_linearizations", rules)
    _jax_linearize.register(primitive, uw.jax._linearize)
    _, pullback = jax.vjp(jax_layer("norm"), X)
    assert (primitive in rules) == (form == "structured")
    assert_is_gradient(pullback(COTANGENT)[0], "norm")


def test_what_is_kept_goes_by_the_shape_of_the_block():
    kernel = uw.compile("""__global__ void f(const float* x, float* y) {
      __shared__ float tree[128];
      int i = threadIdx.x;
      tree[i] = x[i] * x[i];
      for (int half = blockDim.x / 2; __syncthreads(), half > 0; half /= 2)
        if (i < half) tree[i] += tree[i + half];
      y[i] = x[i] * sinf(tree[0]);
    }""").f

    def layer(threads):
        return lambda x: uw.torch.call(kernel[1, threads], (x, uw.Output(x.shape, x.dtype)))["y"]

    x = torch.tensor(X, requires_grad=True)
    y = checkpoint(layer(64), x, use_reentrant=False)
    assert not saved_by(layer(96)) and saved_by(layer(64))
    y.sum().backward()


def test_a_fork_before_unweave_is_imported():
    script = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        x = torch.ones(1 << 20) + 1
        if os.fork() == 0:
            signal.alarm(300)
            import unweave as uw
            copy = uw.compile("__global__ void f(const float* x, float* y) { y[blockIdx.x] = x[blockIdx.x]; }").f
            os._exit(int(uw.torch.call(copy[8, 1], (x, uw.Output(8, x.dtype)))["y"][7]))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 2"""
    subprocess.run([sys.executable, "-c", script], check=True)
