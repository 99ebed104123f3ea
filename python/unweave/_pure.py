"""Calls as pure functions of arrays: what the adapters to PyTorch and JAX share.

include/unweave/detail/Operation.h explains operations and their groups. The rules of differentiation are here, once
for both frameworks. Whatever `torch.compile` has to trace is kept to plain Python.
"""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from unweave import _arrays, _core
from unweave._derivatives import Arguments, split_arguments, whole_number
from unweave._errors import ArgumentError, CompileError, LaunchError
from unweave._module import Entry

Array = TypeVar("Array")
Path = tuple[int | str, ...]
Group = tuple[int, ...]
Leaves = tuple[tuple[Path, str], ...]

ARRAY, DECLARED, NUMBER, NULL, EMPTY = "array", "declared", "number", "null", "empty"
"""The kinds of leaf that arguments have."""

View = tuple[int, str, Sequence[int], str, int]
"""The address, the name of the dtype, the shape, the device and the stream of a contiguous array."""

MOST_GROUPS = 3


class Output:
    """Stands for a buffer that starts as zeros, in `uw.torch.call` and `uw.jax.call`. Nothing is copied for it."""

    def __init__(self, shape: int | Sequence[int], dtype: Any) -> None:
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        self.shape = tuple(_arrays.as_builtin(size) if type(size).__module__ == "numpy" else size for size in sizes)
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"unweave.Output({self.shape}, {self.dtype})"


def flatten(args: Arguments) -> list[tuple[Path, Any]]:
    """Every leaf of the arguments, with its path."""
    positional, named = split_arguments(args)
    items: list[tuple[int | str, Any]] = [*enumerate(positional), *named.items()]
    return [leaf for key, item in items for leaf in _leaves((key,), item)]


def _leaves(path: Path, value: Any) -> list[tuple[Path, Any]]:
    if isinstance(value, Mapping) and len(value) > 0:
        return [leaf for key, item in value.items() for leaf in _leaves((*path, str(key)), item)]
    if isinstance(value, tuple | list) and len(value) > 0:
        return [leaf for index, item in enumerate(value) for leaf in _leaves((*path, index), item)]
    if type(value).__module__ == "numpy" and (plain := _arrays.as_builtin(value)) is not value:
        return _leaves(path, plain)
    return [(path, value)]


def kind_of_constant(path: Path, value: Any, arrays: str) -> str:
    if value is None:
        return NULL
    if isinstance(value, numbers.Real):
        return NUMBER
    if isinstance(value, tuple | list | Mapping):
        return EMPTY
    where = "".join(f"[{step!r}]" for step in path)
    raise ArgumentError(
        f"args{where} is a {type(value).__name__}\nhelp: give {arrays}, numbers, None, or tuples and dicts of them"
    )


class Pattern:
    """An entry, and the kinds of leaf that it is called with. `arrays` lists the paths of the arrays among them."""

    def __init__(self, entry: Entry, leaves: Leaves, memory_budget: int | None) -> None:
        self.entry, self.leaves = entry, leaves
        self.memory_budget = whole_number("memory_budget", memory_budget, "bytes")
        self.arrays = [(path, kind == DECLARED) for path, kind in leaves if kind in (ARRAY, DECLARED)]
        self.receivers = [_core.receiver_at(entry._native, path) for path, _ in self.arrays]
        self.influences = _core.influences_on(entry._native)
        self.key = f"{entry._module._key} {entry._name} {leaves} {memory_budget}"
        self.keeps_nothing: set[object] = set()
        """The kinds of call that never have residuals: their slots, inputs, block shape, types and devices."""
        self.written = tuple(receiver.name for receiver in self.receivers if receiver.is_written)
        for (_, is_declared), receiver in zip(self.arrays, self.receivers, strict=True):
            if is_declared and receiver.name and not receiver.is_written:
                raise ArgumentError(
                    f"'{receiver.name}' was declared as an output, but '{entry.name}' does not write it\n"
                    "help: give an array for it"
                )

    def split_numbers(self, numbers: Sequence[Any]) -> tuple[Sequence[int], Sequence[Any]]:
        """Takes a launch shape, if there is one, followed by the numbers among the leaves."""
        first = len(numbers) - sum(kind == NUMBER for _, kind in self.leaves)
        return numbers[:first], numbers[first:]

    def call(self, slots: tuple[Group, ...]) -> "Operation":
        """The operation that runs the entry. Each slot lists the arrays that are one buffer."""
        written = [index for index, slot in enumerate(slots) if any(self.receivers[i].is_written for i in slot)]
        return Operation(self, slots, (tuple(written),), 0)


def pattern_of(entry: Entry, leaves: Leaves, memory_budget: int | None) -> Pattern:
    patterns: dict[object, Pattern] = entry._module._patterns
    key = entry._name, leaves, memory_budget
    return patterns.get(key) or patterns.setdefault(key, Pattern(entry, leaves, memory_budget))


class Residuals(NamedTuple):
    """What a call keeps for its gradient by the slots `inputs`: some of its outputs, and an array of `size` bytes."""

    inputs: Group
    outputs: Group
    size: int


class Term(NamedTuple):
    """One summand of a derivative. Its results belong to `positions`, among the results or the operands."""

    operation: "Operation"
    operands: list[Any]
    positions: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Operation:
    pattern: Pattern
    slots: tuple[Group, ...]
    groups: tuple[Group, ...]
    open: int
    residuals: Residuals | None = None

    def __post_init__(self) -> None:
        if len(self.groups) > MOST_GROUPS:
            raise CompileError(
                f"cannot differentiate '{self.pattern.entry.name}' three times\n"
                "help: derivatives go up to the second order"
            )

    def __repr__(self) -> str:
        return f"{self.pattern.entry.name}{self.groups}:{self.open}{tuple(self.residuals or ()) or ''}"

    @functools.cached_property
    def key(self) -> str:
        return f"{self.pattern.key} {self.slots} {self.groups} {self.open} {self.residuals}"

    @property
    def is_call(self) -> bool:
        return len(self.groups) == 1

    @property
    def uses_variables(self) -> bool:
        """A call does, and gives a copy of them after its outputs. Its derivatives use that copy."""
        return self.is_call and self.pattern.influences.state_bytes > 0

    @property
    def is_last_order(self) -> bool:
        return len(self.groups) == MOST_GROUPS

    @property
    def num_primals(self) -> int:
        """The operands that a derivative is not linear in."""
        return len(self.slots) + bool(self.pattern.influences.state_bytes)

    def is_declared(self, slot: int) -> bool:
        return self.pattern.arrays[self.slots[slot][0]][1]

    def results_like(self, operands: Sequence[Any]) -> Iterator[tuple[tuple[int, ...], Any]]:
        """The shape of each result of the open group, and the operand that has its type."""
        for slot in self.groups[self.open]:
            yield tuple(operands[slot].shape)[self.is_declared(slot) :], operands[slot]

    @property
    def extra_results(self) -> list[int]:
        """The sizes of the arrays of bytes that a call gives after its outputs: its state, and its residuals."""
        sizes = self.pattern.influences.state_bytes, self.residuals.size if self.residuals else 0
        return [size for size in sizes if size and self.is_call]

    def keeping(self, inputs: Group, shape: Sequence[int], values: Sequence[Any], views: list[View]) -> "Operation":
        """The same call, keeping what its gradient by these slots would compute again. Errors are left for later."""
        kind = self.slots, inputs, tuple(shape[3:6]), tuple((dtype, device) for _, dtype, _, device, _ in views)
        if not inputs or kind in self.pattern.keeps_nothing:
            return self
        try:
            found = self.bind(shape, values).residuals_for(views, inputs)
        except CompileError:
            found = None
        except (ArgumentError, LaunchError):
            return self
        if found is None:
            self.pattern.keeps_nothing.add(kind)
            return self
        return self.with_residuals(Residuals(inputs, tuple(found[1]), found[2]))

    def with_residuals(self, residuals: Residuals | None) -> "Operation":
        is_empty = residuals is None or not (residuals.outputs or residuals.size)
        return dataclasses.replace(self, residuals=None if is_empty else residuals)

    def primals(self, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        """What the derivatives of this operation are taken at, and then its residuals."""
        if not self.is_call:
            return list(operands)
        outputs, extra = self.groups[0], list(results[len(self.groups[0]) :])
        kept = [results[outputs.index(slot)] for slot in self.residuals.outputs] if self.residuals else []
        return [*operands, *extra[: self.uses_variables], *kept, *extra[self.uses_variables :]]

    def bind(self, shape: Sequence[int], values: Sequence[Any], is_deterministic: bool = False) -> _core.Operation:
        """`values` are the numbers among the leaves, and `shape` is a launch shape of seven integers or none."""
        pattern, remaining = self.pattern, iter(values)
        constants = [
            (path, next(remaining) if kind == NUMBER else None if kind == NULL else ())
            for path, kind in pattern.leaves
            if kind in (NUMBER, NULL, EMPTY)
        ]
        slots = [([pattern.arrays[i][0] for i in slot], pattern.arrays[slot[0]][1]) for slot in self.slots]
        entry = pattern.entry._module._shaped(pattern.entry._name, shape)
        settings = pattern.influences, is_deterministic, pattern.memory_budget, self.residuals
        return _core.Operation(entry, constants, slots, self.groups, self.open, *settings)

    def push_forward(self, operands: Sequence[Any], tangents: Sequence[Any], is_float: Sequence[bool]) -> list[Term]:
        """The summands of the results' tangents. A tangent that is zero is None. `operands` are as `primals` gives."""
        positions = [i for i in range(len(self.groups[self.open])) if is_float[i]]
        opened = [self.groups[self.open][i] for i in positions]
        closed = self._split(operands)
        terms = []
        if moved := _given(range(len(self.slots)), tangents):
            terms.append(self._term(operands, {**closed, len(self.groups): moved}, self.open, opened, positions))
        for index, group in self._split(tangents).items():
            if moved := _given(group.keys(), group.values()):
                terms.append(self._term(operands, {**closed, index: moved}, self.open, opened, positions))
        return terms if positions else []

    def pull_back(self, operands: Sequence[Any], cotangents: Sequence[Any], is_wanted: Sequence[bool]) -> list[Term]:
        """The cotangents of the operands that are wanted. A cotangent that is zero is None."""
        closed = {**self._split(operands), self.open: _given(self.groups[self.open], cotangents)}
        places = {len(self.groups): {slot: slot for slot in range(len(self.slots))}}
        terms = []
        for index, place in (places | self._split(range(len(operands)))).items():
            wanted = {slot: position for slot, position in place.items() if is_wanted[position]}
            if wanted and closed[self.open]:
                terms.append(self._term(operands, closed, index, list(wanted), list(wanted.values())))
        return terms

    def _split(self, operands: Sequence[Array]) -> dict[int, dict[int, Array]]:
        """For each closed group, its operands by slot."""
        remaining = iter(operands[self.num_primals :])
        closed = [(index, group) for index, group in enumerate(self.groups) if index != self.open]
        return {index: {slot: next(remaining) for slot in group} for index, group in closed}

    def _term(
        self,
        operands: Sequence[Any],
        closed: dict[int, dict[int, Any]],
        open: int,
        opened: list[int],
        positions: list[int],
    ) -> Term:
        """The residuals go on to a first derivative, which is the gradient that they are for or its transpose."""
        groups = closed | {open: dict.fromkeys(opened)}
        slots = tuple(tuple(groups[i]) for i in sorted(groups))
        residuals = self.residuals if self.residuals and slots[1:] == (self.residuals.inputs,) else None
        seeds = [seed for index in sorted(closed) if index != open for seed in closed[index].values()]
        kept = operands[-(len(residuals.outputs) + bool(residuals.size)) :] if residuals else ()
        operation = Operation(self.pattern, self.slots, slots, open, residuals)
        return Term(operation, [*operands[: self.num_primals], *seeds, *kept], positions)


def _given(slots: Any, arrays: Any) -> dict[int, Any]:
    return {slot: array for slot, array in zip(slots, arrays, strict=False) if array is not None}


def total(terms: list[Term], count: int, apply: Callable[[Operation, list[Array]], Sequence[Array]]) -> list[Any]:
    """Applies the terms and adds them up, into `count` arrays of which those that get nothing are None."""
    sums: list[Any] = [None] * count
    for operation, operands, positions in terms:
        for position, array in zip(positions, apply(operation, operands), strict=True):
            sums[position] = array if sums[position] is None else sums[position] + array
    return sums
