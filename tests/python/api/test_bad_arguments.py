"""Arguments and launch shapes that are refused, and how the refusal is worded."""

import numpy as np
import pytest
from kernels import floats, module, only_kernel, raises, zeros

import unweave as uw


class OnGpu:
    def __dlpack__(self, **options):
        raise BufferError("it is busy")

    def __dlpack_device__(self):
        return 2, 1


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(count, offset):
    memory = np.zeros(4 * count + 32, np.uint8)
    start = -memory.ctypes.data % 16 + offset
    return memory[start : start + 4 * count].view(np.float32)


BAD_VALUES = [
    ("x", np.ones(4), "'x' (const float*) takes an array of float32, but was given one of float64"),
    ("x", np.ones(4, np.int32), "takes an array of float32, but was given one of int32"),
    ("x", np.ones(4, ">f4"), "another type or byte order"),
    ("x", np.ones(4, object), "holding pointers"),
    ("x", zeros(8)[::2], "not contiguous"),
    ("x", zeros(2, 2).T, "not contiguous"),
    ("x", misaligned(4, 1), "is misaligned: its accesses need an address that is a multiple of 4"),
    ("x", OnGpu(), "on the device cuda:1, whose __dlpack__ failed: it is busy"),
    ("x", [1.0, 2.0, 3.0, 4.0], "takes an array or None, but was given a sequence of 4 items"),
    ("x", np.float32(1), "takes an array or None, but was given the float 1"),
    ("x", "text", "was given an object of type str"),
    ("y", read_only(zeros(4)), "source.cu:4:19: error: 'y' (float*) is written, but was given a read-only array"),
    ("n", 4.0, "'n' (int) takes an integer, but was given the float 4"),
    ("n", np.float32(4), "takes an integer"),
    ("n", 2**31, "the integer 2147483648, which is out of its range, -2147483648 to 2147483647"),
    ("n", -(2**31) - 1, "out of its range"),
    ("n", 2**64 + 4, "out of its range"),
    ("n", None, "takes an integer, but was given None"),
    ("a", 1e39, "'a' (float) was given the float 1e+39, which is out of its range"),
    ("a", 10**400, "out of its range"),
    ("a", 1j, "takes a number, but was given an object of type complex"),
    ("a", zeros(1), "takes a number, but was given an array of float32"),
]


@pytest.mark.parametrize(("name", "value", "wording"), BAD_VALUES)
def test_a_bad_value_is_named_and_nothing_runs(name, value, wording):
    args = {"x": floats(1, 2, 3, 4), "a": 2.0, "y": zeros(4), "n": 4} | {name: value}
    run = module().scale[1, 4]
    for call in (lambda: run(**args), lambda: uw.jvp(run, args, {}), lambda: uw.vjp(run, args)):
        with raises(uw.ArgumentError, wording) as refusal:
            call()
        assert f"'{name}'" in str(refusal.value)
    assert not args["y"].any()


@pytest.mark.parametrize(
    ("args", "kwargs", "wording"),
    [
        ((None, 1, None), {}, "'scale' takes 4 values, but was given 3, so 'n' is missing"),
        ((None, 1, None, 0, 0), {}, "'scale' takes 4 values, but was given 5"),
        ((None, 1, None), {"count": 0}, "'scale' has no parameter 'count'"),
        ((None, 1, None), {"a": 1}, "'a' was given twice"),
        ((None, 1), {"n": 0}, "'y' is missing"),
    ],
)
def test_arguments_must_match_the_parameters(args, kwargs, wording):
    with raises(uw.ArgumentError, wording, "the parameters of 'scale' are: x, a, y, n"):
        module().scale[1, 4](*args, **kwargs)


def test_an_argument_that_holds_itself():
    cycle = []
    cycle += [cycle, cycle]
    with raises(uw.ArgumentError, "holds itself"):
        module().scale[1, 4](cycle, 1, None, 0)


def test_integers_reach_both_ends_of_their_range():
    run = only_kernel("""__global__ void k(signed char a, unsigned b, long long c, size_t d, bool e, long long* out) {
      out[0] = a; out[1] = b; out[2] = c; out[3] = d >> 1; out[4] = e;
    }""")[1, 1]
    out = np.zeros(5, np.int64)
    run(-128, np.uint32(2**32 - 1), -(2**63), 2**64 - 1, np.True_, out)
    assert out.tolist() == [-128, 2**32 - 1, -(2**63), 2**63 - 1, 1]
    for name, value in {"a": 128, "b": -1, "c": 2**63, "d": 2**64, "e": 2}.items():
        with raises(uw.ArgumentError, f"'{name}'", "out of its range"):
            run(**dict.fromkeys("abcde", 0) | {name: value}, out=out)


@pytest.mark.parametrize("a", [3, np.int8(3), np.float16(3), np.array(3.0), np.inf])
def test_a_float_takes_any_real_number(a):
    y = zeros(1)
    module().scale[1, 1](floats(1), a, y, 1)
    assert y[0] == a


def test_alignment_is_what_the_accesses_need():
    run = only_kernel("__global__ void k(const float* x, float* y) { *(float4*)y = *(const float4*)x; }")[1, 1]
    run(misaligned(4, 0), misaligned(4, 0))
    with raises(uw.ArgumentError, "'x'", "multiple of 16, and it starts 4 bytes past one"):
        run(misaligned(4, 4), misaligned(4, 0))


def test_a_buffer_holds_whole_elements():
    with raises(uw.ArgumentError, "'p'", "elements of 12 bytes, but was given 16 bytes"):
        only_kernel("__global__ void k(float3* p) { p->x = 1; }")[1, 1](zeros(4))


def test_a_buffer_may_not_hold_pointers():
    with raises(uw.ArgumentError, "'rows'", "holding pointers"):
        only_kernel("__global__ void k(float** rows) { rows[0][0] = 1; }")[1, 1](np.zeros(1, np.uint64))


def test_views_may_overlap_in_part_only_if_neither_is_written():
    x, out, run = floats(1, 2, 3), zeros(2), module().multiply[1, 2]
    run(x[:2], x[1:], out)
    assert out.tolist() == [2, 6]
    with raises(uw.ArgumentError, "'a' and 'out' overlap in part, and 'out' is written"):
        run(x[:2], out, x[1:])
    with raises(uw.ArgumentError, "overlap in part"):
        run(x[:2], x[1:], x[:2])


def test_a_read_only_view_of_the_output_may_be_an_input():
    x = floats(2, 3)
    module().multiply[1, 2](read_only(x.view()), x, x)
    assert x.tolist() == [4, 9]


@pytest.mark.parametrize(
    ("shape", "wording"),
    [
        ((1, 1025), "the block's size along x is 1025, and must be from 1 to 1024"),
        ((1, (32, 33)), "a block of 32 x 33 x 1 has 1056 threads, and the limit is 1024"),
        ((1, (1, 1, 65)), "along z is 65, and must be from 1 to 64"),
        ((1, 0), "must be from 1 to 1024"),
        ((-1, 1), "the grid's size along x is negative, -1"),
        ((1, -32), "negative"),
        ((2**32 + 1, 1), "must be from 0 to 2147483647"),
        (((1, 65536), 1), "must be from 0 to 65535"),
        ((2**70, 1), "past every limit"),
        ((1, 1, -4), "shared memory is negative"),
        ((1, 1, 166913), "the limit is 166912"),
        ((1.0, 1), "must be an integer, but is 1.0"),
        (((1, 1, 1, 1), 1), "one, two or three sizes"),
        (4, "a launch shape is [grid, block]"),
    ],
)
def test_launch_limits(shape, wording):
    with raises(uw.LaunchError, wording):
        module().scale[shape](zeros(1), 1, zeros(1), 1)


def test_a_kernel_needs_a_launch_shape():
    with raises(uw.LaunchError, "'scale' has no launch shape", "kernel[grid, block]"):
        module().scale(zeros(1), 1, zeros(1), 1)


def test_static_shared_memory_counts_but_that_of_a_derivative_does_not(backend):
    source = """__global__ void k(const float* x, float* y) {
      __shared__ float fixed[10000];
      extern __shared__ float dynamic[];
      fixed[threadIdx.x] = dynamic[threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      y[threadIdx.x] = fixed[1 - threadIdx.x] * dynamic[1 - threadIdx.x];
    }"""
    kernel, args = only_kernel(source, backend), (floats(2, 3), zeros(2))
    assert uw.vjp(kernel[1, 2, 126912], args)({"y": floats(1, 1)})["x"].tolist() == [4, 6]
    with raises(uw.LaunchError, "40000 static and 126913 dynamic bytes"):
        kernel[1, 2, 126913](*args)


def test_a_failed_assertion_names_its_place_and_the_process_lives(backend):
    source = """#include <cassert>
    __global__ void k(float* x) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      assert(x[i] >= 0);
      x[i] = 1;
    }"""
    run, x = only_kernel(source, backend)[3, 32], zeros(96)
    x[69] = -1
    with raises(uw.LaunchError, "source.cu:4:", "x[i] >= 0") as failure:
        run(x)
    assert "block (2,0,0)" in str(failure.value) and "thread (5,0,0)" in str(failure.value)
    x[69] = 0
    run(x)
    assert (x == 1).all()


def test_an_access_through_none_is_an_error(backend):
    run, y = module(backend=backend).scale[1, 4], zeros(4)
    run(None, 1, y, 0)
    with raises(uw.LaunchError, "source.cu:4:", "access through 'x', which is null"):
        run(None, 1, y, 4)


def test_the_interpreter_names_an_access_out_of_bounds():
    with raises(uw.LaunchError, "source.cu:4:", "y[3]"):
        module(backend="interpreter").scale[1, 4](zeros(4), 1, zeros(3), 4)
