"""Random kernels that pass numbers through tiles of shared memory, a phase between each two barriers.

They have what must stop a gather, a plain access or a refill: cells that are stored twice or not at all, guards that
change from round to round, and tiles that outlive a round. UNWEAVE_SEEDS=1000 runs more of them.
"""

import os
import random

import numpy as np
import pytest
from kernel_properties import copied

import unweave as uw

SEEDS = int(os.environ.get("UNWEAVE_SEEDS", "24"))
BLOCKS = [(32, 1), (8, 4), (16, 3), (5, 3), (64, 1)]
TERMS = ["{w} * {v}"] * 4 + [
    "{v}",
    "-{v} * 0.5",
    "{w} * {v} * {v}",
    "{w} * {v} * {other}",
    "sin({v}) * {w}",
    "{v} * sum * 0.1",
]
GUARDS = [None] * 5 + ["t < N / 2", "t + round < n", "(t + round) % 3 != 0", "x[t] > 0", "blockIdx.x == 0"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choice = self.random.choice
        self.block = self.choice(BLOCKS)
        self.threads = self.block[0] * self.block[1]
        self.step = self.choice([1, 1, 1, 2, 3])
        self.cells = self.step * (self.threads + 8)

    def guarded(self, lines):
        guard = self.choice(GUARDS)
        return [f"if ({guard}) {{", *lines, "}"] if guard else lines

    def fill(self, tile):
        value = self.choice(["x[i]", "x[i + round]", "x[i] * w[1]", "x[i + blockIdx.x]"])
        ways = [
            [f"for (int i = t; i < M; i += N) {tile}[i] = {value};"],
            [f"for (int i = t; i < M; i += N) {tile}[i / 4 * 4 + i % 4] = {value};"],
            [f"for (int i = t; i < M; i += N) {tile}[M - 1 - i] = {value};"],
            [f"for (int i = t; i < M; i += N) if (i + round > 1 && i < n) {tile}[i] = {value}; else {tile}[i] = 0.5;"],
            [f"for (int k = t; k < M + 3; k += N) {{ int i = min(k, M - 1); {tile}[i] = {value}; }}"],
            [f"{{ int i = t; {tile}[i] = {value}; }}", f"for (int i = N + t; i < M; i += N) {tile}[i] = {value};"],
        ]
        return [*self.choice(ways), "__syncthreads();"]

    def taps(self, tile, other):
        point = self.choice([f"t * {self.step}"] * 4 + [f"(N - 1 - t) * {self.step}", "t / 2", "t + n % 2"])

        def term(k):
            weight = self.choice([f"w[{k}]", f"w[{k} + round]", "0.75", "w[t]", "b[3]" if other == "b" else "w[0]"])
            return self.choice(TERMS).format(w=weight, v=f"{tile}[{point} + {k}]", other=f"{other}[{point} + {k}]")

        if self.random.random() < 0.4:
            return [f"for (int k = 0; k < {self.random.randint(2, 7)}; ++k) sum += {term('k')};"]
        lines = [f"sum += {term(k)};" for k in self.random.sample(range(7), self.random.randint(1, 5))]
        return lines[:-1] + self.guarded(lines[-1:])

    def phase(self):
        tile, other = self.random.sample("ab", 2)
        own = f"t * {self.step} + {self.random.randrange(4)}"
        kind = self.choice(["fill", "out", "out", "across", "in place", "own"])
        if kind == "fill":
            return self.fill(tile)
        if kind == "own":
            return [*self.guarded([f"{tile}[{own}] += sin({other}[t]);"]), "__syncthreads();"]
        taps = ["sum = 0.25;", *self.guarded(self.taps(tile, other if kind == "out" else tile))]
        endings = {
            "out": ["total += sum;"],
            "across": self.guarded([f"{other}[{own}] = sum;"]),
            "in place": ["__syncthreads();", *self.guarded([f"{tile}[{own}] = sum;"])],
        }
        return [*taps, *endings[kind], "__syncthreads();"]

    def source(self):
        fills = self.fill("a") + self.fill("b")
        phases = [line for _ in range(self.random.randint(0, 3)) for line in self.phase()]
        last = ["sum = 0;", *self.guarded(self.taps("a", "b")), "total += sum;", "__syncthreads();"]
        loop = "for (int round = 0; round < rounds; ++round) {"
        body = self.choice(
            [
                [*fills, *phases, *last],
                [loop, *fills, *phases, *last, "}"],
                [loop, *fills, *last, "}"],
                [*fills, loop, *phases, *last, "}"],
                [*fills, loop, "if (round != 1) {", *phases, "}", *last, "}"],
            ]
        )
        storage = self.choice(
            ["__shared__ double a[M], b[M];"] * 3 + ["extern __shared__ double a[]; double* b = a + M;"]
        )
        lines = [
            "__global__ void kernel(const double* x, const double* w, double* y, int n, int rounds) {",
            f"const int N = {self.threads}, M = {self.cells}, round = 0, t = threadIdx.y * blockDim.x + threadIdx.x;",
            storage,
            "double total = 0, sum;",
            *body,
            "y[blockIdx.x * N + t] = total;",
        ]
        return "\n  ".join(lines) + "\n}\n"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_gradients_match_differences_and_have_no_race(seed):
    generator = Generator(seed)
    source, rng = generator.source(), np.random.default_rng(seed)
    x, w = 0.5 * rng.standard_normal((2, generator.cells + 8))
    args = {"x": x, "w": w, "y": np.zeros(2 * generator.threads), "n": generator.threads - 3, "rounds": 3}
    shape = 2, generator.block, 16 * generator.cells * ("extern" in source)
    wrt = generator.choice([["x"], ["x", "w"]])
    run = uw.compile(source, backend="interpreter")["kernel"][shape]
    assert uw.check(run, args, wrt=wrt) == [], source

    direction, cotangent = {name: rng.standard_normal(x.shape) for name in wrt}, rng.standard_normal(args["y"].shape)
    ahead, behind = (copied(args) | {name: args[name] + h * direction[name] for name in wrt} for h in (1e-6, -1e-6))
    run(**ahead)
    run(**behind)
    expected = pytest.approx((ahead["y"] - behind["y"]) @ cotangent / 2e-6, rel=1e-5, abs=1e-5)
    for each in [run, uw.compile(source)["kernel"][shape]] if seed % 3 == 0 else [run]:
        gradients = uw.vjp(each, copied(args), wrt)({"y": cotangent})
        assert sum(gradients[name] @ direction[name] for name in wrt) == expected, source
