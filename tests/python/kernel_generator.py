"""Random CUDA kernels that are free of races by construction.

Between two barriers, each array that a block shares is used in one mode: every thread owns one element, or all only
read, or all only add. A barrier draws new modes, and one is added wherever paths with different modes would meet.
Barriers stand only where the whole block comes together, and collectives where a whole warp does. Loops are short and
every function has a bounded slope, so that finite differences stay accurate.

Each line of a kernel is one statement, or opens or closes one, which lets a failing kernel be reduced line by line.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from random_program import Launch, Program

BLOCKS = [(32,), (64,), (96,), (16, 4), (8, 2, 2), (1,), (5,), (19,), (33,), (45,), (7, 3), (3, 5, 3)]
GRIDS = [(1,), (2,), (3,), (1, 2), (2, 1, 2)]
INPUTS = ["x", "state", "out", "sums", "gain"]
OUTPUTS = ["state", "out", "sums"]
VARIABLES = ["a", "b", "c"]
GATHERED, SUMS_SIZE, PICK_SIZE = 37, 5, 23
X_SIZE = 8192  # above any affine index

UNARY = ["sin({})", "cos({})", "tanh({})", "-({})", "fabs({})", "atan({})", "exp(-fabs({}))", "fmax({}, 0.25)"]
BINARY = [
    "(0.5 * {} + 0.5 * {})",
    "({} - 0.25 * {})",
    "({} * sin({}))",
    "tanh({} * {})",
    "({} / (2.0 + cos({})))",
    "fmin({}, {})",
    "hypot({}, 2.0 + sin({}))",
]
# The suffix of __shfl, and the lane that it reads for a selector s and a width w.
SHUFFLES = {
    "": "lane / {w} * {w} + {s} % {w}",
    "_up": "lane % {w} >= {s} ? lane - {s} : lane",
    "_down": "lane % {w} + {s} < {w} ? lane + {s} : lane",
    "_xor": "lane ^ {s}",
}
FIRST_INPUTS = ["g", "g", "4 * g", "t", "g % 7"]
READ, ADD = "read", "add"  # any other mode is the distance from a thread to the element that it owns


class Level(IntEnum):
    """The threads that are known to come to a place together."""

    THREAD = 0
    WARP = 1
    BLOCK = 2


@dataclass(frozen=True)
class Scope:
    level: Level
    integers: tuple  # pairs of an expression that is never negative, and the level at which it is uniform
    depth: int = 0
    loop: tuple | None = None  # the level of the innermost loop's body, and the modes at its head
    label: str | None = None  # that ends an enclosing statement
    in_kernel: bool = True

    def nested(self, level=Level.BLOCK, **changes):
        return replace(self, level=min(self.level, level), depth=self.depth + 1, **changes)


@dataclass
class Kernel:
    seed: int
    source: str
    grid: tuple
    block: tuple

    @property
    def shape(self):
        return self.grid, self.block, 8 * math.prod(self.block)

    def arguments(self):
        rng = np.random.default_rng(self.seed)
        threads = math.prod(self.grid) * math.prod(self.block)
        sizes = {"x": X_SIZE, "state": threads, "out": 2 * threads, "sums": SUMS_SIZE}
        return {name: rng.uniform(-1, 1, size) for name, size in sizes.items()} | {
            "pick": rng.integers(0, 100, PICK_SIZE, np.int32),
            "gain": rng.uniform(0.5, 1),
            "n": int(rng.integers(1, 9)),
        }

    def program(self):
        drawn = self.arguments()
        arguments = {name: drawn[name] for name in ["x", "pick", "state", "out", "sums", "gain", "n"]}
        return Program(self.seed, self.source, [Launch(arguments, *self.shape)], INPUTS, OUTPUTS)


def generate(seed):
    return Generator(seed).kernel()


class Generator:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.grid, self.block = self.random.choice(GRIDS), self.random.choice(BLOCKS)
        self.size = math.prod(self.block)
        self.cooperates = self.chance(0.75)
        self.exits = self.chance(0.4)
        self.has_calls = self.chance(0.3)
        self.has_local = self.chance(0.5)
        self.output = self.random.choice(["out[2 * g + {}]", f"out[g + {{}} * {self.size * math.prod(self.grid)}]"])
        shared = self.random.sample(["tile", "dynamic"], self.random.randint(0, 2)) if self.cooperates else []
        self.modes = dict.fromkeys(["row", *shared], 0)
        self.lines, self.indent, self.names, self.budget = [], 0, 0, 0

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, *lines):
        self.lines += ["  " * self.indent + line for line in lines]

    @contextmanager
    def braces(self, head, tail="}"):
        self.emit(f"{head} {{".lstrip())
        self.indent += 1
        yield
        self.indent -= 1
        self.emit(tail)

    # Expressions.

    def integer(self, scope, limit, level=Level.THREAD):
        """An expression from 0 to limit - 1 that is uniform at this level."""
        terms = [name for name, uniform in scope.integers if uniform >= level]
        first, second = self.random.choice(terms), self.random.choice(terms)
        forms = [first, first, f"({first} + {second})", f"({first} * {self.random.randint(2, 7)} + 1)"]
        if scope.in_kernel:
            forms.append(f"pick[{first} % {PICK_SIZE}]")
        return f"{self.random.choice(forms)} % {limit}"

    def affine(self, scope):
        """An index that may or may not belong to one thread, which the compiler will try to prove."""
        counters = [name for name, _ in scope.integers if name.startswith("i")]
        terms = self.random.sample(["g", "g", "t", "block", "threadIdx.x", "threadIdx.y", "1", *counters], 2)
        return " + ".join(self.random.choice(["", "", "2 * ", "4 * ", "n * "]) + term for term in terms)

    def condition(self, scope, level=Level.THREAD):
        if level == Level.THREAD and self.chance(0.3):
            return f"{self.variable()} > {self.random.uniform(-0.5, 0.5):.7f}"
        if level == Level.THREAD and scope.in_kernel and self.chance(0.2):
            thread, relation = self.random.choice(["t", "g"]), self.random.choice(["<", "<", ">=", "=="])
            return f"{thread} {relation} {self.integer(scope, 9, Level.BLOCK)} * 4"
        limit = self.random.randint(2, 7)
        test = f"{self.integer(scope, limit, level)} {self.random.choice(['<', '==', '>='])} {limit // 2}"
        return (
            f"({test} {self.random.choice(['&&', '||'])} {self.condition(scope, level)})" if self.chance(0.15) else test
        )

    def variable(self):
        return self.random.choice(VARIABLES)

    def own(self, array):
        return f"{array}[(t + {self.modes[array]}) % {self.size}]" if self.modes[array] else f"{array}[t]"

    def places(self, scope):
        """What this thread alone may read and write."""
        if not scope.in_kernel:
            return []
        places = [self.own(array) for array, mode in self.modes.items() if mode not in (READ, ADD)]
        places.append(self.output.format(self.random.choice([0, 1, self.integer(scope, 2)])))
        return places + [f"local[{self.integer(scope, 3)}]"] * (2 * self.has_local)

    def leaf(self, scope):
        if not scope.in_kernel or self.chance(0.5):
            return self.variable()
        gathers = [f"{array}[{self.integer(scope, self.size)}]" for array, mode in self.modes.items() if mode == READ]
        inputs = [f"x[{self.integer(scope, GATHERED)}]", f"x[{self.affine(scope)}]", f"x[{self.affine(scope)}]", "gain"]
        return self.random.choice(self.places(scope) + gathers * 3 + inputs)

    def expression(self, scope, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.leaf(scope)
        left, right = self.expression(scope, depth - 1), self.expression(scope, depth - 1)
        if self.chance(0.1):
            return f"({self.condition(scope)} ? {left} : {right})"
        if scope.in_kernel and self.has_calls and self.chance(0.15):
            return f"table[{self.integer(scope, 2)}]({left}, {right}, {self.integer(scope, 11)})"
        return self.random.choice(UNARY + BINARY * 2).format(left, right)

    def update(self, target, value):
        return self.random.choice(["{} = {};", "{} = {};", "{} += 0.25 * {};", "{} *= cos({});"]).format(target, value)

    # Statements.

    def statements(self, scope, count):
        for _ in range(count):
            choices = self.choices(scope)
            self.budget -= 1
            self.random.choices(list(choices), list(choices.values()))[0](scope)

    def choices(self, scope):
        """The statements that may stand here, with their weights."""
        choices = {self.assignment: 6}
        if self.budget > 0 and scope.depth < 3:
            choices |= {self.branch: 3, self.loop: 4, self.switch: 0.5, self.labelled: 0.7}
        if scope.loop and scope.level == scope.loop[0]:
            choices[self.jump] = 3
        if scope.label:
            choices[self.goto] = 4
        if self.exits or not scope.in_kernel:
            choices[self.exit] = 1
        if scope.in_kernel:
            choices |= {
                self.store: 5,
                self.store_through_pointer: 0.7,
                self.atomic: 1 + 3 * (ADD in self.modes.values()),
            }
        if scope.in_kernel and self.cooperates and scope.level >= Level.WARP:
            choices |= {self.shuffle: 3, self.warp_exchange: 0 if self.exits else 1}
        if scope.in_kernel and self.cooperates and scope.level == Level.BLOCK:
            choices |= {self.barrier: 6, self.short_lived_array: 0 if self.exits else 1.5}
            choices[self.compaction] = 0.5 if scope.depth == 0 and not self.exits else 0
        return choices

    def body(self, scope):
        modes = self.modes
        self.statements(scope, self.random.randint(1, 4))
        self.restore(modes)

    def restore(self, modes):
        if modes != self.modes:
            self.emit("__syncthreads();")
        self.modes = modes

    def level_within(self, scope):
        return self.random.choice([Level.THREAD, scope.level, scope.level, min(scope.level, Level.WARP)])

    def assignment(self, scope):
        self.emit(self.update(self.variable(), self.expression(scope)))

    def store(self, scope):
        self.emit(self.update(self.random.choice(self.places(scope)), self.expression(scope)))

    def store_through_pointer(self, scope):
        first, second = self.random.choices(self.places(scope) + VARIABLES[:1], k=2)
        pointer = self.fresh("p")
        self.emit(f"double* {pointer} = {self.condition(scope)} ? &{first} : &{second};")
        self.emit(self.update(f"*{pointer}", self.expression(scope, 1)))

    def atomic(self, scope):
        targets = [(array, self.size) for array, mode in self.modes.items() if mode == ADD] * 3
        array, size = self.random.choice([*targets, ("sums", SUMS_SIZE)])
        self.emit(f"atomicAdd(&{array}[{self.integer(scope, size)}], sin({self.expression(scope, 1)}) / 16);")

    def branch(self, scope):
        level = self.level_within(scope)
        with self.braces(f"if ({self.condition(scope, level)})"):
            self.body(scope.nested(level))
        if self.chance(0.4):
            with self.braces("else"):
                self.body(scope.nested(level))

    def switch(self, scope):
        with self.braces(f"switch ({self.integer(scope, 4)})"):
            for label in ["case 0:", "case 2:", "default:"]:
                with self.braces(label):
                    self.statements(scope.nested(Level.THREAD, loop=None), 1)
                    self.emit(*["break;"] * self.chance(0.6))

    def loop(self, scope):
        level, i = self.level_within(scope), self.fresh("i")
        count = self.random.choice([self.integer(scope, 4, level), self.integer(scope, 5, level), "2", "3"])
        inner = scope.nested(level, integers=(*scope.integers, (i, level), (i, level)), loop=(level, self.modes))
        condition = f"{i} < {count}" + (f" && {self.condition(inner, level)}" if self.chance(0.15) else "")
        head, tail = self.random.choice(
            [(f"for (int {i} = 0; {condition}; ++{i})", "}")] * 3
            + [(f"for (int {i} = {count}; {i}-- > 0;)", "}"), (f"int {i} = 0; do", f"}} while (++{condition});")]
        )
        with self.braces(head, tail):
            self.body(inner)
            if level > Level.THREAD and self.chance(0.2):
                self.emit(f"if ({self.condition(inner)}) continue;")
                self.statements(inner.nested(Level.THREAD), 1)

    def jump(self, scope):
        modes = self.modes
        with self.braces(f"if ({self.condition(scope, scope.level)})"):
            self.statements(scope.nested(loop=None), self.random.randint(0, 1))
            self.restore(scope.loop[1])
            self.emit(self.random.choice(["break;", "continue;"]))
        self.modes = modes

    def labelled(self, scope):
        label = self.fresh("done")
        with self.braces(""):
            self.loop(replace(scope, level=Level.THREAD, label=label))
            self.assignment(scope)
        self.emit(f"{label}:;")

    def goto(self, scope):
        self.emit(f"if ({self.condition(scope)}) goto {scope.label};")

    def exit(self, scope):
        with self.braces(f"if ({self.condition(scope)} && {self.condition(scope)})"):
            if scope.in_kernel:
                self.store(scope)
            self.emit("return;" if scope.in_kernel else f"return {self.expression(scope, 1)};")

    def barrier(self, scope):
        if self.chance(0.15):
            self.emit(f"{self.variable()} += __syncthreads_count({self.condition(scope)}) / 128.0;")
        else:
            self.emit("__syncthreads();")
        self.modes = {array: self.random.choice([0, 0, 1, 33, READ, READ, READ, ADD]) for array in self.modes}

    def shuffle(self, scope):
        suffix, source = self.random.choice(list(SHUFFLES.items()))
        width = self.random.choice([32, 32, 16, 8, 4])
        selector = self.random.randint(1, width - 1) if suffix else f"({self.integer(scope, 32)})"
        call = f"__shfl{suffix}_sync({{}}, {self.expression(scope, 1)}, {selector}, {width})"
        if self.size % 32 == 0 and not self.exits and self.chance(0.6):
            self.emit(self.update(self.variable(), call.format("0xffffffffu")))
            return
        mask, value = self.fresh("m"), self.fresh("v")
        self.emit(f"unsigned {mask} = __ballot_sync(lanes, {self.condition(scope) if self.chance(0.6) else 1});")
        with self.braces(f"if ({mask} >> lane & 1)"):
            self.emit(f"double {value} = {call.format(mask)};")
            self.emit(
                f"if ({mask} >> ({source.format(s=selector, w=width)}) & 1) {self.update(self.variable(), value)}"
            )

    def warp_exchange(self, scope):
        arrays = [array for array, mode in self.modes.items() if mode == 0]
        if not arrays:
            return self.shuffle(scope)
        array = self.random.choice(arrays)
        other = f"{array}[min(t - lane + {self.integer(scope, 32)}, {self.size - 1})]"
        self.emit(self.update(self.own(array), self.expression(scope, 1)), "__syncwarp(lanes);")
        self.emit(self.update(self.variable(), other), "__syncwarp(lanes);")

    def short_lived_array(self, scope):
        array = self.fresh("s")
        self.emit(f"__shared__ double {array}[{self.size}];", f"{array}[t] = {self.expression(scope, 1)};")
        self.barrier(scope)
        self.emit(self.update(self.variable(), f"{array}[{self.integer(scope, self.size)}]"))
        if scope.depth > 0 or self.chance(0.7):
            self.barrier(scope)

    def compaction(self, scope):
        """The order of the list depends on scheduling, but its sum does not."""
        items, count, i = self.fresh("list"), self.fresh("count"), self.fresh("i")
        self.emit(f"__shared__ double {items}[{self.size}];", f"__shared__ int {count};", f"if (t == 0) {count} = 0;")
        self.barrier(scope)
        self.emit(f"if ({self.condition(scope)}) {items}[atomicAdd(&{count}, 1)] = {self.expression(scope, 1)};")
        self.barrier(scope)
        self.emit(f"for (int {i} = 0; {i} < {count}; ++{i}) {self.variable()} += sin({items}[{i}]) / 64;")

    # Functions.

    def functions(self):
        scope = Scope(Level.THREAD, (("k", Level.THREAD),), depth=1, in_kernel=False)
        for name in ["first", "second"]:
            with self.braces(f"__device__ double {name}(double a, double b, int k)"):
                self.emit("double c = 0.5;")
                self.budget = 1
                self.statements(scope, 1)
                self.emit(f"return {self.random.choice(BINARY).format('a + c', 'b')};")
        self.emit("__device__ double (*table[2])(double, double, int) = {first, second};")

    def prologue(self):
        self.emit(
            "int t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), lane = t % 32;",
            f"int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z), g = block * {self.size} + t;",
            f"unsigned lanes = 0xffffffffu >> max(0, t - lane + 32 - {self.size});",
            f"double* row = state + block * {self.size};",
            f"double a = x[{self.random.choice(FIRST_INPUTS)}], b = row[t], c = gain;",
        )
        if self.has_local:
            self.emit("double local[3] = {b, 0.5, a * c};")
        if "tile" in self.modes:
            self.emit(f"__shared__ double tile[{self.size}];", "tile[t] = a * b;")
        if "dynamic" in self.modes:
            self.emit("extern __shared__ double dynamic[];", "dynamic[t] = a + c;")

    def kernel(self):
        if self.has_calls:
            self.functions()
        uniform = {Level.THREAD: ["t", "g", "lane", "t"], Level.WARP: ["(t / 32)"], Level.BLOCK: ["block", "n"]}
        scope = Scope(Level.BLOCK, tuple((name, level) for level, names in uniform.items() for name in names))
        parameters = "const double* x, const int* pick, double* state, double* out, double* sums, double gain, int n"
        with self.braces(f"__global__ void kernel({parameters})"):
            self.prologue()
            self.budget = self.random.choice([6, 10, 10, 24])
            self.statements(scope, self.random.randint(3, 6))
            self.emit(f"{self.output.format(0)} {self.random.choice(['=', '+='])} a + b * c + {self.leaf(scope)};")
        return Kernel(self.seed, "\n".join(self.lines) + "\n", self.grid, self.block)
