"""Values that are written as text: on the command line, and for gradcheck to draw."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unweave._arrays import dtype_named
from unweave._errors import ArgumentError
from unweave._sizes import Sizes, evaluate, names_in

HELP = """\
values:
  3, -0.5, 1e-5, true    a scalar
  0.5..2                 a scalar drawn from that range
  null                   a null pointer
  1,0.5,2                the members of a struct; or give each as p.x=1
  data.npy               an array, which is read and never written back
  KIND:SHAPE[:DTYPE]     a new array, such as randn:64x128 or zeros:64:float64. KIND is zeros, ones,
                         arange, rand (from 0 to 1), randn, randintN (from 0 to N - 1), or LOW..HIGH.
                         DTYPE follows the parameter unless it is given."""

SIZES_HELP = """\
  ROWS, (N+255)/256      sizes in capitals are drawn for each trial. They may stand in shapes, scalars
                         and the launch shape. For a pointer, a bare SHAPE means randn:SHAPE."""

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
    return gather_arguments(texts, lambda name, text: parse_value(name, text, dtypes.get(name), rng))


def gather_arguments(texts: Iterable[str], make: Callable[[str, str], Any]) -> dict[str, Any]:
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
        holder[member] = make(name, value)
    return arguments


def parse_value(name: str, text: str, dtype: str | None, rng: np.random.Generator, sizes: Sizes | None = None) -> Any:
    try:
        if text.endswith(".npy"):
            with open(text, "rb") as file:
                return np.asarray(np.lib.format.read_array(file, allow_pickle=False), order="C")
        if "," in text:
            return tuple(parse_value(name, item, None, rng, sizes) for item in text.split(","))
        if ":" in text:
            return _generate(text, dtype, rng, sizes or {})
        return _draw_between(text, None, None, rng, sizes or {}) if ".." in text else _scalar(text, sizes or {})
    except (MemoryError, OSError, OverflowError, TypeError, ValueError) as problem:
        raise ArgumentError(f"cannot make '{name}' from '{text}': {problem}") from None


def files_named(assignments: Iterable[str]) -> list[str]:
    """Those that `parse_value` reads."""
    values = (split_assignment(text)[1] for text in assignments)
    items = (item for value in values for item in ([value] if value.endswith(".npy") else value.split(",")))
    return [item for item in items if item.endswith(".npy")]


def element_count(text: str, sizes: Sizes) -> int:
    """Of the array that a generator would make; 0 for any other text."""
    try:
        return math.prod(_shape(text.split(":")[1], sizes))
    except (IndexError, ValueError):
        return 0


def _scalar(text: str, sizes: Sizes) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[+-]?(\d+|0x[0-9a-f]+)", text, re.IGNORECASE):
        return int(text, 16 if "x" in text.lower() else 10)
    if sizes and names_in(text):
        return evaluate(text, sizes)
    try:
        return float(text)
    except ValueError:
        raise ValueError("it is not a number, a .npy file or a generator such as randn:64x128") from None


def _shape(text: str, sizes: Sizes) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(x\d+)*", text) and not names_in(text):
        raise ValueError("a shape is written as 64 or 64x128")
    return tuple(int(extent) if extent.isdecimal() else evaluate(extent, sizes) for extent in text.split("x"))


def _draw_between(
    text: str, is_whole: bool | None, shape: tuple[int, ...] | None, rng: np.random.Generator, sizes: Sizes
) -> Any:
    """From LOW..HIGH, bounds included. By default the values are whole if both bounds are."""
    low, _, high = text.partition("..")
    bounds = _scalar(low, sizes), _scalar(high, sizes)
    if all(isinstance(bound, int) for bound in bounds) and is_whole is not False:
        return rng.integers(*bounds, size=shape, endpoint=True)
    return rng.uniform(*bounds, size=shape)


def _generate(text: str, default_dtype: str | None, rng: np.random.Generator, sizes: Sizes) -> NDArray[Any]:
    kind, _, rest = text.partition(":")
    extents, _, given_dtype = rest.partition(":")
    shape = _shape(extents, sizes)
    dtype = dtype_named(given_dtype or default_dtype or "float32")

    if bound := re.fullmatch(r"randint(\d+)", kind):
        values = rng.integers(int(bound[1]), size=shape)
    elif ".." in kind:
        values = _draw_between(kind, dtype.kind in "biu", shape, rng, sizes)
    elif kind in _GENERATORS:
        values = _GENERATORS[kind](rng, shape)
    else:
        raise ValueError(f"the generators are {', '.join(_GENERATORS)}, randintN and LOW..HIGH")
    array = values.astype(dtype)
    if "float" not in dtype.name and not np.array_equal(array, values):
        raise ValueError(f"these values do not fit {dtype}")
    return array
