"""A gradient's terms are added in a register and stored once, however the rows are spelled."""

import re

import numpy as np
import pytest
from emitted import launchers

import unweave as uw

ROWS, WIDTH, THREADS = 5, 100, 32

SUMS = """
__device__ float warp_sum(float v) {
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_xor_sync(0xffffffffu, v, offset);
  return v;
}
__device__ float block_sum(float v) {
  __shared__ float tree[32];
  __syncthreads();
  tree[threadIdx.x] = v;
  __syncthreads();
  for (int half = 16; half > 0; half /= 2) {
    if (threadIdx.x < half) tree[threadIdx.x] += tree[threadIdx.x + half];
    __syncthreads();
  }
  return tree[0];
}
#define UNROLLED _Pragma("unroll")
"""

# Each runs BODY for the thread's elements of the row, with `v` for x[i].
PASSES = {
    "index": "for (int i = t; i < n; i += 32) { float v = x[i]; BODY }",
    "block_dim": "for (int i = t; i < n; i += blockDim.x) { float v = x[i]; BODY }",
    "size_t": "for (size_t i = t; i < n; i += 32) { float v = x[i]; BODY }",
    "pointer": "{ int i = t; for (const float* p = x + t; p < x + n; p += 32, i += 32) { float v = *p; BODY } }",
    "bumped": "{ const float* p = x + t; for (int i = t; i < n; i += 32, p += 32) { float v = *p; BODY } }",
    "tiles": "for (int first = 0; first < n; first += 32) { int i = first + t; if (i < n) { float v = x[i]; BODY } }",
    "unrolled": "UNROLLED for (int k = 0; k < 4; ++k) { int i = 32 * k + t; if (i < n) { float v = x[i]; BODY } }",
    "breaks": "UNROLLED for (int k = 0; k < 4; ++k) { int i = 32 * k + t; if (i >= n) break; float v = x[i]; BODY }",
    "float4": """for (int q = t; q < n / 4; q += 32) { float4 four = ((const float4*)x)[q];
        UNROLLED for (int k = 0; k < 4; ++k) { int i = 4 * q + k; float v = (&four.x)[k]; BODY } }""",
    "nested": """for (int h = 0; h < 2; ++h) for (int j = t; j < n / 2; j += 32) {
        int i = h * (n / 2) + j; float v = x[i]; BODY }""",
}
PLACES = {
    "block": ("int t = threadIdx.x, row = blockIdx.x;", "block_sum", f"rows, {THREADS}"),
    "warp": (
        "int t = threadIdx.x % 32, row = blockIdx.x * 2 + threadIdx.x / 32; if (row >= rows) return;",
        "warp_sum",
        "(rows + 1) / 2, 64",
    ),
}
PARAMETERS = "const float* x, const int* labels, float* y, int rows, int n"


def source(body, place="block"):
    """`direct` only launches. `wrapped` does more, and is differentiated as a host program."""
    head, total, shape = PLACES[place]
    launch = f"kernel<<<{shape}>>>(x, labels, y, rows, n);"
    return f"""{SUMS}
    __global__ void kernel({PARAMETERS}) {{ {head} x += row * n; y += row * n; {body.replace("SUM", total)} }}
    void direct({PARAMETERS}) {{ {launch} }}
    void wrapped({PARAMETERS}, int* flag) {{ cudaMemset(flag, 0, 4); if (rows > 0) {launch} }}"""


def norm(first, second=None, third=None, output="(v - mean) * scale"):
    return f"""float sum = 0, squares = 0;
        {PASSES[first].replace("BODY", "sum += v;")}
        float mean = SUM(sum) / n;
        {PASSES[second or first].replace("BODY", "squares += (v - mean) * (v - mean);")}
        float scale = rsqrtf(SUM(squares) / n + 1);
        {PASSES[third or first].replace("BODY", f"y[i] = {output};")}"""


def normalized(x, _=None):
    centred = x - x.mean(1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1)


def arguments(labels=(3, 99, 0, 40, 64)):
    x = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
    return dict(x=x, labels=np.array(labels, np.int32), y=np.zeros_like(x), rows=ROWS, n=WIDTH)


COTANGENT = np.random.default_rng(1).standard_normal((ROWS, WIDTH), np.float32)


def expected(function, args):
    """By a complex step in each element."""
    x, gradient = args["x"].astype(complex), np.zeros(args["x"].shape)
    for index in np.ndindex(x.shape):
        moved = x.copy()
        moved[index] += 1e-20j
        gradient[index] = (COTANGENT * function(moved, args["labels"])).sum().imag * 1e20
    return gradient


def assert_gradient(entry, function, args):
    pullback = uw.vjp(entry, args, ["x"])
    pullback({"y": COTANGENT * np.nan})  # leaves NaNs in the memory that the next gradient gets
    np.testing.assert_allclose(pullback({"y": COTANGENT})["x"], expected(function, args), atol=2e-5)


def writes(entry, args):
    """For each kernel of the pullback: how many stores and how many atomics of `d_x` it has, and how many loads."""
    counts = []
    listing = entry._native.listing(((), args), uw._core.Mode.reverse, uw._core.Stage.kernel, ["x"])
    for kernel in listing.split("kernel @")[1:]:
        pointers = {"%d_x"}
        for name, base in re.findall(r"(%[\w.]+) = ptr_add (%[\w.]+)", kernel):
            pointers |= {name} if base in pointers else set()
        accesses = [kind for kind, at in re.findall(r"(store|atomic_add|load) (%[\w.]+)", kernel) if at in pointers]
        counts.append(tuple(map(accesses.count, ("store", "atomic_add", "load"))))
    return counts


def emitted_gradient(entry, args, clears=True, **options):
    """Runs the emitted backward function, on a gradient of NaNs if it overwrites and of ones if it adds."""
    text = uw.emit_cuda(entry, wrt=["x"], **options)
    if not clears:
        assert "cudaMemsetAsync(to, byte, bytes, stream)" in text
        text = text.replace("cudaMemsetAsync(to, byte, bytes, stream)", "cudaSuccess")
    name = f"{entry.name}_backward"
    head = re.search(rf"cudaError_t {name}\(cudaStream_t stream,(.*?),\s*const \w+_residuals&", text, re.S)[1]
    names = launchers(text)[name]
    call = f"void step({head}) {{ {name}(0, {', '.join(names)}, {entry.name}_residuals()); }}"
    start = np.nan if options.get("overwrite") else 1
    values = args | dict(d_x=np.full_like(args["x"], start), d_y=COTANGENT, flag=np.zeros(1, np.int32), flag_count=1)
    values |= dict(x_count=args["x"].size, y_count=args["y"].size)
    uw.compile(text + call).step(*(values[name] for name in names))
    return values["d_x"] - np.nan_to_num(start)


FIELDS = {"unrolled": 4, "breaks": 4, "float4": 4}


@pytest.mark.parametrize("name", PASSES)
def test_a_norm_stores_its_gradient_once_and_clears_nothing(name):
    place = "warp" if name in ("index", "unrolled", "float4") else "block"
    module, args = uw.compile(source(norm(name), place)), arguments()
    assert writes(module.direct, args) == [(FIELDS.get(name, 1), 0, 0)]
    assert_gradient(module.direct, normalized, args)
    found = emitted_gradient(module.wrapped, args, clears=False, overwrite=True)
    np.testing.assert_allclose(found, expected(normalized, args), atol=2e-5)


def test_passes_that_are_spelled_differently_are_merged():
    entry, args = uw.compile(source(norm("pointer", "bumped", "index"))).direct, arguments()
    assert writes(entry, args) == [(1, 0, 0)]
    assert_gradient(entry, normalized, args)


@pytest.mark.parametrize("overwrite", [False, True])
def test_emitted_source_updates_a_vector_once(overwrite):
    entry, args = uw.compile(source(norm("float4"), "warp")).direct, arguments()
    kernel = uw.emit_cuda(entry, wrt=["x"], overwrite=overwrite).rpartition("__global__")[2]
    assert len(re.findall(r"reinterpret_cast<float4\*>\(d_x\w*\)\[\w+\] =", kernel)) == 1
    found = emitted_gradient(entry, args, overwrite=overwrite)
    np.testing.assert_allclose(found, expected(normalized, args), atol=2e-5)


def sum_of(x):
    return x.sum(1, keepdims=True)


EACH = "for (int i = t; i < n; i += 32)"
SCALE = f"s = SUM(s); {EACH} y[i] = s * x[i];"
COLUMNS = np.arange(WIDTH)

# The body, the function, and how many writes are left.
GUARDED = {
    "guard_in_the_last_pass": (
        f"float s = 0; {EACH} s += x[i]; s = SUM(s); {EACH} if (i > labels[row]) y[i] = s * x[i];",
        lambda x, labels: sum_of(x) * x * (labels[:, None] < COLUMNS),
        1,
    ),
    "guard_in_both": (
        f"float s = 0; {EACH} if (i % 3) s += x[i]; s = SUM(s); {EACH} if (i % 3) y[i] = s * x[i];",
        lambda x, _: sum_of(x * (COLUMNS % 3 != 0)) * x * (COLUMNS % 3 != 0),
        1,
    ),
    "no_loop": (
        "float s = 0; if (t % 2) s = x[t]; s = SUM(s); y[t] = s * x[t];",
        lambda x, _: sum_of(x[:, 1:32:2]) * x * (COLUMNS < 32),
        1,
    ),
    "running_mean": (
        "float s = 0, k = 0; for (int i = t; i < n - 4; i += 32) s += (x[i] - s) / ++k; s = SUM(s);"
        "for (int i = t; i < n - 4; i += 32) y[i] = s * x[i];",
        lambda x, _: sum_of(x[:, :96]) / 3 * x * (COLUMNS < 96),
        1,
    ),
    "guard_in_the_first_pass": (
        f"float s = 0; {EACH} if (i % 3) s += x[i]; {SCALE}",
        lambda x, _: sum_of(x * (COLUMNS % 3 != 0)) * x,
        2,
    ),
    "shorter": (
        f"float s = 0; for (int i = t; i < n - 1; i += 32) s += x[i]; {SCALE}",
        lambda x, _: sum_of(x[:, :-1]) * x,
        2,
    ),
    "longer_steps": (
        f"float s = 0; for (int i = t; i < n; i += 64) s += x[i]; {SCALE}",
        lambda x, _: sum_of(x * (COLUMNS % 64 < 32)) * x,
        2,
    ),
    "mirrored": (f"float s = 0; {EACH} s += x[n - 1 - i]; {SCALE}", lambda x, _: sum_of(x) * x, 2),
    "dear_to_repeat": (
        f"float s = 0; {EACH} s += x[i]; s = SUM(s) / n; {EACH} y[i] = sinhf(cosf(s * x[i]));",
        lambda x, _: np.sinh(np.cos(sum_of(x) / WIDTH * x)),
        2,
    ),
    "output_read_again": (
        f"float s = 0; {EACH} s += x[i]; s = SUM(s); {EACH} y[i] = s * x[i]; {EACH} y[i] *= y[i] / 64;",
        lambda x, _: (sum_of(x) * x) ** 2 / 64,
        2,
    ),
}


@pytest.mark.parametrize("name", GUARDED)
def test_only_additions_to_the_same_elements_are_merged(name):
    body, function, count = GUARDED[name]
    entry, args = uw.compile(source(body)).direct, arguments()
    ((stores, atomics, _),) = writes(entry, args)
    assert stores + atomics == count
    assert_gradient(entry, function, args)


def test_threads_that_store_one_value_keep_their_own_additions():
    body = f"float s = 0; {EACH} s += x[i]; s = SUM(s); {EACH} y[i] = s * x[i];"
    text = source(body).replace("x += row * n; y += row * n;", "x += row * labels[0]; y += row * labels[0];")
    text = text.replace("labels[0]", "stride").replace("int rows,", "int stride, int rows,")
    entry = uw.compile(text.replace("y, rows, n", "y, stride, rows, n")).direct
    first_row = (np.arange(ROWS) == 0)[:, None]
    assert_gradient(entry, lambda x, _: sum_of(x) * x * first_row, arguments() | {"stride": 0})


def picked(x, labels):
    return x.reshape(-1)[np.arange(ROWS) * WIDTH + labels][:, None]


def cross_entropy(x, labels):
    return (np.log(sum_of(np.exp(x))) - picked(x, labels)) * (COLUMNS == 0)


EXPONENTIALS = f"float s = 0; {EACH} s += expf(x[i]); s = SUM(s);"
STRAYS = {
    "label": ("block", f"{EXPONENTIALS} if (t == 0) y[0] = logf(s) - x[labels[row]];", cross_entropy),
    "in_a_warp": (
        "warp",
        f"{EXPONENTIALS} if (t == 0 && labels[row] != 99) y[0] = logf(s / expf(x[labels[row]]));",
        lambda x, labels: cross_entropy(x, labels) * (labels != 99)[:, None],
    ),
    "first_element": (
        "block",
        f"float shift = x[0], s = 0; {EACH} s += x[i] - shift; s = SUM(s) / n; {EACH} y[i] = s * x[i];",
        lambda x, _: sum_of(x - x[:, :1]) / WIDTH * x,
    ),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_load_alone_is_reversed_by_an_atomic(name):
    place, body, function = STRAYS[name]
    module, args = uw.compile(source(body, place)), arguments(labels=(3, 99, 250, -7, -400))
    assert writes(module.direct, args) == [(1, 0, 0), (0, 1, 0)]
    assert_gradient(module.direct, function, args)
    found = emitted_gradient(module.direct, args, overwrite=True)
    np.testing.assert_allclose(found, expected(function, args), atol=2e-5)


def test_a_stray_whose_place_took_a_reduction_stays_in_its_kernel():
    body = f"{EXPONENTIALS} if (t == 0) y[0] = logf(s) - x[s > 1 ? labels[row] : 0];"
    entry, args = uw.compile(source(body)).direct, arguments()
    assert writes(entry, args) == [(0, 2, 0)]
    assert_gradient(entry, cross_entropy, args)


def test_what_is_not_read_is_cleared():
    args = arguments() | {"n": 96, "rows": 4}

    def function(x, _):
        return np.pad(normalized(x.reshape(-1)[: 4 * 96].reshape(4, 96)).reshape(-1), (0, 116)).reshape(x.shape)

    assert_gradient(uw.compile(source(norm("unrolled"))).direct, function, args)


def test_halves_are_summed_as_floats_and_rounded_once():
    text = "#include <cuda_fp16.h>\n" + source(norm("index")).replace("const float* x", "const __half* x")
    entry, args = uw.compile(text).direct, arguments()
    args["x"] = args["x"].astype(np.float16)
    assert writes(entry, args)[0] == (1, 0, 0)
    found = uw.vjp(entry, args, ["x"])({"y": COTANGENT})["x"]
    np.testing.assert_allclose(found, expected(normalized, args), rtol=2**-11, atol=2e-6)


def test_a_norm_in_place():
    entry, args = uw.compile(source(norm("index"))).direct, arguments()
    gradient = expected(normalized, args)
    args["y"] = args["x"]
    np.testing.assert_allclose(uw.vjp(entry, args, ["x"])({"y": COTANGENT})["x"], gradient, atol=2e-5)


@pytest.mark.parametrize("rows", [1, ROWS])
@pytest.mark.parametrize(
    ("guard", "is_read"), [("true", lambda rows: True), ("row > 2", lambda rows: rows > 3)], ids=["all", "late"]
)
def test_overwriting_clears_just_the_weights_that_are_read(rows, guard, is_read):
    body = f"x -= row * n; if ({guard}) {EACH} y[i] = 2 * x[i];"
    entry, args = uw.compile(source(body, "warp")).direct, arguments() | {"rows": rows}
    wanted = np.full((ROWS, WIDTH), np.nan)
    if is_read(rows):
        wanted[0] = 2 * COTANGENT[0 if guard == "true" else 3 : rows].sum(0)
    np.testing.assert_allclose(emitted_gradient(entry, args, overwrite=True), wanted, atol=2e-5)
