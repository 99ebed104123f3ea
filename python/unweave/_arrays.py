"""What the extension asks about arrays. No library but NumPy is imported: an array brings its own."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unweave._errors import ArgumentError

_DLPACK_HOST_DEVICES = {1, 3, 11}  # ordinary memory, and that pinned for CUDA or ROCm
_DLPACK_DEVICE_NAMES = {2: "cuda", 8: "metal", 10: "rocm", 13: "cuda"}
_DLPACK_DEFAULT_STREAM = 1
_BFLOAT16 = "bfloat16"
_IMMUTABLE_LIBRARIES = {"jax", "jaxlib"}

# CuPy destroys a stream with its object, but memory is released on the stream that allocated it.
_cupy_streams: dict[int, Any] = {}


def device_of(array: Any) -> str:
    """Where a DLPack array lives; empty for the host's memory."""
    try:
        kind, number = array.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, ValueError):
        return str(getattr(array, "device", "unknown"))
    return "" if kind in _DLPACK_HOST_DEVICES else f"{_DLPACK_DEVICE_NAMES.get(kind, f'of type {int(kind)}')}:{number}"


def lend_from_gpu(array: Any) -> tuple[Any, int, bool]:
    """Its DLPack capsule or None, the stream that it was made ready on, and whether it is read-only."""
    try:
        capsule, stream = _export(array)
    except Exception:  # whatever its library raises, why_not_lent reports it beside the parameter's name
        return None, 0, True
    return capsule, stream, not _IMMUTABLE_LIBRARIES.isdisjoint(_libraries(array))


def why_not_in_memory(array: Any) -> str | None:
    """PyTorch may keep part of a tensor's value beside its memory, and DLPack does not say so."""
    if not _is_tensor(array):
        return None
    if array.is_neg() or array.is_conj():
        kind = "neg" if array.is_neg() else "conj"
        return f", whose memory holds other values, since it is_{kind}()\nhelp: pass its resolve_{kind}()"
    try:
        is_absent = array.numel() > 0 and array.data_ptr() == 0
    except RuntimeError:
        is_absent = True
    return (
        ", which has no dense memory of its own\nhelp: pass a plain tensor, or use uw.torch.call" if is_absent else None
    )


def announce_write(array: Any) -> None:
    if _is_tensor(array):
        importlib.import_module("unweave._torch_writes").announce_write(array)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def why_not_lent(value: Any) -> str:
    """The end of a sentence about an object that could not be taken as an array."""
    if reason := why_not_in_memory(value):
        return reason
    if not hasattr(value, "__dlpack__") or not device_of(value):
        return ""
    try:
        _export(value)
    except Exception as error:
        return f" on the device {device_of(value)}, whose __dlpack__ failed: {error}"
    return f" on the device {device_of(value)}, whose __dlpack__ gives no array"


def _export(array: Any) -> tuple[Any, int]:
    """Uses the current stream of the array's library, or else the default stream."""
    libraries, ordinal = _libraries(array), array.__dlpack_device__()[1]
    if "torch" in libraries:
        cuda = sys.modules["torch"].cuda
        with cuda.device(ordinal):
            return _export_to(array.detach(), cuda.current_stream().cuda_stream)
    if "cupy" in libraries:
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(ordinal):
            stream = cuda.get_current_stream()
            _cupy_streams[stream.ptr] = stream
            return _export_to(array, stream.ptr)
    return _export_to(array, 0)


def _export_to(array: Any, stream: int) -> tuple[Any, int]:
    return array.__dlpack__(stream=stream or _DLPACK_DEFAULT_STREAM), stream


def _libraries(array: Any) -> list[str]:
    return [base.__module__.partition(".")[0] for base in type(array).__mro__]


def bits_of_bfloat16(array: Any) -> NDArray[np.uint16] | None:
    return array.view(np.uint16) if isinstance(array, np.ndarray) and array.dtype.name == _BFLOAT16 else None


def dtype_named(code: str) -> np.dtype[Any]:
    if code != _BFLOAT16:
        return np.dtype(code)
    try:
        importlib.import_module("ml_dtypes")  # which teaches NumPy the name
    except ImportError:
        raise ArgumentError("error: NumPy has no bfloat16 of its own\nhelp: install ml_dtypes") from None
    return np.dtype(code)


def fields_of(array: Any) -> list[tuple[str, int, str, int]]:
    """The name, offset, kind and size of each scalar in an element of a structured array."""
    return list(_scalars(np.asarray(array).dtype, "", 0))


def _scalars(dtype: np.dtype[Any], name: str, offset: int) -> Iterator[tuple[str, int, str, int]]:
    if dtype.subdtype is not None:
        element, shape = dtype.subdtype
        for position, index in enumerate(np.ndindex(shape)):
            yield from _scalars(element, name + "".join(f"[{i}]" for i in index), offset + position * element.itemsize)
    elif dtype.fields is not None:
        for field in dtype.names or ():
            member, start = dtype.fields[field][:2]
            yield from _scalars(member, f"{name}.{field}" if name else field, offset + start)
    else:
        yield name, offset, dtype.kind if dtype.isnative else "?", dtype.itemsize


def as_builtin(value: Any) -> Any:
    """A NumPy scalar as a number, and a structured one or a mapping as a dict. Anything else stays as it is."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, np.generic) and value.dtype.name == _BFLOAT16:
        return value.item()
    return dict(value) if isinstance(value, Mapping) else value


def wrap(
    memory: NDArray[np.uint8],
    code: str,
    fields: list[tuple[str, int, str]],
    shape: list[int],
    strides: list[int],
    is_read_only: bool,
    like: Any,
) -> Any:
    """Views bytes as an array of the same library as `like`, or of NumPy."""
    if code == _BFLOAT16 and not isinstance(like, np.ndarray) and _importer(like):
        return adopt(np.ndarray(shape, np.int16, memory, strides=strides or None), like).view(like.dtype)
    dtype = dtype_named(code)
    if fields and like is not None:
        dtype = np.asarray(like).dtype
    elif fields:
        names, offsets, formats = zip(*fields, strict=True)
        dtype = np.dtype(
            {"names": names, "offsets": offsets, "formats": [*map(dtype_named, formats)], "itemsize": dtype.itemsize}
        )
    array: NDArray[Any] = np.ndarray(shape, dtype, memory, strides=strides or None)
    if is_read_only:
        array.flags.writeable = False
    return adopt(array, like)


def adopt(array: Any, like: Any) -> Any:
    """A DLPack array as one of the same library as `like`, if that library can take it."""
    from_dlpack = None if isinstance(like, np.ndarray) else _importer(like)
    return from_dlpack(array) if from_dlpack else array


def _importer(array: Any) -> Callable[[Any], Any] | None:
    """The from_dlpack of the library that an array belongs to."""
    if hasattr(array, "__array_namespace__"):
        libraries = [array.__array_namespace__()]
    else:
        libraries = [sys.modules.get(name) for name in _libraries(array)]
    return next((library.from_dlpack for library in libraries if hasattr(library, "from_dlpack")), None)
