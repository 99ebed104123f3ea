"""Source files and their entries."""

import itertools
import operator
import os
import warnings
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeVar, cast

from numpy.typing import NDArray

from unweave import _core
from unweave._errors import ArgumentError, CompileError, LaunchError
from unweave._variables import Variable, await_calls

FilePath = str | os.PathLike[str]
Extents = SupportsIndex | Sequence[SupportsIndex]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_numbers = itertools.count()
# A compiled graph can hold only their keys.
modules: weakref.WeakValueDictionary[str, "Module"] = weakref.WeakValueDictionary()


class _Options(NamedTuple):
    """A pickle holds these as a plain tuple. One that ends before `skip_includes` vouches for every header."""

    include_dirs: list[FilePath]
    defines: list[tuple[str, str]]
    backend: str | None
    evaluated_loops: list[int]
    grid_barriers: list[int]
    skip_includes: Sequence[str] = ("*",)


def constant_when_compiled(function: _Function) -> _Function:
    """What torch.compiler.assume_constant_result does, without importing PyTorch."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


class Entry:
    """A kernel or a host function. `kernel[grid, block]` or `kernel[grid, block, shared_bytes]` gives a shape."""

    def __init__(self, module: "Module", name: str, shape: tuple[int, ...] = ()) -> None:
        """The shape is plain Python until a call needs it, so that torch.compile can trace its sizes."""
        self._module, self._name, self._shape = module, name, shape
        self._shaped: _core.Entry | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self._module, self._name, self._shape)

    @property
    def _native(self) -> _core.Entry:
        await_calls()
        if self._shaped is None:
            self._shaped = self._module._shaped(self._name, self._shape)
        return self._shaped

    @property
    def name(self) -> str:
        return self._native.name()

    @property
    def is_kernel(self) -> bool:
        """A kernel needs a launch shape, and a host function takes none."""
        return _is_kernel(self._module._key, self._name)

    @property
    def parameters(self) -> dict[str, str]:
        """The C++ type of each parameter, by name and in order."""
        return {parameter.name: parameter.type for parameter in self._native.parameters()}

    def __getitem__(self, shape: tuple[Extents, Extents] | tuple[Extents, Extents, SupportsIndex]) -> "Entry":
        if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
            raise LaunchError(f"a launch shape is [grid, block] or [grid, block, shared_bytes], not [{shape!r}]")
        shared_bytes = _size("the size of shared memory", shape[2]) if len(shape) == 3 else 0
        sizes = (*extents("grid", shape[0]), *extents("block", shape[1]), shared_bytes)
        if not _is_kernel(self._module._key, self._name):
            self._module._shaped(self._name, sizes)  # which refuses
        return Entry(self._module, self._name, sizes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Runs it, writing its buffers in place. Arguments go by position or by their C++ names."""
        self._native.run(args, kwargs)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {spelling}" for name, spelling in self.parameters.items())
        return f"<unweave.Entry {self.name}({parameters})>"


def _size(what: str, value: Any) -> int:
    try:
        size = value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise LaunchError(f"{what} must be an integer, but is {value!r}") from None
    if not -(2**63) < size < 2**63:
        raise LaunchError(f"{what} is {size}, which is past every limit")
    return size


def extents(what: str, value: Any) -> list[int]:
    if isinstance(value, int):
        return [_size(f"the {what}'s size", value), 1, 1]
    sizes = list(value) if isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1 else [value]
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"the {what} must have one, two or three sizes, but is {value!r}")
    return [_size(f"the {what}'s size", size) for size in sizes] + [1] * (3 - len(sizes))


class _NoSuchEntryError(CompileError, AttributeError):
    """An AttributeError too, for the sake of hasattr."""


class Module:
    """One CUDA source file. `module["name"]` and `module.name` give its entries."""

    def __init__(self, native: _core.Module, path: FilePath, options: _Options) -> None:
        self._native, self._path = native, os.path.abspath(path)
        self._options = options._replace(include_dirs=[os.path.abspath(folder) for folder in options.include_dirs])
        # It is the same in each run of a script, since frameworks cache their graphs.
        self._key = f"{next(_numbers)}-{zlib.crc32(native.text() + ascii(self._options).encode()):x}"
        modules[self._key] = self
        self._entries: dict[str, _core.Entry] = {}
        self._symbols: dict[str, NDArray[Any]] = {}
        self._patterns: dict[object, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        await_calls()
        values = {name: view for name, view in self._symbols.items() if view.flags.writeable}
        written = {name: found for name in list(self._entries) if (found := self._native.variables_written_by(name))}
        return _restore, (self._native.text(), self._path, tuple(self._options), values, written)

    def _shaped(self, name: str, shape: Sequence[int]) -> _core.Entry:
        entry = self._entries.get(name) or self._entries.setdefault(name, self._native.entry(_text("a name", name)))
        return entry.with_shape(shape[:3], shape[3:6], shape[6]) if shape else entry

    def __getitem__(self, name: str) -> Entry:
        """`name` is written as in C++, such as "ns::scale<float, 4>"."""
        if not isinstance(name, str):
            raise ArgumentError(f"an entry's name must be a string, but is {name!r}")
        _is_kernel(self._key, name)
        return Entry(self, name)

    def __getattr__(self, name: str) -> Entry:
        if name == "_native" or name.startswith("__"):
            raise AttributeError(name)
        try:
            return self[name]
        except (ArgumentError, CompileError) as error:
            if name in self.entries:
                raise
            raise _NoSuchEntryError(str(error)) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in self.entries if name.isidentifier())]

    @property
    def entries(self) -> list[str]:
        """The names of the file's kernels and of the host functions that launch any, in order."""
        return [entry.name for entry in self._native.entries()]

    @property
    def skipped_includes(self) -> list[str]:
        """The headers that were not read: those that were not found, and those of PyTorch and NVIDIA's libraries."""
        return [include.name for include in self._native.skipped_includes()]

    def symbol(self, name: str) -> NDArray[Any]:
        """A NumPy view of a __device__ or __constant__ variable, through which it can be set and read."""
        await_calls()
        view = self._symbols[name] = cast(NDArray[Any], self._native.symbol(_text("a variable's name", name)))
        return view.view(Variable)


def _restore(
    text: bytes,
    path: str,
    stored: tuple[Any, ...],
    values: dict[str, NDArray[Any]],
    written: dict[str, dict[str, bytes]] | None = None,
) -> Module:
    options = _Options(*stored)
    module = Module(_warned(_core.Module.compile(text, path, _core.Options(*options))), path, options)
    for name, variables in (written or {}).items():
        module._shaped(name, ())
        module._native.set_variables_written_by(name, variables)
    for name, value in values.items():
        module.symbol(name)[...] = value
    return module


@constant_when_compiled
def _is_kernel(module_key: str, name: str) -> bool:
    """Also compiles the entry as far as it can be without arguments, and raises what is wrong with it."""
    return modules[module_key]._shaped(name, ()).is_kernel()


def describe_skipped(include: _core.SkippedInclude) -> str:
    text = f"{include.file}:{include.line}: note: '{include.name}' {include.reason}"
    if include.tested_macros:
        text += f", and may have been meant to define {', '.join(include.tested_macros)}"
    return text


def _warned(native: _core.Module) -> _core.Module:
    """An #if hints that a header which the user vouched for does change the program."""
    for include in native.skipped_includes():
        if include.tested_macros:
            warnings.warn(describe_skipped(include), stacklevel=3)
    return native


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"{what} must be a string, but is {value!r}")
    return value.encode(errors="backslashreplace").decode()


def _path(value: object) -> FilePath:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise ArgumentError(f"{value!r} is not a path")
    return value


def _lines(what: str, value: Any) -> list[int]:
    try:
        lines = [operator.index(line) for line in value]
    except TypeError:
        raise ArgumentError(f"{what} must be a list of line numbers, but is {value!r}") from None
    if not all(0 < line < 2**32 for line in lines):
        raise ArgumentError(f"{what} must be lines of the file, counted from 1, but is {lines}")
    return lines


def _headers(value: Any) -> list[str]:
    names = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return [_text("a name in skip_includes", os.fspath(n) if isinstance(n, os.PathLike) else n) for n in names]


def _options(
    include_dirs: Iterable[FilePath],
    defines: Mapping[str, object] | None,
    backend: str | None,
    evaluated_loops: Iterable[int],
    grid_barriers: Iterable[int],
    skip_includes: Iterable[str],
) -> _Options:
    if isinstance(include_dirs, str | os.PathLike):
        include_dirs = [include_dirs]
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"defines must be a dict from the names of macros to their values, but is {defines!r}")
    macros = [(_text("a macro's name", name), _macro_body(value)) for name, value in (defines or {}).items()]
    folders = [_path(folder) for folder in include_dirs or ()]
    return _Options(
        folders,
        macros,
        None if backend is None else _text("backend", backend),
        _lines("evaluated_loops", evaluated_loops),
        _lines("grid_barriers", grid_barriers),
        _headers(skip_includes),
    )


def _macro_body(value: object) -> str:
    """None stands for a bare -DNAME, which means 1."""
    if value is None:
        return "1"
    return str(int(value) if isinstance(value, bool) else value)


def load(
    path: FilePath,
    include_dirs: Iterable[FilePath] = (),
    defines: Mapping[str, object] | None = None,
    backend: str | None = None,
    *,
    skip_includes: Iterable[str] = (),
    evaluated_loops: Iterable[int] = (),
    grid_barriers: Iterable[int] = (),
) -> Module:
    """Reads a CUDA source file. `backend` is "cpu", "cuda" or "interpreter"; by default it follows the arrays.

    `skip_includes` names the headers that may be missing, by which you vouch that they do not change your entries.
    The loops that start on the lines `evaluated_loops` run from the host, with one launch for each iteration. The
    `__syncthreads()` on the lines `grid_barriers` wait for the whole grid.
    """
    options = _options(include_dirs, defines, backend, evaluated_loops, grid_barriers, skip_includes)
    return Module(_warned(_core.Module.load(os.fspath(_path(path)), _core.Options(*options))), path, options)


def compile(
    source: str | bytes,
    include_dirs: Iterable[FilePath] = (),
    defines: Mapping[str, object] | None = None,
    backend: str | None = None,
    *,
    path: FilePath = "source.cu",
    skip_includes: Iterable[str] = (),
    evaluated_loops: Iterable[int] = (),
    grid_barriers: Iterable[int] = (),
) -> Module:
    """As `load`, from text. `path` names it in diagnostics, and quoted includes are looked for beside that."""
    text = source if isinstance(source, bytes) else _text("the source", source).encode()
    options = _options(include_dirs, defines, backend, evaluated_loops, grid_barriers, skip_includes)
    return Module(_warned(_core.Module.compile(text, _path(path), _core.Options(*options))), path, options)
