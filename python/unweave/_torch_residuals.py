"""What a layer keeps for its backward pass besides its inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unweave._pure import Operation, Residuals, View

Watches = list[tuple[Tensor, int]]
"""Empty tensors that share the version counters of outputs, with the versions that those had."""


def plan(operation: Operation, numbers: Sequence[Any], operands: Sequence[Tensor]) -> Operation:
    """The call that keeps residuals for the gradient that autograd may ask for."""
    inputs = tuple(slot for slot, x in enumerate(operands) if x.requires_grad)
    if not inputs or not torch.is_grad_enabled() or any(x.is_meta for x in operands):
        return operation
    sizes = [*numbers, *(size for x in operands for size in x.shape)]
    if any(_example(size) is None for size in sizes):
        return operation
    views: list[View] = [
        (0, str(x.dtype).removeprefix("torch."), [*map(_example, x.shape)], "" if x.is_cpu else str(x.device), 0)
        for x in operands
    ]
    keeping = operation.keeping(inputs, *operation.pattern.split_numbers([*map(_example, numbers)]), views)
    if not (residuals := keeping.residuals):
        return keeping
    if any(isinstance(size, torch.SymInt) for size in sizes):
        residuals = residuals._replace(size=0)
    if not _are_plain(operands):  # a change to an output could not be watched for
        residuals = residuals._replace(outputs=())
    return keeping.with_residuals(residuals)


def _are_plain(operands: Sequence[Tensor]) -> bool:
    """Whether the call is eager, and not under torch.compile or torch.func."""
    return not torch._C._are_functorch_transforms_active() and all(type(x) in (Tensor, Parameter) for x in operands)


def _example(number: Any) -> Any:
    """The value of a symbolic number as the graph is traced, if it has one. The graph does not come to depend on it."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) else number


def to_save(operation: Operation, results: Sequence[Tensor]) -> tuple[list[Tensor], Watches]:
    """The caller may change an output in place. So that is saved without its version counter, which is watched."""
    saved, watches = list(results), []
    for slot in operation.residuals.outputs if operation.residuals and operation.is_call else ():
        index = operation.groups[0].index(slot)
        if type(output := results[index]) is Tensor and not torch._C._functorch.is_functorch_wrapped_tensor(output):
            saved[index], watch = output.data, output.detach()
            watch.data = output.new_empty(0)
            watches.append((watch, watch._version))
    return saved, watches


def without_changed(operation: Operation, saved: Sequence[Tensor], watches: Watches) -> tuple[Operation, list[Tensor]]:
    """Drops the saved outputs if one has been changed. The gradient then computes them again."""
    if not operation.residuals or all(watch._version == version for watch, version in watches):
        return operation, list(saved)
    inputs, outputs, size = operation.residuals
    first = operation.num_primals
    return operation.with_residuals(Residuals(inputs, (), size)), [*saved[:first], *saved[first + len(outputs) :]]
