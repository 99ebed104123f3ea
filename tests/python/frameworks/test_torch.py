from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from kernels import ACCESSORS, module, raises
from tiers import SHAPES, N, entries, fresh_entries, tier
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import unweave as uw


def random(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


def scale(x, a=3.0):
    n = x.numel()
    return uw.torch.call(MODULE.scale[(n + 31) // 32, 32], (x, a, uw.Output(x.shape, x.dtype), n))["y"]


MODULE = module()


@pytest.mark.parametrize("name", SHAPES)
def test_gradcheck_and_gradgradcheck(name):
    def f(x, a, y):
        return uw.torch.call(tier(name), (x, a, y, N))["y"]

    point = [random(*shape, dtype=torch.float64, seed=seed) for seed, shape in enumerate([(N,), (), (N + 1,)])]
    assert torch.autograd.gradcheck(f, point, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(f, point, check_fwd_over_rev=True)


def test_no_argument_is_written_and_the_rest_of_a_declared_output_is_zero():
    x, y = random(4), torch.full((6,), 7.0)
    given = uw.torch.call(MODULE.scale[1, 4], {"y": y, "x": x, "n": 4, "a": 2})["y"]
    declared = uw.torch.call(MODULE.scale[1, 4], (x, 2, uw.Output(6, torch.float32), 4))["y"]
    assert_close(given, torch.cat([2 * x * x, y[4:]]))
    assert_close(declared, torch.cat([2 * x * x, torch.zeros(2)]))
    assert (y == 7).all()


@pytest.mark.parametrize("y", [uw.Output((3, 2), torch.float32), torch.zeros(2, 3).T], ids=["declared", "transposed"])
def test_an_accessor_takes_a_view(y):
    base, columns = random(2, 6), torch.tensor([1, 2])
    x = base[:, ::2].T
    result = uw.torch.call(module(ACCESSORS).cube[1, 3], (x, y))["y"]
    assert_close(result, columns * x**3)
    (gradient,) = torch.autograd.grad(result.sum(), x, create_graph=True)
    assert_close(gradient, 3 * columns * x**2)
    assert_close(torch.autograd.grad(gradient.sum(), x)[0], 6 * columns * x)


def test_only_what_requires_a_gradient_is_differentiated():
    kernel = module("""__global__ void f(const float* a, const float* b, float* y) {
      *y = *a * __int_as_float(__float_as_int(*b) * 3);
    }""").f[1, 1]
    a, b = random(1), torch.ones(1)
    y = uw.torch.call(kernel, (a, b, torch.zeros(1)))["y"]
    assert_close(torch.autograd.grad(y, a)[0], y.detach() / a.detach())
    with raises(uw.CompileError, "source.cu:2"):
        uw.torch.call(kernel, (a, b.requires_grad_(), torch.zeros(1)))["y"].backward()


def test_strided_and_misaligned_tensors():
    x = random(3, 4)
    (gradient,) = torch.autograd.grad(scale(x.T)[::2].sum(), x)
    assert_close(gradient, 6 * x * torch.tensor([1, 0, 1, 0]))

    x = random(9)
    y = uw.torch.call(entries().packets[1, 2], (x[1:], uw.Output(8, x.dtype)))["y"]
    (gradient,) = torch.autograd.grad(y, x, torch.ones(9)[1:])
    assert_close(
        gradient, torch.stack([0 * x[0], x[2], x[1] + 1, x[3] / x[3], x[4] / x[4], x[6], x[5] + 1, *torch.ones(2)])
    )


def test_one_tensor_is_one_buffer_but_two_on_the_same_memory_are_not():
    x = random(4)
    for args, slope in [((x, x, torch.zeros(4)), 2), ((x, x.detach(), torch.zeros(4)), 1), ((x, x, x), 2)]:
        out = uw.torch.call(MODULE.multiply[1, 4], args)["out"]
        assert_close(out, x * x)
        assert_close(torch.autograd.grad(out.sum(), x)[0], slope * x)


def test_one_numpy_array_is_one_buffer_whatever_its_strides():
    kernel = module("__global__ void f(float* a, float* b) { *a += 1; *b *= 3; }").f[1, 1]
    array = np.float32([0, 2])[::-1]
    assert uw.torch.call(kernel, (array, array))["b"].tolist() == [9, 0]


def test_the_default_device_is_not_that_of_a_declared_output():
    x = random(4)
    with torch.device("meta"):
        y = uw.torch.call(MODULE.scale[1, 4], (x, 3, uw.Output(np.int64(4), x.dtype), 4))["y"]
    assert_close(y, 3 * x * x)
    assert scale(x.to("meta"), torch.tensor(3.0)).is_meta


def test_outputs_are_made_beside_a_scalar_if_no_buffer_is_given():
    kernel = module("__global__ void f(float a, float b, float* y) { *y = a * b; }").f[1, 1]
    with FakeTensorMode():
        args = torch.empty(()), torch.empty((), device="cuda"), uw.Output(1, torch.float32)
        assert uw.torch.call(kernel, args)["y"].device.type == "cuda"


def test_calls_are_kept_out_of_cuda_graphs():
    assert torch.Tag.cudagraph_unsafe in torch.ops.unweave.apply.default.tags


LAZY = {
    "resolve_neg": lambda: torch.tensor([1 + 2j]).conj().imag,
    "resolve_conj": lambda: torch.tensor([1 + 2j]).conj(),
    "no dense memory": lambda: torch._efficientzerotensor(1),
}


@pytest.mark.parametrize("phrase", LAZY)
def test_a_tensor_whose_memory_is_not_its_value(phrase):
    kernel, x = module("__global__ void f(const void* x, float* y) { *y = ((float*)x)[0]; }").f[1, 1], LAZY[phrase]()
    with raises(uw.ArgumentError, "'x'", phrase):
        kernel(x, torch.zeros(1))
    assert uw.torch.call(kernel, (x, torch.ones(1)))["y"].item() == x.item().real


def test_a_negated_cotangent():
    x, cotangent = random(1), LAZY["resolve_neg"]()
    assert_close(torch.autograd.grad(scale(x), x, cotangent)[0], -12 * x)
    with raises(uw.ArgumentError, "resolve_neg"):
        uw.vjp(MODULE.scale[1, 1], (x, 3, torch.zeros(1), 1))({"y": cotangent})


@pytest.mark.parametrize("run", [lambda e, args: e(**args), uw.vjp, lambda e, args: uw.jvp(e, args, {})])
def test_autograd_sees_what_a_direct_call_writes(run):
    kernel = module("struct P { float* y; }; __global__ void f(float* x, P p) { *p.y = *x; }").f[1, 1]
    weight, x, y = random(2), torch.ones(2), torch.ones(2)
    of_read, of_written = (weight * x).sum(), (weight * y).sum()
    run(kernel, {"x": x, "p": (y[1:],)})
    of_read.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_written.backward()


def test_no_gradient_passes_through_what_a_direct_call_wrote():
    x, square = random(2), MODULE.square_in_place[1, 2]
    for part in (lambda y: y, lambda y: y[:1]):
        y = x + 1
        square(part(y), 1)
        with raises(uw.ArgumentError, "wrote in place", "uw.torch.call"):
            y.sum().backward()
    square(x, 2)
    assert_close(torch.autograd.grad((x * x).sum(), x)[0], 2 * x)
    with torch.inference_mode():
        y = torch.full((2,), 3.0)
        square(y, 2)
    assert y.tolist() == [9, 9]


def test_structs_and_integer_outputs():
    x, weights, shift = random(3), random(3, seed=1), random(2, seed=2)
    p = {"weights": weights, "shift": shift, "count": np.int32(3)}
    results = uw.torch.call(entries().affine[1, 4], (x, p, uw.Output(3, torch.float32), np.zeros(3, np.int32)))
    assert_close(results["signs"], x.sign().int())
    leaves = x, weights, shift
    assert_close(torch.autograd.grad(results["y"].sum(), leaves), (weights, x, 3 * shift.flip(0)))


def test_a_memory_budget_reaches_the_backward_pass():
    x = random(N, dtype=torch.float64)
    y = uw.torch.call(tier("simulate"), (x, 0.5, x.detach(), N), memory_budget=0)["y"]
    with raises(uw.ArgumentError, "memory_budget must be a positive"):
        y.sum().backward()


def test_an_input_that_was_modified_is_noticed():
    x = random(4).clone()
    y = scale(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_no_grad_inference_mode_and_autocast():
    x = random(2, 4)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not scale(x).requires_grad
    with torch.autocast("cpu"):
        lowered = x @ torch.eye(4)
        y = scale(lowered)
    assert (lowered.dtype, y.dtype) == (torch.bfloat16, torch.float32)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 6 * x, rtol=0.02, atol=0)
    with raises(uw.ArgumentError, "'x'", "float32", "bfloat16"):
        scale(lowered)


def test_function_transforms_up_to_the_second_order():
    x, func = random(3).detach(), torch.func
    assert_close(func.vmap(scale)(torch.stack([x, 2 * x])), torch.stack([3 * x * x, 12 * x * x]))
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            assert_close(outer(inner(lambda x: scale(x).sum()))(x), 6 * torch.eye(3))
    with raises(uw.CompileError, "three times"):
        func.jacrev(func.hessian(lambda x: scale(x).sum()))(x)


def test_vmap_over_no_rows():
    assert torch.func.vmap(scale)(random(0, 3)).shape == (0, 3)


def test_a_third_backward_pass_is_refused_only_if_it_is_a_third_derivative():
    x, v = random(3), random(3, seed=1)
    assert_close(torch.autograd.functional.hvp(lambda x: scale(x).sum(), x, v)[1], 6 * v)
    for point in (x, 2 * x):
        y = scale(point)
        for _ in range(2):
            (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        with raises(uw.CompileError, "three times"):
            torch.autograd.grad(y.sum(), x, retain_graph=True)
        with raises(uw.CompileError, "three times"):
            y.sum().backward()


def test_an_exported_program_has_the_gradient():
    class Layer(torch.nn.Module):
        def forward(self, x):
            return scale(x) + x

    x = random(3)
    exported = torch.export.export(Layer(), (torch.ones(3),)).module()
    assert_close(torch.autograd.grad(exported(x).sum(), x)[0], 6 * x + 1)


def test_a_gradient_finds_the_threads_in_the_order_of_the_run(many_threads):
    x = random(1 << 16)
    args = x, uw.Output(2 << 16, torch.float32), uw.Output(1, torch.int32)
    kept = uw.torch.call(entries().compact[256, 256], args)["kept"]
    assert_close(torch.autograd.grad(kept, x, kept)[0], 10 * x.relu() ** 3)
    kept, tangent = torch.func.jvp(
        lambda x: uw.torch.call(entries().compact[256, 256], (x, *args[1:]))["kept"], (x,), (x,)
    )
    assert_close(tangent, 2 * kept)


def test_a_gradient_sees_the_variables_of_the_run_and_leaves_them_alone():
    x, runs = random(2), entries().symbol("runs").item()
    entries().symbol("gain")[...] = 2
    y = uw.torch.call(entries().amplify[1, 2], (x, torch.zeros(2)))["y"]
    entries().symbol("gain")[...] = 5
    assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full((2,), 2.0))
    assert (entries().symbol("gain"), entries().symbol("runs")) == (5, runs + 1)


COMPILERS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


def layer(kernel):
    return lambda x: uw.torch.call(kernel[1, 1], (x, uw.Output(1, x.dtype)))["y"]


@pytest.mark.parametrize("backend", COMPILERS)
def test_compile_keeps_each_call_that_uses_a_variable_once_and_in_order(backend):
    loaded = fresh_entries()
    counted, counter = layer(loaded.counted), layer(loaded.counter)

    def f(x):
        counted(x)
        return counted(x) + 10 * counter(x) + 100 * checkpoint(lambda x: counted(x) * x, x, use_reentrant=False)

    torch.compiler.reset()
    x = torch.ones(1, requires_grad=True)
    y = torch.compile(f, fullgraph=True, backend=backend)(x)
    assert (y.item(), torch.autograd.grad(y, x)[0].item(), loaded.symbol("runs")) == (322, 622, 3)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_does_not_update_a_variable_twice(is_reentrant):
    loaded = fresh_entries()
    with raises(uw.ArgumentError, "'counted' updates a global variable"):
        checkpoint(layer(loaded.counted), random(1).abs(), use_reentrant=is_reentrant).backward()
    assert loaded.symbol("runs") == 1


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_must_find_the_variables_as_they_were(is_reentrant):
    loaded = fresh_entries()
    gain, scaled = loaded.symbol("gain"), layer(loaded.scaled)

    def slope(*functions, gains):
        y = x = random(1)
        for function, value in zip(functions, gains, strict=True):
            gain[...] = value
            y = checkpoint(function, y, use_reentrant=is_reentrant)
        y.backward()
        return x.grad

    def setting(x):
        for value in (5, 7):
            gain[...] = value
            x = scaled(x)
        return x

    assert slope(scaled, scaled, gains=[2, 2]) == 4
    assert slope(scaled, scaled, gains=[3, 3]) == 9
    assert slope(setting, setting, gains=[2, 3]) == 35**2
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(slope, scaled, scaled, gains=[4, 4]).result() == 16
    for second in (scaled, torch.sin):
        with raises(uw.ArgumentError, "'scaled' again", "changed"):
            slope(scaled, second, gains=[2, 3])


@pytest.mark.parametrize("backend", COMPILERS)
def test_compile_gives_one_graph_for_all_sizes(backend):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, a: scale(x.cos(), a).sum(), fullgraph=True, dynamic=True, backend=backend)
    for size, stance in [(5, "default"), (70, "fail_on_recompile")]:
        x, a = random(size), random(seed=1)
        with torch.compiler.set_stance(stance):
            got = torch.autograd.grad(compiled(x, a), (x, a))
        assert_close(got, torch.autograd.grad((a * x.cos() ** 2).sum(), (x, a)))


@pytest.mark.parametrize(
    ("args", "phrases"),
    [
        ((torch.ones(4), 1.0, torch.ones(4)), ["takes 4 values", "'n' is missing"]),
        ({"z": torch.ones(4)}, ["no parameter 'z'"]),
        ((torch.ones(4), 1.0, torch.ones(4), 2**70), ["'n'"]),
        ((torch.ones(4), "1", torch.ones(4), 4), ["args[1] is a str"]),
        ((torch.ones(4).to_sparse(), 1.0, torch.ones(4), 4), ["'x' is not a dense tensor"]),
        ((torch.ones(4), torch.ones((), device="meta"), torch.ones(4), 4), ["'a' is on meta"]),
        ((torch.ones(4, device="meta"), 1.0, torch.ones(4), 4), ["'y' is on cpu"]),
        ((uw.Output(4, torch.float32), 1.0, torch.ones(4), 4), ["'x' was declared as an output"]),
        ((torch.ones(4), 1.0, uw.Output(4, np.float32), 4), ["a dtype of PyTorch"]),
        ((torch.ones(4), 1.0, uw.Output(4, torch.float64), 4), ["'y'", "float32", "float64"]),
    ],
)
def test_bad_arguments(args, phrases):
    with raises(uw.ArgumentError, *phrases):
        uw.torch.call(MODULE.scale[1, 4], args)


def test_a_tensor_for_a_struct_that_holds_a_pointer():
    kernel = module("struct Span { float* data; float gain; }; __global__ void f(Span s) { *s.data = s.gain; }").f[1, 1]
    with raises(uw.ArgumentError, "'s.data'", "takes an array or None"):
        uw.torch.call(kernel, (torch.ones(2),))


def test_the_gradient_sees_an_output_that_is_apart_and_not_null():
    source = """__global__ void f(const float* x, float* y, int n) {
      bool apart = y && (y + n <= x || x + n <= y);
      y[threadIdx.x] = (apart ? 3 : 5) * x[threadIdx.x];
    }"""
    x = random(4)
    y = uw.torch.call(module(source).f[1, 4], (x, uw.Output(4, x.dtype), 4))["y"]
    assert_close(y, 3 * x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], torch.full((4,), 3.0))
