"""Stands in for the CUDA driver, for NVRTC and for an array library.

A small shared library forwards each entry point to a method of `Mock`. Device memory is host memory. Work is queued on
its stream and done only when something waits for it, so a missing dependency shows as a wrong value. Kernels are
compiled for the emulator. What the driver's documentation forbids is recorded as a fault, and fails.
"""

import collections
import contextlib
import ctypes
import functools
import itertools
import re
import subprocess
import threading
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from emitted import EMULATOR, compiled, with_emulated_shared_memory

API = (Path(__file__).parents[2] / "src/cuda/run/Api.h").read_text()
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
GPUS, POISON = 5, 0xFF
WITHOUT_POOLS, VOLTA, LARGE = 2, 3, 4  # the ordinals of those that differ; the last has an H100's shared memory
LEGACY, PER_THREAD, RELAXED = 0, 2, 2
SHARED_BYTES, STATIC_SHARED_BYTES = 99 * 1024, 128
DEFAULT_DYNAMIC_BYTES, MOST_DYNAMIC_BYTES = 48 * 1024 - STATIC_SHARED_BYTES, SHARED_BYTES - STATIC_SHARED_BYTES
NEEDS_CONTEXT = re.compile(r"cu(Mem|Stream|Event|Module|Func|Launch)")
# Unless the thread's capture mode is relaxed, these spoil a capture on any stream but their own.
SPOILS_CAPTURES = re.compile(r"cu(Mem(Alloc|Free|Pool|GetInfo)|StreamSynchronize|Module)")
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


def shared_bytes_of(ordinal):
    return 227 * 1024 if ordinal == LARGE else SHARED_BYTES


def low(word):
    return word & 0xFFFFFFFF


class Mock:
    """The methods named after entry points take machine words, and return an error or nothing."""

    def __init__(self, library):
        self._handles, self._objects = itertools.count(1), {}
        self._queues, self._contexts = collections.defaultdict(collections.deque), []
        self._callback, self._handler = Handler(self._dispatch), c_void_p.in_dll(ctypes.CDLL(library), "handler")
        self._handler.value = ctypes.cast(self._callback, c_void_p).value
        self._thread, self._capture_mode = threading.local(), 0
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
        self.nvrtc_version, self.driver_version = 12040, None  # by default the driver suits NVRTC, even the real one
        self._captures, self._of_graphs = {}, set()

    def close(self):
        self._handler.value = None

    def finish(self, stream):
        queue = self._queues[self._resolved(stream)]
        while queue:
            queue.popleft()()

    @contextlib.contextmanager
    def capture(self, stream):
        """Yields a function that replays what is put on the stream meanwhile."""
        graph = self._captures[stream] = []
        try:
            yield lambda: self._queues[stream].extend(graph)
        finally:
            del self._captures[stream]

    def is_balanced(self):
        has_temporaries = any(getattr(it, "is_temporary", False) for it in self._objects.values())
        return not self._contexts and not self._capture_mode and not has_temporaries

    def _dispatch(self, name, words):
        name, words = name.decode(), list(words.contents)
        self.calls.append(name)
        if name in self.errors:
            return self.errors[name]
        if name.startswith("nvrtc") and self.real_nvrtc:
            return getattr(self.real_nvrtc, name)(*map(c_uint64, words))
        try:
            assert self._contexts or not NEEDS_CONTEXT.match(name), "no context is current"
            assert not self._captures or self._capture_mode == RELAXED or not SPOILS_CAPTURES.match(name), "capturing"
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
        self._append(stream, work)

    def _resolved(self, stream):
        """Each thread has a stream of its own under one handle."""
        return (
            vars(self._thread).setdefault("stream", (PER_THREAD, next(self._handles)))
            if stream == PER_THREAD
            else stream
        )

    def _append(self, stream, work):
        """The default stream and the threads' own wait for each other. The other streams here are non-blocking."""
        if stream in self._captures:
            return self._captures[stream].append(work)
        stream, own = self._resolved(stream), [key for key in self._queues if isinstance(key, tuple)]
        for earlier in own if stream == LEGACY else [LEGACY] if isinstance(stream, tuple) else []:
            self._queues[stream].append(self._marker(earlier))
        self._queues[stream].append(work)

    def _marker(self, stream):
        """A function that does all the work that the stream holds now."""
        queue, is_reached = self._queues[stream], []
        queue.append(lambda: is_reached.append(True))

        def wait():
            while not is_reached:
                queue.popleft()()

        return wait

    def _allocate(self, out, size):
        assert size > 0
        memory = np.full(size + 256, POISON, np.uint8)
        address = -(-memory.ctypes.data // 256) * 256
        self.allocations[address] = memory
        self.kept.append(memory)
        put(out, address)
        return address

    def cuInit(self):
        pass

    def cuDriverGetVersion(self, out):
        put(out, self.driver_version or (99000 if self.real_nvrtc else self.nvrtc_version), c_int)

    def cuGetErrorName(self, status, out):
        if low(status) not in ERROR_NAMES:
            return 1
        put(out, ctypes.cast(ERROR_NAMES[low(status)], c_void_p).value)

    cuGetErrorString = cuGetErrorName

    def cuDeviceGet(self, out, ordinal):
        return put(out, low(ordinal), c_int) if low(ordinal) < GPUS else INVALID_DEVICE

    def cuDeviceGetName(self, out):
        put_text(out, b"Mock GPU")

    def cuDeviceGetAttribute(self, out, which, device):
        device = low(device)
        values = {75: 7 if device == VOLTA else 9, 76: 0, 97: shared_bytes_of(device), 115: device != WITHOUT_POOLS}
        put(out, values[low(which)], c_int)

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

    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode = c_int.from_address(mode)
        mode.value, self._capture_mode = self._capture_mode, mode.value

    def cuStreamIsCapturing(self, stream, out):
        put(out, stream in self._captures, c_int)

    def cuMemAlloc(self, out, size):
        assert not self._captures
        self._allocate(out, size)

    def cuMemFree(self, address):
        self.allocations.pop(address).fill(POISON)

    def cuMemPoolCreate(self, out):
        assert self._contexts[-1] != CONTEXT + WITHOUT_POOLS
        self._create(out, context=self._contexts[-1])

    def cuMemPoolSetAttribute(self):
        pass

    def cuMemAllocFromPoolAsync(self, out, size, pool, stream):
        assert self._objects[pool].context == self._contexts[-1]
        address = self._allocate(out, size)
        if stream in self._captures:
            self._of_graphs.add(address)
        self._enqueue(stream, lambda: None)

    def cuMemFreeAsync(self, address, stream):
        assert self._contexts[-1] != CONTEXT + WITHOUT_POOLS
        assert stream not in self._captures or address in self._of_graphs, "a graph frees what no graph allocated"
        memory = self.allocations.pop(address)
        self._enqueue(stream, lambda: memory.fill(POISON))

    def cuMemsetD8Async(self, address, byte, size, stream):
        self._enqueue(stream, lambda: ctypes.memset(address, byte & 0xFF, size))

    def cuMemcpyDtoDAsync(self, to, source, size, stream):
        assert abs(to - source) >= size, "the ranges overlap"
        self._enqueue(stream, lambda: ctypes.memmove(to, source, size))

    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        assert stream not in self._captures, "a replay would write to the host's memory"
        self.cuMemcpyDtoDAsync(to, source, size, stream)

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        assert stream not in self._captures, "a replay would read the host's memory"
        staged = ctypes.string_at(source, size)
        self._enqueue(stream, lambda: ctypes.memmove(to, staged, size))

    def cuStreamSynchronize(self, stream):
        assert stream not in self._captures, "the stream is being captured"
        self._append(stream, lambda: None)
        self.finish(stream)

    def cuEventCreate(self, out):
        self._create(out, is_temporary=True)

    def cuEventRecord(self, handle, stream):
        assert stream not in self._captures, "the event would draw another stream into the capture"
        self._append(stream, lambda: None)
        self._objects[handle].wait = self._marker(self._resolved(stream))

    def cuStreamWaitEvent(self, stream, handle):
        assert stream not in self._captures, "a graph cannot wait for work outside it"
        self._append(stream, self._objects[handle].wait)

    def cuEventDestroy(self, handle):
        del self._objects[handle]

    cuModuleUnload = cuEventDestroy

    def cuModuleLoadData(self, out, image):
        image = ctypes.string_at(image)
        is_of_cuda_13 = image.startswith(b"\x7fELF") and image[8] > 7
        assert not is_of_cuda_13 or (self.driver_version or 13000) >= 13000, "the driver is too old for this code"
        self._create(out, image=image, context=self._contexts[-1])

    def cuModuleGetFunction(self, out, module, name):
        self._create(
            out, **vars(self._objects[module]), name=ctypes.string_at(name).decode(), shared_bytes=DEFAULT_DYNAMIC_BYTES
        )

    def cuFuncGetAttribute(self, out, which):
        put(out, {1: STATIC_SHARED_BYTES}[low(which)], c_int)

    def cuFuncSetAttribute(self, function, which, value):
        assert low(which) == 8 and low(value) + STATIC_SHARED_BYTES <= shared_bytes_of(self._contexts[-1] - CONTEXT)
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
        put(major, self.nvrtc_version // 1000, c_int)
        put(minor, self.nvrtc_version % 1000 // 10, c_int)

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

    class Stream:
        handles = itertools.count(100)

        def __init__(self, non_blocking):
            self.ptr = next(self.handles)

        def __enter__(self):
            self.outer, library.stream = library.stream, self.ptr

        def __exit__(self, *_):
            library.stream = self.outer

    library.Array, library.from_dlpack = Array, from_dlpack
    library.asarray, library.asnumpy = lambda values: Array(values.copy()), Array.fetch
    library.cuda = SimpleNamespace(
        device=contextlib.nullcontext,
        Device=contextlib.nullcontext,
        Stream=Stream,
        current_stream=current_stream,
        get_current_stream=current_stream,
    )
    return library
