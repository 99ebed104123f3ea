"""A kernel that loads a tile of an image with its halo, takes it through a few steps in shared memory, and stores it.

A step makes each element `(r, c)` of a tile from elements of the one before. Given the shape that it must make, it
returns the shape that it needs, and a function that writes the element from a function that reads one.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass

from . import monoids
from .reductions import reduce
from .writer import Writer

BLOCKS = [
    (8, 8),
    (8, 8),
    (16, 4),
    (8, 4),
    (32, 2),
    (16, 8),
    (4, 4),
    (5, 3),
    (6, 6),
    (12, 3),
    (32,),
    (64,),
    (20,),
    (48,),
]
MOST_ELEMENTS = 600
BORDERS = ["min(max({p}, 0), {n} - 1)", "({p} % {n} + {n}) % {n}", "min(abs({p}), {n} - 1)"]
# What a near miss makes of the column `c` in a tile of width `w`.
COLUMNS = {
    "a clamped column": "min({c}, max({w} - 2, 0))",
    "a column that wraps": "({c} + 1) % {w}",
    "a column read twice": "({c}) / 2",
    "a shift that is loaded": "({c} + pick[0]) % {w}",
    "a shift by the block": "({c} + blockIdx.x) % {w}",
    "a column that is looked up": "pick[({c}) % rows] % {w}",
    "one thread that reads elsewhere": "(tid == 3 ? 0 : {c})",
    "a skewed tile": "({c} + r) % {w}",
}


@dataclass
class Tile:
    array: str
    shape: tuple
    pitch: int

    def at(self, r, c):
        return f"{self.array}[({r}) * {self.pitch} + {c}]"


class TileKernel(Writer):
    def __init__(self, seed, miss):
        super().__init__(seed, miss)
        self.block = self.pick(*BLOCKS)
        self.size, self.is_transposed = self.threads, False
        self.across, self.down = (*self.block, 1)[:2]
        self.shape = self.down * self.pick(1, 1, 1, 2), self.across * self.pick(1, 1, 1, 1, 2)  # of the block's result
        self.tiles = []

    def sizes(self):
        height, width = self.shape
        rows = max(3, self.pick(2 * height, self.random.randint(1, 2 * height)))
        length = self.pick(2 * width, 3 * width, self.random.randint(3, 3 * width))
        return (-(-length // width), -(-rows // height)), rows, length

    def tile(self, shape):
        """A new one, which may take the place of the one before the last."""
        pitch = shape[1] + self.pick(0, 0, 1)
        name = self.tiles[-2].array if self.reuses_shared and len(self.tiles) > 1 else None
        self.tiles.append(Tile(self.array(shape[0] * pitch, name), shape, pitch))
        return self.tiles[-1]

    @contextmanager
    def each_element(self, shape):
        """Shares the elements `(r, c)` among the threads."""
        height, width = shape
        count = height * width
        split = self.pick(*[f"int r = e / {width}, c = e % {width};"] * 3, f"int c = e / {height}, r = e % {height};")
        turns = f"for (int k = 0; k < {-(-count // self.threads)}; ++k)"
        spellings = [
            [f"for (int r = ty; r < {height}; r += down)", f"for (int c = tx; c < {width}; c += across)"],
            [f"for (int e = tid; e < {count}; e += G)", split],
            [turns, "int e = k * G + tid;", f"if (e < {count})", split],
        ]
        if height <= self.down and width <= self.across:
            column = self.pick("tx", "tx", f"{width} - 1 - tx")
            spellings += [[f"if (ty < {height} && tx < {width})", f"int r = ty, c = {column};"]] * 4
        with self.nested(self.pick(*spellings)):
            yield


def line_filter(code, shape):
    taps, gap, is_down = code.pick(2, 3, 3, 5, 7, 11), code.pick(1, 1, 1, 2), shape[0] > 1 and code.chance(0.5)
    reach = (taps - 1) * gap
    offset = code.pick(f"{{0}} * {gap}", f"{{0}} * {gap}", f"{reach} - {{0}} * {gap}")
    weight = code.pick("w[{0}]", "w[{0}]", "(0.5f - 0.0625f * {0})", "s")
    is_unrolled = taps <= 5 and code.chance(0.4)

    def write(read):
        miss = code.miss("a tap left out", "a number of taps given at run time", "a weight for each element")
        factor = "w[(r + c + {0}) % 7]" if miss == "a weight for each element" else weight

        def tap(k):
            at = (f"r + {offset.format(k)}", "c") if is_down else ("r", f"c + {offset.format(k)}")
            return f"{factor.format(k)} * {read(*at)}"

        if is_unrolled and not miss:
            return f"0.5f * ({' + '.join(map(tap, range(taps)))})"
        (total,), j = code.let(["0.0f"]), code.fresh("j")
        count = f"min({taps}, 1 + n % 5)" if miss == "a number of taps given at run time" else taps
        guard = f"if ({j} != c % {taps + 1}) " if miss == "a tap left out" else ""
        code.emit(f"for (int {j} = 0; {j} < {count}; ++{j}) {guard}{total} += {tap(j)};")
        return f"0.5f * {total}"

    return (shape[0] + reach * is_down, shape[1] + reach * (not is_down)), write


def box(code, shape):
    rise = 2 * (shape[0] > 1)

    def write(read):
        centre = read(f"r + {rise // 2}", "c + 1")
        (total,), j, k = code.let([centre]), code.fresh("j"), code.fresh("j")
        value = read(f"r + {j}", f"c + {k}")
        forms = [
            f"0.25f * w[3 * {j} + {k}] * {value}",
            f"0.125f * sin({value} - {centre})",
            f"0.125f * {value} * {value}",
        ]
        update = code.pick(*(f"{total} += {form};" for form in forms), f"{total} = fmax({total}, {value});")
        code.demands.maxima += 2 * ("fmax" in update)
        with code.nested([f"for (int {j} = 0; {j} <= {rise}; ++{j})", f"for (int {k} = 0; {k} < 3; ++{k})"]):
            code.emit(update)
        return total

    return (shape[0] + rise, shape[1] + 2), write


def transpose(code, shape):
    is_symmetric = shape[0] == shape[1] and code.chance(0.5)
    return shape[::-1], lambda read: read("c", "r") + (f" * cos({read('r', 'c')})" if is_symmetric else "")


def flip(code, shape):
    row = code.pick("r", f"{shape[0] - 1} - r")
    return shape, lambda read: f"{read(row, f'{shape[1] - 1} - c')} + {code.pick('s', read('r', 'c'))}"


def resample(code, shape):
    if code.chance(0.5):
        return (shape[0], (shape[1] + 1) // 2), lambda read: f"w[c % 2] * {read('r', 'c / 2')}"
    return (
        shape[0],
        2 * shape[1] + 1,
    ), lambda read: f"{read('r', '2 * c')} - s * {read('r', f'2 * c + {code.pick(1, 2)}')}"


def diffuse(code, shape):
    """Without a halo, so the tile's own border is clamped, periodic or zero."""
    last = shape[1] - 1

    def write(read):
        left, right = code.pick(
            (read("r", "max(c - 1, 0)"), read("r", f"min(c + 1, {last})")),
            (read("r", f"(c + {last}) % {last + 1}"), read("r", f"(c + 1) % {last + 1}")),
            (f"(c > 0 ? {read('r', 'c - 1')} : 0.0f)", f"(c < {last} ? {read('r', 'c + 1')} : 0.0f)"),
        )
        return f"0.5f * {read('r', 'c')} + 0.25f * {code.pick('sin', '')}({left} + {right})"

    return shape, write


def matrix_product(code, shape):
    depth = min(*shape, 8)

    def write(read):
        (total,), j = code.let(["0.0f"]), code.fresh("j")
        code.emit(f"for (int {j} = 0; {j} < {depth}; ++{j}) {total} += {read('r', j)} * {read(j, 'c')};")
        return f"tanh(0.25f * {total})"

    return shape, write


STEPS = [line_filter] * 7 + [box, transpose, diffuse] * 2 + [flip, resample, matrix_product]


def element(code, tile, write):
    miss, width = code.miss(*code.random.sample(list(COLUMNS), 4), "a stray read of the tile"), tile.shape[1]
    value = write(lambda r, c: tile.at(r, COLUMNS.get(miss, "{c}").format(c=c, w=width)))
    return (
        f"{value} + {tile.at(0, code.pick(0, f'pick[0] % {width}'))}" if miss == "a stray read of the tile" else value
    )


def load(code, shape):
    tile, border = code.tile(shape), code.pick(None, None, *BORDERS)
    value = code.pick("x[{0}]", "x[{0}]", "x[{0}] * z[{0}]", "tanh(x[{0}])")
    with code.each_element(shape):
        halo = [(extent - own) // 2 for extent, own in zip(shape, code.shape, strict=True)]
        code.emit(f"int row = top + r - {max(halo[0], 0)}, column = left + c - {max(halo[1], 0)};")
        if border:
            value = value.format(
                f"plane + ({border.format(p='row', n='rows')}) * n + {border.format(p='column', n='n')}"
            )
        else:
            inside = "row >= 0 && row < rows && column >= 0 && column < n"
            value = f"{inside} ? {value.format('plane + row * n + column')} : 0.0f"
        code.assign([tile.at("r", "c")], [value])
    code.barrier()
    return tile


def disturb(code, tile):
    miss = code.miss("an element overwritten", "an element added to by all")
    if miss == "an element overwritten":
        code.emit(f"if (tid == 1) {tile.at(0, tile.shape[1] // 2)} {code.pick('= s', '*= s', '= 0')};")
    elif miss:
        code.emit(f"atomicAdd(&{tile.at(0, f'tid % {tile.shape[1]}')}, 0.125f * w[tid % 5]);")
    if miss:
        code.barrier()


def apply(code, tile, shape, write):
    """Into another tile, or in place through a register, and then perhaps several times."""
    if shape != tile.shape or math.prod(shape) > code.threads or code.chance(0.3):
        made = code.tile(shape)
        with code.each_element(shape):
            code.assign([made.at("r", "c")], [element(code, tile, write)])
        code.barrier()
        return made
    with code.braces(
        code.pick("", "for (int turn = 0; turn < 3; ++turn)", "for (int turn = 0; turn <= n % 3; ++turn)")
    ):
        code.emit(f"int r = tid / {shape[1]}, c = tid % {shape[1]};")
        new = code.let(["0.0f"])
        with code.braces(f"if (r < {shape[0]})"):
            code.assign(new, [element(code, tile, write)])
        code.barrier()
        code.assign([tile.at("r", "c")], new, f"r < {shape[0]}")
        code.barrier()
    return tile


def store(code, tile, write, total):
    with code.each_element(code.shape), code.braces("if (top + r < rows && left + c < n)"):
        (value,) = code.let([element(code, tile, write)])
        place = f"y[plane + (top + r) * n + {code.pick('left + c', 'left + c', 'n - 1 - left - c')}]"
        code.emit(code.pick(*[f"{place} = {value};"] * 3, f"{place} += {value};", f"{place} *= atan({value});"))
        if total:
            code.emit(f"{total[0]} += {value} * {value};")


def write_tiles(code):
    steps, shape = [], code.shape
    for _ in range(code.pick(1, 2, 2, 2, 3)):
        needed, write = code.pick(*STEPS)(code, shape)
        if not steps or math.prod(needed) <= MOST_ELEMENTS:
            steps, shape = [(shape, write), *steps], needed

    across, down = code.pick((code.across, code.down), ("blockDim.x", "blockDim.y"))
    code.emit(
        f"const int tx = threadIdx.x, ty = threadIdx.y, across = {across}, down = {down};",
        "const int tid = ty * across + tx, t = tid, G = across * down;",
        f"const int top = blockIdx.y * {code.shape[0]}, left = blockIdx.x * {code.shape[1]};",
        "real kept = 0;",
    )
    total, has_planes = code.let(["0.0f"]) if code.chance(0.15) else None, code.chance(0.25)
    planes = ["for (int plane = 0; plane < 2 * rows * n; plane += rows * n)"]
    with code.nested(planes if has_planes else [code.pick("", "", "", "if (blockIdx.x != 1)"), "const int plane = 0;"]):
        tile = load(code, shape)
        for shape, write in steps[:-1]:
            tile = apply(code, tile, shape, write)
        disturb(code, tile)
        store(code, tile, steps[-1][1], total)
        if has_planes:
            code.barrier()
    if total:
        reduce(code, monoids.total(code), total, everywhere=False)
        code.emit(f"if (tid == 0) atomicAdd(stats, ({total[0]} + kept) / G);")
        code.statistics = 1
