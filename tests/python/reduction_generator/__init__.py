"""Seeded programs whose threads work together: reductions, scans, softmaxes and tiles, in many spellings.

Half of them hold one near miss: a small change after which the program is still valid and free of races, but no longer
what it looks like. A program is written twice. The first time counts the places that offer a near miss, and the second
time takes one of them. A comment at the top of the source names it.
"""

import random

import numpy as np
from random_program import Launch, Program

from .data import arrays, tie_rule
from .prelude import LIBRARIES, PRELUDE
from .rows import RowKernel
from .stages import write_stages
from .tiles import TileKernel, write_tiles

POINTERS = [
    *(f"const real* {{0}}{name}" for name in ("x", "z", "logits", "w")),
    "const int* {0}pick",
    *(f"real* {{0}}{name}" for name in ("y", "stats", "extra")),
]
PARAMETERS = ", ".join([*POINTERS, "real s", "int rows", "int length"])
INPUTS = ["logits", "x", "y", "z", "w", "s"]
OUTPUTS = ["y", "stats", "extra"]


def written(seed, miss=None):
    kind, write = (
        (TileKernel, write_tiles) if random.Random(f"kind {seed}").random() < 0.25 else (RowKernel, write_stages)
    )
    code = kind(seed, miss)
    write(code)
    return code


def host_function(code, launch):
    """It launches the kernel once, or twice on the same arrays, or twice with a temporary in between."""
    block = [str(extent) for extent in launch.block]
    block[0] = code.pick(block[0], "threads")
    shape = f"dim3({', '.join(map(str, launch.grid))}), dim3({', '.join(block)}), {launch.shared}"
    call = f"kernel<<<{shape}>>>({{}}, z, logits, w, pick, {{}}, stats, extra, s, rows, length);"
    if code.launches == 1:
        lines = [call.format("x", "y")]
    elif code.chance(0.4):
        lines = [f"for (int k = 0; k < 2; ++k) {call.format('x', 'y')}"]
    else:
        size = f"{launch.arguments['y'].size} * sizeof(real)"
        lines = ["real* between;", f"cudaMalloc(&between, {size});"]
        lines += [f"cudaMemcpy(between, x, {size}, cudaMemcpyDeviceToDevice);"]
        lines += [call.format("x", "between"), call.format("between", "y"), "cudaFree(between);"]
    return [f"void host({PARAMETERS.format('')}, int threads) {{", *(f"  {line}" for line in lines), "}"]


def generate(seed):
    code, chooser = written(seed), random.Random(f"miss {seed}")
    if code.offered and chooser.random() < 0.5:
        code = written(seed, chooser.randrange(code.offered))

    grid, rows, length = code.sizes()
    ties = tie_rule(code)
    arguments = arrays(code, rows, length, ties, np.random.default_rng(seed)) | {"rows": rows, "length": length}
    launch = Launch(arguments, grid, code.block, code.dynamic_bytes(), tied=("x", "z", "logits") * (ties == "kept"))
    lines = [
        f"// near miss: {code.missed or 'none'}; ties: {ties or 'none'}",
        f"using real = {'single' if code.is_single else 'double'};",
        f"__global__ void kernel({PARAMETERS.format(code.pick('', '__restrict__ '))}) {{",
        f"  const int n = {code.pick('length', 'length', 'length', length)};",
        *(f"  {line}" for line in code.declarations() + code.lines),
        "}",
    ]
    has_host = code.launches > 1 or code.chance(0.15)
    if has_host:
        lines += host_function(code, launch)
        launch = Launch(arguments | {"threads": code.block[0]}, tied=launch.tied)

    outputs = [name for name in OUTPUTS if code.writes(name)]
    return Program(
        seed,
        "\n".join(lines) + "\n",
        [launch],
        [name for name in INPUTS if code.mentions(name)],
        outputs,
        entry="host" if has_host else "kernel",
        prelude=PRELUDE + LIBRARIES * (code.mentions("cub") or code.mentions("cg")),
        is_single=code.is_single,
        without_cotangent=(code.pick(*outputs),) if len(outputs) > 1 and code.chance(0.4) else (),
    )
