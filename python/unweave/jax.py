"""Entries as operations of JAX, through XLA's foreign function interface.

def loss(x):
    return uw.jax.call(kernel[grid, block], (x, uw.Output(x.shape, x.dtype), n))["y"].sum()

jax.jit(jax.grad(loss))(x)
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from unweave import _core, _pure
from unweave._derivatives import Arguments, require_entry
from unweave._errors import ArgumentError
from unweave._module import Entry
from unweave._pure import Operation, Output

__all__ = ["call"]

_TARGET = "unweave_apply"


def call(run: Entry, args: Arguments, *, memory_budget: int | None = None) -> dict[str, jax.Array]:
    """Runs the entry on copies of the buffers that it writes, and returns those by name.

    A buffer is an array, or `uw.Output(shape, dtype)` or a `jax.ShapeDtypeStruct` if it starts as zeros. Each is a
    buffer of its own, even if one array is given twice. A scalar parameter may be an array of no dimensions.
    `memory_budget` is as for `uw.vjp`.
    """
    require_entry(run)
    leaves, numbers, arrays = [], [], []
    for path, value in _pure.flatten(args):
        if isinstance(value, Output | jax.ShapeDtypeStruct):
            leaves.append((path, _pure.DECLARED))
            arrays.append(_declare(value))
        elif isinstance(value, jax.Array) or (isinstance(value, np.ndarray) and value.dtype.names is None):
            leaves.append((path, _pure.ARRAY))
            arrays.append(jnp.asarray(value))
        else:
            leaves.append((path, _pure.kind_of_constant(path, value, "arrays")))
            if leaves[-1][1] == _pure.NUMBER:
                numbers.append(value)
    pattern = _pure.pattern_of(run, tuple(leaves), memory_budget)
    operation = pattern.call(tuple((index,) for index in range(len(arrays))))
    results = _primitive.bind(*_varying_alike(arrays), operation=operation, numbers=_Numbers(run._shape, numbers))
    return dict(zip(pattern.written, results, strict=False))


def _declare(output: Any) -> jax.Array:
    try:
        return jnp.zeros((0, *output.shape), output.dtype)
    except TypeError as error:
        raise ArgumentError(f"an output takes a shape and a dtype, but is {output!r}: {error}") from None


def _varying_alike(arrays: list[jax.Array]) -> list[jax.Array]:
    """Under shard_map, this is what has the gradient of a replicated array summed over the devices."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, names, to="varying") if names else x for x, names in zip(arrays, missing, strict=True)]


def _type_beside(operands: Sequence[Any], shape: Sequence[int], dtype: Any) -> jax.core.ShapedArray:
    """That of a whole array, which varies over the same devices as the operands."""
    if not operands or not operands[0].manual_axis_type.varying:
        return jax.core.ShapedArray(shape, dtype)
    return operands[0].update(shape, dtype, weak_type=False, sharding=operands[0].sharding.update(spec=jax.P()))


class _Numbers:
    """A launch shape and the numbers among the arguments. Unlike a tuple, it tells 1 from 1.0, and 0.0 from -0.0."""

    def __init__(self, shape: Sequence[int], values: Sequence[Any]) -> None:
        self.shape, self.values = shape, values

    def __repr__(self) -> str:
        return f"{self.shape} {self.values}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Numbers) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def apply(self, operation: Operation, operands: Sequence[Any]) -> Any:
        return _primitive.bind(*operands, operation=operation, numbers=self)


def _result_types(*operands: Any, operation: Operation, numbers: _Numbers) -> list[jax.core.ShapedArray]:
    """Also refuses what cannot run, since an error from inside XLA would lose its class."""
    operation.bind(numbers.shape, numbers.values).check([(0, x.dtype.name, x.shape, "", 0) for x in operands])
    types = [_type_beside(operands, shape, like.dtype) for shape, like in operation.results_like(operands)]
    if operation.is_call and operation.pattern.state_bytes:
        types.append(_type_beside(operands, (operation.pattern.state_bytes,), np.uint8))
    return types


def _lower(context: Any, *operands: Any, operation: Operation, numbers: _Numbers) -> Any:
    key = hashlib.sha256(f"{operation.key} {numbers}".encode()).hexdigest()
    _core.register_for_xla(key, operation.bind(numbers.shape, numbers.values))
    return jax.ffi.ffi_lowering(_TARGET)(context, *operands, key=key)


@functools.partial(jax.jit, static_argnames=("operation", "numbers"))
def _evaluate(*operands: Any, operation: Operation, numbers: _Numbers) -> Any:
    return numbers.apply(operation, operands)


def _evaluate_now(*operands: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _evaluate(*operands, **parameters)


def _known(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(x, ad.Zero) or x.dtype == jax.dtypes.float0 else x for x in tangents]


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, operation: Operation, numbers: _Numbers) -> Any:
    results = numbers.apply(operation, operands)
    is_float = [jnp.issubdtype(result.dtype, jnp.floating) for result in results]
    terms = operation.push_forward(operation.primals(operands, results), _known(tangents), is_float)
    sums = _pure.total(terms, len(results), numbers.apply)
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [zero if tangent is None else tangent for tangent, zero in zip(sums, zeros, strict=True)]


def _transpose(cotangents: Sequence[Any], *operands: Any, operation: Operation, numbers: _Numbers) -> list[Any]:
    is_linear = [ad.is_undefined_primal(operand) for operand in operands]
    if any(is_linear[: operation.num_primals]):
        raise ArgumentError("an entry cannot be transposed, since it need not be linear\nhelp: use jax.vjp")
    return _pure.total(operation.pull_back(operands, _known(cotangents), is_linear), len(operands), numbers.apply)


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, operation: Operation, numbers: _Numbers) -> Any:
    def one(rows: dict[int, Any]) -> Any:
        return numbers.apply(operation, [rows.get(index, operand) for index, operand in enumerate(operands)])

    batched = {index: jnp.moveaxis(operands[index], axis, 0) for index, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(one, batched)
    return results, [0] * len(results)


_primitive = Primitive("unweave")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate_now)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _lower)
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(on_gpu=False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(on_gpu=True), platform="CUDA")
