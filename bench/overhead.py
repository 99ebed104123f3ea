"""Times what unweave adds around a kernel: a warm launch, the import, and a gradient that is in the disk cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import unweave as uw

HERE = Path(__file__).resolve().parent
SOURCE = "__global__ void scale(const float* x, float a, float* y, int n) { if (threadIdx.x < n) *y = a * *x; }"

IMPORT = """
import sys, time, numpy
start = time.perf_counter()
import unweave
print(time.perf_counter() - start)
assert not {"torch", "jax"} & set(sys.modules)
"""


def microseconds(work: Callable[[], object]) -> float:
    work()
    return 1e6 * statistics.median(timeit.repeat(work, number=2000, repeat=15)) / 2000


def main() -> None:
    kernel, x, y = uw.compile(SOURCE).scale, np.ones(1, np.float32), np.ones(1, np.float32)
    run, cotangents = kernel[1, 1], {"y": y}
    calls: dict[str, Callable[[], object]] = {
        "run(x, a, y, n)": lambda: run(x, 2.0, y, 1),
        "kernel[grid, block](x, a, y, n)": lambda: kernel[1, 1](x, 2.0, y, 1),
        "vjp and pullback": lambda: uw.vjp(run, (x, 2.0, y, 1))(cotangents),
    }
    print("A kernel of one thread, all included:")
    for name, call in calls.items():
        print(f"  {name:34}{microseconds(call):8.1f} us")

    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(7)]
    print(f"{'import unweave, after NumPy':36}{1e3 * statistics.median(imports):8.1f} ms\n")

    print("In a new process, with a warm disk cache:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(HERE / "first_gradient.py"), "--warm", *sys.argv[1:]]
        subprocess.run(command, env=os.environ | {"UNWEAVE_CACHE_DIR": folder}, check=True)


if __name__ == "__main__":
    main()
