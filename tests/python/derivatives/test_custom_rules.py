"""UNWEAVE_DERIVATIVE and stop_gradient, against values and Jacobians that were worked out by hand."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from emitted import compiled, counts_of, emulate
from kernels import floats, needs_nvcc, raises, zeros

import unweave as uw

PATH = Path(__file__).with_name("custom_rules.cu")
X = A, B, C = floats(1.7, 2.3, 0.6)
TANGENT, COTANGENT = floats(0.5, -1, 2), floats(3, 0.25, -2)


def fast_rsqrt(x):
    return (0x5F3759DF - (np.asarray(x).view(np.int32) >> 1)).astype(np.int32).view(np.float32)


CASES = {
    "scalars": (
        [fast_rsqrt(A) * B, 2.25, fast_rsqrt(A + C)],
        [[-0.5 * A**-1.5 * B, fast_rsqrt(A), 0], [0, 1, 0], [C * (1.5 + A), 0, 0]],
    ),
    # The place is (1, 2), and its derivatives are those of (A B, B).
    "structs": ([0, 2 * B, 2 * A], [[2 * B, 2 * A + 1, 0], [0, 2, 2 * C * B], [2, 0, 0]]),
    "through_pointers": (fast_rsqrt(X), np.diag(2 * X)),
    "in_place": ([1, 1, C], np.diag([3, 1, 3])),
}


@cache
def module(backend=None):
    return uw.load(PATH, backend=backend)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_one_rule_serves_both_modes(name, backend):
    (values, jacobian), run = CASES[name], module(backend)[name][1, 1]
    plain, forward, reverse = zeros(3, 3)
    run(X, plain)
    assert_close(uw.jvp(run, (X, forward), {"x": TANGENT})["y"], jacobian @ TANGENT)
    assert_close(uw.vjp(run, (X, reverse), ["x"])({"y": COTANGENT})["x"], COTANGENT @ jacobian)
    assert_close([plain, forward, reverse], [values] * 3)


def test_emitted():
    for name, file in emulate({name: uw.emit_cuda(module()[name], wrt=["x"]) for name in CASES}).items():
        args = {"x": X, "y": zeros(3)}
        buffers = file.run((1, 1, 0), counts_of(args, file.text) | args | {"d_x": zeros(3), "d_y": COTANGENT}).buffers
        assert_close(buffers["y"], CASES[name][0])
        assert_close(buffers["d_x"], COTANGENT @ CASES[name][1])


def test_a_plain_run_leaves_the_surrogate_out():
    assert "rsqrtf" not in uw.emit_cuda(module().scalars, mode="primal")


def test_a_second_derivative_is_the_surrogates():
    curvature = uw.hvp(module().through_pointers[1, 1], (X, zeros(3)), {"y": COTANGENT}, {"x": TANGENT})
    assert_close(curvature["x"], 2 * COTANGENT * TANGENT)


def test_in_host_code():
    y = zeros(3)
    gradients = uw.vjp(module().on_host, (X, 1.5, y), ["gain"])({"y": COTANGENT})
    assert_close(y, 2 * X)
    assert_close(gradients["gain"], 3 * X @ COTANGENT)


@needs_nvcc
def test_the_file_still_compiles_with_nvcc():
    command = ("nvcc", "-Werror=all-warnings", f"-I{uw.include_dir()}", "-c")
    assert compiled(command, f"/*{Path(uw.include_dir(), 'unweave/rules.h').read_text()}*/{PATH.read_text()}", ".cu")


REFUSED = {
    "varying_index": ("void", "UNWEAVE_DERIVATIVE(void()); y[threadIdx.x] = *x;", "not at a fixed place"),
    "atomic": ("void", "UNWEAVE_DERIVATIVE(void()); atomicAdd(y, *x);", "not at a fixed place"),
    "pointer": ("float*", "UNWEAVE_DERIVATIVE(y); return y + 1;", "returns a pointer"),
    "twice": ("float", "UNWEAVE_DERIVATIVE(*x); UNWEAVE_DERIVATIVE(-*x); return 0;", "only one"),
    "itself": ("float", "UNWEAVE_DERIVATIVE(2 * f_itself(x, y)); return *x;", "recursion"),
}


def test_refused():
    refused = uw.compile(
        "#include <unweave/rules.h>\n"
        + "\n".join(
            f"__device__ {result} f_{name}(float* x, float* y) {{ {body} }}"
            f"__global__ void {name}(float* x, float* y) {{ f_{name}(x, y); }}"
            for name, (result, body, _) in REFUSED.items()
        )
    )
    for line, (name, (_, _, phrase)) in enumerate(REFUSED.items(), 2):
        with raises(uw.CompileError, f":{line}:", phrase):
            refused[name][1, 1](zeros(3), zeros(3))
