"""Seeded stencils on a flat index, which they divide into coordinates, and those again into bands and phases.

Each is `kernel(u, c, out, s, w, h, d, p)` in doubles, on d planes of h rows of w cells. The period p is often a
multiple of a row or a plane, where it is easily mistaken for one.
"""

import random

import numpy as np
from random_program import Launch, Program
from stencil_generator import PRELUDE, TERMS, UPDATES

# The coordinates, and their order in memory from the finest.
SPLITS = [
    ("x = i % w, y = i / w", "xy"),
    ("x = i % w, y = i / w", "xy"),
    ("y = i / w, x = i - y * w", "xy"),
    ("x = i % (w * h) % w, y = i / w % h", "xy"),
    ("x = i % w, y = i / w % h, z = i / (w * h)", "xyz"),
    ("row = i / w, x = i - row * w, y = row % h, z = row / h", "xyz"),
    ("z = i / (w * h), y = i % (w * h) / w, x = i % (w * h) % w", "xyz"),
    ("z = i % d, x = i / d % w, y = i / (d * w)", "zxy"),
]
LENGTHS = {"x": "w", "y": "h", "z": "d"}
DIVISORS = ["p", "p", "p", "p", "w", "h", "(2 * w)", "(w * h)", "(w + 1)", "(w * p)", "2", "3", "16", "32", "64"]

# Where the neighbour of `a` at the distance `k` is read, along an axis of length `n`.
NEIGHBOURS = [
    "min(max((int){a} + {k}, 0), {n} - 1)",
    "((int){a} + {k} < 0 ? 0 : (int){a} + {k} >= {n} ? {n} - 1 : {a} + {k})",
    "({a} + {k} + {n}) % {n}",
    "({a} + {k} + 2 * {n}) % {n}",
    "(((int){a} + {k}) % {n} + {n}) % {n}",
    "(({a} + {k}) & ({n} - 1))",
    "(unsigned)({a} + {k}) % {n}",
    "min(abs((int){a} + {k}), {n} - 1)",
    "({a} + {k} + 2 * p) % p % {n}",
]
GUARDS = ["(int){a} + {k} >= 0 && (int){a} + {k} < {n}", "(unsigned)({a} + {k}) < {n}"]


class Generator:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.split, self.axes = self.random.choice(SPLITS)
        self.type = self.random.choice(["int", "int", "int", "unsigned", "long long", "size_t"])
        self.width = self.random.choice([None, None, None, 16, 32])  # if it is a constant
        self.block = self.random.choice([32, 32, 64, 24])
        self.cells = " * ".join(LENGTHS[axis] for axis in self.axes)
        self.indices = ["i", *self.axes]  # values that are never negative
        self.parts = []

    def part(self):
        name, whole = f"a{len(self.parts)}", self.random.choice(["x", *self.indices, *self.parts])
        shift = self.random.choice(["", "", "", "", " + 1", " - 2", " + w"])
        by = self.random.choice(DIVISORS)
        form = self.random.choice(["{0} % {1}", "{0} % {1}", "{0} % {1}", "{0} / {1}", "{0} - {0} / {1} * {1}"])
        if whole in self.indices and shift != " - 2":
            self.indices.append(name)
        self.parts.append(name)
        return f"{self.type} {name} = {form.format(f'({whole}{shift})', by)};"

    def weight(self):
        part = self.random.choice(self.parts or self.axes)
        choices = [f"(1 + 0.25 * ({part} % 13))", f"({part} == 1 ? 2.0 : 0.75)", "1.25"]
        return self.random.choice(choices + [f"c[{part}]"] * 4 * (part in self.indices))

    def index(self, places):
        text = places[self.axes[-1]]
        for axis in reversed(self.axes[:-1]):
            text = f"({text}) * {LENGTHS[axis]} + {places[axis]}"
        return text

    def tap(self, style):
        moved = self.random.sample(self.axes, self.random.choice([1, 1, 1, 2]))
        steps = [{"a": axis, "n": LENGTHS[axis], "k": self.random.choice([-2, -1, -1, 1, 1, 2])} for axis in moved]
        offset = self.index(dict.fromkeys(self.axes, 0) | {step["a"]: step["k"] for step in steps})
        tests = [style.format(**step) for step in steps if style in GUARDS]
        if style in NEIGHBOURS:
            at = self.index({axis: axis for axis in self.axes} | {step["a"]: style.format(**step) for step in steps})
        else:
            at = f"i + ({offset})" if tests else f"(i + 2 * n + ({offset})) % n"
        if self.parts and self.random.random() < 0.15:
            tests.append(
                f"{self.random.choice(self.parts)} {self.random.choice(['!= 0', '< w - 2', '> 1', '< p / 2'])}"
            )
        term = self.random.choice([TERMS[0], *TERMS]).format(weight=self.weight(), v=f"u[{at}]", k=f"c[{at}]")
        return f"if ({' && '.join(tests)}) sum += {term};" if tests else f"sum += {term};"

    def source(self):
        size = self.random.choice(["blockDim.x", "blockDim.x", self.block])
        styles = [*NEIGHBOURS, *NEIGHBOURS[:3], *GUARDS * 3, "round the whole array"]
        style = self.random.choice(styles)
        lines = [
            f"const int w = {self.width or 'width'}, n = {self.cells};",
            f"{self.type} i = ({self.type})blockIdx.x * {size} + threadIdx.x;",
            "if (i >= n) return;",
            f"{self.type} {self.split};",
            *(self.part() for _ in range(self.random.choice([0, 1, 1, 1, 2, 3]))),
            "double centre = u[i], sum = 0;",
            *(self.tap(style if self.random.random() < 0.85 else self.random.choice(styles)) for _ in range(2)),
            *[self.tap(style)] * self.random.randint(0, 1),
            self.random.choice(UPDATES).format(i="i"),
        ]
        parameters = "const double* u, const double* c, double* out, double s, int width, int h, int d, int p"
        return f"__global__ void kernel({parameters}) {{\n  " + "\n  ".join(lines) + "\n}\n"

    def launch(self, widths):
        w, h = self.width or self.random.choice(widths), self.random.randint(3, 6)
        d = self.random.choice([2, 3]) if "z" in self.axes else 1
        p = self.random.choice([w, 2 * w, 2 * w, 3 * w, w * h, 2 * w * h, w // 2, 16, 3])
        rng, cells = np.random.default_rng(self.random.getrandbits(32)), w * h * d
        u, out = rng.standard_normal((2, cells))
        arguments = {"u": u, "c": rng.standard_normal(cells + 3 * w), "out": out, "s": 0.3}
        blocks = max(-(-cells // self.block) + self.random.choice([0, 0, 0, 1, -1]), 1)
        return Launch(arguments | {"width": w, "h": h, "d": d, "p": p}, (blocks,), (self.block,))


def generate(seed):
    generator = Generator(seed)
    source = generator.source()
    launches = [generator.launch(widths) for widths in ([16, 32], [16, 17, 20], [5, 18])]
    return Program(seed, source, launches, ["u", "c", "out", "s"], ["out"], prelude=PRELUDE)
