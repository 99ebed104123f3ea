"""The maths library from source to result: values, derivatives and kinks. The functions are in maths_table.py."""

import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from maths_table import INF, NAN, ROWS

import unweave as uw

HEADER = Path(__file__).parents[3] / "src/frontend/headers/unweave/math.h"
DTYPES = (np.float32, np.float64)
BLOCK = 32

each_backend = pytest.mark.parametrize("backend", ["cpu", "interpreter"])
each_dtype = pytest.mark.parametrize("dtype", DTYPES)

PRELUDE = """
template <class Number> struct Vector { Number at[3]; };

#define KERNEL(name, index) \\
  __global__ void name(const T* xs, const T* ys, const T* zs, double* out, int count) { \\
    int i = index; \\
    if (i < count) evaluate(xs + i, ys + i, zs + i, out + i, count); \\
  }
#define ROW(k, ...) { \\
    T x = xs[k * count], y = ys[k * count], z = zs[k * count], a, b; \\
    int n; \\
    out[k * count] = __VA_ARGS__; \\
  }
"""


def spelled(expression, dtype):
    return expression.replace("{f}", "f" if dtype == np.float32 else "")


@cache
def compiled(expressions, dtype, backend):
    """Kernels in which row k of `out` is expression k of row k of the inputs."""
    lines = [
        PRELUDE,
        f"using T = {'float' if dtype == np.float32 else 'double'};",
        "__device__ void evaluate(const T* xs, const T* ys, const T* zs, double* out, int count) {",
        *(f"ROW({k}, {spelled(expression, dtype)})" for k, expression in enumerate(expressions)),
        "}",
        "KERNEL(varying, blockIdx.x * blockDim.x + threadIdx.x)",
        "KERNEL(uniform, blockIdx.x)",
    ]
    return uw.compile("\n".join(lines), backend=backend)


def launch(expressions, inputs, backend, kernel="varying"):
    """The launch and its arguments, for inputs indexed by variable, expression and point."""
    count = inputs.shape[2]
    grid = count if kernel == "uniform" else -(-count // BLOCK)
    run = compiled(tuple(expressions), inputs.dtype.type, backend)[kernel][grid, BLOCK]
    return run, (*inputs, np.zeros(inputs.shape[1:]), count)


def slopes(expressions, inputs, backend, mode):
    """The partial derivatives, indexed like the inputs."""
    run, args = launch(expressions, inputs, backend)
    names = ["xs", "ys", "zs"]
    if mode == "reverse":
        gradients = uw.vjp(run, args, wrt=names)({"out": np.ones(inputs.shape[1:])})
        return np.stack([gradients[name] for name in names])
    directions = [{name: np.full_like(inputs[0], name == moved) for name in names} for moved in names]
    return np.stack([uw.jvp(run, args, tangents=direction)["out"] for direction in directions])


def rows_in(dtype):
    return [row for row in ROWS if row.ulps[DTYPES.index(dtype)] is not None]


def reference(row, variables):
    arity = len(set(re.findall(r"\b[xyz]\b", row.expression)))
    with np.errstate(all="ignore"):
        return np.asarray(row.reference(*variables[:arity]))


@cache
def points(dtype):
    """Every pair of special values, then numbers of any size, of moderate size, and near the edges of domains."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 2, 2.5, 3, limits.max, INF, NAN], dtype)
    special = np.concatenate([sizes, -sizes])
    x, y = (grid.ravel() for grid in np.meshgrid(special, special))

    def draw(count=48):
        kinds = [
            np.exp2(rng.uniform(limits.minexp - limits.nmant, limits.maxexp, count)),
            np.exp2(rng.uniform(-30, 66, count)),
            np.log(limits.max) * rng.uniform(0, 1.2, count),
            rng.integers(0, 3, count) + rng.uniform(-1, 1, count) * np.exp2(-rng.uniform(0, limits.nmant, count)),
            rng.uniform(0, 30, count),
            rng.uniform(0, 3, count),
            rng.uniform(0, 1, count),
        ]
        return rng.permutation(np.concatenate(kinds) * rng.choice([-1, 1], count * len(kinds))).astype(dtype)

    return np.stack([np.concatenate([fixed, draw()]) for fixed in (x, y, rng.choice(special, len(x)))])


@cache
def values(dtype, backend, kernel="varying"):
    expressions = [row.expression for row in rows_in(dtype)]
    run, args = launch(expressions, np.repeat(points(dtype)[:, None], len(expressions), 1), backend, kernel)
    run(*args)
    return args[3]


def ulps_apart(actual, expected, signed_zeros=True):
    """Only a NaN is near a NaN, only infinity near infinity, and nothing near a number of the other sign."""
    if not signed_zeros:
        actual, expected = actual + 0, expected + 0
    first, second = (np.abs(array).view(f"i{array.itemsize}") for array in (actual, expected))
    alike = (np.signbit(actual) == np.signbit(expected)) & (np.isinf(actual) == np.isinf(expected))
    steps = np.where(alike, np.abs(first - second), INF)
    return np.where(
        np.isnan(actual) | np.isnan(expected), np.where(np.isnan(actual) & np.isnan(expected), 0, INF), steps
    )


@each_backend
@each_dtype
@np.errstate(all="ignore")
def test_values_keep_to_cudas_bounds(dtype, backend):
    failures = []
    for row, actual in zip(rows_in(dtype), values(dtype, backend), strict=True):
        expected = reference(row, points(dtype))
        result_type = dtype if expected.dtype == np.longdouble else np.float64
        errors = ulps_apart(actual.astype(result_type), expected.astype(result_type), row.signed_zeros)
        at = errors.argmax()
        if errors[at] > row.ulps[DTYPES.index(dtype)]:
            failures.append(f"{row.expression} at {points(dtype)[:, at].tolist()}: {actual[at]}, not {expected[at]}")
    assert not failures, "\n".join(failures)


@each_backend
def test_reciprocal_lengths_in_double_are_within_one_ulp(backend):
    """Without compensation one result in 300 is not, which the points above are too few to show."""
    inputs = np.random.default_rng(2).uniform(0, 1, (3, 1, 10000))
    run, args = launch(["rnorm3d(x, y, z)"], inputs, backend)
    run(*args)
    expected = 1 / np.sqrt(np.sum(inputs.astype(np.longdouble) ** 2, 0))
    assert ulps_apart(args[3], expected.astype(np.float64)).max() <= 1


@each_dtype
def test_uniform_and_varying_operands_give_the_same_bits(dtype):
    errors = ulps_apart(values(dtype, "cpu", "uniform"), values(dtype, "cpu"))
    assert [row.expression for row, error in zip(rows_in(dtype), errors, strict=True) if error.any()] == []


def central_differences(row, variables):
    """Of the reference, in double and to fourth order, by each variable."""
    step = 2.0**-16

    def at(variable, steps):
        moved = variables.astype(np.float64)
        moved[variable] += steps * step
        return reference(row, moved).astype(np.longdouble)

    return np.stack([(8 * (at(v, 1) - at(v, -1)) - (at(v, 2) - at(v, -2))) / (12 * step) for v in range(3)])


@each_backend
@each_dtype
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_agree_with_finite_differences(mode, dtype, backend):
    rows = [row for row in rows_in(dtype) if row.domain]
    places = np.random.default_rng(1).uniform(0, 1, (3, 12))
    inputs = np.stack([np.interp(places, (0, 1), row.domain) for row in rows], 1).astype(dtype, order="C")
    actual = slopes([row.expression for row in rows], inputs, backend, mode)
    tolerance = 1e-5 if dtype == np.float32 else 1e-8
    wrong = [
        row.expression
        for k, row in enumerate(rows)
        if not np.allclose(actual[:, k], central_differences(row, inputs[:, k]), rtol=tolerance, atol=tolerance / 10)
    ]
    assert wrong == []


# An expression, then x and y, then the derivatives by them.
KINKS = [
    ("fabs(x)", (0, 0), (0, 0)),
    ("copysign(x, y)", (0, -1), (0, 0)),
    ("fmax(x, y)", (2, 2), (0.5, 0.5)),
    ("fmin(x, y)", (2, 2), (0.5, 0.5)),
    ("fmax(x, y)", (NAN, 2), (0, 1)),
    ("fmin(x, y)", (2, NAN), (1, 0)),
    ("x < y ? y : x", (2, 2), (0.5, 0.5)),
    ("x >= y ? x : y", (2, 2), (0.5, 0.5)),
    ("!(x > y) ? x : y", (2, 2), (0.5, 0.5)),
    ("fmax(x, T(0))", (0, 0), (0, 0)),
    ("fmax(x, 0)", (0, 0), (0, 0)),
    ("fmin(T(1), x)", (1, 0), (0, 0)),
    ("x > 0 ? x : 0", (0, 0), (0, 0)),
    ("x < 0 ? 0 : x", (0, 0), (0, 0)),
    ("x < 0.0 ? 0 : x", (0, 0), (0, 0)),
    ("__saturatef(x) + __saturatef(y)", (0, 1), (0, 0)),
    ("floor(x) + int(y)", (1, 1), (0, 0)),
    ("modf(x, &a)", (0, 0), (1, 0)),
    ("hypot(x, y)", (0, 0), (0, 0)),
    ("norm3d(x, y, y)", (0, 0), (0, 0)),
    ("atan2(x, y)", (0, 0), (0, 0)),
    ("pow(x, y)", (0, 0), (0, 0)),
    ("pow(x, y)", (0, 1), (1, 0)),
    ("pow(x, y)", (0, 1.75), (0, 0)),
    ("pow(fmax(x, T(0)), y)", (-1, 0.5), (0, 0)),
    ("pow(x, 3)", (-2, 0), (12, 0)),
    ("1 / (1 + exp(-x))", (-1000, 0), (0, 0)),
    ("tanh(x) + erf(y)", (INF, -INF), (0, 0)),
]


@each_backend
@each_dtype
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_kinks(mode, dtype, backend):
    expressions, at, _ = zip(*KINKS, strict=True)
    inputs = np.zeros((3, len(KINKS), 1), dtype)
    inputs[:2, :, 0] = np.transpose(at)
    actual = slopes(expressions, inputs, backend, mode)[:2, :, 0].T
    assert list(zip(expressions, at, map(tuple, actual.tolist()), strict=True)) == KINKS


def functions_in_header():
    text = subprocess.run(
        ["c++", "-std=c++17", "-E", "-C", "-P", "-x", "c++", HEADER], capture_output=True, text=True, check=True
    ).stdout
    public = re.sub(r"(?s)namespace __uw \{.*?// namespace __uw", "", text)
    return set(re.findall(r"nodebug\)\)[\w\s]*?(\w+) ?\(", public))


def test_every_function_in_the_header_has_a_row():
    defined = functions_in_header()
    tested = {
        name
        for dtype in DTYPES
        for row in rows_in(dtype)
        for name in re.findall(r"(\w+)\(", spelled(row.expression, dtype))
    }
    assert defined == tested - {"int", "T"}


OVERLOADS = """
template <class Expected, class Actual> __device__ double as(Actual value) {
  static_assert(__is_same(Expected, Actual));
  return value;
}
__global__ void overloads(double* out, float x, double y, int n) {
  *out++ = as<float>(std::exp(x)) + as<double>(std::exp(y)) + as<double>(exp(n)) + as<float>(std::expf(n));
  *out++ = as<double>(pow(x, n)) + as<double>(std::pow(n, x)) + as<double>(pow(x, y)) + as<double>(std::pow(n, 2u));
  *out++ = as<float>(std::abs(-x)) + as<double>(abs(-y)) + as<int>(std::abs(-n)) + as<long>(abs(-1L * n));
  *out++ = as<double>(max(x, y)) + as<float>(min(x, x)) + as<double>(ldexp(1, n)) + as<double>(std::fma(x, y, n));
  *out++ = as<bool>(std::isfinite(n)) + as<double>(M_PI) + as<float>(CUDART_SQRT_TWO_F) + as<double>(CUDART_LN2);
}
"""


@pytest.mark.parametrize(
    "includes",
    ["", "#include <math.h>", "#include <cstdlib>\n#include <cmath>\n#include <complex>\nusing namespace std;"],
)
def test_overloads_resolve_as_in_cuda_whatever_is_included(includes):
    x, y, n, out = 1.5, 2.25, 3, np.zeros(5)
    source = f"{includes}\n#include <math_constants.h>\n{OVERLOADS}"
    uw.compile(source, backend="interpreter").overloads[1, 1](out, x, y, n)
    expected = [
        np.exp([x, y, n, n]).sum(),
        x**n + n**x + x**y + n**2,
        x + y + 2 * n,
        y + x + 2**n + x * y + n,
        1 + np.pi + np.sqrt(2) + np.log(2),
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-6)


def test_a_rounding_that_is_not_exact_here_is_refused():
    with pytest.raises(uw.CompileError, match="__dadd_rd"):
        uw.compile("__global__ void f(double* x) { *x = __dadd_rd(*x, 1); }").f[1, 1](np.zeros(1))
