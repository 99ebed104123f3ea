"""What autograd is told when an entry writes a tensor in place."""

from typing import Any

import torch
from torch import Tensor

from unweave._errors import ArgumentError


def announce_write(tensor: Tensor) -> None:
    """Autograd then refuses the old contents where it has saved them, and the old history too."""
    base = tensor if tensor._base is None else tensor._base
    if torch.is_grad_enabled() and base.grad_fn is not None:
        _Overwritten.apply(tensor)
    else:
        torch.autograd.graph.increment_version(tensor)


class _Overwritten(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Tensor:
        raise ArgumentError(
            "this gradient passes through a tensor that an entry wrote in place, which autograd cannot follow\n"
            "help: run the entry with uw.torch.call"
        )
