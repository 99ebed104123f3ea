"""Derivatives of an entry.

An entry is a function from its scalars and the initial contents of its buffers to the final contents of the buffers
that it writes. `args` is a tuple in parameter order or a dict by parameter name.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unweave import _core
from unweave._errors import ArgumentError
from unweave._module import Entry

Arguments = Sequence[Any] | Mapping[str, Any]
Names = str | Iterable[str] | None


class Pullback:
    """Turns the cotangents of one run's outputs into gradients, any number of times."""

    def __init__(self, native: _core.Pullback) -> None:
        self._native = native

    def __call__(self, cotangents: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a gradient for each name in `wrt`. A missing cotangent is zero, and none is modified."""
        return self._native(_by_name("cotangents", cotangents))


def jvp(run: Entry, args: Arguments, tangents: Mapping[str, Any]) -> dict[str, Any]:
    """Runs the entry, and returns the tangent of every written buffer that holds floats.

    A missing tangent is zero, and none is modified.
    """
    return native_entry(run).jvp(*split_arguments(args), _by_name("tangents", tangents))


def vjp(
    run: Entry, args: Arguments, wrt: Names = None, *, copy: bool = True, memory_budget: int | None = None
) -> Pullback:
    """Runs the entry, and returns its pullback.

    `wrt` names parameters, or members such as "p.scale". By default it is every parameter that holds floats, apart from
    buffers that are written and never read. `copy=False` promises that no argument and no global variable changes
    before the last pullback, so that they can be borrowed. `memory_budget` caps the bytes that a host loop stores.
    """
    budget = whole_number("memory_budget", memory_budget, "bytes")
    return Pullback(native_entry(run).vjp(*split_arguments(args), name_list(wrt), bool(copy), budget))


def hvp(
    run: Entry,
    args: Arguments,
    cotangents: Mapping[str, Any],
    tangents: Mapping[str, Any],
    wrt: Names = None,
    *,
    memory_budget: int | None = None,
) -> dict[str, Any]:
    """Runs the entry, and returns the tangent of each gradient that the cotangents give: a Hessian-vector product.

    `wrt` names the gradients, and is by default the names of the tangents.
    """
    seeds = _by_name("cotangents", cotangents), _by_name("tangents", tangents)
    budget = whole_number("memory_budget", memory_budget, "bytes")
    return native_entry(run).hvp(*split_arguments(args), *seeds, name_list(wrt), budget)


def explain(run: Entry, args: Arguments, wrt: Names = None) -> _core.Plan:
    """Says how the entry would run, or with `wrt` how its gradient would. Nothing is run."""
    return native_entry(run).explain(*split_arguments(args), name_list(wrt))


def require_entry(run: Entry) -> None:
    if not isinstance(run, Entry):
        raise ArgumentError(f"the first argument must be an entry, such as kernel[grid, block], but is {run!r}")


def native_entry(run: Entry) -> _core.Entry:
    require_entry(run)
    return run._native


def split_arguments(args: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(args, Mapping):
        return (), dict(args)
    if isinstance(args, str) or not isinstance(args, Sequence):
        raise ArgumentError(
            f"args must be a tuple in parameter order or a dict by name, but is a {type(args).__name__}"
        )
    return tuple(args), {}


def name_list(given: Names, what: str = "wrt") -> list[str] | None:
    if given is None:
        return None
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{what} must be a list of the names of parameters, but is {given!r}")
    return names


def _by_name(what: str, values: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise ArgumentError(f"{what} must be a dict by parameter name, but is a {type(values).__name__}")
    return dict(values)


def whole_number(what: str, number: int | None, unit: str) -> int | None:
    try:
        return None if number is None else max(-(2**63), min(operator.index(number), 2**63 - 1))
    except TypeError:
        raise ArgumentError(f"{what} must be a whole number of {unit}, but is {number!r}") from None
