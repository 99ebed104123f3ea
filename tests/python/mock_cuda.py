"""Stands in for the CUDA driver, for NVRTC and for an array library.

A small shared library forwards each entry point to a method of `Mock`. Device memory is host memory. Work is queued on
its stream and done only when something waits for it, so a missing dependency shows as a wrong value. Kernels are
compiled for the emulator.
"""

import collections
import contextlib
import ctypes
import functools
import itertools
import re
import subprocess
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from emitted import EMULATOR, compiled, with_emulated_shared_memory

API = (Path(__file__).parents[2] / "src/cuda/Api.h").read_text()
FUNCTIONS = re.findall(r'FUNCTION\((\w+), "(\w*)"', API)
FORWARDER = """
#include <stdint.h>
typedef uint64_t W;
int (*handler)(const char*, W*);
#define FORWARD(name, symbol) int symbol(W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k) { \\
  W words[] = {a, b, c, d, e, f, g, h, i, j, k}; \\
  return handler ? handler(#name, words) : 4; }
const char* nvrtcGetErrorString(int status) { return status == 6 ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR"; }
"""
LAUNCHER = """
template <class... P, size_t... I> void call(void (*kernel)(P...), uint64_t* words, std::index_sequence<I...>) {
  kernel(*(P*)&words[I]...);
}
template <class... P> void call(void (*kernel)(P...), uint64_t* words) {
  call(kernel, words, std::index_sequence_for<P...>());
}
extern "C" __attribute__((visibility("default")))
void launch(int gx, int gy, int gz, int bx, int by, int bz, int shared_bytes, uint64_t* words) {
  oracle::allowed_shared = oracle::kMaxShared;
  oracle::run_grid(dim3(gx, gy, gz), dim3(bx, by, bz), shared_bytes, false, [&] { call(KERNEL, words); });
}
"""
MOST_WORDS = 11
Handler = ctypes.CFUNCTYPE(c_int, c_char_p, ctypes.POINTER(c_uint64 * MOST_WORDS))

INVALID_DEVICE, ILLEGAL_ADDRESS, UNKNOWN = 101, 700, 999
ERROR_NAMES = {
    INVALID_DEVICE: c_char_p(b"CUDA_ERROR_INVALID_DEVICE"),
    ILLEGAL_ADDRESS: c_char_p(b"CUDA_ERROR_ILLEGAL_ADDRESS"),
}
GPUS, POISON = 2, 0xFF
SHARED_BYTES, STATIC_SHARED_BYTES = 99 * 1024, 128
DEFAULT_DYNAMIC_BYTES, MOST_DYNAMIC_BYTES = 48 * 1024 - STATIC_SHARED_BYTES, SHARED_BYTES - STATIC_SHARED_BYTES
NEEDS_CONTEXT = re.compile(r"cu(Mem|Stream|Event|Module|Func|Launch)")
CONTEXT = 1000  # plus the ordinal


def build_library(folder):
    source, library = folder / "mock.c", folder / "libmockcuda.so"
    source.write_text(FORWARDER + "".join(f"FORWARD({name}, {name}{suffix})\n" for name, suffix in FUNCTIONS))
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


@functools.cache
def emulated(text, name):
    source = f"#include <cuda_runtime.h>\n{with_emulated_shared_memory(text)}{LAUNCHER.replace('KERNEL', name)}"
    return ctypes.CDLL(compiled((*EMULATOR, "-shared", "-fPIC", "-fvisibility=hidden"), source, ".cpp")[0])


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def put_text(address, text):
    ctypes.memmove(address, text + b"\0", len(text) + 1)


def low(word):
    return word & 0xFFFFFFFF


class Mock:
    """The methods named after entry points take machine words, and return an error or nothing."""

    def __init__(self, library):
        self._handles, self._objects = itertools.count(1), {}
        self._queues, self._contexts = collections.defaultdict(collections.deque), []
        self._callback, self._handler = Handler(self._dispatch), c_void_p.in_dll(ctypes.CDLL(library), "handler")
        self._handler.value = ctypes.cast(self._callback, c_void_p).value
        self.allocations = {}
        self.reset()

    def reset(self):
        self._queues.clear()
        self.kept = []  # memory that queued work may still touch
        self.calls, self.launches, self.sources, self.options, self.streams_used = [], [], [], [], set()
        self.errors = {}  # what a function returns instead of working
        self.faults = []  # how the API was misused
        self.real_nvrtc = None
        self.architectures = [75, 80, 90]

    def close(self):
        self._handler.value = None

    def finish(self, stream):
        queue = self._queues[stream]
        while queue:
            queue.popleft()()

    def is_balanced(self):
        return not self._contexts and not any(getattr(it, "is_temporary", False) for it in self._objects.values())

    def _dispatch(self, name, words):
        name, words = name.decode(), list(words.contents)
        self.calls.append(name)
        if name in self.errors:
            return self.errors[name]
        if name.startswith("nvrtc") and self.real_nvrtc:
            return getattr(self.real_nvrtc, name)(*map(c_uint64, words))
        try:
            assert self._contexts or not NEEDS_CONTEXT.match(name), "no context is current"
            method = getattr(self, name)
            return method(*words[: method.__code__.co_argcount - 1]) or 0
        except Exception as error:
            self.faults.append(f"{name}: {error!r}")
            return UNKNOWN

    def _create(self, out, **fields):
        handle = next(self._handles)
        self._objects[handle] = SimpleNamespace(**fields)
        put(out, handle)

    def _enqueue(self, stream, work):
        self.streams_used.add((self._contexts[-1] - CONTEXT, stream))
        self._queues[stream].append(work)

    def cuInit(self):
        pass

    def cuDriverGetVersion(self, out):
        put(out, 12040, c_int)

    def cuGetErrorName(self, status, out):
        if low(status) not in ERROR_NAMES:
            return 1
        put(out, ctypes.cast(ERROR_NAMES[low(status)], c_void_p).value)

    cuGetErrorString = cuGetErrorName

    def cuDeviceGet(self, out, ordinal):
        return put(out, low(ordinal), c_int) if low(ordinal) < GPUS else INVALID_DEVICE

    def cuDeviceGetName(self, out):
        put_text(out, b"Mock GPU")

    def cuDeviceGetAttribute(self, out, which):
        put(out, {75: 9, 76: 0, 97: SHARED_BYTES}[low(which)], c_int)

    def cuDeviceTotalMem(self, out):
        put(out, 2**34)

    def cuMemGetInfo(self, free, total):
        put(free, 2**33)
        put(total, 2**34)

    def cuDevicePrimaryCtxRetain(self, out, device):
        put(out, CONTEXT + low(device))

    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)

    def cuCtxPopCurrent(self, out):
        put(out, self._contexts.pop())

    def cuMemPoolCreate(self, out):
        self._create(out, context=self._contexts[-1])

    def cuMemPoolSetAttribute(self):
        pass

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        assert size > 0 and self._objects[pool].context == self._contexts[-1]
        memory = np.full(size + 256, POISON, np.uint8)
        address = -(-memory.ctypes.data // 256) * 256
        self.allocations[address] = memory
        self.kept.append(memory)
        self._enqueue(stream, lambda: None)
        put(out, address)

    def cuMemFreeAsync(self, address, stream):
        memory = self.allocations.pop(address)
        self._enqueue(stream, lambda: memory.fill(POISON))

    def cuMemsetD8Async(self, address, byte, size, stream):
        self._enqueue(stream, lambda: ctypes.memset(address, byte & 0xFF, size))

    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        self._enqueue(stream, lambda: ctypes.memmove(to, source, size))

    cuMemcpyDtoHAsync = cuMemcpyDtoDAsync

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        staged = ctypes.string_at(source, size)
        self._enqueue(stream, lambda: ctypes.memmove(to, staged, size))

    def cuStreamSynchronize(self, stream):
        self.finish(stream)

    def cuEventCreate(self, out):
        self._create(out, is_temporary=True, has_happened=False)

    def cuEventRecord(self, handle, stream):
        event = self._objects[handle]
        event.stream = stream
        self._queues[stream].append(lambda: setattr(event, "has_happened", True))

    def cuStreamWaitEvent(self, stream, handle):
        event = self._objects[handle]

        def wait():
            while not event.has_happened:
                self._queues[event.stream].popleft()()

        self._queues[stream].append(wait)

    def cuEventDestroy(self, handle):
        del self._objects[handle]

    cuModuleUnload = cuEventDestroy

    def cuModuleLoadData(self, out, image):
        self._create(out, image=ctypes.string_at(image), context=self._contexts[-1])

    def cuModuleGetFunction(self, out, module, name):
        self._create(
            out, **vars(self._objects[module]), name=ctypes.string_at(name).decode(), shared_bytes=DEFAULT_DYNAMIC_BYTES
        )

    def cuFuncGetAttribute(self, out, which):
        put(out, {1: STATIC_SHARED_BYTES}[low(which)], c_int)

    def cuFuncSetAttribute(self, function, which, value):
        assert low(which) == 8 and low(value) <= MOST_DYNAMIC_BYTES
        self._objects[function].shared_bytes = low(value)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters):
        kernel = self._objects[function]
        grid, block, shared_bytes = tuple(map(low, (gx, gy, gz))), tuple(map(low, (bx, by, bz))), low(shared_bytes)
        assert kernel.context == self._contexts[-1] and shared_bytes <= kernel.shared_bytes
        self.launches.append(SimpleNamespace(grid=grid, block=block, shared_bytes=shared_bytes, image=kernel.image))
        if self.real_nvrtc:
            return
        text = kernel.image.decode()
        declared = re.search(rf"\b{kernel.name}\(([^)]*)\)\s*{{", text)[1]
        pointers = (c_uint64 * (declared.count(",") + 1 if declared.strip() else 0)).from_address(parameters)
        words = (c_uint64 * len(pointers))(*(c_uint64.from_address(pointer).value for pointer in pointers))
        self._enqueue(stream, lambda: emulated(text, kernel.name).launch(*grid, *block, shared_bytes, words))

    def nvrtcVersion(self, major, minor):
        put(major, 12, c_int)
        put(minor, 4, c_int)

    def nvrtcGetNumSupportedArchs(self, out):
        put(out, len(self.architectures), c_int)

    def nvrtcGetSupportedArchs(self, out):
        (c_int * len(self.architectures)).from_address(out)[:] = self.architectures

    def nvrtcCreateProgram(self, out, text):
        self._create(out, is_temporary=True, text=ctypes.string_at(text))

    def nvrtcDestroyProgram(self, program):
        del self._objects[c_uint64.from_address(program).value]

    def nvrtcCompileProgram(self, program, count, options):
        self.sources.append(self._objects[program].text.decode())
        self.options = [option.decode() for option in (c_char_p * low(count)).from_address(options)]

    def nvrtcGetCUBINSize(self, program, out):
        put(out, len(self._objects[program].text) + 1)

    def nvrtcGetCUBIN(self, program, out):
        put_text(out, self._objects[program].text)

    # The log, the PTX and the machine code are all the source.
    nvrtcGetPTXSize = nvrtcGetProgramLogSize = nvrtcGetCUBINSize
    nvrtcGetPTX = nvrtcGetProgramLog = nvrtcGetCUBIN


def relabelled(capsule, kind, ordinal):
    """Changes the device that a DLPack capsule names."""
    pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    (c_int * 2).from_address(pointer_of(capsule, b"dltensor") + 8)[:] = kind, ordinal
    return capsule


def array_library(name, mock):
    """A module with the parts of PyTorch and of CuPy that matter here, for the caller to put in sys.modules."""
    library = SimpleNamespace(stream=0, streams_asked_for=[])

    class Array:
        __module__ = name

        def __init__(self, values, ordinal=0):
            self.values, self.ordinal = values, ordinal
            mock.kept.append(values if values.base is None else None)

        def __dlpack_device__(self):
            return 2, self.ordinal

        def __dlpack__(self, *, stream):
            library.streams_asked_for.append(stream)
            return relabelled(self.values.view().__dlpack__(), 2, self.ordinal)

        def detach(self):
            return self

        def fetch(self):
            mock.finish(library.stream)
            return self.values.copy()

    def from_dlpack(other):
        capsule = relabelled(other.__dlpack__(stream=library.stream or 1), 1, 0)
        on_host = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
        return Array(np.from_dlpack(on_host), other.__dlpack_device__()[1])

    def current_stream():
        return SimpleNamespace(cuda_stream=library.stream, ptr=library.stream)

    library.Array, library.from_dlpack = Array, from_dlpack
    library.cuda = SimpleNamespace(
        device=contextlib.nullcontext,
        Device=contextlib.nullcontext,
        current_stream=current_stream,
        get_current_stream=current_stream,
    )
    return library
