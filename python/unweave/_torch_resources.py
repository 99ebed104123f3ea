"""The memory and the threads that a layer uses on the CPU."""

import ctypes
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from unweave import _core

_LEAST_POOLED_BYTES = 128 << 10
"""From here on, malloc may hand out fresh pages at every call."""

_LEAST_BYTES_FOR_TEAM = 16 << 10
"""Less is likely to be done before another thread has woken."""

_FORKED_WITHOUT_EXEC = 0x40
"""Among the flags that Linux has for a process."""


def empty(shape: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
    """As `torch.empty`, but a large tensor on the CPU comes from our pool."""
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cpu" or size < _LEAST_POOLED_BYTES:
        return torch.empty(shape, dtype=dtype, device=device)
    storage = torch.from_numpy(_core.allocate_warm(size)).untyped_storage()
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape)


def team_for(tensors: Sequence[Tensor]) -> tuple[int, int]:
    """The address of GOMP_parallel and the number of PyTorch's threads, if a call on these tensors is to use them."""
    is_worth_it = sum(x.nbytes for x in tensors if x.is_cpu) >= _LEAST_BYTES_FOR_TEAM
    return (_gomp_parallel(), torch.get_num_threads()) if is_worth_it else (0, 0)


@functools.cache
def _gomp_parallel() -> int:
    """In the OpenMP runtime that PyTorch is linked with; 0 if there is none to use."""
    try:
        # OpenMP hangs in the child of a fork. The pool knows only of the forks since unweave was imported.
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return 0
        return ctypes.cast(ctypes.CDLL(torch._C.__file__).GOMP_parallel, ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0
