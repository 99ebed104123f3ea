"""Host functions as entries: what they compute, their derivatives, and how they fail."""

import functools
import os
import re
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import unweave as uw

SOURCE = Path(__file__).with_name("host_functions.cu")


@functools.cache
def load_for(backend):
    return uw.load(SOURCE, backend=backend)


def load(backend="interpreter"):
    return load_for(backend)


def line_of(text):
    (number,) = (number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)
    return number


def wave(x, a):
    return np.sin(a * x)


def square(x, a):
    return a * x * x


def two_buffers(x, a):
    return functools.reduce(wave, [a] * len(x), x)


def levels(x, a):
    return sum(x := wave(x, a * (k + 1)) for k in range(min(len(x) // 2, 4)))


def read_back(x, a):
    total = a + x.sum()
    return square(x, total) if total.real < 0 else wave(x, np.sqrt(total))


def chosen(x, a):
    return (wave if len(x) % 3 else square)((wave, square)[len(x) % 2](x, a), a)


PROGRAMS = {
    "two_buffers": two_buffers,
    "levels": levels,
    "read_back": read_back,
    "chosen": chosen,
    "owned": lambda x, a: wave(square(x, a), a),
    "staged": lambda x, a: wave(np.cumsum(a * x), a),
    "managed": lambda x, a: square(wave(x, a), wave(x, a).max()) * wave(x[1], a),
    "symbols": lambda x, a: wave(a * a * x * x + a * x + 1 + x.sum(), a * a),
    "pitched": wave,
    "swapped": lambda x, a: wave(two_buffers(x, a), a),
    "layers": lambda x, a: (wave if len(x) % 2 else square)(x, a),
    "tuned::run": wave,
}
INPUTS = [(np.linspace(0.1, 1.1, 6), 0.9), (np.linspace(-1.3, 0.2, 7), 0.7)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_values(name, backend):
    for x, a in INPUTS:
        y = np.zeros_like(x)
        load(backend)[name](x, y, a, len(x))
        np.testing.assert_allclose(y, PROGRAMS[name](x, a), rtol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_match_finite_differences(name):
    entry, reference, rng, step = load()[name], PROGRAMS[name], np.random.default_rng(0), 1e-6
    for x, a in INPUTS:
        moves = step * np.eye(len(x) + 1)
        jacobian = (
            np.array([reference(x + m[1:], a + m[0]) - reference(x - m[1:], a - m[0]) for m in moves]).T / 2 / step
        )
        tangent, cotangent = rng.standard_normal(len(x) + 1), rng.standard_normal(len(x))
        arguments = (x, np.zeros_like(x), a, len(x))
        forward = uw.jvp(entry, arguments, {"a": tangent[0], "x": tangent[1:]})
        np.testing.assert_allclose(forward["y"], jacobian @ tangent, rtol=1e-6, atol=1e-8)
        gradients = uw.vjp(entry, arguments, ["x", "a"])({"y": cotangent})
        np.testing.assert_allclose([gradients["a"], *gradients["x"]], cotangent @ jacobian, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", ["two_buffers", "levels", "chosen", "owned", "symbols", "swapped"])
def test_pointers_stay_out_of_memory(name):
    listing = load()[name]._native.listing(None, uw._core.Mode.primal, uw._core.Stage.lowered, None)
    assert not re.search(r"= load .*: ptr", listing)


def test_allocations_have_the_name_and_the_element_size_of_their_variable():
    listing = load()["two_buffers"]._native.listing(None, uw._core.Mode.primal, uw._core.Stage.lowered, None)
    assert len(re.findall(r"%buffer\S* = alloc \S+ stride=8", listing)) == 2


@pytest.mark.parametrize("stream", [[None], [0], []])
def test_structs_by_value_and_by_const_reference(stream):
    x, y = np.arange(5.0), np.zeros(4)
    arguments = ({"weights": (2, 6), "shift": 1, "gain": 0.5, "x": x}, y, (4, 1, 1), *stream)
    gradient = uw.vjp(load().by_value, arguments, ["mix.weights"])({"y": np.ones(4)})["mix.weights"]
    np.testing.assert_array_equal(y, -0.5 * (x[:4] + 3 * x[1:]))
    assert tuple(gradient) == (-1.5, -2.5)


def test_an_entry_may_be_a_template():
    source = """template <class T> __global__ void add(T* y, T amount) { *y += amount; }
    template <class T, int Times> void repeat(T* y) { for (int k = 1; k <= Times; ++k) add<<<1, 1>>>(y, T(k)); }"""
    entry, y = uw.compile(source, backend="interpreter")["repeat<short, 3>"], np.zeros(1, np.int16)
    entry(y)
    assert y[0] == 6
    assert [(k.name, k.in_host_loop) for k in uw.explain(entry, (y,)).kernels] == [("add<short>", True)]


def test_a_stream_of_the_caller_is_refused():
    with pytest.raises(uw.ArgumentError, match=r"'stream' .* takes None or 0"):
        load().by_value(((2, 6), 1, 0.5, np.zeros(5)), np.zeros(4), (4, 1, 1), 1234)


def test_each_side_sees_its_own_macros():
    y = np.zeros(2)
    load().both_sides(y)
    assert y.tolist() == [1, 10]


def test_variables_of_the_host_last_between_calls():
    out = np.zeros(1, np.int32)
    for expected in (42, 43):
        load().count_calls(out)
        assert out[0] == expected


def test_pointers_may_go_through_memory_in_a_plain_run(backend):
    x, y = np.linspace(0.1, 1, 5), np.zeros(5)
    load(backend).table_on_device(x, y, 0.5, 5)
    np.testing.assert_allclose(y, wave(x, 0.5 * (np.arange(5) % 3)))


def test_printing(capfd):
    load().talk(np.full(1, 2.5), 7)
    assert capfd.readouterr() == ("7 values from 2.5: no error\ndone\n", "warning: odd\n")


def test_the_entries_are_the_kernels_and_what_launches_them():
    assert {"wave", "levels", "chosen", "owned", "layers", "tuned::run"} <= set(load().entries)
    assert not {"halved", "require", "talk", "side"} & set(load().entries)


def test_a_host_function_takes_no_shape():
    assert (load().wave.is_kernel, load().levels.is_kernel) == (True, False)
    with pytest.raises(uw.LaunchError, match="'levels' is a host function"):
        load().levels[1, 32]


@pytest.mark.parametrize(
    ("blocks", "rows", "threads", "shared", "message"),
    [
        (2**32 + 1, 0, 8, 64, "along x is 4294967297"),
        (-1, 0, 8, 64, "along x is negative, -1"),
        (1, 2**32 + 1, 8, 64, "along y is 4294967295"),
        (1, 0, -8, 64, "block's size along x is negative"),
        (1, 0, 65, 1024, "more than the 64 threads of its __launch_bounds__"),
        (1, 0, 8, -1, "dynamic shared memory is negative or too large"),
        (1, 0, 8, 160 * 1024, "it has 8192 static bytes"),
    ],
)
def test_each_site_checks_its_shape(blocks, rows, threads, shared, message):
    line = line_of("bounded<<<dim3" if rows else "bounded<<<blocks")
    with pytest.raises(uw.LaunchError, match=rf"cu:{line}:\d+: error: cannot launch 'bounded': .*{message}"):
        load().shaped(np.zeros(128), blocks, rows, threads, shared)


def test_a_kernel_entry_has_its_launch_bounds_too():
    with pytest.raises(uw.LaunchError, match="more than the 64 threads of its __launch_bounds__"):
        load().bounded[1, (8, 9), 1024](np.zeros(128))


def test_a_cast_of_the_source_stays_as_written():
    y = np.zeros(8)
    load().shaped(y, 2**32 + 1, 1, 8, 64)
    assert y.tolist() == [2] * 8


@pytest.mark.parametrize(
    ("how", "size", "source", "message"),
    [
        (0, -1, "(how == 0 ?", "the size of 'scratch' is negative"),
        (0, 2**50, "(how == 0 ?", "out of memory: 'scratch' needs 9007199254740992 bytes"),
        (1, 5, "(how == 1 ?", "writes 40 bytes from byte 0 of 'scratch', which has 32 bytes"),
        (1, -1, "(how == 1 ?", "writes -8 bytes, which is a negative size"),
        (2, -1, "(how == 2 ?", "writes 32 bytes from byte -8 of 'y'"),
        (3, 4, "(how == 3)", "writes 8 bytes from byte 32 of 'y'"),
        (4, 0, "how == 11", "'scratch' is freed twice"),
        (5, 0, "(how == 5)", "'wave' is given 'scratch', which has been freed"),
        (6, 0, "(how == 6)", "reads 8 bytes of 'scratch', which has been freed"),
        (7, 2, "(how == 7)", "the index is outside 'pair'"),
        (8, 0, "how != 8", "assertion failed: how != 8"),
        (9, 0, "invalid_argument", "an exception was thrown: .*too odd"),
        (10, 0, "exit(3)", r"exit\(\) was called"),
        (11, 0, "how == 11", "this frees 'y', which belongs to the caller"),
        (12, 0, "how == 11", "no allocation starts"),
        (14, 0, "int misbehave", "'misbehave' returned an error"),
    ],
)
def test_faults_of_the_host_are_launch_errors(how, size, source, message):
    guarded = np.full(6, 7.0)
    with pytest.raises(uw.LaunchError, match=rf"cu:{line_of(source)}:\d+: error: .*{message}"):
        load().misbehave(guarded[1:5], how, size)
    assert guarded[0] == guarded[5] == 7


def test_freeing_null_does_nothing():
    y = np.ones(4)
    load().misbehave(y, 13, 0)
    assert not y.any()


def test_explain_lists_every_site_once_and_allocates_nothing():
    x = np.zeros(4)
    assert sorted(k.name for k in uw.explain(load().read_back, (x, x.copy(), 1.0, 4)).kernels) == [
        "add_up",
        "square",
        "wave",
    ]
    plan = uw.explain(load().levels, (x, x.copy(), 1.0, 0))
    assert [(k.name, k.in_host_loop) for k in plan.kernels] == [("wave", True), ("each<(lambda)>", True)]
    assert [k.name for k in uw.explain(load("cpu").misbehave, (x, 0, 2**50)).kernels] == ["wave"]


def test_each_kernel_has_only_its_own_shared_memory():
    entry = uw.load(Path(__file__).parents[2] / "conformance/cases/host_two_shared_kernels.cu").features
    plan = uw.explain(entry, (*(np.zeros(48, np.float32) for _ in range(4)), 1.0, 48))
    assert [(k.name, k.shared_bytes) for k in plan.kernels] == [("convolve", 292), ("subtract_pooled", 608)]


REFUSED = """#include <iostream>
extern "C" int cublasSscal(int, float*);
void elsewhere(float*);
int depth(int n) { return n ? depth(n - 1) + 1 : 0; }
float* workspace;
int start = depth(3);
__device__ float total;
template <class F> __global__ void call(F f) { f(); }
__global__ void missing(float*);
void library(float* x) { cublasSscal(1, x); }
void undefined(float* x) { elsewhere(x); }
void recursive(int* x) { *x = depth(*x); }
void keeps(float* x) { if (!workspace) cudaMalloc(&workspace, 4); *workspace = *x; }
void computed(int* x) { *x = start; }
float returns(float* x) { return *x; }
int counts(int* x) { return *x; }
void streams(float* x) { std::cout << *x << std::endl; }
void quoted(float* x) { cudaMemcpyToSymbol("total", x, 4); }
void absent(float* x) { missing<<<1, 1>>>(x); }
void disagrees(float* x, float a, float b) { call<<<1, 1>>>([=] __device__ {
#ifdef __CUDA_ARCH__
  *x = b;
#endif
  *x += a - b;
}); }
void complains(float* x) { if (*x < 0) { std::cerr << "negative: " << *x << std::endl; abort(); } }
"""


@functools.cache
def refused():
    return uw.compile(REFUSED)


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("library", 10, "cuBLAS is not supported"),
        ("undefined", 11, "'elsewhere' is called, but is undefined"),
        ("recursive", 4, "recursion is not supported"),
        ("keeps", 13, "'workspace' would keep a pointer from one call to the next"),
        ("computed", 14, "'start' is initialised by code that runs before main"),
        ("returns", 15, "an entry may return only a status"),
        ("counts", 16, "an entry may return only a status"),
        ("streams", 17, "an output stream is not supported"),
        ("quoted", 18, "not a __device__ or __constant__ variable"),
        ("absent", 19, "'missing' is declared but not defined"),
        ("disagrees", 20, "the host and the device disagree"),
    ],
)
def test_refusals_give_line_cause_and_remedy(name, line, cause):
    with pytest.raises(uw.CompileError, match=rf"(?s)source.cu:{line}:\d+: error: .*{cause}.*\nhelp: "):
        refused()[name]


def test_a_kernel_may_share_its_name_with_a_device_function():
    source = """__global__ void norm(float* y) { y[threadIdx.x] = 2; }
                void run(float* y) { norm<<<1, 4>>>(y); }"""
    y = np.zeros(4, np.float32)
    uw.compile(source).run(y)
    assert (y == 2).all()


def test_streams_may_build_the_message_of_a_failure():
    refused().complains(np.ones(1, np.float32))
    with pytest.raises(uw.LaunchError, match=r"abort\(\) was called: negative:"):
        refused().complains(-np.ones(1, np.float32))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("runner", ["cpu", "interpreter", "check"])
def test_ctrl_c_stops_a_run_and_leaves_the_process_usable(runner):
    entry, y = load("cpu" if runner == "check" else runner).long_run, np.zeros(1)
    run = functools.partial(uw.check, entry) if runner == "check" else lambda arguments: entry(*arguments)
    run((y, 1, 1, 1))
    before = resident_bytes()
    # Many launches, many blocks, and many iterations that launch nothing.
    for steps, blocks in [(2**62, 1), (1, 2**31 - 1), (2**62, 0)]:
        timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            run((y, steps, blocks, 1000))
        timer.join()
    assert resident_bytes() - before < 2 * 8 * 2**23  # of which each run holds one
    entry(y, 2, 1, 1)
    assert y[0] == pytest.approx(np.sin(1) + 1)
