"""The extension module. include/unweave documents what it binds."""

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

_Path = str | os.PathLike[str]
_Named = dict[str, Any]
_Positional = tuple[Any, ...]

version: str

class Options:
    def __init__(
        self,
        include_dirs: list[_Path],
        defines: list[tuple[str, str]],
        backend: str | None,
        evaluated_loops: list[int],
        grid_barriers: list[int],
        skip_includes: Sequence[str],
        /,
    ) -> None: ...

class Declaration:
    name: str
    signature: str
    line: int
    is_template: bool

class SkippedInclude:
    name: str
    file: str
    line: int
    reason: str
    tested_macros: list[str]

class Module:
    @staticmethod
    def load(path: _Path, options: Options, /) -> Module: ...
    @staticmethod
    def compile(source: bytes, path: _Path, options: Options, /) -> Module: ...
    def text(self) -> bytes: ...
    def included_files(self) -> list[os.PathLike[str]]: ...
    def entries(self) -> list[Declaration]: ...
    def skipped_includes(self) -> list[SkippedInclude]: ...
    def entry(self, name: str, /) -> Entry: ...
    def symbol(self, name: str, /) -> NDArray[Any]: ...
    def variables_written_by(self, entry: str, /) -> dict[str, bytes]: ...
    def set_variables_written_by(self, entry: str, values: dict[str, bytes], /) -> None: ...

class Mode(enum.Enum):
    primal = 0
    forward = 1
    reverse = 2

class Stage(enum.Enum):
    lowered = 0
    simplified = 1
    host = 2
    kernel = 3
    llvm = 4
    assembly = 5

class Parameter:
    name: str
    type: str
    pointee: str | None

class Pullback:
    def __call__(self, cotangents: _Named, /) -> _Named: ...
    def hvp(
        self,
        positional: _Positional,
        named: _Named,
        cotangents: _Named,
        tangents: _Named,
        wrt: list[str] | None,
        memory_budget: int | None,
        /,
    ) -> _Named: ...

class Entry:
    def name(self) -> str: ...
    def parameters(self) -> list[Parameter]: ...
    def is_kernel(self) -> bool: ...
    def with_shape(self, grid: Sequence[int], block: Sequence[int], shared_bytes: int, /) -> Entry: ...
    def run(self, positional: _Positional, named: _Named, /) -> None: ...
    def jvp(self, positional: _Positional, named: _Named, tangents: _Named, /) -> _Named: ...
    def hvp(
        self,
        positional: _Positional,
        named: _Named,
        cotangents: _Named,
        tangents: _Named,
        wrt: list[str] | None,
        memory_budget: int | None,
        /,
    ) -> _Named: ...
    def vjp(
        self, positional: _Positional, named: _Named, wrt: list[str] | None, copy: bool, memory_budget: int | None, /
    ) -> Pullback: ...
    def check(
        self, positional: _Positional, named: _Named, wrt: list[str] | None, non_finite: bool, /
    ) -> list[Finding]: ...
    def explain(self, positional: _Positional, named: _Named, wrt: list[str] | None, /) -> Plan: ...
    def emit_cuda(
        self,
        mode: Mode,
        wrt: list[str] | None,
        overwrite: bool,
        block: list[int] | None,
        aliases: list[tuple[str, str]],
        checkpoints: int | None,
        memory_budget: int | None,
        /,
    ) -> str: ...
    def listing(
        self, arguments: tuple[_Positional, _Named] | None, mode: Mode, stage: Stage, wrt: list[str] | None, /
    ) -> str: ...

class Finding:
    kind: str
    file: str
    lines: list[int]
    message: str
    diagnostic: str
    buffer: str | None
    index: int | None
    blocks: list[list[int]]
    threads: list[list[int]]
    grid_barriers: list[int]

class Audit:
    def __init__(
        self,
        backward: Entry | Callable[[_Named], _Named],
        parameters: list[str],
        names: dict[str, str],
        values: _Named,
        accumulates: bool | None,
        /,
    ) -> None: ...

class Mismatch:
    element: str
    got: float
    expected: float

class Comparison:
    input: str
    derivative: str
    precision: str
    reference: str
    agreed: int
    kinks: int
    errors: int
    worst: list[Mismatch]
    writes: str
    verdict: str

class GradcheckReport:
    precision: str
    note: str
    findings: list[Finding]
    comparisons: list[Comparison]
    ignored: list[str]
    def ok(self) -> bool: ...
    def failed(self) -> bool: ...
    def table(self) -> str: ...

def gradcheck(
    entry: Entry,
    positional: _Positional,
    named: _Named,
    wrt: list[str] | None,
    audit: Audit | None,
    seed: int,
    tolerance: float | None,
    check: bool,
    /,
) -> GradcheckReport: ...

class SourceValue:
    name: str
    line: int

class TapePlan:
    values: list[SourceValue]
    record_bytes: int

class GradientPlan:
    name: str
    methods: list[str]

class KernelPlan:
    name: str
    index_bits: int
    lanes: int
    shared_bytes: int
    in_host_loop: bool
    tapes: list[TapePlan]
    recomputed: list[SourceValue]
    gradients: list[GradientPlan]

class Plan:
    kernels: list[KernelPlan]

class Installation:
    version: str
    clang_version: str
    builtin_headers: str
    host_headers: str
    target: str
    has_gpu: bool
    cache: str
    gpu: str

def describe_installation() -> Installation: ...
def thread_count() -> int: ...
def set_thread_count(count: int, /) -> None: ...
def is_deterministic() -> bool: ...
def set_deterministic(on: bool, /) -> None: ...

_Steps = Sequence[int | str]
_Views = Sequence[tuple[int, str, Sequence[int], str, int]]

class Receiver:
    name: str
    is_buffer: bool
    is_written: bool
    pointee: str | None
    takes_any_width: bool

class Influences:
    state_bytes: int
    uses_device_variables: bool
    writes_device_variables: bool
    updates_device_variables: bool
    writes_constants: bool

class Operation:
    def __init__(
        self,
        entry: Entry,
        constants: Sequence[tuple[_Steps, object]],
        slots: Sequence[tuple[Sequence[_Steps], bool]],
        groups: Sequence[Sequence[int]],
        open: int,
        influences: Influences,
        is_deterministic: bool,
        memory_budget: int | None,
        /,
    ) -> None: ...
    def check(self, operands: _Views, /) -> None: ...
    def run(self, operands: _Views, results: _Views, /) -> None: ...

def receiver_at(entry: Entry, path: _Steps, /) -> Receiver: ...
def influences_on(entry: Entry, /) -> Influences: ...
def register_for_xla(key: str, operation: Operation, /) -> None: ...
def xla_handler(on_gpu: bool) -> object: ...
