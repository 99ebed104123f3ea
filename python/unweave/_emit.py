"""CUDA source for an entry or its derivative."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unweave import _core
from unweave._derivatives import Names, name_list, native_entry, whole_number
from unweave._errors import ArgumentError
from unweave._module import Entry, Extents, extents


def include_dir() -> str:
    """The folder in which another compiler finds <unweave/rules.h>, as in `nvcc -I`."""
    return str(Path(__file__).parent / "include")


def emit_cuda(
    kernel: Entry,
    mode: str = "reverse",
    wrt: Names = None,
    *,
    outputs: Names = None,
    overwrite: bool = False,
    block: Extents | None = None,
    alias: Mapping[str, str] | Iterable[tuple[str, str]] = (),
    checkpoints: int | None = None,
    memory_budget: int | None = None,
) -> str:
    """Returns a self-contained .cu file, whose first comment says how to call it.

    `mode` is "primal", "forward" or "reverse", and `wrt` is as for `vjp`. `outputs` names the written buffers that
    have a cotangent; by default all do, and a null one is zero. `overwrite` stores the gradients of inputs instead of
    adding to them. `block` fixes the shape of the block. `alias={"a": "b"}` says that two pointers will be given one
    buffer. `checkpoints` caps the states of each loop that a thread keeps, and `memory_budget` the bytes that the
    checkpoints of host loops take.
    """
    if not isinstance(mode, str) or mode not in _core.Mode.__members__:
        raise ArgumentError(f"there is no mode {mode!r}\nhelp: the modes are: {', '.join(_core.Mode.__members__)}")
    return native_entry(kernel).emit_cuda(
        _core.Mode[mode],
        name_list(wrt),
        bool(overwrite),
        None if block is None else extents("block", block),
        _pairs(alias),
        whole_number("checkpoints", checkpoints, "states"),
        whole_number("memory_budget", memory_budget, "bytes"),
        name_list(outputs, "outputs"),
    )


def _pairs(alias: object) -> list[tuple[str, str]]:
    items = alias.items() if isinstance(alias, Mapping) else alias
    pairs: list[Any] = list(items) if isinstance(items, Iterable) else [items]
    if not all(isinstance(pair, tuple | list) and list(map(type, pair)) == [str, str] for pair in pairs):
        raise ArgumentError(f"alias must be a dict or a list of pairs of the names of pointers, but is {alias!r}")
    return [(first, second) for first, second in pairs]
