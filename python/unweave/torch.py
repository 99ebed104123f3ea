"""Entries as operations of PyTorch.

y = uw.torch.call(kernel[grid, block], (x, uw.Output(x.shape, x.dtype), n))["y"]
y.sum().backward()
"""

import ast
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unweave import _pure
from unweave._derivatives import Arguments, require_entry
from unweave._errors import ArgumentError
from unweave._module import Entry, Module, constant_when_compiled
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
    for path, value in _pure.flatten(args):
        if isinstance(value, Output):
            leaves.append((path, _pure.DECLARED))
            arrays.append(_declare(value))
        elif isinstance(value, Tensor) or (isinstance(value, np.ndarray) and not _is_structured(value)):
            leaves.append((path, _pure.ARRAY))
            arrays.append(value if isinstance(value, Tensor) else torch.tensor(value))
        else:
            leaves.append((path, _pure.kind_of_constant(path, value, "tensors")))
            if leaves[-1][1] == _pure.NUMBER:
                numbers.append(_as_scalar(value))
    key, *names = _register(run._module, run._name, tuple(leaves), memory_budget)
    return dict(zip(names, _call(key, numbers, arrays), strict=True))


def _is_structured(array: Any) -> bool:
    return not torch.compiler.is_compiling() and array.dtype.names is not None


def _declare(output: Output) -> Tensor:
    if not isinstance(output.dtype, torch.dtype) or not all(isinstance(n, int) and n >= 0 for n in output.shape):
        raise ArgumentError(f"an output takes a shape and a dtype of PyTorch, but is {output!r}")
    return torch.empty((0, *output.shape), dtype=output.dtype)


def _as_scalar(number: Any) -> Any:
    """An integer that is too large for an operator is too large for any integer parameter."""
    return float(number) if isinstance(number, int) and not -(2**63) <= number < 2**64 else number


@constant_when_compiled
def _register(module: Module, name: str, leaves: Leaves, memory_budget: int | None) -> tuple[str, ...]:
    """The key of the pattern, and the names of its results."""
    pattern = _pure.pattern_of(Entry(module, name), leaves, memory_budget)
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

    device = _device(operation, [arrays[slot[0]] for slot in operation.slots])
    operands = [_autocast(arrays[slot[0]], pattern.receivers[slot[0]].pointee, device) for slot in operation.slots]
    results = _Apply.apply(_Bound(operation, numbers), *operands)
    written = zip(operation.groups[0], results, strict=False)
    by_index = {index: result for slot, result in written for index in operation.slots[slot]}
    return [by_index[index] for index, receiver in enumerate(pattern.receivers) if receiver.is_written]


def _device(operation: Operation, operands: Sequence[Tensor]) -> torch.device:
    """That of the first buffer that was given, or else the one that outputs were declared on."""
    buffers = [i for i, slot in enumerate(operation.slots) if operation.pattern.receivers[slot[0]].is_buffer]
    return operands[min(buffers, key=operation.is_declared)].device if buffers else torch.device("cpu")


def _autocast(array: Tensor, pointee: str | None, device: torch.device) -> Tensor:
    is_eligible = pointee in _AUTOCAST_TYPES and array.dtype in _AUTOCAST_TYPES.values()
    if is_eligible and torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return array.to(_AUTOCAST_TYPES[str(pointee)])
    return array


class _Bound:
    """An operation with its numbers. It is no tuple, which PyTorch would take apart."""

    def __init__(self, operation: Operation, numbers: list[Any]) -> None:
        self.operation, self.numbers = operation, numbers

    def apply(self, operation: Operation, operands: Sequence[Tensor]) -> Any:
        return _Apply.apply(_Bound(operation, self.numbers), *operands)


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(bound: _Bound, *operands: Tensor) -> tuple[Tensor, ...]:
        operation = bound.operation
        form = repr((operation.slots, operation.groups, operation.open))
        return tuple(torch.ops.unweave.apply.default(operation.pattern.key, form, bound.numbers, operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.bound, *operands = inputs
        ctx.num_operands, ctx.is_float = len(operands), [result.is_floating_point() for result in output]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(result for result in output if not result.is_floating_point()))
        saved = ctx.bound.operation.primals(operands, output)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        terms = ctx.bound.operation.pull_back(ctx.saved_tensors, cotangents, ctx.needs_input_grad[1:])
        return None, *_pure.total(terms, ctx.num_operands, ctx.bound.apply)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        terms = ctx.bound.operation.push_forward(ctx.saved_tensors, tangents, ctx.is_float)
        return tuple(_pure.total(terms, len(ctx.is_float), ctx.bound.apply))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], bound: _Bound, *operands: Tensor) -> tuple[Any, Any]:
        def row(index: int) -> list[Tensor]:
            return [x if axis is None else x.select(axis, index) for x, axis in zip(operands, axes[1:], strict=True)]

        rows = [bound.apply(bound.operation, row(index)) for index in range(info.batch_size)]
        results = tuple(torch.stack(column) for column in zip(*rows, strict=True))
        return results, (0,) * len(results)


@functools.lru_cache(maxsize=1024)
def _parse(form: str) -> Any:
    return ast.literal_eval(form)


def _allocate(key: str, form: str, _numbers: list[Any], operands: list[Tensor]) -> list[Tensor]:
    operation = Operation(_pattern(key), *_parse(form))
    device = _device(operation, operands)
    results = [
        torch.empty(shape, dtype=like.dtype, device=device if operation.is_declared(slot) else like.device)
        for slot, (shape, like) in zip(operation.groups[operation.open], operation.results_like(operands), strict=True)
    ]
    if operation.is_call and operation.pattern.state_bytes:
        results.append(torch.empty(operation.pattern.state_bytes, dtype=torch.uint8, device=device))
    return results


def _run(key: str, form: str, numbers: list[Any], operands: list[Tensor]) -> list[Tensor]:
    operation = Operation(_pattern(key), *_parse(form))
    results, device = _allocate(key, form, numbers, operands), _device(operation, operands)
    declared = [slot for slot in range(len(operation.slots)) if operation.is_declared(slot)]
    operands = [x.to(device) if i in declared else x.contiguous() for i, x in enumerate(operands)]
    first = len(numbers) - sum(kind == _pure.NUMBER for _, kind in operation.pattern.leaves)
    native = operation.bind(numbers[:first], numbers[first:], torch.are_deterministic_algorithms_enabled())
    native.run([*map(_view, operands)], [*map(_view, results)])
    return results


def _view(tensor: Tensor) -> tuple[int, str, Sequence[int], str, int]:
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    device = "" if tensor.is_cpu else str(tensor.device)
    return tensor.data_ptr(), str(tensor.dtype).removeprefix("torch."), tensor.shape, device, stream


_library = torch.library.Library("unweave", "DEF")
_library.define("apply(str key, str form, Scalar[] numbers, Tensor[] operands) -> Tensor[]")
_library.impl("apply", _run, "CompositeExplicitAutograd")
torch.library.register_fake("unweave::apply", _allocate, lib=_library)
