"""Entries as operations of PyTorch.

y = uw.torch.call(kernel[grid, block], (x, uw.Output(x.shape, x.dtype), n))["y"]
y.sum().backward()
"""

import ast
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._higher_order_ops import effects
from torch.autograd import forward_ad

from unweave import _pure, _torch_checkpoints, _torch_residuals, _torch_resources
from unweave._derivatives import Arguments, require_entry
from unweave._errors import ArgumentError, LaunchError
from unweave._module import Entry, constant_when_compiled, modules
from unweave._pure import Leaves, Operation, Output

__all__ = ["call"]

_AUTOCAST_TYPES = {"f4": torch.float32, "f2": torch.float16, "bfloat16": torch.bfloat16}

# A graph can hold only their keys. A pattern lives as long as its module.
_patterns: weakref.WeakValueDictionary[str, _pure.Pattern] = weakref.WeakValueDictionary()


def call(run: Entry, args: Arguments, *, memory_budget: int | None = None) -> dict[str, Tensor]:
    """Runs the entry on copies of the buffers that it writes, and returns those by name, tracked by autograd.

    A buffer is a tensor, or `uw.Output(shape, dtype)` if it starts as zeros. A float parameter may be a tensor of no
    dimensions, and then has a gradient too. `memory_budget` is as for `uw.vjp`.
    """
    require_entry(run)
    leaves, numbers, arrays = [], list(run._shape), []
    converted: list[tuple[Any, Tensor]] = []
    for path, value in _pure.flatten(args):
        if isinstance(value, Output):
            leaves.append((path, _pure.DECLARED))
            arrays.append(_declare(value))
        elif isinstance(value, Tensor) or (isinstance(value, np.ndarray) and not _is_structured(value)):
            leaves.append((path, _pure.ARRAY))
            arrays.append(value if isinstance(value, Tensor) else _from_numpy(value, converted))
        else:
            leaves.append((path, _pure.kind_of_constant(path, value, "tensors")))
            if leaves[-1][1] == _pure.NUMBER:
                numbers.append(_as_scalar(value))
    key, *names = _register(run._module._key, run._name, tuple(leaves), memory_budget)
    return dict(zip(names, _call(key, numbers, arrays), strict=True))


def _is_structured(array: Any) -> bool:
    return not torch.compiler.is_compiling() and array.dtype.names is not None


def _from_numpy(array: Any, converted: list[tuple[Any, Tensor]]) -> Tensor:
    """A copy. An array that is given twice becomes one tensor, and so stays one buffer."""
    for earlier, tensor in converted:
        if earlier is array:
            return tensor
    converted.append((array, torch.as_tensor(array.copy())))
    return converted[-1][1]


def _declare(output: Output) -> Tensor:
    if not isinstance(output.dtype, torch.dtype) or not all(isinstance(n, int) and n >= 0 for n in output.shape):
        raise ArgumentError(f"an output takes a shape and a dtype of PyTorch, but is {output!r}")
    return torch.empty((0, *output.shape), dtype=output.dtype)


def _as_scalar(number: Any) -> Any:
    """An integer that is too large for an operator is too large for any integer parameter."""
    return float(number) if isinstance(number, int) and not -(2**63) <= number < 2**64 else number


@constant_when_compiled
def _register(module_key: str, name: str, leaves: Leaves, memory_budget: int | None) -> tuple[str, ...]:
    """The key of the pattern, and the names of its results."""
    pattern = _pure.pattern_of(Entry(modules[module_key], name), leaves, memory_budget)
    _patterns[pattern.key] = pattern
    return pattern.key, *pattern.written


def _pattern(key: str) -> _pure.Pattern:
    if (pattern := _patterns.get(key)) is None:
        raise ArgumentError("this graph calls an entry whose module is gone\nhelp: keep the module while it is in use")
    return pattern


@torch.compiler.allow_in_graph
def _call(key: str, numbers: list[Any], arrays: list[Tensor]) -> list[Tensor]:
    """Returns a tensor for each name that is written."""
    pattern = _pattern(key)
    slots: dict[object, list[int]] = {}
    for index, (array, receiver) in enumerate(zip(arrays, pattern.receivers, strict=True)):
        slots.setdefault(id(array) if receiver.is_buffer else (index,), []).append(index)
    operation = pattern.call(tuple(map(tuple, slots.values())))

    if operation.uses_variables:
        _torch_checkpoints.before_call(pattern)
    device = _device(operation, [arrays[slot[0]] for slot in operation.slots])
    operands = [_operand(arrays[slot[0]], pattern, slot[0], device) for slot in operation.slots]
    operation = _torch_residuals.plan(operation, numbers, operands)
    results = _Apply.apply(_Bound(operation, numbers), *operands)
    _torch_checkpoints.after_call(operation, results)
    written = zip(operation.groups[0], results, strict=False)
    by_index = {index: result for slot, result in written for index in operation.slots[slot]}
    return [by_index[index] for index, receiver in enumerate(pattern.receivers) if receiver.is_written]


def _device(operation: Operation, operands: Sequence[Tensor]) -> torch.device:
    """That of the first buffer that was given, or else of a scalar that is not on the CPU, or else of the outputs."""

    def rank(slot: int) -> int:
        if operation.pattern.receivers[operation.slots[slot][0]].is_buffer:
            return 2 if operation.is_declared(slot) else 0
        return 3 if operands[slot].is_cpu else 1

    return operands[min(range(len(operation.slots)), key=rank)].device if operation.slots else torch.device("cpu")


def _operand(array: Tensor, pattern: _pure.Pattern, index: int, device: torch.device) -> Tensor:
    receiver, (_, is_declared) = pattern.receivers[index], pattern.arrays[index]
    if is_declared and array.device != device:
        array = array.new_empty(array.shape, device=device)
    if array.layout != torch.strided or array.is_nested:
        raise ArgumentError(f"'{receiver.name}' is not a dense tensor\nhelp: convert it, as with to_dense()")
    # With one meta tensor among the operands, PyTorch would allocate the results and run nothing.
    if array.is_meta != (device.type == "meta") and (array.is_meta or receiver.is_buffer):
        raise ArgumentError(f"'{receiver.name}' is on {array.device}, but the call's first buffer is on {device}")
    return _autocast(array, receiver.pointee, device)


def _autocast(array: Tensor, pointee: str | None, device: torch.device) -> Tensor:
    is_eligible = pointee in _AUTOCAST_TYPES and array.dtype in _AUTOCAST_TYPES.values()
    if is_eligible and torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return array.to(_AUTOCAST_TYPES[str(pointee)])
    return array


class _Bound:
    """An operation with its numbers. It is no tuple, which PyTorch would take apart."""

    def __init__(self, operation: Operation, numbers: list[Any]) -> None:
        self.operation, self.numbers = operation, numbers

    def arguments(self) -> tuple[str, str, list[Any]]:
        """What the operator takes before its operands."""
        operation = self.operation
        form = operation.slots, operation.groups, operation.open, tuple(operation.residuals or ())
        return operation.pattern.key, repr(form), self.numbers

    def apply(self, operation: Operation, operands: Sequence[Tensor]) -> Any:
        return _Apply.apply(_Bound(operation, self.numbers), *operands)

    def apply_untracked(self, operation: Operation, operands: Sequence[Tensor]) -> Any:
        return _Apply.forward(_Bound(operation, self.numbers), *operands)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(bound: _Bound, *operands: Tensor) -> tuple[Tensor, ...]:
        operator = torch.ops.unweave.apply_in_order if bound.operation.uses_variables else torch.ops.unweave.apply
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(operator.default(*bound.arguments(), operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.bound, *operands = inputs
        ctx.num_operands, ctx.is_float = len(operands), [result.is_floating_point() for result in output]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(result for result in output if not result.is_floating_point()))
        saved = ctx.bound.operation.primals(operands, output)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.state = _torch_checkpoints.state_to_compare(ctx.bound.operation, output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        operation, is_wanted = ctx.bound.operation, ctx.needs_input_grad[1:]
        if operation.is_last_order:
            is_wanted = [
                wanted and _is_used(node) for wanted, (node, _) in zip(is_wanted, ctx.next_functions, strict=True)
            ]
        saved = ctx.saved_tensors
        if ctx.state is not None:
            _torch_checkpoints.require_same_state(operation.pattern, ctx.state, saved[ctx.num_operands])
        terms = operation.pull_back(saved, cotangents, is_wanted)
        apply = ctx.bound.apply if _may_be_differentiated() else ctx.bound.apply_untracked
        return None, *_pure.total(terms, ctx.num_operands, apply)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        terms = ctx.bound.operation.with_residuals(None).push_forward(ctx.saved_tensors, tangents, ctx.is_float)
        return tuple(_pure.total(terms, len(ctx.is_float), ctx.bound.apply))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], bound: _Bound, *operands: Tensor) -> tuple[Any, Any]:
        def row(index: int) -> list[Tensor]:
            return [x if axis is None else x.select(axis, index) for x, axis in zip(operands, axes[1:], strict=True)]

        if info.batch_size == 0:
            shaped = [
                x if axis is None else x.sum(axis, dtype=x.dtype) for x, axis in zip(operands, axes[1:], strict=True)
            ]
            results = tuple(x[None][:0] for x in _allocate(*bound.arguments(), shaped))
        else:
            rows = [bound.apply(bound.operation, row(index)) for index in range(info.batch_size)]
            results = tuple(torch.stack(column) for column in zip(*rows, strict=True))
        return results, (0,) * len(results)


# PyTorch would work this out at every call.
_Apply.forward.__signature__ = inspect.signature(_Apply.forward)  # type: ignore[attr-defined]


def _may_be_differentiated() -> bool:
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return bool(torch.is_grad_enabled() or is_transformed)


def _is_used(node: Any) -> bool:
    """Whether this backward pass needs the node's gradient. autograd.functional.hvp makes three, for a second order."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # it is a leaf that autograd.grad was asked for
        return True


@functools.lru_cache(maxsize=1024)
def _parse(form: str) -> Any:
    return ast.literal_eval(form)


def _operation(key: str, form: str) -> Operation:
    *parts, residuals = _parse(form)
    return Operation(_pattern(key), *parts).with_residuals(_pure.Residuals(*residuals) if residuals else None)


def _results(operation: Operation, operands: list[Tensor], empty: Callable[..., Tensor]) -> list[Tensor]:
    results = [empty(shape, dtype=x.dtype, device=x.device) for shape, x in operation.results_like(operands)]
    for size in operation.extra_results:
        results.append(empty((size,), dtype=torch.uint8, device=_device(operation, operands)))
    return results


def _allocate(key: str, form: str, _numbers: list[Any], operands: list[Tensor]) -> list[Tensor]:
    return _results(_operation(key, form), operands, torch.empty)


def _run(key: str, form: str, numbers: list[Any], operands: list[Tensor]) -> list[Tensor]:
    operation = _operation(key, form)
    results, operands = _results(operation, operands, _torch_resources.empty), [x.contiguous() for x in operands]
    shape, values = operation.pattern.split_numbers(numbers)
    arguments = [*map(_view, operands)], [*map(_view, results)], *_torch_resources.team_for([*operands, *results])
    try:
        operation.bind(shape, values, torch.are_deterministic_algorithms_enabled()).run(*arguments)
    except LaunchError as error:
        if not torch.is_deterministic_algorithms_warn_only_enabled() or "be deterministic" not in str(error):
            raise
        warnings.warn(str(error), stacklevel=1)
        operation.bind(shape, values).run(*arguments)
    return results


def _run_tracked(key: str, form: str, numbers: list[Any], operands: list[Tensor]) -> list[Tensor]:
    """For a graph that holds the bare operator, as that of torch.export does."""
    return list(_Apply.apply(_Bound(_operation(key, form), numbers), *operands))


def _view(tensor: Tensor) -> _pure.View:
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    device = "" if tensor.is_cpu else str(tensor.device)
    return tensor.data_ptr(), str(tensor.dtype).removeprefix("torch."), tensor.shape, device, stream


_library = torch.library.Library("unweave", "DEF")
# PyTorch would take the operators away at exit, under a daemon thread that is using them.
for _finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
    if (_watched := _finalizer.peek()) and _watched[0] is _library:
        _finalizer.atexit = False
for _name in ("apply", "apply_in_order"):
    # A call may wait for its stream, as it does to read a scalar, and a stream that is being captured cannot.
    _library.define(
        f"{_name}(str key, str form, Scalar[] numbers, Tensor[] operands) -> Tensor[]",
        tags=[torch.Tag.cudagraph_unsafe],
    )
    _library.impl(_name, _run, "CompositeExplicitAutograd")
    _library.impl(_name, _run_tracked, "Autograd")
    torch.library.register_fake(f"unweave::{_name}", _allocate, lib=_library)
# torch.compile neither drops, repeats nor moves a call that uses global variables.
effects._register_effectful_op(torch.ops.unweave.apply_in_order.default, effects._EffectType.ORDERED)
