"""Source files and their entries."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex

from numpy.typing import NDArray

from unweave import _core
from unweave._errors import ArgumentError, CompileError, LaunchError

FilePath = str | os.PathLike[str]
Extents = SupportsIndex | Sequence[SupportsIndex]


class Entry:
    """A kernel or a host function. `kernel[grid, block]` or `kernel[grid, block, shared_bytes]` gives a launch shape."""

    def __init__(self, native: _core.Entry) -> None:
        self._native = native

    @property
    def name(self) -> str:
        return self._native.name()

    @property
    def is_kernel(self) -> bool:
        """A kernel needs a launch shape, and a host function takes none."""
        return self._native.is_kernel()

    @property
    def parameters(self) -> dict[str, str]:
        """The C++ type of each parameter, by name and in order."""
        return {parameter.name: parameter.type for parameter in self._native.parameters()}

    def __getitem__(self, shape: tuple[Extents, Extents] | tuple[Extents, Extents, SupportsIndex]) -> "Entry":
        if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
            raise LaunchError(f"a launch shape is [grid, block] or [grid, block, shared_bytes], not [{shape!r}]")
        shared_bytes = _size("the size of shared memory", shape[2]) if len(shape) == 3 else 0
        return Entry(self._native.with_shape(extents("grid", shape[0]), extents("block", shape[1]), shared_bytes))

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Runs it, writing its buffers in place. Arguments go by position or by their C++ names."""
        self._native.run(args, kwargs)

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {spelling}" for name, spelling in self.parameters.items())
        return f"<unweave.Entry {self.name}({parameters})>"


def _size(what: str, value: Any) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise LaunchError(f"{what} must be an integer, but is {value!r}") from None
    if size.bit_length() > 63:
        raise LaunchError(f"{what} is {size}, which is past every limit")
    return size


def extents(what: str, value: Any) -> list[int]:
    sizes = list(value) if isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1 else [value]
    if not 1 <= len(sizes) <= 3:
        raise LaunchError(f"the {what} must have one, two or three sizes, but is {value!r}")
    return [_size(f"the {what}'s size", size) for size in sizes] + [1] * (3 - len(sizes))


class _NoSuchEntryError(CompileError, AttributeError):
    """An AttributeError too, for the sake of hasattr."""


class Module:
    """One CUDA source file. `module["name"]` and `module.name` give its entries."""

    def __init__(self, native: _core.Module) -> None:
        self._native = native

    def __getitem__(self, name: str) -> Entry:
        """`name` is written as in C++, such as "ns::scale<float, 4>"."""
        return Entry(self._native.entry(_text("an entry's name", name)))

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
        """The names of the kernels that the file defines, in order."""
        return [kernel.name for kernel in self._native.kernels()]

    def symbol(self, name: str) -> NDArray[Any]:
        """A NumPy view of a __device__ or __constant__ variable, through which it can be set and read."""
        return self._native.symbol(_text("a variable's name", name))


def _text(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"{what} must be a string, but is {value!r}")
    return value.encode(errors="backslashreplace").decode()


def _path(value: object) -> FilePath:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise ArgumentError(f"{value!r} is not a path")
    return value


def _options(
    include_dirs: Iterable[FilePath], defines: Mapping[str, object] | None, backend: str | None
) -> _core.Options:
    if isinstance(include_dirs, str | os.PathLike):
        include_dirs = [include_dirs]
    if not isinstance(defines, Mapping | None):
        raise ArgumentError(f"defines must be a dict from the names of macros to their values, but is {defines!r}")
    macros = [(_text("a macro's name", name), _macro_body(value)) for name, value in (defines or {}).items()]
    folders = [_path(folder) for folder in include_dirs or ()]
    return _core.Options(folders, macros, None if backend is None else _text("backend", backend))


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
) -> Module:
    """Reads a CUDA source file. `backend` is "cpu", "cuda" or "interpreter"; by default it follows the arrays."""
    return Module(_core.Module.load(_path(path), _options(include_dirs, defines, backend)))


def compile(
    source: str | bytes,
    include_dirs: Iterable[FilePath] = (),
    defines: Mapping[str, object] | None = None,
    backend: str | None = None,
    *,
    path: FilePath = "source.cu",
) -> Module:
    """As `load`, from text. `path` names it in diagnostics, and quoted includes are looked for beside that."""
    text = source if isinstance(source, bytes) else _text("the source", source).encode()
    return Module(_core.Module.compile(text, _path(path), _options(include_dirs, defines, backend)))
