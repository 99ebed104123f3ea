"""The arguments and launch shapes of gradcheck's trials, made from texts that mention sizes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unweave import _sizes
from unweave._cli_values import element_count, parse_value
from unweave._errors import ArgumentError
from unweave._module import Entry, extents
from unweave._sizes import Sizes

Launch = Sequence[Any] | None

_TYPICAL_LAUNCH = ([1], [256])  # stands for a launch that does not follow from the sizes


def launch_for(launch: Any, sizes: Sizes) -> Any:
    """With numbers in the place of its texts."""
    if isinstance(launch, tuple | list):
        return tuple(launch_for(item, sizes) for item in launch)
    try:
        return _sizes.evaluate(launch, sizes) if isinstance(launch, str) else launch
    except ValueError as problem:
        raise ArgumentError(f"cannot make a launch shape: {problem}") from None


def shaped(entry: Entry, launch: Launch, sizes: Sizes) -> Entry:
    return entry if launch is None else entry[launch_for(launch, sizes)]


class Recipe:
    """An entry's arguments by name, in which texts stand for what is to be drawn."""

    def __init__(self, entry: Entry | None, values: Mapping[str, Any]) -> None:
        self._dtypes = {p.name: p.pointee for p in entry._native.parameters()} if entry else {}
        self.values = {name: self._with_kind(name, value) for name, value in values.items()}

    def _with_kind(self, name: str, value: Any) -> Any:
        """For a pointer, a bare shape means normally distributed values."""
        if self._dtypes.get(name) and isinstance(value, str) and ":" not in value and not value.endswith(".npy"):
            return f"randn:{value}" if _sizes.names_in(value) or value[:1].isdecimal() else value
        return value

    def largest_array(self, sizes: Sizes) -> int:
        return max((element_count(value, sizes) for value in self.values.values() if isinstance(value, str)), default=0)

    def draw(self, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
        def made(name: str, value: Any) -> Any:
            if isinstance(value, str):
                return parse_value(name, value, self._dtypes.get(name), rng, sizes)
            if isinstance(value, Mapping):
                return {key: made(f"{name}.{key}", item) for key, item in value.items()}
            return tuple(made(name, item) for item in value) if isinstance(value, tuple | list) else value

        return {name: made(name, value) for name, value in self.values.items()}


def plan_sizes(
    recipe: Recipe, launch: Launch, constraints: Mapping[str, Any], count: int | None, rng: np.random.Generator
) -> list[Sizes]:
    """The sizes of each trial."""
    names = _sizes.names_in([recipe.values, launch])
    if unknown := [name for name in constraints if name not in names]:
        raise ArgumentError(f"nothing has the size {unknown[0]!r}\nhelp: the sizes are: {', '.join(names) or 'none'}")

    def measure(sizes: Sizes) -> tuple[Sequence[int], Sequence[int]]:
        if not isinstance(launch, tuple | list) or len(launch) < 2:
            return _TYPICAL_LAUNCH
        grid, block = launch_for(launch[:2], sizes)
        return extents("grid", grid), extents("block", block)

    def work(sizes: Sizes) -> int:
        grid, block = measure(sizes)
        return max(recipe.largest_array(sizes), math.prod(grid) * math.prod(block))

    choices = {name: _sizes.choices_for(name, constraints.get(name)) for name in names}
    planner = _sizes.Planner(choices, measure, work, rng)
    essentials = planner.essentials()
    return list(itertools.islice(itertools.chain(essentials, planner.extras()), count or len(essentials)))
