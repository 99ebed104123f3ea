"""Sizes with names, such as ROWS: arithmetic on them, and the choice of values that are likely to show a bug."""

import ast
import bisect
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unweave._errors import ArgumentError

Sizes = Mapping[str, int]

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_NOT_A_SIZE = re.compile(r".*\.npy|[+-]?(0x[0-9a-f]+|nan|inf)|true|false|null|nullptr|none", re.IGNORECASE)
_ANY_SIZE = range(1, 2**31)
_WARP = 32


def names_in(value: Any) -> list[str]:
    """The sizes that a text mentions, or the texts in a dict, a tuple or a list. An x between two means 'by'."""
    if isinstance(value, str):
        return [] if _NOT_A_SIZE.fullmatch(value) else re.findall(r"\b[A-Z][A-Z0-9_]*\b", value.replace("x", " "))
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple | list) else ()
    return list(dict.fromkeys(name for item in items for name in names_in(item)))


def evaluate(text: str, sizes: Sizes) -> int:
    """An integer expression such as (N + 255) / 256. Division rounds down."""

    def value_of(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(number)):
                return number
            case ast.Name(id=name) if name in sizes:
                return sizes[name]
            case ast.Name(id=name):
                raise ValueError(f"'{name}' is no size; those are named in capitals, and only gradcheck draws them")
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -value_of(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value_of(left), value_of(right))
        raise SyntaxError

    try:
        return value_of(ast.parse(text.strip(), mode="eval").body)
    except (RecursionError, SyntaxError):
        raise ValueError(f"'{text}' is not a whole number, or sizes joined by + - * / %") from None
    except ZeroDivisionError:
        raise ValueError(f"'{text}' divides by zero") from None


def choices_for(name: str, constraint: Any) -> Sequence[int]:
    """What a constraint allows, in increasing order: one size, a pair of bounds, a range, or a list."""
    try:
        if constraint is None or isinstance(constraint, range):
            choices: Sequence[int] = (
                _ANY_SIZE if constraint is None else constraint[:: 1 if constraint.step > 0 else -1]
            )
        elif isinstance(constraint, tuple):
            least, most = constraint
            choices = range(least, most + 1)
        else:
            choices = sorted(map(operator.index, constraint if isinstance(constraint, list) else [constraint]))
        if len(choices) > 0 and choices[0] >= 0:
            return choices
    except (OverflowError, TypeError, ValueError):
        pass
    raise ArgumentError(
        f"no size {name} fits {constraint!r}\nhelp: give a whole number, a pair (least, most), a range or a list"
    )


class Planner:
    """Draws sizes. For some sizes, `measure` gives the grid and the block, and `work` the most elements or threads."""

    def __init__(
        self,
        choices: Mapping[str, Sequence[int]],
        measure: Callable[[Sizes], tuple[Sequence[int], Sequence[int]]],
        work: Callable[[Sizes], int],
        rng: np.random.Generator,
    ) -> None:
        self._choices, self._measure, self._work, self._rng = choices, measure, work, rng
        self._free = [name for name, allowed in choices.items() if len(allowed) > 1]

    def essentials(self) -> list[Sizes]:
        """Each size in turn wider than two blocks, with the others small and then with them 1; and all middling."""
        middling = (33, 63) if len(self._free) <= 2 else (3, 11)
        plans = [self._widened(name, self._between(2, 5)) for name in self._free]
        plans.append(self._shrunk(self._between(*middling)))
        plans += [self._widened(name, self._between(1, 1)) for name in self._free if len(self._free) > 1]
        if len(self._free) == 1:
            plans.append(self._between(1, 1))
        return [plan for number, plan in enumerate(plans) if plan not in plans[:number]]

    def extras(self) -> Iterator[Sizes]:
        while True:
            yield self._shrunk({name: self._nearest(name, int(600 ** self._rng.random())) for name in self._choices})

    def _between(self, least: int, most: int) -> Sizes:
        """They differ where they can, so that one size in the place of another shows."""
        order = self._rng.permutation(np.arange(least, most + 1))
        return {name: self._nearest(name, int(order[i % len(order)])) for i, name in enumerate(self._choices)}

    def _nearest(self, name: str, wanted: int) -> int:
        allowed = self._choices[name]
        place = min(bisect.bisect_left(allowed, wanted), len(allowed) - 1)
        neighbours = [allowed[i] for i in (place, place + 1, place - 1) if 0 <= i < len(allowed)]
        return next((size for size in neighbours if size % _WARP != 0 or size == 0), neighbours[0])

    def _widened(self, name: str, others: Sizes) -> Sizes:
        def with_width(width: int) -> Sizes:
            return {**others, name: self._nearest(name, width + excess)}

        def blocks(width: int) -> int:
            return math.prod(self._measure(with_width(width))[0])

        excess = int(self._rng.integers(1, _WARP))
        width = 2 * max(*self._measure(others)[1], _WARP)
        # Where a thread takes many elements, it needs more of them to fill a second block.
        while width < 2**16 and blocks(width) == 1 < blocks(2**16):
            width *= 2
        return self._shrunk(with_width(width))

    def _shrunk(self, sizes: Sizes) -> Sizes:
        """Halves the largest size until the launch is valid and quick, as far as the constraints let it."""
        while math.prod(self._measure(sizes)[1]) > 1024 or self._work(sizes) > 2**18:
            smaller = {name: self._nearest(name, sizes[name] // 2) for name in self._free}
            name = max((name for name in smaller if smaller[name] < sizes[name]), key=sizes.__getitem__, default=None)
            if name is None:
                break
            sizes = {**sizes, name: smaller[name]}
        return sizes
