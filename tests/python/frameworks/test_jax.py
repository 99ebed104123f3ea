import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from kernels import ACCESSORS, module, raises
from numpy.testing import assert_allclose
from tiers import SHAPES, N, entries, tier

import unweave as uw

X = np.float32([0.5, -1, 2, 3])


def scale(x, a=3.0):
    return uw.jax.call(module().scale[1, 32], (x, a, uw.Output(x.shape, x.dtype), x.size))["y"]


@pytest.mark.parametrize("name", SHAPES)
def test_check_grads_to_the_second_order(name):
    rng = np.random.default_rng(0)
    with jax.enable_x64():
        f = jax.jit(lambda x, a, y: uw.jax.call(tier(name), (x, a, y, N))["y"])
        check_grads(f, (rng.standard_normal(N), 0.7, rng.standard_normal(N + 1)), order=2, eps=1e-6)


def test_it_is_a_foreign_call_and_no_callback():
    text = jax.jit(jax.grad(lambda x: scale(x).sum())).lower(X).as_text()
    assert text.count("custom_call @unweave_apply") == 1 and "callback" not in text


def test_vmap_over_arrays_and_scalars_and_of_derivatives():
    rows, gains = np.stack([X, 2 * X], 1), np.float32([1, 2])
    assert_allclose(jax.vmap(scale, (1, 0), 1)(rows, gains), gains * rows**2)
    assert_allclose(jax.grad(lambda x: jax.vmap(scale, (None, 0))(x, gains).sum())(X), 6 * X)
    assert_allclose(jax.jit(jax.hessian(lambda x: scale(x).sum()))(X), 6 * np.eye(4))


def test_shard_map_sums_the_gradient_of_what_is_replicated():
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    sharded = jax.shard_map(scale, mesh=mesh, in_specs=(jax.P("i"), jax.P()), out_specs=jax.P("i"))
    for argument, slope in enumerate([6 * X, X @ X]):
        gradient = jax.jit(jax.grad(lambda x, a: sharded(x, a).sum(), argument))
        returns = [line for line in gradient.lower(X, 3.0).as_text().splitlines() if "sdy.return" in line]
        assert returns and "tensor<0x" not in "".join(returns)  # which crashes some versions of XLA
        assert_allclose(gradient(X, 3.0), slope)


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_array_is_taken_whole(kind):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(kind,), devices=jax.devices("cpu"))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("i")))
    assert_allclose(jax.jit(jax.grad(lambda x: scale(x).sum()))(x), 6 * X)


def test_an_accessor_takes_an_array_with_its_shape():
    def cube(x):
        return uw.jax.call(module(ACCESSORS).cube[1, 3], (x, uw.Output(x.shape, x.dtype)))["y"]

    x = np.arange(6, dtype=np.float32).reshape(2, 3).T
    assert_allclose(jax.jit(cube)(x), [1, 2] * x**3, rtol=1e-6)
    gradient, product = jax.jvp(jax.grad(lambda x: cube(x).sum()), (x,), (np.ones_like(x),))
    assert_allclose(gradient, [3, 6] * x**2, rtol=1e-6)
    assert_allclose(product, [6, 12] * x, rtol=1e-6)


def test_inside_a_scan_with_checkpoints():
    def loss(x):
        return jax.lax.scan(jax.checkpoint(lambda x, a: (scale(x, a), None)), x, np.float32([2, 3]))[0].sum()

    assert_allclose(jax.grad(loss)(X), 48 * X**3)


def test_an_array_that_is_given_twice_is_two_buffers():
    def loss(x):
        return uw.jax.call(module().multiply[1, 4], (x, x, x))["out"].sum()

    x = jnp.asarray(X)
    assert_allclose([jax.grad(loss)(x), jax.jit(jax.grad(loss))(x)], [2 * X, 2 * X])
    assert_allclose(x, X)


def test_structs_traced_integers_and_integer_outputs():
    @jax.jit
    def loss(p, count):
        outputs = {"y": jax.ShapeDtypeStruct((4,), np.float32), "signs": jnp.zeros(4, np.int32)}
        results = uw.jax.call(entries().affine[1, 4], {"x": X, "p": p | {"count": count}, **outputs})
        return results["y"].sum(), results["signs"]

    gradient, signs = jax.grad(loss, has_aux=True)({"weights": X, "shift": (2.0, 5.0)}, 3)
    assert_allclose(signs, [1, -1, 1, 0])
    assert_allclose(gradient["weights"], X * [1, 1, 1, 0])
    assert_allclose(gradient["shift"], [15, 6])


def test_a_pullback_sees_the_variables_of_the_run():
    entries().symbol("gain")[...] = 2
    _, pullback = jax.vjp(lambda x: uw.jax.call(entries().amplify[1, 4], (x, x))["y"], X)
    entries().symbol("gain")[...] = 5
    assert_allclose(pullback(X)[0], 2 * X)


def test_an_entry_may_have_nothing_but_outputs():
    kernel = module("__global__ void f(int* a, float* b) { a[1] = 2; b[0] = 3; }").f[1, 1]
    for wrap in (lambda f: f, jax.jit):
        results = wrap(lambda: uw.jax.call(kernel, (uw.Output(2, np.int32), uw.Output((1, 2), np.float32))))()
        assert (results["a"].tolist(), results["b"].tolist()) == ([0, 2], [[3, 0]])


def test_64_bits_are_narrowed_only_where_nothing_is_lost_but_a_floats_rounding():
    kernel = module("""__global__ void f(const int* k, const float* x, long n, double d, const void* v, float* y) {
      *y = *k + *x + n + d;
    }""").f[1, 1]
    fine = {"k": np.int64([1]), "x": np.float64([0.1]), "n": np.array(2), "d": np.array(0.5), "v": X, "y": X}
    assert_allclose(uw.jax.call(kernel, fine)["y"][0], 3.6, rtol=1e-6)
    lossy = {"k": np.int64([2**32 + 5]), "x": np.float64([1e300]), "n": np.array(2**31), "d": np.array(0.1)}
    for name, value in (lossy | {"v": np.float64([1])}).items():
        with raises(uw.ArgumentError, f"'{name}'", "64", "32", "jax_enable_x64"):
            uw.jax.call(kernel, fine | {name: value})


def test_numbers_that_are_equal_but_not_the_same_are_told_apart():
    assert [np.signbit(scale(X, zero)).all() for zero in (0.0, -0.0)] == [False, True]


def test_errors_keep_their_class_while_tracing():
    with raises(uw.ArgumentError, "'x'", "float32", "int32"):
        jax.eval_shape(scale, jnp.arange(4))
    with raises(uw.LaunchError, "1024"):
        uw.jax.call(module().scale[1, 2048], (X, 1.0, X, 4))
    kernel = module("__global__ void f(float* x) { *x = __int_as_float(__float_as_int(*x) * 3); }").f[1, 1]
    with raises(uw.CompileError, "source.cu:1"):
        jax.grad(lambda x: uw.jax.call(kernel, (x,))["x"].sum())(X)


def test_a_failed_assertion_comes_out_of_xla():
    kernel = module("__global__ void f(float* x) { assert(*x < 0); *x = 1; }").f[1, 1]
    with pytest.raises(Exception, match=r"source\.cu:1.*assertion failed"):
        uw.jax.call(kernel, (X,))["x"].block_until_ready()
