"""Kernels that strain the replay, the tapes and the shadows, against central differences of their plain runs."""

import numpy as np
import pytest

import unweave as uw

pytestmark = pytest.mark.parametrize("backend", ["cpu", "interpreter"])

N = 70
PRELUDE = "#define THREAD int i = blockIdx.x * blockDim.x + threadIdx.x\n"


def kernel(body, backend, before="", shape=(2, 48)):
    source = f"{PRELUDE}{before}\n__global__ void k(double* x, double* y, int* w, double a, int n) {{\n{body}\n}}"
    return uw.compile(source, backend=backend).k[shape]


def arguments(rng):
    return {
        "x": rng.uniform(0.5, 1.5, 4 * N),
        "y": rng.uniform(0.5, 1.5, 4 * N),
        "w": np.zeros(4 * N, np.int32),
        "a": 0.7,
        "n": N,
    }


def copied(values):
    return {name: np.copy(value) if isinstance(value, np.ndarray) else value for name, value in values.items()}


def assert_derivatives_agree(run, wrt):
    rng = np.random.default_rng(1)
    args = arguments(rng)
    direction = {name: rng.standard_normal(np.shape(args[name])) if name != "a" else 0.3 for name in wrt}

    def moved(step):
        point = copied(args) | {name: args[name] + step * direction[name] for name in wrt}
        run(**point)
        return point

    ahead, behind = moved(1e-6), moved(-1e-6)
    tangents = uw.jvp(run, copied(args), tangents=direction)
    assert tangents
    for name, tangent in tangents.items():
        np.testing.assert_allclose(tangent, (ahead[name] - behind[name]) / 2e-6, rtol=1e-6, atol=1e-7)

    cotangents = {name: rng.standard_normal(tangent.shape) for name, tangent in tangents.items()}
    given = copied(cotangents)
    gradients = uw.vjp(run, copied(args), wrt=wrt)(given)
    forward = sum(np.vdot(cotangents[name], tangents[name]) for name in tangents)
    assert sum(np.vdot(gradients[name], direction[name]) for name in wrt) == pytest.approx(forward, rel=1e-10)
    for name in given:
        np.testing.assert_array_equal(given[name], cotangents[name])


KERNELS = {
    "output_read_back": "THREAD; if (i < n) { y[i] = a * x[i]; y[n + i] = y[i + w[i]] * sin(x[i]); }",
    "stored_twice": "THREAD; if (i < n) { y[i] = x[i]; if (x[i] > 1) y[i + w[i]] = x[i] * x[i]; }",
    "overwritten_with_a_constant": "THREAD; if (i < n) { y[i] = a * x[i]; if (i % 3 == 0) y[i + w[i]] = 2; }",
    "every_block_stores_the_same": "if (threadIdx.x < 9) y[threadIdx.x] = a * x[threadIdx.x];",
    "same_element_on_every_iteration": "THREAD; if (i < n) for (int k = 0; k < n; ++k) y[i] = x[k] * x[i];",
    "rows_that_overlap": "THREAD; if (i<n) { double s = 1; for (int k = 0; k < 5; ++k) s *= x[2 * i + k]; y[i] = s; }",
    "scan_in_place": "THREAD; if (i < n) for (int k = 1; k < 4 + w[i]; ++k) x[4 * i + k] *= sin(x[4 * i + k - 1]);",
    "input_cleared_after_use": "THREAD; if (i < n) { y[i] = exp(x[i]); x[i] = 0; }",
    "uneven_nest": """THREAD; if (i >= n) return;
        double s = x[i];
        for (int p = 0; p < i % 5; ++p) {
          if ((p + i) % 3 == 0) continue;
          for (int q = i % 4; q > 0; --q) {
            s = sin(s * x[p + q]) + a;
            if (q == p) break;
          }
          s *= x[n + p];
        }
        y[i] = s;""",
    "counter_that_wraps": """THREAD; if (i >= n) return;
        double s = x[i];
        for (unsigned char c = 250 + i % 4; c != 3; ++c) s = cos(s) * x[c];
        y[i] = s;""",
    "values_that_trade_places": """THREAD; if (i >= n) return;
        double p = x[i], q = a, r = 1;
        for (int k = 0; k < i % 7; ++k) { double t = p; p = q; q = r; r = t * sin(q); }
        y[i] = p + 2 * q + 3 * r;""",
    "union_of_pointer_and_float": """THREAD; if (i >= n) return;
        union Cell { const double* p; double v; } cells[2];
        cells[w[i]].p = x + i;
        double v = *cells[w[i + 1]].p;
        cells[w[i + 2]].v = v * v;
        y[i] = cells[w[i + 3]].v * a;""",
    "aligned_through_an_integer": """THREAD; if (i >= n) return;
        const double* p = (const double*)(((unsigned long long)(x + i) + 3) & ~7ull);
        y[i] = *p * *p;""",
    "carried_as_integers": """THREAD; if (i >= n) return;
        long long bits = reinterpret_cast<const long long*>(x)[i];
        if (i & 1) bits = __double_as_longlong(a * x[n + i]);
        reinterpret_cast<long long*>(y)[i] = bits;""",
    "argmax_in_carved_memory": """extern __shared__ double best[];
        int* where = (int*)(best + blockDim.x);
        int t = threadIdx.x;
        best[t] = x[blockIdx.x * blockDim.x + t];
        where[t] = t;
        for (int half = 32; half > 0; half /= 2) {
          __syncthreads();
          if (t < half && t + half < blockDim.x && best[t + half] > best[t]) {
            best[t] = best[t + half];
            where[t] = where[t + half];
          }
        }
        if (t == 0) { y[blockIdx.x] = best[0] * (where[0] + 1); w[blockIdx.x] = where[0]; }""",
}


@pytest.mark.parametrize("wrt", [["x", "a"], ["x", "y"]], ids="+".join)
@pytest.mark.parametrize("name", KERNELS)
def test_derivatives_agree(name, wrt, backend):
    assert_derivatives_agree(kernel(KERNELS[name], backend, shape=(2, 48, 48 * 12)), wrt)


@pytest.mark.parametrize("shape", [((2, 3), 48), (2, (48, 2))], ids=["spare_grid_axis", "spare_block_axis"])
def test_an_axis_that_the_kernel_ignores_repeats_its_stores(shape, backend):
    assert_derivatives_agree(kernel("THREAD; if (i < n) y[i] = a * sin(x[i]);", backend, shape=shape), ["x", "a"])


def test_device_memory_as_scratch(backend):
    body = "THREAD; if (i < n) { scratch[i] = x[i] * weights[i % 2]; y[i] = sin(scratch[i + w[i]]); }"
    before = "__device__ double scratch[128]; __constant__ double weights[2] = {2, 3};"
    assert_derivatives_agree(kernel(body, backend, before), ["x"])


def test_a_long_loop_needs_no_bound(backend):
    run = kernel("double s = x[0]; for (int k = 0; k < n; ++k) s *= a; y[0] = s;", backend, shape=(1, 1))
    args = arguments(np.random.default_rng(0)) | {"a": 1 + 1e-6, "n": 300_000}
    gradients = uw.vjp(run, args, wrt=["x", "a"])({"y": np.eye(1, 4 * N)[0]})
    assert gradients["x"][0] == pytest.approx(args["a"] ** args["n"], rel=1e-9)
    assert gradients["a"] == pytest.approx(args["x"][0] * args["n"] * args["a"] ** (args["n"] - 1), rel=1e-9)


def test_compaction_follows_the_slots_that_it_got(backend):
    """The queue also takes more log than is first allotted."""
    source = """__global__ void k(const double* x, double* packed, int* source, int* counters, int n) {
        for (int i; (i = atomicAdd(counters, 1)) < n;) {
          if (x[i] < 0) continue;
          int slot = atomicAdd(counters + 1, 1);
          packed[slot] = x[i] * x[i];
          source[slot] = i;
        }
    }"""
    rng, n = np.random.default_rng(0), 20_000
    x, packed, origin, counters = rng.standard_normal(n), np.zeros(n), np.zeros(n, np.int32), np.zeros(2, np.int32)
    pullback = uw.vjp(uw.compile(source, backend=backend).k[64, 32], (x, packed, origin, counters, n), wrt=["x"])
    kept = origin[: counters[1]]
    assert sorted(kept) == list(np.flatnonzero(x >= 0))
    cotangent, expected = rng.standard_normal(n), np.zeros(n)
    expected[kept] = 2 * x[kept] * cotangent[: len(kept)]
    np.testing.assert_allclose(pullback({"packed": cotangent})["x"], expected)


REFUSED = {
    "lock": (
        """if (threadIdx.x) return;
        while (atomicCAS(w, 0, 1)) {}
        y[0] = y[0] * 0.5 + x[blockIdx.x];
        __threadfence();
        atomicExch(w, 0);""",
        "second launch",
    ),
    "running_sum": ("THREAD; if (i < n) y[i + 1] = atomicAdd(y, x[i]);", "second launch"),
    "union_of_bits": ("THREAD; atomicOr((long long*)y, __double_as_longlong(x[i]));", "bits|atomic"),
    "bits_halved_in_place": ("THREAD; ((long long*)x)[i] >>= 1;", "bits of a float"),
    "copied_byte_by_byte": ("if (blockIdx.x == 0) ((char*)y)[threadIdx.x] = ((char*)x)[threadIdx.x];", "another size"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_before_anything_runs(name, backend):
    body, cause = REFUSED[name]
    run, args = kernel(body, backend), arguments(np.random.default_rng(0))
    given = copied(args)
    with pytest.raises(uw.CompileError, match=cause):
        uw.vjp(run, given, wrt=["x"])
    with pytest.raises(uw.CompileError, match=cause):
        uw.jvp(run, given, tangents={"x": args["x"]})
    np.testing.assert_equal(given, args)
    run(**given)


@pytest.mark.parametrize(
    ("loop", "read"),
    [
        ("if (i < n)", lambda k, n: k < min(n, 96)),
        ("if (i < n && i % 5)", lambda k, n: (k < min(n, 96)) & (k % 5 != 0)),
        ("if (i > 0 && i < n)", lambda k, n: (k < min(n, 96)) & (k > 0)),
        ("for (; i < n; i += gridDim.x * blockDim.x)", lambda k, n: k < n),
        ("for (; i < n; i += 100)", lambda k, n: (k < n) & (k % 100 < 96)),
    ],
    ids=["guard", "holes", "late_start", "grid_stride", "wide_stride"],
)
def test_an_element_that_is_never_read_has_a_zero_gradient(loop, read, backend):
    """A gradient is not zeroed first if the sweep stores all of it, and its memory comes from a pool."""
    run = kernel(f"THREAD; {loop} y[i] = 2 * x[i];", backend)
    for size, n in [(96, 96), (96, 95), (90, 90), (97, 97), (300, 300), (300, 0), (1, 1), (1, 0)]:
        args = (np.ones(size), np.zeros(size), np.zeros(1, np.int32), 0.0, n)
        uw.vjp(run, args, wrt=["y"])({"y": np.full(size, np.nan)})
        gradient = uw.vjp(run, args, wrt=["x"])({"y": np.ones(size)})["x"]
        np.testing.assert_array_equal(gradient, 2.0 * read(np.arange(size), n))
