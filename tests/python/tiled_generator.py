"""Seeded stencils that work tile by tile, and find their tile, their cell and their halo by dividing.

Each is `kernel(u, c, out, s, w, h)` in doubles. The tile stands in static or dynamic shared memory, or nowhere.
"""

import itertools
import random

import numpy as np
from random_program import Launch, Program
from stencil_generator import PRELUDE, REDIRECTIONS, TERMS, UPDATES

TILES = [(8, 4), (8, 4), (16, 2), (4, 4), (5, 3), (32, 1)]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tile = self.random.choice(TILES)
        self.radius = self.random.choice([1, 1, 2])
        self.memory = self.random.choice(["static", "static", "dynamic", None])
        self.border = self.random.choice([*REDIRECTIONS.values(), None])  # or else zeros
        self.has_flat_block, self.has_flat_grid = (self.random.random() < 0.5 for _ in range(2))
        self.rows = self.random.choice([1, 1, 2])  # for each thread

    def split(self, quotient, remainder, dividend, divisor):
        rest = self.random.choice([f"{dividend} % {divisor}"] * 2 + [f"{dividend} - {quotient} * {divisor}"])
        return f"int {quotient} = {dividend} / {divisor}, {remainder} = {rest};"

    def read(self, x, y):
        if self.border is None:
            return f"({x} >= 0 && {x} < w && (unsigned)({y}) < h ? u[({y}) * w + {x}] : 0.0)"
        return f"u[({self.border.format(p=y, n='h')}) * w + {self.border.format(p=x, n='w')}]"

    def coordinates(self):
        across, down = self.tile
        width = across if self.memory == "static" or self.has_flat_block else "blockDim.x"
        yield f"const int R = {self.radius}, TW = {width}, TH = {down * self.rows}, SW = TW + 2 * R, SH = TH + 2 * R;"
        if self.has_flat_block:
            yield "int t = threadIdx.x;"
            yield self.split("ty", "tx", "t", "TW")
        else:
            yield "int tx = threadIdx.x, ty = threadIdx.y, t = ty * TW + tx;"
        if self.has_flat_grid:
            yield "int tiles = (w + TW - 1) / TW;"
            yield self.split("by", "bx", "blockIdx.x", "tiles")
        else:
            yield "int bx = blockIdx.x, by = blockIdx.y;"

    def fill(self):
        threads = self.tile[0] * self.tile[1]
        yield "__shared__ double tile[SW * SH];" if self.memory == "static" else "extern __shared__ double tile[];"
        if self.random.random() < 0.6:
            yield f"for (int k = t; k < SW * SH; k += {threads}) {{"
        else:
            yield f"for (int turn = 0; turn < (SW * SH + {threads - 1}) / {threads}; ++turn) {{"
            yield f"  int k = turn * {threads} + t;"
            yield f"  if (k >= SW * SH) {self.random.choice(['break', 'continue'])};"
        yield "  " + self.split("ly", "lx", "k", "SW")
        yield "  int gx = bx * TW + lx - R, gy = by * TH + ly - R;"
        yield f"  tile[{self.random.choice(['k', 'ly * SW + lx'])}] = {self.read('gx', 'gy')};"
        yield "}"
        yield "__syncthreads();"

    def neighbour(self, dx, dy):
        return f"tile[(row + R + {dy}) * SW + tx + R + {dx}]" if self.memory else self.read(f"x + {dx}", f"y + {dy}")

    def taps(self):
        if self.random.random() < 0.3:
            count, dx, dy = self.random.choice(
                [("2 * R + 1", "k - R", "0"), ("2 * R + 1", "0", "k - R"), ("9", "k % 3 - 1", "k / 3 - 1")]
            )
            yield f"for (int k = 0; k < {count}; ++k) sum += c[k] * {self.neighbour(dx, dy)};"
            return
        reach = range(-self.radius, self.radius + 1)
        for dx, dy in self.random.sample(list(itertools.product(reach, reach)), self.random.randint(2, 3)):
            weight = self.random.choice(["0.75", "c[x % TW]", "c[x % TW % 3]", "c[y / TH]", "c[i % (2 * w) % TW]"])
            yield f"sum += {self.random.choice(TERMS[:2]).format(weight=weight, v=self.neighbour(dx, dy))};"

    def cells(self):
        row = self.random.choice([f"ty * {self.rows} + r", f"r * {self.tile[1]} + ty"])
        yield f"for (int r = 0; r < {self.rows}; ++r) {{"
        yield f"  int row = {row}, x = bx * TW + tx, y = by * TH + row, i = y * w + x;"
        yield "  if (x >= w || y >= h) continue;"
        yield f"  double centre = {self.neighbour(0, 0)}, sum = 0;"
        yield from (f"  {tap}" for tap in self.taps())
        yield "  " + self.random.choice(UPDATES).format(i="i")
        yield "}"

    def source(self):
        lines = [*self.coordinates(), *(self.fill() if self.memory else ()), *self.cells()]
        parameters = "const double* u, const double* c, double* out, double s, int w, int h"
        return f"__global__ void kernel({parameters}) {{\n  " + "\n  ".join(lines) + "\n}\n"

    def launch(self, w, h):
        across, down = self.tile
        rng = np.random.default_rng(self.random.getrandbits(32))
        u, out = rng.standard_normal((2, w * h))
        arguments = {"u": u, "c": rng.standard_normal(w * h + 32), "out": out, "s": 0.3, "w": w, "h": h}
        grid = -(-w // across), -(-h // (down * self.rows))
        halo = 2 * self.radius
        return Launch(
            arguments,
            (grid[0] * grid[1],) if self.has_flat_grid else grid,
            (across * down,) if self.has_flat_block else self.tile,
            8 * (across + halo) * (down * self.rows + halo) if self.memory == "dynamic" else 0,
        )


def generate(seed):
    generator = Generator(seed)
    source, between = generator.source(), generator.random.randint
    launches = [generator.launch(between(9, 20), between(5, 9)), generator.launch(between(1, 8), between(1, 4))]
    return Program(seed, source, launches, ["u", "c", "out", "s"], ["out"], prelude=PRELUDE)
