"""Seeded stencils, in the many ways that people write them. Each is `kernel(u, c, out, s, nx, ny, nz)` in doubles."""

import itertools
import random
from dataclasses import dataclass

import numpy as np
from random_program import Launch, Program

AXES = "xyz"

COORDINATES = [
    "int {a} = blockIdx.{a} * blockDim.{a} + threadIdx.{a};",
    "int {a} = threadIdx.{a} + blockDim.{a} * blockIdx.{a};",
    "long long {a} = (long long)blockIdx.{a} * blockDim.{a} + threadIdx.{a};",
]
FLAT_COORDINATES = {
    2: ["int x = i % nx, y = i / nx;", "int y = i / nx, x = i - y * nx;"],
    3: [
        "int x = i % nx, y = i / nx % ny, z = i / (nx * ny);",
        "int z = i / (nx * ny), rest = i - z * nx * ny, y = rest / nx, x = rest % nx;",
    ],
}

# Where a neighbour at `p` along an axis of length `n` is read. The other styles leave it out instead.
REDIRECTIONS = {
    "clamp": "min(max((int)({p}), 0), {n} - 1)",
    "ternary": "({p} < 0 ? 0 : {p} >= {n} ? {n} - 1 : {p})",
    "periodic": "(({p} + {n}) % {n} + {n}) % {n}",
    "mirror": "min(abs((int)({p})), {n} - 1)",
}
BORDERS = [*REDIRECTIONS, "guard", "unsigned", "return", "copy"]

TERMS = ["{weight} * {v}", "{weight} * flux({v} - centre)", "{weight} * {v} * ({k} > 0 ? {k} : 0.5)"]
UPDATES = [
    "out[{i}] = centre + s * sum;",
    "out[{i}] = 2 * centre - out[{i}] + s * c[{i}] * sum;",
    "if (c[{i}] > -0.5) out[{i}] = s * sum; else out[{i}] = centre;",
]
PRELUDE = "__device__ double flux(double d) { return d / (1 + d * d); }\n"


def index(places):
    text = places[-1]
    for axis, place in reversed(list(zip(AXES, places[:-1], strict=False))):
        text = f"({text}) * n{axis} + {place}"
    return text


@dataclass
class Stencil:
    seed: int
    rank: int
    is_flat: bool
    source: str

    def launch(self, size, block, spare=0):
        """A grid with `spare` more blocks along x than cover the image."""
        size = [int(np.prod(size))] if self.is_flat else size
        block = [int(np.prod(block))] if self.is_flat else block
        grid = [-(-n // threads) for n, threads in zip(size, block, strict=True)]
        return (max(grid[0] + spare, 1), *grid[1:]), tuple(block)

    def arguments(self, size):
        u, c, out = np.random.default_rng(self.seed).standard_normal((3, int(np.prod(size))))
        return {"u": u, "c": c, "out": out, "s": 0.3} | dict(zip(("nx", "ny", "nz"), [*size, 1, 1], strict=False))

    def program(self):
        sizes = [((19, 6, 5), 0), ((2, 3, 5), 1), ((17, 5, 4), -1)]
        launches = [
            Launch(self.arguments(size[: self.rank]), *self.launch(size[: self.rank], (7, 3, 2)[: self.rank], spare))
            for size, spare in sizes
        ]
        return Program(self.seed, self.source, launches, ["u", "c", "out", "s"], ["out"], prelude=PRELUDE)


def _tap(border, axes, steps, term, weight):
    places = [f"{axis} + {step}" for axis, step in zip(axes, steps, strict=True)]
    moved = [(place, f"n{axis}") for place, axis, step in zip(places, axes, steps, strict=True) if step != 0]
    if border in REDIRECTIONS:
        places = [
            REDIRECTIONS[border].format(p=place, n=f"n{axis}") if step != 0 else axis
            for place, axis, step in zip(places, axes, steps, strict=True)
        ]
    statement = f"sum += {term.format(weight=weight, v=f'u[{index(places)}]', k=f'c[{index(places)}]')};"
    tests = {"guard": "{0} >= 0 && {0} < {1}", "unsigned": "(unsigned)({0}) < {1}"}
    if border not in tests or not moved:
        return statement
    return f"if ({' && '.join(tests[border].format(*pair) for pair in moved)}) {statement}"


def _taps(rng, border, axes, radius):
    term = rng.choice(TERMS)
    if rng.random() < 0.3:
        loops = "".join(f"for (int d{axis} = -{radius}; d{axis} <= {radius}; ++d{axis}) " for axis in axes[:2])
        steps = [f"d{axis}" if axis != "z" else 0 for axis in axes]
        return [loops + _tap(border, axes, steps, TERMS[0], "(1.5 + 0.25 * dx)")]
    box = [steps for steps in itertools.product(range(-radius, radius + 1), repeat=len(axes)) if any(steps)]
    chosen = rng.sample(box, min(len(box), rng.randint(2, 6)))
    return [_tap(border, axes, steps, term, round(rng.uniform(0.5, 2), 2)) for steps in chosen]


def generate(seed):
    rng = random.Random(seed)
    rank, border = seed % 3 + 1, BORDERS[seed % len(BORDERS)]
    axes, radius, is_flat = AXES[:rank], rng.choice([1, 1, 2]), rank > 1 and rng.random() < 0.35
    if is_flat:
        lines = ["int i = blockIdx.x * blockDim.x + threadIdx.x;", "if (i >= nx * ny * nz) return;"]
        lines += [rng.choice(FLAT_COORDINATES[rank])]
    else:
        style = rng.choice(COORDINATES)
        lines = [style.format(a=axis) for axis in axes]
        lines += [f"if ({' || '.join(f'{axis} >= n{axis}' for axis in axes)}) return;"]
    here = "i" if is_flat else index(axes)
    edge = "{0} == 0 || {0} == n{0} - 1" if radius == 1 and border == "copy" else "{0} < {1} || {0} >= n{0} - {1}"
    leave = {"return": "return;", "copy": f"{{ out[{here}] = u[{here}]; return; }}"}
    if border in leave:
        lines += [f"if ({' || '.join(edge.format(axis, radius) for axis in axes)}) {leave[border]}"]
    lines += [f"double centre = u[{here}], sum = 0;", *_taps(rng, border, axes, radius)]
    lines += [rng.choice(UPDATES).format(i=here)]
    head = "__global__ void kernel(const double* u, const double* c, double* out, double s, int nx, int ny, int nz)"
    return Stencil(seed, rank, is_flat, f"{head} {{\n  " + "\n  ".join(lines) + "\n}\n")
