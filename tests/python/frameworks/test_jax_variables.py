"""Under JAX, calls that use global variables give what the same calls give in order."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernels import raises, zeros
from tiers import fresh_entries

import unweave as uw

ONE = np.ones(1, np.float32)


@pytest.fixture
def loaded():
    return fresh_entries()


def layer(kernel):
    return lambda x: uw.jax.call(kernel[1, 1], (x, uw.Output(1, x.dtype)))["y"]


def late(f):
    """A program that is still busy when it has been dispatched."""
    compiled, matrix = jax.jit(lambda m: f((m @ m @ m).min().reshape(1) / 500**2)), jnp.ones((500, 500))
    return lambda: compiled(matrix)


def sharded(f):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    return jax.shard_map(f, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint], ids=["eager", "jit", "checkpoint"])
def test_no_call_is_dropped_repeated_or_moved(loaded, wrap):
    counted, counter = layer(loaded.counted), layer(loaded.counter)

    def f(x):
        counted(x)
        return (counted(x) + 10 * counter(x) + 100 * counted(x) * x).sum()

    value, slope = jax.value_and_grad(wrap(f))(ONE)
    assert (value, slope, loaded.symbol("runs")) == (322, 622, 3)


def test_a_scan_keeps_the_calls_of_each_step_in_order(loaded):
    counted, counter = layer(loaded.counted), layer(loaded.counter)

    def step(carry, x):
        counted(x)
        return carry + 100 * counter(x) + counted(x), None

    value, slopes = jax.value_and_grad(lambda xs: jax.lax.scan(step, zeros(1), xs)[0].sum())(jnp.ones((2, 1)))
    assert (value, slopes.tolist()) == (406, [[102], [304]])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_call_is_hoisted_out_of_a_scan_only_if_nothing_writes(loaded, wrap):
    def total(kernel, x):
        return jax.lax.scan(lambda carry, _: (carry + wrap(layer(kernel))(x), None), zeros(1), length=3)[0].sum()

    assert jax.grad(lambda x: total(loaded.scaled, x))(ONE) == 3
    assert total(loaded.counted, ONE) == 1 + 2 + 3
    with raises(uw.CompileError, "'counted'", "each step of a scan"):
        jax.grad(lambda x: total(loaded.counted, x))(ONE)


def test_vmap_takes_the_rows_in_order(loaded):
    assert jax.vmap(layer(loaded.counted))(jnp.ones((3, 1))).tolist() == [[1], [2], [3]]


def test_a_checkpoint_keeps_the_values_of_the_run(loaded):
    loaded.symbol("gain")[...] = 2
    _, pullback = jax.vjp(jax.checkpoint(layer(loaded.scaled)), ONE)
    loaded.symbol("gain")[...] = 5
    assert pullback(ONE) == (2,)


def test_setting_a_variable_waits_for_the_calls_before(loaded):
    gain, run, results = loaded.symbol("gain"), late(layer(loaded.scaled)), []
    ways = [
        lambda: gain.__setitem__(..., 2),
        lambda: gain.fill(3),
        lambda: np.copyto(gain, 4),
        lambda: gain.__iadd__(1),
        lambda: loaded.set_gain(6 * ONE),
        lambda: None,
    ]
    for change in ways:
        results.append(run())
        change()
    assert np.ravel(results).tolist() == [1, 2, 3, 4, 5, 6]


def test_reading_a_variable_waits_too(loaded):
    runs, run = loaded.symbol("runs"), late(layer(loaded.counted))
    ways = [int, lambda v: v[()], lambda v: v + 0, lambda v: v.item(), lambda v: pickle.loads(pickle.dumps(v))]
    for count, read in enumerate(ways, 1):
        run()
        assert read(runs) == count


def test_constants_that_a_host_function_sets(loaded):
    def f(x):
        before = layer(loaded.scaled)(x)
        uw.jax.call(loaded.set_gain, (3 * x,))
        return before, layer(loaded.scaled)(x)

    with raises(uw.CompileError, "'scaled' was traced before"):
        jax.jit(f)(ONE)
    assert jax.jit(lambda x: f(x))(ONE) == (1, 3)


def test_several_devices_may_read_a_variable_but_not_write_it(loaded):
    loaded.symbol("gain")[...], loaded.symbol("runs")[...] = 2, 3
    for kernel, factor in [(loaded.scaled, 2), (loaded.counter, 3)]:
        gradient = jax.jit(jax.grad(lambda x, kernel=kernel: sharded(layer(kernel))(x).sum()))(jnp.ones(2))
        assert gradient.tolist() == [factor] * 2
    with raises(uw.CompileError, "'counted' writes a global variable", "2 devices"):
        jax.jit(sharded(layer(loaded.counted)))(jnp.ones(2))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_call_that_failed_does_not_fail_the_next(loaded, wrap):
    counted = wrap(layer(loaded.counted))
    with pytest.raises(Exception, match="assertion failed"):
        counted(-ONE).block_until_ready()
    assert counted(ONE) == 1
