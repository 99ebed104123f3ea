"""What a layer keeps for its backward pass besides its inputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unweave._pure import Operation, View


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
    # The caller may change an output where PyTorch cannot see it, as through NumPy.
    return keeping.with_residuals(residuals._replace(outputs=()))


def _example(number: Any) -> Any:
    """The value of a symbolic number as the graph is traced, if it has one. The graph does not come to depend on it."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) else number
