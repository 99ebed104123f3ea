"""The `name=value` arguments of the command line."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unweave._arrays import dtype_named
from unweave._errors import ArgumentError

HELP = """\
values:
  3, -0.5, 1e-5, true    a scalar
  null                   a null pointer
  1,0.5,2                the members of a struct; or give each as p.x=1
  data.npy               an array, which is read and never written back
  KIND:SHAPE[:DTYPE]     a new array, such as randn:64x128 or zeros:64:float64. KIND is zeros, ones,
                         arange, rand (from 0 to 1), randn, or randintN (from 0 to N - 1).
                         DTYPE follows the parameter unless it is given."""

_Generator = Callable[[np.random.Generator, tuple[int, ...]], NDArray[Any]]
_GENERATORS: dict[str, _Generator] = {
    "zeros": lambda _, shape: np.zeros(shape, np.int8),
    "ones": lambda _, shape: np.ones(shape, np.int8),
    "arange": lambda _, shape: np.arange(math.prod(shape)).reshape(shape),
    "rand": lambda rng, shape: rng.random(shape),
    "randn": lambda rng, shape: rng.standard_normal(shape),
}
_WORDS = {"true": True, "false": False, "null": None, "nullptr": None, "none": None}


def split_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentError(f"'{text}' is not of the form name=value")
    return name, value


def parse_arguments(texts: Iterable[str], dtypes: Mapping[str, str | None], rng: np.random.Generator) -> dict[str, Any]:
    """Arguments by name. Names such as p.x are gathered into a dict for the struct."""
    arguments: dict[str, Any] = {}
    for text in texts:
        name, value = split_assignment(text)
        *owners, member = name.split(".")
        holder = arguments
        for owner in owners:
            holder = holder.setdefault(owner, {}) if isinstance(holder, dict) else holder
        if not isinstance(holder, dict) or member in holder:
            raise ArgumentError(f"'{name}' was given twice")
        holder[member] = parse_value(name, value, dtypes.get(name), rng)
    return arguments


def parse_value(name: str, text: str, dtype: str | None, rng: np.random.Generator) -> Any:
    try:
        if text.endswith(".npy"):
            with open(text, "rb") as file:
                return np.asarray(np.lib.format.read_array(file, allow_pickle=False), order="C")
        if "," in text:
            return tuple(parse_value(name, item, None, rng) for item in text.split(","))
        return _generate(text, dtype, rng) if ":" in text else _scalar(text)
    except (MemoryError, OSError, OverflowError, TypeError, ValueError) as problem:
        raise ArgumentError(f"cannot make '{name}' from '{text}': {problem}") from None


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[+-]?(\d+|0x[0-9a-f]+)", text, re.IGNORECASE):
        return int(text, 16 if "x" in text.lower() else 10)
    try:
        return float(text)
    except ValueError:
        raise ValueError("it is not a number, a .npy file or a generator such as randn:64x128") from None


def _generate(text: str, default_dtype: str | None, rng: np.random.Generator) -> NDArray[Any]:
    kind, _, rest = text.partition(":")
    extents, _, given_dtype = rest.partition(":")
    if not re.fullmatch(r"\d+(x\d+)*", extents):
        raise ValueError("a shape is written as 64 or 64x128")
    shape = tuple(int(extent) for extent in extents.split("x"))
    dtype = dtype_named(given_dtype or default_dtype or "float32")

    if bound := re.fullmatch(r"randint(\d+)", kind):
        values = rng.integers(int(bound[1]), size=shape)
    elif kind in _GENERATORS:
        values = _GENERATORS[kind](rng, shape)
    else:
        raise ValueError(f"the generators are {', '.join(_GENERATORS)} and randintN")
    array = values.astype(dtype)
    if "float" not in dtype.name and not np.array_equal(array, values):
        raise ValueError(f"these values do not fit {dtype}")
    return array
