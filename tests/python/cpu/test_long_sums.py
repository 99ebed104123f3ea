"""The gradient of an element that many threads read keeps its digits. Equal terms are the worst case for a float."""

import numpy as np
import pytest

import unweave as uw

N = 3 << 20
READS = {
    "one_element": ("w[1]", 3, lambda i: 0 * i + 1),
    "by_remainder": ("w[i % 3]", 3, lambda i: i % 3),
    "by_lane": ("w[threadIdx.x % 32]", 32, lambda i: i % 32),
    "by_loaded_index": ("w[at[i]]", 1000, lambda i: i % 2 * 999),
    "beside_its_own_element": ("w[0] + w[i]", N, None),
}


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("name", READS)
def test_many_threads(name, threads):
    read, size, index = READS[name]
    run = uw.compile(f"""__global__ void k(const float* w, const int* at, float* y) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      y[i] = {read};
    }}""").k[N // 256, 256]
    i = np.arange(N, dtype=np.int32)
    cotangent = np.full(N, 0.1, np.float32)
    counts = np.bincount(index(i), minlength=size) if index else 1 + N * (i == 0)
    uw.set_num_threads(threads)
    try:
        pullback = uw.vjp(run, (np.ones(size, np.float32), i % 2 * 999, 0 * cotangent), wrt=["w"])
        got = pullback({"y": cotangent})["w"]
    finally:
        uw.set_num_threads(None)
    np.testing.assert_allclose(got, counts * float(cotangent[0]), rtol=1e-6)


SPREADS = {
    "every_64th_addition": (64, lambda i: np.minimum(i % 64, 1)),
    "one_lane_of_every_other_gang": (1000, lambda i: np.where(i % 64 == 5, 0, 1 + i % 999)),
    "many_hot_elements": (2000, lambda i: i % 2000),
    "hot_in_a_table_too_large_to_copy": (30 * N // 4, lambda i: i % 3 * 1_000_003),
}


@pytest.mark.parametrize("name", SPREADS)
def test_however_the_terms_are_spread(name):
    size, index = SPREADS[name]
    run = uw.compile("""__global__ void k(const float* w, const int* at, float* y) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (at[i] >= 0) y[i] = w[at[i]];
    }""").k[N // 256, 256]
    i = np.arange(N, dtype=np.int32)
    at, cotangent = np.where(i % 7 == 3, -1, index(i)).astype(np.int32), np.full(N, 0.1, np.float32)
    uw.set_num_threads(6)
    try:
        got = uw.vjp(run, (np.zeros(size, np.float32), at, 0 * cotangent), wrt=["w"])({"y": cotangent})["w"]
    finally:
        uw.set_num_threads(None)
    counts = np.bincount(at[at >= 0])
    np.testing.assert_allclose(got[: len(counts)], counts * float(cotangent[0]), rtol=4e-6)
    assert not got[len(counts) :].any()


@pytest.mark.parametrize("index", ["threadIdx.x", "2 * threadIdx.x", "99 - threadIdx.x", "threadIdx.x / 50"])
def test_gangs_that_reach_past_the_end_of_the_gradient(index):
    run = uw.compile(f"""__global__ void k(const float* w, float* y) {{
      if (threadIdx.x < 100) y[blockIdx.x * 100 + threadIdx.x] = w[{index}];
    }}""").k[20_000, 128]
    lanes = np.arange(100)
    read = {"threadIdx.x": lanes, "2 * threadIdx.x": 2 * lanes, "99 - threadIdx.x": lanes}.get(index, lanes // 50)
    counts, cotangent = 20_000 * np.bincount(read), np.full(2_000_000, 0.1, np.float32)
    got = uw.vjp(run, (np.ones(len(counts), np.float32), 0 * cotangent), wrt=["w"])({"y": cotangent})["w"]
    np.testing.assert_allclose(got, counts * float(cotangent[0]), rtol=2e-6)


def test_small_terms_are_not_lost_against_the_total_of_earlier_launches():
    run = uw.compile("""__global__ void read(const float* w, const int* at, float* y) {
      y[threadIdx.x] = w[at[threadIdx.x]];
    }
    void run(const float* w, const int* at, float* y) {
      for (int i = 0; i < 3; ++i) read<<<1, 256>>>(w, at, y + 256 * i);
    }""").run
    cotangent = np.repeat(np.float32([1, 2**17, 1]), 256)
    call = (np.ones(1, np.float32), np.zeros(256, np.int32), 0 * cotangent)
    assert uw.vjp(run, call, wrt=["w"])({"y": cotangent})["w"][0] == 2**25 + 512


@pytest.mark.parametrize("body", ["y[threadIdx.x + 256 * i] = w[0];", "y[threadIdx.x + 256 * i] = w[i % 2];"])
def test_an_infinite_term_stays_infinite(body):
    run = uw.compile(f"__global__ void k(const float* w, float* y, int n) {{ for (int i = 0; i < n; ++i) {body} }}").k
    cotangent = np.ones(256_000, np.float32)
    cotangent[256 * 500] = np.inf
    got = uw.vjp(run[1, 256], (np.ones(2, np.float32), np.zeros_like(cotangent), 1000), wrt=["w"])({"y": cotangent})[
        "w"
    ]
    assert got[0] == np.inf


def test_a_struct_in_the_middle_of_an_allocation():
    entry = uw.compile("""
    struct Affine { int tag; float scale, shift; };
    __global__ void apply(const Affine* map, float* y) {
      y[blockIdx.x * 256 + threadIdx.x] = map->scale + 2 * map[-1].shift;
    }
    void run(const Affine* maps, float* y, int n) { apply<<<n / 256, 256>>>(maps + 2, y); }""").run
    maps = np.ones(3, np.dtype([("tag", "i4"), ("scale", "f4"), ("shift", "f4")], align=True))
    cotangent = np.full(N, 0.1, np.float32)
    got = uw.vjp(entry, (maps, 0 * cotangent, N), wrt=["maps"])({"y": cotangent})["maps"]
    total = N * float(cotangent[0])
    np.testing.assert_allclose(got["scale"], [0, 0, total], rtol=1e-6)
    np.testing.assert_allclose(got["shift"], [0, 2 * total, 0], rtol=1e-6)


LOOPS = {
    "over_the_grid": "for (int i = threadIdx.x; i < n; i += blockDim.x) y[i] = w[0] + a;",
    "under_a_guard": "for (int i = 0; i < n; ++i) if (i % 2 == threadIdx.x) y[i] = w[0] + a;",
    "in_a_register": "float c = w[0] + a; for (int i = threadIdx.x; i != n + threadIdx.x; i += 2) y[i] = c;",
    "nested": """for (int r = 0; r < n; r += 1024)
                   for (int i = r + threadIdx.x; i < r + 1024; i += 2) y[i] = w[0] + a;""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_few_threads_with_long_loops(name):
    run = uw.compile(f"__global__ void k(const float* w, float a, float* y, int n) {{ {LOOPS[name]} }}").k[1, 2]
    cotangent = np.full(N, 0.1, np.float32)
    got = uw.vjp(run, (np.ones(1, np.float32), 1.0, 0 * cotangent, N), wrt=["w", "a"])({"y": cotangent})
    np.testing.assert_allclose([got["w"][0], got["a"]], N * float(cotangent[0]), rtol=4e-6)


CHOICES = {
    "selected": "const float* p = i % 3 ? w : v;",
    "or_an_output": "const float* p = i % 3 ? w : y + i;",
    "in_a_branch": "const float* p = v; if (i % 3) p = w + at[0];",
    "swapped": "const float *p = v, *q = w; for (int k = at[0]; k < i % 3; k += 2) { auto r = p; p = q; q = r; }",
}


@pytest.mark.parametrize("wrt", [["w"], ["w", "v"]], ids="_".join)
@pytest.mark.parametrize("name", CHOICES)
def test_a_pointer_into_one_of_two_arrays(name, wrt):
    run = uw.compile(f"""__global__ void k(const float* w, const float* v, const int* at, float* y) {{
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      {CHOICES[name]}
      y[i] = p[at[0]];
    }}""").k[N // 256, 256]
    cotangent, one = np.full(N, 0.1, np.float32), np.ones(1, np.float32)
    got = uw.vjp(run, (one, one.copy(), np.zeros(1, np.int32), 0 * cotangent), wrt=wrt)({"y": cotangent})
    reads = {"w": 2 * N // 3, "v": 0 if name == "or_an_output" else N // 3}
    np.testing.assert_allclose([got[k][0] for k in wrt], [reads[k] * float(cotangent[0]) for k in wrt], rtol=1e-6)


# What y[i] is, from v = w[0] and the step a, and its slope by a.
RECURRENCES = {
    "counted": ("for (int i = 0; i < n; ++i) y[i] = v, v += 1;", lambda i: 0 * i),
    "stepped": ("for (int i = 0; i < n; ++i) y[i] = v, v += a;", lambda i: i),
    "at_times": ("for (int i = 0; i < n; ++i) { y[i] = v; if (i % 4 == 3) v += a; }", lambda i: i // 4),
    "accelerated": ("float u = 0; for (int i = 0; i < n; ++i) y[i] = v, v += u, u += a;", lambda i: i * (i - 1) / 2),
    "nested": (
        """for (int r = 0; r < n; r += m * m)
             for (int c = r; c < r + m * m; c += m)
               for (int i = c; i < c + m; ++i) y[i] = v, v += a;""",
        lambda i: i,
    ),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_value_that_a_loop_carries(name):
    loop, slope = RECURRENCES[name]
    run = uw.compile(f"__global__ void k(const float* w, float a, float* y, int n, int m) {{ float v = w[0]; {loop} }}")
    cotangent = np.full(100**3, 0.1, np.float32)
    call = (np.ones(1, np.float32), 1.0, 0 * cotangent, len(cotangent), 100)
    got = uw.vjp(run.k[1, 1], call, wrt=["w", "a"])({"y": cotangent})
    counts = np.array([len(cotangent), slope(np.arange(len(cotangent), dtype=float)).sum()])
    np.testing.assert_allclose([got["w"][0], got["a"]], counts * float(cotangent[0]), rtol=1e-5)


def test_an_adjoint_that_decays_is_no_sum():
    run = uw.compile("""__global__ void k(const float* w, float* y, int n) {
      float v = w[0];
      for (int i = 0; i < n; ++i) v -= w[1] * v;
      y[0] = v;
    }""").k[1, 1]
    one = np.ones(1, np.float32)
    got = uw.vjp(run, (np.float32([1, 0.25]), 0 * one, 200), wrt=["w"])({"y": one})["w"]
    np.testing.assert_allclose(got, [0.75**200, -200 * 0.75**199], rtol=1e-5)


def test_a_weight_in_double_keeps_its_digits_over_many_launches():
    run = uw.compile("""__global__ void step(const double* w, float* y, int i) { y[i] = w[0]; }
    void run(const double* w, float* y, int n) { for (int i = 0; i < n; ++i) step<<<1, 1>>>(w, y, i); }""").run
    cotangent = np.full(5000, 0.1, np.float32)
    got = uw.vjp(run, (np.ones(1), 0 * cotangent, len(cotangent)), wrt=["w"])({"y": cotangent})["w"]
    np.testing.assert_allclose(got, cotangent.sum(dtype=float), rtol=1e-9)
