"""Random host functions, each with a twin in NumPy. The twin takes complex numbers, which give it exact derivatives."""

import random
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from random_program import Launch, Program

N, BLOCK = 12, 4
BUFFERS = ["x", "state", "out"]
INPUTS = [*BUFFERS, "gain"]
BUDGETS = [None, 1, 4000]  # room for every state, for two, and for a few
POINTERS = ["p", "q", "r"]  # They start at state and at two temporaries, and are swapped about.

KERNELS = """
#include <cmath>
#include <cooperative_groups.h>
#include <utility>
#define EACH(i, n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return
__global__ void combine(double* to, const double* a, const double* b, double s, int n) {
  EACH(i, n);
  to[i] = sin(s * a[i] + b[i]);
}
__global__ void stencil(double* to, const double* a, int n) {
  EACH(i, n);
  to[i] = a[i] * cos(a[(i + 1) % n]);
}
__global__ void scatter(double* to, const double* a, const int* index, int n) {
  EACH(i, n);
  atomicAdd(&to[index[i]], 0.5 * sin(a[i]));
}
__global__ void shuffle(int* index, int n) {
  EACH(i, n);
  index[i] = (5 * index[i] + i) % n;
}
"""


@dataclass
class Code:
    text: str
    run: object  # takes the variables, as attributes


def sequence(parts):
    def run(v):
        for part in parts:
            part.run(v)

    return Code("\n".join(part.text for part in parts), run)


COOPERATIVE = """
__global__ void {name}(double* data, double s, int turns, int n) {{
auto grid = cooperative_groups::this_grid();
__shared__ double tile[32];
int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
double v = data[i];
tile[t] = cos(v);
grid.sync();
{body}
data[i] = sin(v + tile[t]);
}}
"""


class Phases:
    """The body of a cooperative kernel, in which a register `v` and a shared `tile` live across the syncs."""

    def __init__(self, random):
        self.random = random

    def block(self, depth):
        simple, nested = [self.across_grid, self.across_block, self.some_threads], [self.loop, self.branch] * depth
        makers = self.random.choices(simple + nested, k=2)
        return sequence([make(depth - 1) if make in nested else make() for make in makers])

    def across_grid(self):
        shift = self.random.randrange(1, N)

        def run(k):
            k.data[:] = k.v
            k.v = np.sin(k.s * k.v + np.roll(k.data, -shift))

        return Code(f"data[i] = v; grid.sync(); v = sin(s * v + data[(i + {shift}) % n]); grid.sync();", run)

    def across_block(self):
        def run(k):
            k.v, k.tile = np.sin(k.v + np.roll(k.tile.reshape(-1, BLOCK), -1, 1).ravel()), k.v

        text = (
            "{ double old = v; v = sin(v + tile[(t + 1) % blockDim.x]); __syncthreads(); tile[t] = old; } grid.sync();"
        )
        return Code(text, run)

    def some_threads(self):
        return Code("if (v > 0) v *= s;", lambda k: setattr(k, "v", np.where(k.v.real > 0, k.v * k.s, k.v)))

    def loop(self, depth):
        """Its count is known to the host, or only to the threads."""
        body, limit = self.block(depth), self.random.choice(["turns", "turns + i / n"])

        def run(k):
            for _ in range(k.turns):
                body.run(k)

        return Code(f"for (int turn = 0; turn < {limit}; ++turn) {{\n{body.text}\n}}", run)

    def branch(self, depth):
        body = self.block(depth)

        def run(k):
            if k.data[0].real > 0:
                body.run(k)

        return Code(f"{{ bool goes = data[0] > 0; grid.sync(); if (goes) {{\n{body.text}\n}} }}", run)


class Generator:
    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.counters = []
        self.names = 0
        self.kernels = []

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def target(self):
        return self.random.choice([*POINTERS, *POINTERS, "out", "own"])

    def source(self):
        return self.random.choice([*POINTERS, *POINTERS, "x", "own", "state"])

    def block(self, depth):
        simple = [self.combine, self.combine, self.stencil, self.scatter, self.shuffle, self.copy, self.clear]
        simple += [self.swap, self.swap, self.choose, self.renew, self.read_back, self.write, self.scalar]
        simple += [self.cooperative]
        nested = [self.counted, self.counted, self.branch, self.until, self.temporary] if depth else []
        makers = self.random.choices(simple + nested, k=self.random.randint(2, 4))
        return sequence([make(depth - 1) if make in nested else make() for make in makers])

    def combine(self, to=None):
        first = self.random.choice([0, 0, 3]) if to is None else 0
        to, a, b = to or self.target(), self.source(), self.source()

        def run(v):
            getattr(v, to)[first:] = np.sin(v.s * getattr(v, a) + getattr(v, b))[first:]

        pointers = ", ".join(f"{name} + {first}" for name in (to, a, b))
        return Code(f"combine<<<2, 8>>>({pointers}, s, n - {first});", run)

    def cooperative(self):
        """A launch of a new kernel with grid-wide syncs, which works in place."""
        name, to, body = self.fresh(f"together_{self.seed}_"), self.target(), Phases(self.random).block(2)
        self.kernels.append(COOPERATIVE.format(name=name, body=body.text))

        def run(v):
            data = getattr(v, to)
            threads = SimpleNamespace(data=data, v=data.copy(), tile=np.cos(data), s=v.s, turns=v.steps - 3)
            body.run(threads)
            data[:] = np.sin(threads.v + threads.tile)

        launch = f"cudaLaunchCooperativeKernel((void*){name}, n / {BLOCK}, {BLOCK}, args);"
        return Code(f"{{ int turns = steps - 3; void* args[] = {{&{to}, &s, &turns, &n}}; {launch} }}", run)

    def apart(self, text, action):
        """Does something from one buffer to another, unless they turn out to be one."""
        to, a = self.target(), self.source()

        def run(v):
            if getattr(v, to) is not getattr(v, a):
                action(v, getattr(v, to), getattr(v, a))

        return Code(f"if ({to} != {a}) {text.format(to=to, a=a)};", run)

    def stencil(self):
        return self.apart("stencil<<<3, 4>>>({to}, {a}, n)", lambda v, to, a: np.copyto(to, a * np.cos(np.roll(a, -1))))

    def scatter(self):
        text = "scatter<<<2, 8>>>({to}, {a}, index, n)"
        return self.apart(text, lambda v, to, a: np.add.at(to, v.index, 0.5 * np.sin(a)))

    def copy(self):
        start, skip, count = self.random.choice([(0, 0, N), (2, 5, 4)])
        text = f"cudaMemcpy({{to}} + {start}, {{a}} + {skip}, (n - {N - count}) * 8, cudaMemcpyDeviceToDevice)"
        return self.apart(text, lambda v, to, a: np.copyto(to[start : start + count], a[skip : skip + count]))

    def shuffle(self):
        return Code("shuffle<<<1, 16>>>(index, n);", lambda v: np.copyto(v.index, (5 * v.index + np.arange(N)) % N))

    def clear(self):
        to = self.target()
        return Code(f"cudaMemset({to} + 1, 0, 3 * sizeof(double));", lambda v: getattr(v, to)[1:4].fill(0))

    def swap(self):
        a, b = self.random.sample(POINTERS, 2)
        return Code(f"std::swap({a}, {b});", lambda v: vars(v).update({a: getattr(v, b), b: getattr(v, a)}))

    def choose(self):
        (to, a, b), test = self.random.choices(POINTERS, k=3), self.condition()
        return Code(f"{to} = {test.text} ? {a} : {b};", lambda v: setattr(v, to, getattr(v, a if test.run(v) else b)))

    def renew(self):
        """An allocation that outlives its iteration."""
        name = self.fresh("fresh")
        fill = self.combine(name)

        def run(v):
            setattr(v, name, np.empty_like(v.own))
            fill.run(v)
            v.own = getattr(v, name)

        return Code(f"double* {name}; cudaMalloc(&{name}, bytes); {fill.text} cudaFree(own); own = {name};", run)

    def temporary(self, depth):
        name, to = self.fresh("temporary"), self.target()
        fill, body = self.combine(name), self.block(depth)

        def run(v):
            setattr(v, name, np.empty_like(v.own))
            sequence([fill, body]).run(v)
            getattr(v, to)[:] = np.sin(v.s * getattr(v, name) + v.x)

        use = f"combine<<<2, 8>>>({to}, {name}, x, s, n); cudaFree({name});"
        return Code(f"double* {name}; cudaMalloc(&{name}, bytes); {fill.text}\n{body.text}\n{use}", run)

    def read_back(self):
        a = self.source()
        text = (
            f"{{ double seen; cudaMemcpy(&seen, {a} + 2, 8, cudaMemcpyDeviceToHost); s = 0.5 * s + std::sin(seen); }}"
        )
        return Code(text, lambda v: setattr(v, "s", 0.5 * v.s + np.sin(getattr(v, a)[2])))

    def write(self):
        to = self.target()
        return Code(f"cudaMemcpy({to} + 4, &s, 8, cudaMemcpyHostToDevice);", lambda v: np.put(getattr(v, to), 4, v.s))

    def scalar(self):
        return Code("s = gain * std::cos(s);", lambda v: setattr(v, "s", v.gain * np.cos(v.s)))

    def condition(self):
        if self.counters and self.random.random() < 0.6:
            counter = self.random.choice(self.counters)
            return Code(f"{counter} % 2 == 0", lambda v: getattr(v, counter) % 2 == 0)
        return Code("s > 0.4", lambda v: v.s.real > 0.4)

    def branch(self, depth):
        test, yes, no = self.condition(), self.block(depth), self.block(0)
        text = f"if ({test.text}) {{\n{yes.text}\n}} else {{\n{no.text}\n}}"
        return Code(text, lambda v: (yes if test.run(v) else no).run(v))

    def loop(self, depth, limit, stops):
        counter = self.fresh("i")
        self.counters.append(counter)
        body = self.block(depth)
        self.counters.pop()

        def run(v):
            for i in range(getattr(v, limit)):
                setattr(v, counter, i)
                body.run(v)
                if stops and v.p[0].real > 0.8:
                    break

        stop = "double top; cudaMemcpy(&top, p, 8, cudaMemcpyDeviceToHost); if (top > 0.8) break;" if stops else ""
        return Code(f"for (int {counter} = 0; {counter} < {limit}; ++{counter}) {{\n{body.text}\n{stop}}}", run)

    def counted(self, depth):
        return self.loop(depth, self.random.choice(["steps", *self.counters]), stops=False)

    def until(self, depth):
        return self.loop(depth, "steps", stops=True)


@dataclass
class HostFunction:
    seed: int
    source: str
    body: Code

    def arguments(self):
        rng = np.random.default_rng(self.seed)
        buffers = {name: rng.uniform(-1, 1, N) for name in BUFFERS}
        return buffers | {"index": rng.integers(N, size=N, dtype=np.int32), "gain": 0.7, "steps": 5, "n": N}

    def program(self):
        launches, budget = [Launch(self.arguments())], BUDGETS[self.seed % len(BUDGETS)]
        return Program(
            self.seed, self.source, launches, INPUTS, BUFFERS, f"program_{self.seed}", KERNELS, memory_budget=budget
        )

    def reference(self, arguments):
        """The final contents of the buffers."""
        v = SimpleNamespace(**{name: np.copy(value)[()] for name, value in arguments.items()})
        v.s, v.p, v.q, v.r, v.own = 0.5 * v.gain, v.state, v.x.copy(), v.state.copy(), v.x.copy()
        self.body.run(v)
        v.out[:] = np.sin(v.s * v.out + v.p)
        v.out[:] = np.sin(v.s * v.out + v.own)
        return {name: getattr(v, name) for name in BUFFERS}


def generate(seed):
    generator = Generator(seed)
    body = sequence([generator.block(1), generator.counted(1), generator.block(1)])
    source = f"""{"".join(generator.kernels)}
void program_{seed}(const double* x, double* state, double* out, int* index, double gain, int steps, int n) {{
size_t bytes = n * sizeof(double);
double *first, *second, *own, s = 0.5 * gain;
cudaMalloc(&first, bytes); cudaMemcpy(first, x, bytes, cudaMemcpyDeviceToDevice);
cudaMalloc(&second, bytes); cudaMemcpy(second, state, bytes, cudaMemcpyDeviceToDevice);
cudaMalloc(&own, bytes); cudaMemcpy(own, x, bytes, cudaMemcpyDeviceToDevice);
double *p = state, *q = first, *r = second;
{body.text}
combine<<<2, 8>>>(out, out, p, s, n);
combine<<<2, 8>>>(out, out, own, s, n);
cudaFree(first); cudaFree(second); cudaFree(own);
}}
"""
    return HostFunction(seed, source, body)
