"""A hand-written backward pass, in the form in which the extension takes it."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unweave import _core
from unweave._draws import Launch, Recipe, shaped
from unweave._errors import ArgumentError
from unweave._module import Entry
from unweave._sizes import Sizes, names_in

Backward = Entry | Callable[..., Any]


def make_audit(
    backward: Backward,
    launch: Launch,
    arguments: Mapping[str, Any],
    accumulates: bool | None,
    entry: Entry,
    wrt: list[str] | None,
    sizes: Sizes,
    rng: np.random.Generator,
) -> _core.Audit:
    names = {name: value for name, value in arguments.items() if _is_name(value, sizes)}
    kernel = backward if isinstance(backward, Entry) else None
    values = Recipe(kernel, {name: value for name, value in arguments.items() if name not in names}).draw(sizes, rng)
    if kernel:
        return _core.Audit(shaped(kernel, launch, sizes)._native, [], names, values, accumulates)

    def call(named: dict[str, Any]) -> dict[str, Any]:
        return _gradients_by_name(backward(**named), wrt)

    return _core.Audit(call, _parameters_of(backward, entry, arguments), names, values, accumulates)


def _is_name(value: Any, sizes: Sizes) -> bool:
    """Whether it stands for one of the entry's arguments, and not for a value to be made."""
    if not isinstance(value, str) or value in sizes or value.endswith(".npy"):
        return False
    is_word = value.lower() in ("true", "false", "null", "nullptr", "none", "nan", "inf")
    return not is_word and value.partition(".")[0].isidentifier() and not set(names_in(value)) & set(sizes)


def _parameters_of(function: Any, entry: Entry, given: Mapping[str, Any]) -> list[str]:
    """Those with defaults are left to them, unless they are given or are the entry's too."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise ArgumentError(f"backward must be an entry or a Python function, but is {function!r}") from None
    if any(parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL) for parameter in parameters):
        raise ArgumentError("backward is given its arguments by name, so each of its parameters must have one")
    return [
        parameter.name
        for parameter in parameters
        if parameter.kind is not parameter.VAR_KEYWORD
        and (parameter.default is parameter.empty or parameter.name in given or parameter.name in entry.parameters)
    ]


def _gradients_by_name(returned: Any, wrt: list[str] | None) -> dict[str, Any]:
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        gradients = returned if isinstance(returned, tuple) else (returned,)
        if wrt is None or len(gradients) != len(wrt):
            raise ArgumentError(
                f"backward returned {len(gradients)} gradient(s), and wrt names {len(wrt or ())}\n"
                "help: return a dict by the names of the inputs, or a tuple in the order of wrt"
            )
        returned = dict(zip(wrt, gradients, strict=True))
    return {name: _contiguous(gradient) for name, gradient in returned.items()}


def _contiguous(gradient: Any) -> Any:
    if isinstance(gradient, np.ndarray):
        return np.ascontiguousarray(gradient)
    return gradient.detach().contiguous() if hasattr(gradient, "detach") else gradient
