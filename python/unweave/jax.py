"""Entries as operations of JAX, through XLA's foreign function interface.

def loss(x):
    return uw.jax.call(kernel[grid, block], (x, uw.Output(x.shape, x.dtype), n))["y"].sum()

jax.jit(jax.grad(loss))(x)
"""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from numpy.typing import NDArray

from unweave import _core, _jax_effects, _jax_linearize, _pure
from unweave._derivatives import Arguments, require_entry
from unweave._errors import ArgumentError
from unweave._module import Entry
from unweave._pure import Operation, Output

__all__ = ["call"]

_TARGET = "unweave_apply"

if jax.__version_info__ < (0, 9):
    raise ImportError(f"unweave.jax needs JAX 0.9 or newer, but found {jax.__version__}\nhelp: pip install -U jax")


def call(run: Entry, args: Arguments, *, memory_budget: int | None = None) -> dict[str, jax.Array]:
    """Runs the entry on copies of the buffers that it writes, and returns those by name.

    A buffer is an array, or `uw.Output(shape, dtype)` or a `jax.ShapeDtypeStruct` if it starts as zeros. Each is a
    buffer of its own, even if one array is given twice. A scalar parameter may be an array of no dimensions.
    `memory_budget` is as for `uw.vjp`.
    """
    require_entry(run)
    leaves, numbers = [], []
    arrays: list[Any] = []
    for path, value in _pure.flatten(args):
        if isinstance(value, Output | jax.ShapeDtypeStruct):
            leaves.append((path, _pure.DECLARED))
            arrays.append(value)
        elif isinstance(value, jax.Array) or (isinstance(value, np.ndarray) and value.dtype.names is None):
            leaves.append((path, _pure.ARRAY))
            arrays.append(value)
        else:
            leaves.append((path, _pure.kind_of_constant(path, value, "arrays")))
            if leaves[-1][1] == _pure.NUMBER:
                numbers.append(value)
    pattern = _pure.pattern_of(run, tuple(leaves), memory_budget)
    operation = pattern.call(tuple((index,) for index in range(len(arrays))))
    outputs, operands = {}, []
    for slot, (array, receiver) in enumerate(zip(arrays, pattern.receivers, strict=True)):
        if operation.is_declared(slot):
            outputs[slot] = _declare(array, receiver)
        else:
            operands.append(array if isinstance(array, jax.Array) else _from_numpy(array, receiver))
    constants = _Constants(run._shape, numbers, outputs, _jax_effects.effect_of(pattern))
    results = _primitive.bind(*_varying_alike(operands), operation=operation, constants=constants)
    return dict(zip(pattern.written, results, strict=False))


def _declare(output: Any, receiver: _core.Receiver) -> NDArray[Any]:
    """The array of no elements by which an operation knows the output."""
    try:
        return np.empty((0, *output.shape), _type_in_jax(np.dtype(output.dtype), receiver))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"an output takes a shape and a dtype, but is {output!r}: {error}") from None


def _from_numpy(array: NDArray[Any], receiver: _core.Receiver) -> jax.Array:
    """JAX narrows 64 bits to 32. That may round what becomes a float anyway, and change nothing else."""
    dtype = _type_in_jax(array.dtype, receiver)
    with np.errstate(over="ignore"):
        narrowed = np.asarray(array, dtype)
    if dtype != array.dtype:
        may_round = dtype.kind in "fc" and not receiver.takes_any_width
        after, before = (np.isinf(narrowed), np.isinf(array)) if may_round else (narrowed, array)
        if not np.array_equal(after, before, equal_nan=True):
            raise _narrowing_error(array.dtype, dtype, receiver)
    return jnp.asarray(narrowed)


def _type_in_jax(given: np.dtype[Any], receiver: _core.Receiver) -> np.dtype[Any]:
    dtype: np.dtype[Any] = jax.dtypes.canonicalize_dtype(given)
    if dtype != given and receiver.is_buffer and receiver.takes_any_width:
        raise _narrowing_error(given, dtype, receiver)
    return dtype


def _narrowing_error(given: np.dtype[Any], dtype: np.dtype[Any], receiver: _core.Receiver) -> ArgumentError:
    return ArgumentError(
        f"'{receiver.name}' would be changed by JAX's conversion from {given} to {dtype}\nhelp: turn on jax_enable_x64"
    )


def _varying_axes(array_type: Any) -> frozenset[Any]:
    return frozenset(array_type.manual_axis_type.varying if jax.__version_info__ >= (0, 10) else array_type.vma)


def _varying_alike(arrays: list[jax.Array]) -> list[jax.Array]:
    """Under shard_map, this is what has the gradient of a replicated array summed over the devices."""
    axes = [_varying_axes(jax.typeof(array)) for array in arrays]
    missing = (tuple(frozenset().union(*axes) - own) for own in axes)
    return [jax.lax.pcast(x, names, to="varying") if names else x for x, names in zip(arrays, missing, strict=True)]


def _type_beside(operands: Sequence[Any], shape: Sequence[int], dtype: Any) -> jax.core.ShapedArray:
    """That of a whole array, which varies over the same devices as the operands."""
    if not operands or not _varying_axes(operands[0]):
        return jax.core.ShapedArray(shape, dtype)
    return operands[0].update(shape, dtype, weak_type=False, sharding=operands[0].sharding.update(spec=jax.P()))


class _Constants:
    """What a program knows of a call besides its operands. Unlike a tuple, it tells 1 from 1.0, and 0.0 from -0.0.

    The declared outputs are among the operands of an operation, but not of the primitive: as residuals of a shard_map,
    arrays of no elements crash JAX's partitioner.
    """

    def __init__(
        self,
        shape: Sequence[int],
        numbers: Sequence[Any],
        outputs: dict[int, NDArray[Any]],
        effect: _jax_effects.VariablesEffect | None,
    ) -> None:
        self.shape, self.numbers, self.outputs, self.effect = shape, numbers, outputs, effect
        self._text = f"{shape} {numbers} {[(slot, x.shape[1:], x.dtype.name) for slot, x in outputs.items()]} {effect}"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constants) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def with_outputs(self, items: Sequence[Any], make: Callable[[NDArray[Any]], Any] = lambda _: None) -> list[Any]:
        """From a list that goes with the primitive's operands to one that goes with the operation's."""
        complete = list(items)
        for slot, output in self.outputs.items():
            complete.insert(slot, make(output))
        return complete

    def without_outputs(self, items: Sequence[Any]) -> list[Any]:
        return [item for slot, item in enumerate(items) if slot not in self.outputs]

    def apply(self, operation: Operation, operands: Sequence[Any]) -> Any:
        return _primitive.bind(*self.without_outputs(operands), operation=operation, constants=self)


def _type_of(array: NDArray[Any]) -> jax.core.ShapedArray:
    return jax.core.ShapedArray(array.shape, array.dtype)


def _trial(given: Sequence[Any], constants: _Constants, device: str = "") -> tuple[Sequence[int], list[_pure.View]]:
    """A launch shape and operands with no memory, from the types of the primitive's."""
    shape = constants.shape
    if shape and jax.default_backend() != "cpu":
        shape = (*shape[:-1], min(shape[-1], 0))  # only the run knows how much shared memory its GPU has
    return shape, [(0, x.dtype.name, x.shape, device, 0) for x in constants.with_outputs(given, _type_of)]


def _result_types(*given: Any, operation: Operation, constants: _Constants) -> Any:
    """Also refuses what cannot run, since an error from inside XLA would lose its class."""
    shape, views = _trial(given, constants)
    operation.bind(shape, constants.numbers).check(views)
    results = operation.results_like(constants.with_outputs(given, _type_of))
    types = [_type_beside(given, extents, like.dtype) for extents, like in results]
    types += [_type_beside(given, (size,), np.uint8) for size in operation.extra_results]
    return types, {constants.effect} if operation.uses_variables else frozenset()


def _lower(context: Any, *given: Any, operation: Operation, constants: _Constants) -> Any:
    key = hashlib.sha256(f"{operation.key} {constants}".encode()).hexdigest()
    _core.register_for_xla(key, operation.bind(constants.shape, constants.numbers))

    def rule(context: Any, *operands: Any) -> Any:
        context = context.replace(avals_in=constants.with_outputs(context.avals_in, _type_of))
        return jax.ffi.ffi_lowering(_TARGET)(context, *constants.with_outputs(operands, mlir.ir_constant), key=key)

    if operation.is_call and constants.effect:
        return _jax_effects.lower(rule, context, given, operation.pattern, constants.effect)
    return rule(context, *given)


@functools.partial(jax.jit, static_argnames=("operation", "constants"))
def _evaluate(*operands: Any, **parameters: Any) -> Any:
    return _primitive.bind(*operands, **parameters)


def _evaluate_now(*operands: Any, operation: Operation, constants: _Constants) -> Any:
    with jax.disable_jit(False):
        results = _evaluate(*operands, operation=operation, constants=constants)
    if operation.uses_variables:
        _jax_effects.await_calls()
    return results


def _known(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(x, ad.Zero) or x.dtype == jax.dtypes.float0 else x for x in tangents]


def _is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def _push_forward(
    primals: Sequence[Any], tangents: Sequence[Any], types: Sequence[Any], operation: Operation, constants: _Constants
) -> list[Any]:
    """The tangents of results that have these types."""
    terms = operation.push_forward(primals, constants.with_outputs(_known(tangents)), [*map(_is_float, types)])
    sums = _pure.total(terms, len(types), constants.apply)
    return [ad.Zero(like.to_tangent_aval()) if x is None else x for x, like in zip(sums, types, strict=True)]


def _jvp(given: Sequence[Any], tangents: Sequence[Any], *, operation: Operation, constants: _Constants) -> Any:
    operands = constants.with_outputs(given)
    results = constants.apply(operation, operands)
    types = [*map(jax.typeof, results)]
    return results, _push_forward(operation.primals(operands, results), tangents, types, operation, constants)


def _linearize(is_moved: Sequence[bool], *given: Any, operation: Operation, constants: _Constants) -> Any:
    """As `_jvp`, in the two steps that reverse mode takes. Only here does a call keep residuals."""
    is_moved = [moves and _is_float(x) for moves, x in zip(is_moved, given, strict=True)]
    count = len(operation.groups[operation.open]) + len(operation.extra_results)
    if operation.is_call and not operation.residuals:
        shape, views = _trial([*map(jax.typeof, given)], constants, "cuda:0" if jax.default_backend() == "gpu" else "")
        inputs = tuple(slot for slot, moves in enumerate(constants.with_outputs(is_moved)) if moves)
        operation = operation.keeping(inputs, shape, constants.numbers, views)
    operands = constants.with_outputs(given)
    results = constants.apply(operation, operands)
    types = [*map(jax.typeof, results[:count])]

    def linear(saved: Sequence[Any], *tangents: Any) -> list[Any]:
        return _push_forward(constants.with_outputs(saved), tangents, types, operation, constants)

    saved = constants.without_outputs(operation.primals(operands, results))
    return results[:count], [any(is_moved) and _is_float(like) for like in types], saved, linear


def _transpose(cotangents: Sequence[Any], *given: Any, operation: Operation, constants: _Constants) -> list[Any]:
    operands = constants.with_outputs(given)
    is_linear = [ad.is_undefined_primal(operand) for operand in operands]
    if any(is_linear[: operation.num_primals]):
        raise ArgumentError("an entry cannot be transposed, since it need not be linear\nhelp: use jax.vjp")
    terms = operation.pull_back(operands, _known(cotangents), is_linear)
    return constants.without_outputs(_pure.total(terms, len(operands), constants.apply))


def _evaluate_known(trace: Any, *tracers: Any, operation: Operation, constants: _Constants) -> Any:
    if operation.is_call and constants.effect and all(tracer.is_known() for tracer in tracers):
        _jax_effects.refuse_hoisting(operation.pattern)
    return trace.default_process_primitive(_primitive, tracers, {"operation": operation, "constants": constants})


def _batch(operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    def one(rows: dict[int, Any]) -> Any:
        return _primitive.bind(*(rows.get(index, operand) for index, operand in enumerate(operands)), **parameters)

    batched = {index: jnp.moveaxis(operands[index], axis, 0) for index, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(one, batched)
    return results, [0] * len(results)


_primitive = Primitive("unweave")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate_now)
_primitive.def_effectful_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
_jax_linearize.register(_primitive, _linearize)
ad.primitive_transposes[_primitive] = _transpose
partial_eval.custom_partial_eval_rules[_primitive] = _evaluate_known
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _lower)
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(on_gpu=False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(on_gpu=True), platform="CUDA")
