"""Seeded kernels that take a float's bits through a chain of steps, in registers, shuffles and memory.

A chain of the idioms in docs/number-formats.md must be differentiated. One with any other step may be refused, but may
not get a wrong slope. Each step changes the integer `k`, and `o` holds the bits of another input.

Differences across a rounding would show its staircase. So every input is a multiple of STEP, which even a bfloat16
holds exactly, and moves by one STEP. That takes it past no other input's magnitude and past no power of two.
"""

import random
from string import Template

import numpy as np
from random_program import Launch, Program

THREADS, STEP = 16, 1 / 128
MAGNITUDES = STEP * np.arange(10, 256, 4)

SINGLE = {"F": "float", "U": "unsigned", "S": "int", "TOP": 31, "FRACTION": 23, "BIAS": 127, "ONE": "1u"}
SINGLE |= {"bits": "__float_as_uint", "real": "__uint_as_float"}
DOUBLE = {"F": "double", "U": "unsigned long long", "S": "long long", "TOP": 63, "FRACTION": 52, "BIAS": 1023}
DOUBLE |= {"ONE": "1ull", "bits": "__double_as_longlong", "real": "__longlong_as_double"}

PRELUDE = """
#include <cstring>
template <class T> __device__ __noinline__ T first_of(T a, T b, int n) { return n > 0 ? a : b; }
template <class T> struct Tagged { int tag; T word; };
"""

ENTRANCES = [
    "k = $bits(a);",
    "k = $bits(a);",
    "memcpy(&k, &a, sizeof k);",
    "{ union { $F real; $U word; } both; both.real = a; k = both.word; }",
    "k = ((const $U*)x)[t];",
    "{ __shared__ $F cells[16]; cells[t] = a; __syncthreads(); k = (($U*)cells)[t ^ 1]; }",
]
EXITS = [
    "r = $real(k);",
    "r = $real(k);",
    "memcpy(&r, &k, sizeof k);",
    "{ union { $F real; $U word; } both; both.word = k; r = both.real; }",
    "{ __shared__ $F cells[16]; (($U*)cells)[t] = k; __syncthreads(); r = cells[15 - t]; }",
]
MOVES = [
    "k = __shfl_xor_sync(0xffff, k, 3);",
    "k = __shfl_sync(0xffff, k, (t + n) % 16);",
    "{ __shared__ $U words[16]; words[t] = k; __syncthreads(); k = words[(t + 5) % 16]; }",
    "__syncthreads(); dynamic[t] = k; __syncthreads(); k = dynamic[t ^ 2];",
    "{ $U words[3] = {k, o, k}; words[n % 3] = words[t % 3]; k = words[(t + n) % 3]; }",
    "for (int turn = 0; turn < n + t % 2; ++turn) { $U held = k; k = spare; spare = held; }",
    "k = first_of(k, o, t % 3);",
    "{ __shared__ Tagged<$U> items[16]; items[t] = {t, k}; __syncthreads(); k = items[items[t].tag ^ 4].word; }",
    "if (t % 4 == n % 4) k = o;",
]
SIGNS = ["k &= ~SIGN;", "k ^= SIGN;", "k |= SIGN;", "k ^= o & SIGN;", "k = (k & ~SIGN) | (o & SIGN);"]
SELECTS = [
    "{ $U mask = -($U)(t < n); k = (k & mask) | (o & ~mask); }",
    "{ $U mask = ($S)o >> $TOP; k = o ^ ((k ^ o) & mask); }",
    "{ $U mask = ($S)k >> $TOP; k = (o & mask) | (k & ~mask); }",
]
PACKINGS = {
    "float": [
        "k = __shfl_xor_sync(0xffff, (unsigned long long)k << 32 | o, 1) >> 32;",
        "{ unsigned long long pair = (unsigned long long)o << 32 | k; k = t % 2 ? pair : pair >> 32; }",
        "k = __byte_perm(o, __byte_perm(k, 0, 0x1032), 0x5476);",
        "{ __shared__ uint4 packets[16]; packets[t] = make_uint4(o, k, k, o); __syncthreads(); k = packets[t ^ 1].z; }",
    ],
    "double": [
        "{ double v = $real(k); int high = __shfl_xor_sync(0xffff, __double2hiint(v), 1);"
        " k = $bits(__hiloint2double(high, __shfl_xor_sync(0xffff, __double2loint(v), 1))); }",
        "{ unsigned high = k >> 32, low = k; k = (unsigned long long)high << 32 | low; }",
    ],
}
ROUNDINGS = {
    "float": [
        "k = k >> 16 << 16;",
        "k = (k + 0x8000) & 0xffff0000;",
        "k = (k + 0x7fff + (k >> 16 & 1)) >> 16 << 16;",
        "k = (k + 0x1000) & 0xffffe000;",
        "k = (k + (t * 2654435761u & 0xffff)) & 0xffff0000;",
        "{ unsigned pair = __byte_perm(k, o, 0x3276); k = t % 2 ? pair << 16 : pair & 0xffff0000; }",
        "k &= 0x7f800000;",
    ],
    "double": ["k &= ~0ull << 29;", "k = (k + (1ull << 31)) >> 32 << 32;", "k &= 0xfff0000000000000;"],
}

OTHER_MOVES = [
    "__syncthreads(); words[t] = k; __syncthreads(); k = words[t ^ 1];",
    "__syncthreads(); words[t] = 0; atomicAdd(&words[t], k); __syncthreads(); k = words[t ^ 1];",
    "__syncthreads(); words[t] = k; k = atomicExch(&words[t], o);",
    "__syncthreads(); dynamic[t] = 0; atomicOr(&dynamic[t], k); __syncthreads(); k = dynamic[t ^ 1];",
    "{ $U copy; for (int byte = 0; byte < sizeof k; ++byte) ((char*)&copy)[byte] = ((char*)&k)[byte]; k = copy; }",
    "{ $U copy = 0; for (int bit = 0; bit <= $TOP; bit += 8) copy |= (k >> bit & 0xff) << bit; k = copy; }",
    "{ $U key = n * 0x9e3779b9u; k = __shfl_xor_sync(0xffff, k ^ key, 1) ^ key; }",
    "k = __shfl_xor_sync(0xffff, ~k, 1); k = ~k;",
    "k = first_of(k + n, o, n) - n;",
    "k = k * (t % 2) + o * (1 - t % 2);",
]
ARITHMETIC = [
    "k += $ONE << $FRACTION;",
    "k -= ($U)(n % 3) << $FRACTION;",
    "k += 1;",
    "k |= 1;",
    "k ^= $ONE << ($FRACTION - 1);",
    "k = max(k & ~SIGN, o & ~SIGN);",
    "k = min(($S)k, ($S)o);",
    "k = (k & ~SIGN) / 2 + (o & ~SIGN) / 2;",
    "k = (k & ~SIGN) + (o & ~SIGN) - UNIT;",
    "k = (UNIT >> 1) + ((k & ~SIGN) >> 1);",
    "k = UNIT / 2 * 3 - ((k & ~SIGN) >> 1);",
    "k = 2 * UNIT - (k & ~SIGN);",
    "k = (k & (($ONE << $FRACTION) - 1)) | UNIT;",
    "k = $bits(($F)($S)(k & ~SIGN) / ($ONE << $FRACTION) - $BIAS);",
    "k = ($S)($real(k) * ($F)($ONE << $FRACTION)) + UNIT;",
    "k = ($U)(($real(k) + $BIAS) * ($F)($ONE << $FRACTION));",
    "k = max(($S)($real(k) * ($F)($ONE << $FRACTION)) + ($S)UNIT, ($S)0);",
    "k = $real(k) < -87 ? 0 : ($U)(__float2int_rn($real(k) * 65536) + ($BIAS << 16)) << ($FRACTION - 16);",
    "k = ($U)(int)($real(k) * 1048576 + ($BIAS << 20)) << ($FRACTION - 20);",
    "__syncthreads(); dynamic[t] = k & ~SIGN; __syncthreads();"
    " for (int j = 0; j < n; ++j) k = max(k & ~SIGN, dynamic[j]);",
    "__syncthreads(); words[t] = 0; __syncthreads(); atomicMax(&words[t / 4], k & ~SIGN);"
    " __syncthreads(); k = words[t % 4];",
]

KERNEL = """__global__ void kernel(const $F* x, $F* y, $U* words, int n) {
  extern __shared__ $U dynamic[];
  const $U SIGN = $ONE << $TOP, UNIT = ($U)$BIAS << $FRACTION;
  int t = threadIdx.x;
  $F a = x[t], b = x[16 + t], r;
  $U k, o = $bits(b), spare = o;
  STEPS
}
"""
RESULTS = ["y[t] = r;", "y[t] = r * b + a;", "y[t] += r * r;"]


def generate(seed):
    choose = random.Random(seed)
    names = choose.choice([SINGLE, SINGLE, DOUBLE])
    exact = [MOVES, MOVES, SIGNS, SELECTS, PACKINGS[names["F"]]]

    def draw(kinds, least, most):
        return [choose.choice(choose.choice(kinds)) for _ in range(choose.randint(least, most))]

    is_documented = choose.random() < 0.5
    if is_documented:
        steps = draw([*exact, ROUNDINGS[names["F"]], ROUNDINGS[names["F"]]], 1, 4)
    else:
        odd = [[OTHER_MOVES], [ARITHMETIC], [ARITHMETIC], [OTHER_MOVES, ARITHMETIC], [ARITHMETIC, OTHER_MOVES]]
        steps = [*draw(exact, 0, 2), *map(choose.choice, choose.choice(odd)), *draw(exact, 0, 2)]
    steps = [choose.choice(ENTRANCES), *steps, choose.choice(EXITS), choose.choice(RESULTS)]
    source = Template(KERNEL.replace("STEPS", "\n  ".join(steps))).substitute(names)

    rng = np.random.default_rng(seed)
    real, word = (np.float32, np.uint32) if names is SINGLE else (np.float64, np.uint64)

    def launch():
        x = rng.permutation(MAGNITUDES)[: 2 * THREADS] * rng.choice([-1, 1], 2 * THREADS)
        arrays = {"x": x.astype(real), "y": np.ones(THREADS, real), "words": np.zeros(THREADS, word)}
        return Launch(arrays | {"n": int(rng.integers(1, 12))}, (1,), (THREADS,), 8 * THREADS)

    return Program(
        seed, source, [launch(), launch()], ["x"], ["y"], prelude=PRELUDE, may_be_refused=not is_documented, grain=STEP
    )
