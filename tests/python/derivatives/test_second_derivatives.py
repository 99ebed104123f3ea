"""Hessian-vector products, against closed forms and against differences of gradients."""

import numpy as np
import program_generator
import program_properties
import pytest
from kernel_generator import INPUTS, generate
from kernel_properties import STEPS, copied, distance, flattened, load
from kernels import floats, module, only_kernel, raises, zeros

import unweave as uw

KERNELS = [generate(seed) for seed in range(12)]
PROGRAMS = [program_generator.generate(seed) for seed in range(1, 9, 2)]


def test_closed_form_with_a_scalar():
    x, w, u, y = floats(1, 2, 3), floats(1, -1, 2), floats(2, 1, 0), zeros(3)
    curvature = uw.hvp(module().scale[1, 4], (x, 3.0, y, 3), {"y": w}, {"x": u, "a": 0.5})
    np.testing.assert_allclose(curvature["x"], 2 * w * (3 * u + 0.5 * x))
    assert curvature["a"] == pytest.approx(np.sum(2 * w * x * u))
    np.testing.assert_array_equal(y, 3 * x * x)


def test_wrt_may_differ_from_the_tangents():
    a, b, w, u = floats(1, 2), floats(3, 4), floats(5, 6), floats(7, 8)
    curvature = uw.hvp(module().multiply[1, 2], (a, b, zeros(2)), {"out": w}, {"a": u}, wrt=["a", "b"])
    np.testing.assert_array_equal(curvature["a"], [0, 0])
    np.testing.assert_array_equal(curvature["b"], w * u)


def test_a_buffer_may_be_its_own_tangent_and_cotangent():
    x = floats(1, 2, 3)
    curvature = uw.hvp(module().square_in_place[1, 4], (x, 2), {"x": x}, {"x": x})
    np.testing.assert_array_equal(curvature["x"], [2, 8, 0])
    np.testing.assert_array_equal(x, [1, 4, 3])


def test_a_discarded_singularity_stays_out():
    kernel = only_kernel("""__global__ void f(const float* x, float* y) {
      float v = x[threadIdx.x], root = sqrtf(v);
      y[threadIdx.x] = v > 0 ? root : v * v;
    }""")
    ones = floats(1, 1, 1)
    curvature = uw.hvp(kernel[1, 3], (floats(-1, 0, 4), zeros(3)), {"y": ones}, {"x": ones})
    np.testing.assert_allclose(curvature["x"], [2, 2, -1 / 32])


def test_nothing_runs_if_a_seed_is_wrong():
    y = zeros(3)
    with raises(uw.ArgumentError, "takes no cotangent"):
        uw.hvp(module().scale[1, 4], (floats(1, 2, 3), 3.0, y, 3), {"x": y}, {"a": 1.0})
    assert not y.any()


def test_what_has_no_second_derivative_is_refused():
    kernel = only_kernel("__global__ void f(float* x) { *x = lgammaf(*x); }")
    with raises(uw.CompileError, "second derivatives of lgamma"):
        uw.hvp(kernel[1, 1], (floats(2),), {"x": floats(1)}, {"x": floats(1)})


def error_of_curvature(run, arguments, wrt):
    rng = np.random.default_rng(0)
    u = {name: rng.standard_normal(np.shape(arguments[name]) or None) for name in wrt}
    w = {name: rng.standard_normal(tangent.shape) for name, tangent in uw.jvp(run, copied(arguments), u).items()}

    def gradient(step):
        moved = copied(arguments) | {name: arguments[name] + step * u[name] for name in wrt}
        return flattened(uw.vjp(run, moved, wrt)(w), wrt)

    curvature = flattened(uw.hvp(run, copied(arguments), w, u), wrt)
    assert curvature.any()
    return min(distance(curvature, (gradient(step) - gradient(-step)) / (2 * step)) for step in STEPS)


def test_random_kernels():
    interpreted, _ = load(KERNELS, "interpreter")
    for kernel in KERNELS:
        run = interpreted[f"seed_{kernel.seed}::kernel"][kernel.shape]
        assert error_of_curvature(run, kernel.arguments(), INPUTS) < 1e-6, kernel.seed


def test_random_host_functions():
    compiled = program_properties.load(PROGRAMS)
    for program in PROGRAMS:
        run = compiled[f"program_{program.seed}"]
        assert error_of_curvature(run, program.arguments(), program_generator.INPUTS) < 1e-6, program.seed
