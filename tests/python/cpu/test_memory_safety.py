"""On the cpu backend no launch leaves its arrays: the access is an error that names the element."""

import re

import numpy as np
import pytest

import unweave as uw

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


def kernel(parameters, body):
    return uw.compile(f"__global__ void k({parameters}) {{\n  {INDEX}\n  {body}\n}}").k


def fenced(count, dtype=np.float32):
    """An array in the middle of a larger one, and a test that the rest is as it was."""
    whole = np.full(count + 128, 7, dtype)
    return whole[64:-64], lambda: (whole[:64] == 7).all() and (whole[-64:] == 7).all()


def overrun(array, index, size):
    return pytest.raises(uw.LaunchError, match=re.escape(f"'{array}[{index}]', but '{array}' has {size} element"))


def test_the_error_names_line_thread_array_index_and_size():
    run = kernel("const float* x, float* y, int n", "if (i < n) y[i] = x[i] * x[i];")[4, 256]
    x, (y, is_intact) = np.ones(1000, np.float32), fenced(999)
    with pytest.raises(uw.LaunchError) as raised:
        run(x, y, 1000)
    assert re.match(r"source\.cu:3:\d+: error: thread \(231,0,0\) of block \(3,0,0\) writes", str(raised.value))
    assert "'y[999]', but 'y' has 999 elements" in str(raised.value)
    assert is_intact()
    run(x, y, 999)
    assert (y == 1).all()


@pytest.mark.parametrize(
    ("body", "index"),
    [
        ("if (i <= n) y[i] = 1;", 100),
        ("if (i < n) y[i - 1] = 1;", -1),
        ("for (int j = i; j <= n; j += 64) y[j] = 1;", 100),
        ("if (i == 0) for (float* p = y; p != y + n + 1; ++p) *p = sinf(*p);", 100),
        ("if (i < 26) reinterpret_cast<float4*>(y)[i] = make_float4(1, 2, 3, 4);", 100),
        ("if (i == 0) atomicAdd(y + n, 1.0f);", 100),
        ("if (i < n) y[i / 10 * 10 + (i + 1) % 10 + (i == 98)] = 1;", 100),
        ("if (i == 5) y[1u - i + n - 100] = 1;", 2**32 - 4),
    ],
)
def test_indices_that_follow_from_the_sizes(body, index):
    y, is_intact = fenced(100)
    with overrun("y", index, 100):
        kernel("float* y, int n", body)[2, 64](y, 100)
    assert is_intact()


@pytest.mark.parametrize(
    ("declared", "dtype", "bad"),
    [("int", np.int32, bad) for bad in (50, -1, 2**30, -(2**31))]
    + [("unsigned", np.uint32, 2**32 - 1), ("long long", np.int64, 2**32 + 1), ("short", np.int16, -3)],
)
def test_a_loaded_index_is_checked_as_it_is_and_not_as_it_wraps(declared, dtype, bad):
    run = kernel(f"const float* x, const {declared}* at, float* y", "y[i] = x[at[i]] * x[at[i]];")[2, 32]
    x, y, at = np.arange(50, dtype=np.float32), np.zeros(64, np.float32), (np.arange(64) % 50).astype(dtype)
    run(x, at, y)
    np.testing.assert_array_equal(y, x[at] ** 2)
    pullback = uw.vjp(run, (x, at, y), wrt=["x"], copy=False)
    at[37] = bad
    for action in (lambda: run(x, at, y), lambda: uw.jvp(run, (x, at, y), {"x": x}), lambda: pullback({"y": y})):
        with overrun("x", bad, 50):
            action()


def test_the_field_that_lies_outside_is_the_one_that_is_named():
    body = "const float* p = x + 3 * at[i] + shift;\n float a = p[0];\n float b = p[1];\n y[i] = a * b * p[2];"
    run = kernel("const float* x, const int* at, float* y, int shift", body)[1, 32]
    x, at, y = np.ones(30, np.float32), np.arange(32, dtype=np.int32) % 10, np.zeros(32, np.float32)
    run(x, at, y, 0)
    with pytest.raises(uw.LaunchError, match=r"source\.cu:5:.* reads 'x\[30\]'"):
        run(x, at, y, 2)
    with overrun("x", -1, 30):
        run(x, at, y, -1)


CORNERS = {
    "by_pointer": "const float* p = x + row * 10 + column;\n float a = p[0];\n y[i] = a * p[10];",
    "by_index": "\n float a = x[row * 10 + column];\n y[i] = a * x[(row + 1) * 10 + column];",
    "by_rows": "auto m = (const float(*)[10])x;\n float a = m[row][column];\n y[i] = a * m[row + 1][column];",
}


@pytest.mark.parametrize("name", CORNERS)
def test_neighbours_that_share_a_test_fail_on_their_own_lines(name):
    run = kernel("const float* x, const int2* at, float* y", "int row = at[i].x, column = at[i].y;" + CORNERS[name])
    x, y, at = np.arange(50, dtype=np.float32), np.zeros(32, np.float32), np.zeros((32, 2), np.int32)
    at[:4] = (3, 9), (4, -1), (-1, 12), (0, 39)
    run[1, 32](x, at, y)
    assert y[:4].tolist() == [39 * 49, 39 * 49, 2 * 12, 39 * 49]
    for cell, line, index in [((3, 10), 5, 50), ((0, -1), 4, -1), ((5, 0), 4, 50)]:
        at[7] = cell
        with pytest.raises(uw.LaunchError, match=rf"source\.cu:{line}:.*thread \(7,0,0\).* reads 'x\[{index}\]'"):
            run[1, 32](x, at, y)


def test_two_offsets_whose_sum_wraps_back_into_the_array():
    run = kernel("const float* x, const int2* at, float* y", "const float* p = x + at[i].x; y[i] = p[at[i].y];")[1, 32]
    at = np.zeros((32, 2), np.int32)
    at[9] = -(2**31)
    with overrun("x", -(2**32), 50):
        run(np.ones(50, np.float32), at, np.zeros(32, np.float32))


def test_arrays_that_share_an_index_keep_their_own_sizes():
    run = kernel("const float* x, const int* at, float* y, int n", "y[at[i] + n] = x[at[i]];")[1, 32]
    x, (y, is_intact), at = np.arange(40, dtype=np.float32), fenced(35), np.arange(32, dtype=np.int32)
    run(x, at + 8, y, -5)
    np.testing.assert_array_equal(y[3:], x[8:])
    with overrun("y", 35, 35):
        run(x, at, y, 4)
    with overrun("x", 40, 40):
        run(x, at + 9, y, -9)
    assert is_intact()


def wrapped(number):
    return (number + 2**31) % 2**32 - 2**31


# The element that each reads, from the loaded a and b and the argument n. Unsigned arithmetic wraps by the rules.
SUBSCRIPTS = {
    "x[a]": lambda a, b, n: a,
    "(x + n)[a]": lambda a, b, n: a + n,
    "x[int(a + 0u + n)]": lambda a, b, n: wrapped(a + n),
    "x[a + 3u - n]": lambda a, b, n: (a + 3 - n) % 2**32,
    "(x + a)[b]": lambda a, b, n: a + b,
    "(x + a + n)[unsigned(b)]": lambda a, b, n: a + n + b % 2**32,
    "x[int(a + 1u + b)]": lambda a, b, n: wrapped(a + 1 + b),
    "((const float(*)[3])x)[b][a]": lambda a, b, n: 3 * b + a,
    "x[int(3u * b + a + n)]": lambda a, b, n: wrapped(3 * b + a + n),
}


@pytest.mark.parametrize("seed", range(6))
def test_shared_tests_fail_exactly_when_some_access_does(seed):
    rng = np.random.default_rng(seed)
    reads = rng.choice(list(SUBSCRIPTS), 4, replace=False)
    body = f"int a = at[i].x, b = at[i].y; y[i] = {' + '.join(reads)};"
    run = kernel("const float* x, const int2* at, float* y, int n", body)[1, 32]
    x, y, at = np.arange(24, dtype=np.float32), np.zeros(32, np.float32), np.zeros((32, 2), np.int32)
    numbers = [*range(-2, 9), *range(6), 20, 23, 24, 2**30, 2**31 - 1, -(2**31), 2 - 2**31, -(2**30)]
    passed = 0
    for a, b, n in rng.choice(numbers, (500, 3)).tolist():
        at[:] = a, b
        elements = [SUBSCRIPTS[read](a, b, n) for read in reads]
        if outside := [str(element) for element in elements if not 0 <= element < len(x)]:
            with pytest.raises(uw.LaunchError, match=rf"'x\[({'|'.join(outside)})\]'"):
                run(x, at, y, n)
        else:
            run(x, at, y, n)
            assert (y == sum(elements)).all()
            passed += 1
    assert passed > 15


# Each takes p to the index j, which is at most n - 1.
BOUNDED_FLOATS = {
    "guard": "if (!(p >= 0 && p < n)) return; int j = p;",
    "guard_that_lets_nans_pass": "if (p < 0 || p > n - 1) return; int j = (int)floorf(p + 0.5f);",
    "guard_on_extremes": "if (!(fminf(p, q) >= 0 && fmaxf(p, q) < n)) return; int j = p;",
    "guard_on_magnitude": "if (!(fabsf(p) < 1)) return; int j = (int)((p + 1) * 0.5f * (n - 1));",
    "clamp": "int j = fminf(fmaxf(p, 0.0f), n - 1.0f);",
    "saturation": "int j = __float2int_rn(__saturatef(p) * (n - 1));",
}


@pytest.mark.parametrize("name", BOUNDED_FLOATS)
def test_a_bounded_float_needs_no_check_unless_the_array_is_short(name, capfd, monkeypatch):
    monkeypatch.setenv("UNWEAVE_DUMP", "1")
    body = f"float p = at[i], q = at[0]; {BOUNDED_FLOATS[name]} y[i] = x[j];"
    run, y = kernel("const float* x, const float* at, float* y, int n", body)[1, 32], np.zeros(32, np.float32)
    at = np.resize(np.float32([0, 9, 0.9999, np.nan, np.inf, -np.inf, -0.0, -1e-9, -3, 1e30, 9.99, 10]), 32)
    run(np.arange(10, dtype=np.float32), at, y, 10)
    assert y.max() >= 8
    assert "check_bounds" not in capfd.readouterr().err
    with pytest.raises(uw.LaunchError, match=r"'x\[[89]\]', but 'x' has 8 elements"):
        run(np.ones(8, np.float32), at, y, 10)
    assert "check_bounds" in capfd.readouterr().err


@pytest.mark.parametrize(
    "body",
    [
        "if (p < 1 || p > 9) return; int j = (int)p - 1;",
        "if (!(fminf(p, 5.0f) >= 1 && fmaxf(p, 5.0f) < 9)) return; int j = (int)p - 1;",
        "if (p >= 0 || p <= 0) return; int j = (int)p - 1;",
    ],
)
def test_a_nan_that_passes_a_guard_is_checked(body):
    run = kernel("const float* x, const float* at, float* y", f"float p = at[i]; {body} y[i] = x[j];")[1, 32]
    with overrun("x", -1, 10):
        run(np.ones(10, np.float32), np.full(32, np.nan, np.float32), np.zeros(32, np.float32))


@pytest.mark.parametrize(
    ("declaration", "shared_bytes"),
    [("float a[8];", 0), ("__shared__ float a[8];", 0), ("extern __shared__ float a[];", 32)],
)
def test_local_and_shared_arrays(declaration, shared_bytes):
    body = declaration + "for (int j = 0; j < 8; ++j) a[j] = j * x[0]; y[0] = a[at[0]] * a[at[0]];"
    run = kernel("const float* x, const int* at, float* y", body)[1, 1, shared_bytes]
    x, y = np.ones(1, np.float32), np.zeros(1, np.float32)
    assert uw.vjp(run, (x, np.int32([7]), y), wrt=["x"])({"y": x})["x"][0] == 98
    with overrun("a", 8, 8):
        uw.vjp(run, (x, np.int32([8]), y), wrt=["x"])


def test_a_pointer_that_changes_its_array_keeps_to_the_one_that_it_is_in():
    body = """__shared__ float a[32], b[32];
    float *from = a, *to = b;
    a[i] = y[i];
    for (int step = 0; step < steps; ++step) {
      __syncthreads();
      to[i] = from[at[step]] + 1;
      float* swap = from; from = to; to = swap;
    }
    y[i] = from[i];"""
    run, y = kernel("float* y, const int* at, int steps", body)[1, 32], np.arange(32, dtype=np.float32)
    run(y, np.int32([31, 0, 5]), 3)
    assert (y == 34).all()
    for at, array, index in [([32, 0], "a", 32), ([0, -1], "b", -1)]:
        with overrun(array, index, 32):
            run(y, np.int32(at), 2)


def test_an_address_from_an_integer_must_lie_in_an_array():
    run = kernel("const long long* address, float* y", "y[0] = *reinterpret_cast<float*>(address[0]);")[1, 1]
    y = np.float32([0, 5])
    run(np.int64([y.ctypes.data + 4]), y)
    assert y[0] == 5
    with pytest.raises(uw.LaunchError, match="0x1000, which is in no array"):
        run(np.int64([4096]), y)


STEPS = """
__global__ void advance(const float* u, float* next, const int* at, int shift) {
  next[threadIdx.x] = sinf(u[(at ? at[threadIdx.x] : threadIdx.x) + shift]);
}
void simulate(const float* start, float* end, const int* at, int shift) {
  float *u, *next;
  cudaMalloc(&u, 128), cudaMalloc(&next, 128);
  cudaMemcpy(u, start, 128, cudaMemcpyDeviceToDevice);
  for (int step = 0; step < 6; ++step) {
    advance<<<1, 32>>>(u, next, at, step == 3 ? shift : 0);
    float* swap = u; u = next; next = swap;
  }
  cudaMemcpy(end, u, 128, cudaMemcpyDeviceToDevice);
  cudaFree(u), cudaFree(next);
}"""


@pytest.mark.parametrize("at", [None, np.arange(32, dtype=np.int32)], ids=["computed", "loaded"])
def test_checkpoints_do_not_hide_the_end_of_an_allocation(at):
    simulate, x = uw.compile(STEPS).simulate, np.ones(32, np.float32)
    uw.vjp(simulate, (x, 0 * x, at, 0), wrt=["start"])({"end": x})
    with pytest.raises(uw.LaunchError, match=r"\[32\]', but '\w+' has 32 elements"):
        uw.vjp(simulate, (x, 0 * x, at, 1), wrt=["start"])


def test_an_assertion_ahead_of_the_access_is_what_fails():
    with pytest.raises(uw.LaunchError, match="i < n"):
        kernel("float* y, int n", "assert(i < n); y[i] = 1;")[1, 32](np.zeros(20, np.float32), 20)


def test_deterministic_sums_do_not_depend_on_which_launches_came_before():
    def gradient(sizes):
        run = kernel("const float* x, const float* w, float* y, int n", "if (i * i < n * n) y[i] = w[i % 5] * x[i];")
        for n in sizes:
            x = np.random.default_rng(0).standard_normal(n, np.float32)
            pullback = uw.vjp(run[-(-n // 64), 64], (x, x[:5].copy(), 0 * x, n), wrt=["w"])
            last = pullback({"y": x})["w"]
        return last

    uw.set_deterministic(True)
    try:
        np.testing.assert_array_equal(gradient([20000, 640]), gradient([640]))
    finally:
        uw.set_deterministic(False)


def test_deterministic_workers_do_not_depend_on_earlier_checks():
    def gradients(shifts):
        body = "if (i < n) { int q = i + shift * j[0]; y[i] = w[q % 5] * x[q] * x[q + 1] * x[q + 2]; }"
        run = kernel("const float* x, const float* w, float* y, const int* j, int n, int shift", body)
        x, j = np.random.default_rng(0).standard_normal(450_000, np.float32), np.zeros(1, np.int32)
        for shift in shifts:
            sizes = range(64_000, len(x), 32_000)
            args = [(x, x[:9].copy(), 0 * x, j, n, shift) for n in sizes]
            last = [uw.vjp(run[a[4] // 64, 64], a, wrt=["w"])({"y": x})["w"] for a in args]
        return last

    uw.set_deterministic(True)
    try:
        np.testing.assert_array_equal(gradients([1, 0]), gradients([0]))
    finally:
        uw.set_deterministic(False)


@pytest.mark.parametrize("threads", [4, 8, 16])
def test_a_race_on_what_a_guard_tests_stays_in_the_array(threads):
    body = "int k = *p; if (i >= k) y[256 + i] = x[i] * x[i + 1] + x[i + 2] * x[i + 3]; else { *p = 0; y[k - 1] = 1; }"
    y, is_intact = fenced(300)
    kernel("unsigned char* p, const float* x, float* y", body)[1, threads](np.uint8([2]), np.ones(32, np.float32), y)
    assert is_intact()


def test_the_rows_of_a_tile_at_the_least_int():
    body = """__shared__ float tile[64];
      int e = first * 64 + i;
      tile[i] = x[(e / 50 - row) * 7 + e % 50 + 49];
      __syncthreads();
      y[63 - i] = tile[63 - i];"""
    x, y = np.arange(200, dtype=np.float32), np.zeros(64, np.float32)
    kernel("const float* x, float* y, int first, int row", body)[1, 64](x, y, -(2**25), -(2**31 // 50))
    rows, columns = divmod(2**31 - np.arange(64), 50)
    np.testing.assert_array_equal(y, (2**31 // 50 - rows) * 7 - columns + 49)


def test_a_table_of_allocations_from_one_line():
    """Small ones and large ones lie far more than 2^32 bytes apart."""
    entry = uw.compile("""
    __global__ void pick(float** rows, float* y, int column) { y[threadIdx.x] = rows[threadIdx.x][column]; }
    void run(const float* x, float* y, int count, int column) {
      float *rows[2], **table;
      for (int r = 0; r < count; ++r) {
        cudaMalloc(&rows[r], r == 0 ? 8 : 1 << 26);
        cudaMemcpy(rows[r], x + 2 * r, 8, cudaMemcpyDeviceToDevice);
      }
      cudaMalloc(&table, sizeof rows);
      cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice);
      pick<<<1, count>>>(table, y, column);
    }""").run
    x, y = np.float32([1, 2, 3, 4]), np.zeros(2, np.float32)
    entry(x, y, 2, 1)
    assert y.tolist() == [2, 4]
    with pytest.raises(uw.LaunchError, match=r"thread \(0,0,0\).* in no array"):
        entry(x, y, 2, 2)
