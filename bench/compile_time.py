"""Times generated sources of growing size, from their text to their first gradient, with the disk cache off.

A size is a number of operations, as `unweave ir --stage lowered` prints them. The largest public kernel that
docs/performance.md names has 8,600. Where time is linear, the last column stays level.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import unweave as uw

THREADS = 64
PARAMETERS = "const float* x, float* y, int n"
STEPS = ("front end", "vjp", "pullback")


def weight(k: int) -> str:
    """Different for each piece, so that no two are merged."""
    return f"{1 / (k + 2):.8f}f"


def kernel(body: str, name: str = "entry") -> str:
    return f"__global__ void {name}({PARAMETERS}) {{\nint i = threadIdx.x;\nfloat v = x[i];\n{body}y[i] += v;\n}}\n"


def straight(count: int) -> str:
    steps = (f"v = v * w * {weight(k)} + w; w = w / (1 + v * v) + {weight(k)};\n" for k in range(count))
    return kernel("float w = x[i + 1];\n" + "".join(steps))


def branches(count: int) -> str:
    steps = (
        f"if (v > {weight(k)}) v = x[i + {k}] - v * {weight(k)}; else v *= x[(i * n + {k}) & 63];\n"
        for k in range(count)
    )
    return kernel("".join(steps))


def loops(count: int) -> str:
    return kernel("".join(f"for (int j = 0; j < n; ++j) v = v * x[i + j] + {weight(k)};\n" for k in range(count)))


def inlining(count: int) -> str:
    """A tree of calls, which pass a struct by reference."""
    tree = """struct State { float v, w; };
template <int First, int Count> __device__ void step(State& s) {
  if constexpr (Count == 1) {
    s = {s.v * s.w + 1.f / (First + 2), s.w / (1 + s.v * s.v)};
  } else {
    step<First, Count / 2>(s);
    step<First + Count / 2, Count - Count / 2>(s);
  }
}
"""
    return tree + kernel(f"State s{{v, x[i + 1]}};\nstep<0, {count}>(s);\nv = s.v;\n")


def small_kernel(k: int, name: str) -> str:
    tile = f"__shared__ float tile[{THREADS}];\ntile[i] = v * {weight(k)};\n__syncthreads();\nv *= tile[i ^ 1];\n"
    return kernel(tile, name)


def kernels(count: int) -> str:
    """Only one of them is used."""
    return "".join(small_kernel(k, f"other{k}") for k in range(count)) + small_kernel(0, "entry")


def launches(count: int) -> str:
    sites = "".join(f"other{k % 4}<<<1, {THREADS}>>>(x + {k}, y, n);\n" for k in range(count))
    return "".join(small_kernel(k, f"other{k}") for k in range(4)) + f"void entry({PARAMETERS}) {{\n{sites}}}\n"


@dataclass
class Shape:
    source: Callable[[int], str]
    operations_per_piece: int
    is_kernel: bool = True


SHAPES = {
    "straight": Shape(straight, 7),
    "branches": Shape(branches, 17),
    "loops": Shape(loops, 15),
    "inlining": Shape(inlining, 5),
    "kernels": Shape(kernels, 20),
    "launches": Shape(launches, 20, is_kernel=False),
}


def time_steps(shape: Shape, size: int) -> list[float]:
    count = max(size // shape.operations_per_piece, 1)
    source = shape.source(count)
    x = np.random.default_rng(0).random(count + 2 * THREADS, np.float32)
    y = np.zeros(THREADS, np.float32)

    marks = [time.process_time()]
    entry = uw.compile(source)["entry"]
    marks.append(time.process_time())
    pullback = uw.vjp(entry[1, THREADS] if shape.is_kernel else entry, (x, y, 3), wrt=["x"])
    marks.append(time.process_time())
    pullback({"y": np.ones_like(y)})
    marks.append(time.process_time())
    return [end - start for start, end in pairwise(marks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[860, 8_600, 86_000])
    options = parser.parse_args()
    os.environ["UNWEAVE_CACHE_DIR"] = ""
    time_steps(SHAPES["straight"], 1)  # What a process does only once.

    print(f"{'CPU seconds':12}{'size':>8}" + "".join(f"{step:>11}" for step in (*STEPS, "in all", "per 1000")))
    for name in options.shapes:
        for size in options.sizes:
            steps = time_steps(SHAPES[name], size)
            columns = [*steps, sum(steps), 1000 * sum(steps) / size]
            print(f"{name:12}{size:8}" + "".join(f"{seconds:11.2f}" for seconds in columns), flush=True)


if __name__ == "__main__":
    main()
