"""C++ and CUDA constructs, against what NumPy or plain Python computes."""

import random
from functools import cache

import numpy as np
import pytest

import unweave as uw

pytestmark = pytest.mark.parametrize("backend", ["interpreter", "cpu"])

THREADS = 64
LANE = np.arange(THREADS) % 32
INDEX = np.arange(THREADS)

HEADERS = """
#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <tuple>
#include <utility>
#include <cooperative_groups.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
"""


def pick(choice, *values):
    return np.choose(choice, np.broadcast_arrays(*values))


def tiles(x, size):
    return x.reshape(-1, size)


# Each source defines `f`, which thread i calls with a = x[i]. Beside it is the whole result, from x.
FLOAT_CASES = {
    "constructors_and_destructors": (
        """struct Guard { float& v; __device__ ~Guard() { v *= v; } };
        __device__ float f(float a, int i) {
          for (int k = 0; k < 3; ++k) { Guard g{a}; if (k == i % 4) break; if (k == 1) continue; a += 0.25f; }
          return a; }""",
        lambda x: pick(INDEX % 4, x**2, (x + 0.25) ** 4, (x + 0.25) ** 8, ((x + 0.25) ** 4 + 0.25) ** 2),
    ),
    "pairs_tuples_and_bindings": (
        """__device__ std::pair<float, int> split(float a, int i) { return {a * a, i % 3}; }
        __device__ float f(float a, int i) {
          auto [square, k] = split(a, i);
          std::tuple<float, double> both{square, a};
          return std::get<0>(both) * k + std::get<1>(both); }""",
        lambda x: x * x * (INDEX % 3) + x,
    ),
    "arrays_of_structs_swapped": (
        """struct Base { float v[2]; }; struct Item : Base { int tag; const float* p; };
        __device__ float f(float a, int i) {
          float b = 3 * a;
          std::array<Item, 2> items{{{{{a, 2 * a}}, 1, &a}, {{{a * a, 1}}, 2, &b}}};
          std::swap(items[0], items[i % 2]);
          return items[0].v[i / 2 % 2] * items[0].tag * *items[1].p; }""",
        lambda x: pick(INDEX % 4, 3 * x * x, 2 * x**3, 6 * x * x, 2 * x),
    ),
    "large_copies": (
        """struct Row { float v[100]; int n; };
        __device__ float f(float a, int i) {
          Row rows[2] = {};
          rows[0].v[i] = a * a; rows[0].n = 2;
          rows[1] = rows[i % 2];
          float moved[101];
          memcpy(moved, rows[1].v, (i + 1) * sizeof(float));
          memmove(moved + 1, moved, (i + 1) * sizeof(float));
          return moved[i + 1] * rows[1].n + a; }""",
        lambda x: np.where(INDEX % 2, x, 2 * x * x + x),
    ),
    "generic_lambdas_and_folds": (
        """template <class... F> __device__ float chain(float a, F... f) { ((a = f(a)), ...); return a; }
        __device__ float f(float a, int i) {
          int calls = 0;
          auto twice = [&calls](auto v) { ++calls; return v + v; };
          float r = chain(a, twice, [=](float v) mutable { return v * a++; }, twice);
          return r * calls; }""",
        lambda x: 8 * x * x,
    ),
    "standard_library": (
        """__device__ float f(float a, int i) {
          float sum = 0;
          for (float w : {1.0f, a, 0.5f}) sum += w * std::exp(a);
          return sum + std::clamp(a, -0.5f, 0.5f) + std::max({a, -a, 0.1f})
                 + std::numeric_limits<float>::epsilon(); }""",
        lambda x: (1.5 + x) * np.exp(x) + np.clip(x, -0.5, 0.5) + np.maximum(abs(x), 0.1),
    ),
    "function_pointers_passed_on": (
        """using F = float (*)(float);
        __device__ float apply(F g, float a) { return g(a); }
        __device__ float square(float a) { return a * a; }
        __device__ float fourth(float a) { return apply(square, apply(square, a)); }
        __device__ float f(float a, int i) {
          return apply(fourth, a) + apply(i % 2 ? square : +[](float v) { return -v; }, a); }""",
        lambda x: x**4 + np.where(INDEX % 2, x * x, -x),
    ),
    "multiple_inheritance": (
        """struct A { float a; __device__ virtual float first() const { return a; } __device__ virtual ~A() {} };
        struct B { float b; __device__ virtual float second() const { return b * first2(); }
                   __device__ virtual float first2() const { return 2; } };
        struct C : A, B { __device__ float first2() const override; };
        __device__ float C::first2() const { return a * a; }
        __device__ float f(float a, int i) {
          B b; C c; b.b = c.b = c.a = a;
          const B* which[] = {&b, &c};
          return which[i % 2]->second(); }""",
        lambda x: np.where(INDEX % 2, x**3, 2 * x),
    ),
    "virtual_calls_between_hierarchies": (
        """struct Inner { __device__ virtual float at(float a) const { return a * a; } };
        struct Flat : Inner { __device__ float at(float a) const override { return 2; } };
        struct Outer { const Inner* inner; __device__ virtual float at(float a) const { return a * inner->at(a); } };
        __device__ float f(float a, int i) {
          Inner inner; Flat flat; Outer outers[2];
          outers[0].inner = &inner; outers[1].inner = &flat;
          const Outer* outer = outers + i % 2;
          return outer->at(a); }""",
        lambda x: np.where(INDEX % 2, 2 * x, x**3),
    ),
    "virtual_bases": (
        """struct Root { float v; __device__ virtual float get() { return v; } };
        struct Left : virtual Root { __device__ float get() override { return v * v; } };
        struct Right : virtual Root {};
        struct Both : Left, Right {};
        __device__ float f(float a, int i) {
          Right right; Both both; right.v = both.v = a;
          Right* which[] = {&right, &both};
          return which[i % 2]->get(); }""",
        lambda x: np.where(INDEX % 2, x * x, x),
    ),
    "pointers_to_members": (
        """struct S { float u, v; __device__ float sum() { return u + v; }
                   __device__ virtual float product() { return u * v; } };
        __device__ float f(float a, int i) {
          S s; s.u = a; s.v = 3;
          float S::*field = i % 2 ? &S::u : &S::v;
          float (S::*method)() = i / 2 % 2 ? &S::sum : &S::product;
          return s.*field * (s.*method)(); }""",
        lambda x: np.where(INDEX % 2, x, 3) * np.where(INDEX // 2 % 2, x + 3, 3 * x),
    ),
    "constant_tables": (
        """struct Term { float weight; int power; };
        __constant__ Term terms[] = {{0.5f, 1}, {-2, 2}};
        struct Holder { static constexpr float scale[2] = {3, 5}; };
        template <int N> __device__ float offsets[2] = {N, -N};
        __device__ float f(float a, int i) {
          static const float local[] = {7, 9};
          const float literal[] = {0.25f, 0.75f};
          Term t = terms[i % 2];
          return t.weight * (t.power == 1 ? a : a * a) * Holder::scale[i % 2]
                 + local[i % 2] + literal[i % 2] + offsets<4>[i % 2] + "ab"[i % 2]; }""",
        lambda x: np.where(INDEX % 2, -10 * x * x + 5.75 + 98, 1.5 * x + 11.25 + 97),
    ),
    "compiler_builtins": (
        """__device__ float f(float a, int i) {
          __builtin_assume(i >= 0);
          if (__builtin_expect(__builtin_isnan(a) || __builtin_isinf(a), 0)) __builtin_trap();
          return __builtin_sinf(a) + __builtin_fmaxf(a, 0) + __builtin_ldexpf(a, 2) + __builtin_log1pf(a * a)
                 + __builtin_powif(a, 3) + __builtin_isfinite(a); }""",
        lambda x: np.sin(x) + np.maximum(x, 0) + 4 * x + np.log1p(x * x) + x**3 + 1,
    ),
    "shuffles": (
        """__device__ float f(float a, int i) {
          return __shfl_sync(~0u, a, 3, 8) * __shfl_xor_sync(~0u, double(a), 1) + __shfl_up_sync(~0u, a, 2)
                 + __shfl_down_sync(~0u, long(i), 1) * a; }""",
        lambda x: (
            x[INDEX // 8 * 8 + 3] * x[INDEX ^ 1] + x[np.where(LANE < 2, INDEX, INDEX - 2)] + (INDEX + (LANE < 31)) * x
        ),
    ),
    "tiles": (
        """__device__ float f(float a, int i) {
          auto warp = cg::tiled_partition<32>(cg::this_thread_block());
          cg::thread_block_tile<4> tile = cg::tiled_partition<4>(warp);
          float2 pair = tile.shfl(make_float2(a, a * a), 1);
          return cg::inclusive_scan(tile, a) * cg::exclusive_scan(tile, a) + cg::reduce(tile, a, cg::greater<float>())
                 + pair.y * tile.meta_group_rank() + tile.meta_group_size(); }""",
        lambda x: (
            (scan := tiles(x, 4).cumsum(1).ravel()) * (scan - x)
            + tiles(x, 4).max(1).repeat(4)
            + x[1::4].repeat(4) ** 2 * (LANE // 4)
            + 8
        ),
    ),
    "shared_memory": (
        """__device__ float f(float a, int i) {
          __shared__ float s[64];
          s[i] = a;
          cg::this_thread_block().sync();
          return a * s[63 - i]; }""",
        lambda x: x * x[::-1],
    ),
}


@cache
def float_module(backend):
    """One file for all cases, because parsing the library's headers takes longer than the rest."""
    parts = [
        f"""namespace {name} {{ {source}
        __global__ void k(const float* x, float* y) {{ y[threadIdx.x] = f(x[threadIdx.x], threadIdx.x); }} }}"""
        for name, (source, _) in FLOAT_CASES.items()
    ]
    return uw.compile(HEADERS + "\n".join(parts), backend=backend)


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_values_and_derivatives(backend, name):
    reference = FLOAT_CASES[name][1]
    x, dx, dy = np.random.default_rng(0).uniform(-1, 1, (3, THREADS)).astype(np.float32)
    y = np.zeros_like(x)
    run = float_module(backend)[f"{name}::k"][1, THREADS]
    exact, step = x.astype(np.float64), 1e-6
    jacobian = np.stack([reference(exact + e) - reference(exact - e) for e in step * np.eye(THREADS)], 1) / (2 * step)

    run(x, y)
    np.testing.assert_allclose(y, reference(exact), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(uw.jvp(run, (x, y), {"x": dx})["y"], jacobian @ dx, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(uw.vjp(run, (x, y), wrt=["x"])({"y": dy})["x"], dy @ jacobian, rtol=1e-4, atol=1e-4)


def signed(value, bits=32):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def byte(word, index):
    return word >> 8 * index & 255


def lanes_where(holds):
    return sum(1 << lane for lane, true in enumerate(holds) if true)


# Expressions of a thread's words a and b. The references also get the a of each lane of the warp.
INTEGER_CASES = {
    "__popc(a) + 64 * __popcll(wide)": lambda a, b, _: a.bit_count() * 65 + 64 * b.bit_count(),
    "__clz(a) + 64 * __clzll(wide)": lambda a, b, _: 32 - a.bit_length() + 64 * (64 - (a << 32 | b).bit_length()),
    "__ffs(a)": lambda a, b, _: (a & -a).bit_length(),
    "__brev(a)": lambda a, b, _: int(f"{a:032b}"[::-1], 2),
    "__builtin_bswap32(a)": lambda a, b, _: int.from_bytes(a.to_bytes(4, "big"), "little"),
    "__builtin_rotateleft32(a, b)": lambda a, b, _: (a << 32 | a) >> 32 - b % 32,
    "__mulhi(a, b)": lambda a, b, _: signed(a) * signed(b) >> 32,
    "__umul64hi(wide, wide)": lambda a, b, _: (a << 32 | b) ** 2 >> 64,
    "__mul24(a, b)": lambda a, b, _: signed(a, 24) * signed(b, 24),
    "__hadd(a, b)": lambda a, b, _: signed(a) + signed(b) >> 1,
    "__urhadd(a, b)": lambda a, b, _: a + b + 1 >> 1,
    "__sad(a, b, 5)": lambda a, b, _: abs(signed(a) - signed(b)) + 5,
    "__funnelshift_l(a, b, a)": lambda a, b, _: (b << 32 | a) << a % 32 >> 32,
    "__funnelshift_rc(a, b, b % 64)": lambda a, b, _: (b << 32 | a) >> min(b % 64, 32),
    "__byte_perm(a, b, 0x7140)": lambda a, b, _: byte(a, 0) | byte(b, 0) << 8 | byte(a, 1) << 16 | byte(b, 3) << 24,
    "__dp4a(int(a), int(b), 1)": lambda a, b, _: (
        1 + sum(signed(byte(a, k), 8) * signed(byte(b, k), 8) for k in range(4))
    ),
    "min(int(a), int(b)) ^ max(int(a), b)": lambda a, b, _: min(signed(a), signed(b)) ^ max(a, b),
    "abs(int(a))": lambda a, b, _: abs(signed(a)),
    "int(1e12f * int(a))": lambda a, b, _: max(-(2**31), min(10**12 * signed(a), 2**31 - 1)),
    "[&] { struct { unsigned u : 5; int s : 13; } f{a, int(b)}; return f.u * f.s; }()": lambda a, b, _: (
        a % 32 * signed(b, 13)
    ),
    "[&] { struct B { unsigned u : 20; } f[2] = {}; f[b & 1].u = a; return f[1].u; }()": lambda a, b, _: (
        a % 2**20 * (b & 1)
    ),
    "[&] { union { unsigned w[3]; uint8_t c[12]; } u{{a, b, 0}}, v = u; return v.c[5]; }()": lambda a, b, _: byte(b, 1),
    "[&] { char c[9] = {}; memset(c + 1, a, b % 9); unsigned v; memcpy(&v, c + 1, 4); return v; }()": lambda a, b, _: (
        sum(a % 256 << 8 * k for k in range(min(b % 9, 4)))
    ),
    "__ballot_sync(~0u, a & 1)": lambda a, b, warp: lanes_where(v & 1 for v in warp),
    "__any_sync(~0u, a == 0) + 2 * __all_sync(~0u, a != 1)": lambda a, b, warp: (0 in warp) + 2 * (1 not in warp),
    "a & 1 ? __activemask() : 0": lambda a, b, warp: lanes_where(v & a & 1 for v in warp),
    "__reduce_add_sync(~0u, a)": lambda a, b, warp: sum(warp),
    "a & 1 ? __reduce_min_sync(odd, int(a)) : 0": lambda a, b, warp: min(signed(v) for v in warp if v & 1) * (a & 1),
    "__match_any_sync(~0u, float(a % 5))": lambda a, b, warp: lanes_where(v % 5 == a % 5 for v in warp),
    "__syncthreads_count(threadIdx.x < 40) + 100 * __syncthreads_and(a) + 200 * __syncthreads_or(!a)": lambda *_: 240,
    "cg::tiled_partition<8>(cg::this_thread_block()).ballot(threadIdx.x % 4 == 1)": lambda *_: 0x22,
}


def test_integer_intrinsics_and_votes(backend):
    stores = "".join(f"out[{row * THREADS} + threadIdx.x] = {code};\n" for row, code in enumerate(INTEGER_CASES))
    source = f"""{HEADERS} __global__ void k(const uint2* words, unsigned* out) {{
      auto [first, second] = __ldg(words + threadIdx.x);
      unsigned a = first, b = second, odd = __ballot_sync(~0u, a & 1);
      uint64_t wide = uint64_t(a) << 32 | b;
      {stores} }}"""
    words = np.random.default_rng(0).integers(0, 2**32, (THREADS, 2), dtype=np.uint32)
    words[:4] = [[0, 0], [1, 2**32 - 1], [2**31, 2**31], [2**32 - 1, 32]]
    out = np.zeros((len(INTEGER_CASES), THREADS), np.uint32)
    uw.compile(source, backend=backend).k[1, THREADS](words, out)

    warps = tiles(words[:, 0], 32).tolist()
    for found, (code, reference) in zip(out.tolist(), INTEGER_CASES.items(), strict=True):
        assert found == [reference(a, b, warps[i // 32]) % 2**32 for i, (a, b) in enumerate(words.tolist())], code


def test_atomics(backend):
    source = """__global__ void k(int* s, unsigned* u, unsigned long long* wide, double* d) {
      int t = threadIdx.x;
      atomicAdd_block(s, t); atomicSub(s + 1, t); atomicMin(s + 2, -t); atomicMax_system(s + 3, t);
      atomicOr(u, 1u << t % 8); atomicAnd(u + 1, ~(1u << t % 4)); atomicXor(u + 2, t + 1u);
      atomicInc(u + 3, 9); atomicDec(u + 4, 9); atomicMax(u + 5, 0u - t);
      if (atomicCAS(wide, 0ull, 1ull << 40) == 0) atomicExch(wide + 1, 7ull);
      atomicAdd(d, 0.5);
    }"""
    s, u = np.zeros(4, np.int32), np.array([0, 255, 0, 0, 0, 0], np.uint32)
    wide, d = np.zeros(2, np.uint64), np.zeros(1)
    uw.compile(source, backend=backend).k[1, THREADS](s, u, wide, d)
    assert s.tolist() == [2016, -2016, -63, 63]
    assert u.tolist() == [255, 240, 64, 4, 6, 2**32 - 1]
    assert (wide.tolist(), d.tolist()) == ([2**40, 7], [32])


def test_what_a_thread_stores_before_it_returns_is_there_after_the_next_barrier(backend):
    source = """__global__ void k(const float* x, float* total) {
      __shared__ float given[64];
      int t = threadIdx.x;
      float sum = x[t];
      for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (t >= half) { given[t] = sum; return; }
        __syncthreads();
        sum += given[t + half];
      }
      *total = sum;
    }"""
    x, total = np.arange(THREADS, dtype=np.float32), np.zeros(1, np.float32)
    run = uw.compile(source, backend=backend).k[1, THREADS]
    run(x, total)
    assert total[0] == x.sum()
    assert uw.check(run, (x, total)) == []


class JumpProgram:
    """Blocks that each scramble two words and jump to any others, so that loops overlap and have several entries."""

    FUEL = 40

    def __init__(self, seed):
        rng = random.Random(seed)
        self.size = rng.randint(3, 14)
        self.ending = "__syncthreads();" if seed % 2 else ""  # makes each return an exit ahead of a barrier
        backwards = rng.choice([0, 0.15, 0.5])
        self.targets = [
            [rng.randint(0 if rng.random() < backwards else n + 1, self.size) for _ in range(rng.choice([1, 2, 2, 4]))]
            for n in range(self.size)
        ]

    def source(self, name):
        lines = [f"__global__ void {name}(unsigned* out) {{ unsigned a = threadIdx.x, b = 1, fuel = {self.FUEL};"]
        for n, targets in enumerate(self.targets):
            lines.append(f"L{n}: b = a * {2 * n + 3} + b; {'a ^= b >> 2;' if n % 2 else ''}")
            if min(targets) <= n:
                lines.append("if (--fuel == 0) { out[threadIdx.x] = a; return; }")
            cases = "".join(f"case {k}: goto L{target}; " for k, target in enumerate(targets[:-1]))
            lines.append(f"switch ((b >> 1) % {len(targets)}) {{ {cases} default: goto L{targets[-1]}; }}")
        return "\n".join([*lines, f"L{self.size}: {self.ending} out[threadIdx.x] = a + b; }}"])

    def evaluate(self, thread):
        a, b, fuel, n = thread, 1, self.FUEL, 0
        while n < self.size:
            b = (a * (2 * n + 3) + b) % 2**32
            a ^= b >> 2 if n % 2 else 0
            targets = self.targets[n]
            fuel -= min(targets) <= n
            if fuel == 0:
                return a
            n = targets[(b >> 1) % len(targets)]
        return (a + b) % 2**32


def test_random_jumps(backend):
    programs = {f"k{seed}": JumpProgram(seed) for seed in range(40)}
    module = uw.compile("\n".join(program.source(name) for name, program in programs.items()), backend=backend)
    for name, program in programs.items():
        out = np.zeros(THREADS, np.uint32)
        module[name][1, THREADS](out)
        assert out.tolist() == [program.evaluate(thread) for thread in range(THREADS)], program.source(name)
