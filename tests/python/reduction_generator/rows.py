"""A kernel in which a group of threads works on a row of `n` elements: its shape, and its passes over the row."""

from contextlib import contextmanager

from .section import is_power_of_two
from .writer import Writer

# A group is the block, or a run of its threads along x, or a column of them along y.
BLOCKS = [(size,) for size in (32, 32, 64, 64, 64, 64, 96, 96, 128, 128, 128, 160, 256, 8, 16, 7, 24, 33, 48, 80, 100)]
BLOCKS += [(32, 2), (32, 3), (16, 4), (8, 8), (8, 4), (5, 3), (12, 4), (4, 4, 4)]
LARGE_BLOCKS = [(192,), (384,), (512,), (1024,), (32, 8)]
RUNS = [(32, 2), (32, 2), (32, 3), (32, 4), (16, 2), (16, 4), (16, 3), (8, 4), (8, 8), (4, 8), (4, 3), (2, 16)]
RUNS += [(64, 2), (12, 3), (6, 8)]
COLUMNS = [(4, 8), (8, 4), (2, 32), (16, 2), (6, 3)]

# Each is the threads that own the elements, and the lines that open a pass up to `end`.
LAYOUTS = [
    ("strided", ["for (int i = {first}; i < {end}; i += G)"]),
    ("strided", ["for (int i = {first}; i < {end}; i += G)"]),
    ("strided", ["for (int i = {first}; i < {end}; i += G)"]),
    ("strided", ["for (int base = 0; base < n; base += G)", "int i = base + {first};", "if (i < {end})"]),
    ("strided", ["for (int k = 0; k < (n + G - 1) / G; ++k)", "int i = k * G + {first};", "if (i >= {end}) break;"]),
    ("falling", ["for (int i = n - 1 - ({first}); i >= n - ({end}) && i >= 0; i -= G)"]),
    ("falling", ["for (int j = {first}; j < min(n, {end}); j += G)", "int i = n - 1 - j;"]),
    ("chunks", ["for (int each = (n + G - 1) / G, i = ({first}) * each; i < min(t * each + each, {end}); ++i)"]),
    ("pairs", ["for (int j = 2 * t; j < n; j += 2 * G)", "for (int i = j + {first} - t; i < min(j + 2, {end}); ++i)"]),
]
SHORT_LAYOUTS = [("strided", ["if (t < n)", "int i = t;"])] * 3 + [("falling", ["if (t < n)", "int i = n - 1 - t;"])]
UPDATES = ["{y} = {v};"] * 4 + ["{y} += {v};", "{y} = 0.5f * {y} + {v};", "{y} *= atan({v});"]


class RowKernel(Writer):
    def __init__(self, seed, miss):
        super().__init__(seed, miss)
        self.arrangement = self.pick(*["block"] * 6, *["runs"] * 4, "columns")
        if self.arrangement == "block":
            self.block = self.pick(*(LARGE_BLOCKS if self.chance(0.03) else BLOCKS))
            self.size, self.groups = self.threads, 1
        elif self.arrangement == "runs":
            self.size, self.groups = self.pick(*RUNS)
            self.block = self.pick((self.size, self.groups), (self.size * self.groups,))
        else:
            self.size, self.groups = self.pick(*COLUMNS)
            self.block = self.groups, self.size
        self.is_in_warp = self.arrangement != "columns" and self.size <= 32 and is_power_of_two(self.size)
        self.syncs_warps = self.is_in_warp and self.chance(0.4)
        self.has_row_loop = self.chance(0.12)
        self.exits = not self.has_row_loop and self.chance(0.25)
        self.is_short = self.size > 2 and self.chance(0.25)  # no row is longer than the group
        self.layouts = SHORT_LAYOUTS if self.is_short else LAYOUTS
        self.layout, self.owner = self.pick(*self.layouts), None
        self.may_overrun = True  # `i` may reach `n`
        self.is_transposed = self.arrangement == "columns"
        self.index = "({1}) * rows + {0}" if self.is_transposed else self.pick("", "(size_t)") + "{0} * n + {1}"

    def sizes(self):
        """The grid, the number of rows, and their length."""
        blocks = 2 if self.threads > 64 else self.pick(2, 3)
        rows = blocks * self.groups + self.groups * self.has_row_loop - self.exits
        if self.demands.full_rows:
            return (blocks,), rows, self.size * (1 if self.is_short else self.pick(2, 3))
        shorter, longer = (
            self.random.randint(3, max(3, self.size)),
            self.random.randint(self.size + 1, 3 * self.size + 2),
        )
        return (
            (blocks,),
            rows,
            self.pick(*[shorter, self.size] if self.is_short else [shorter, longer, longer, 2 * self.size]),
        )

    def cell(self, rank):
        cells = {"block": "{}", "runs": "group * G + {}", "columns": f"({{}}) * {self.groups} + group"}
        return cells[self.arrangement].format(rank)

    def coordinates(self):
        """The expressions for `tid`, `t`, `group` and `G`."""
        flat = ["threadIdx.x", "threadIdx.y * blockDim.x", "threadIdx.z * blockDim.x * blockDim.y"][: len(self.block)]
        if self.arrangement == "block":
            own = "tid", "0", " * ".join(f"blockDim.{axis}" for axis in "xyz"[: len(self.block)])
        elif self.arrangement == "columns":
            own = "threadIdx.y", "threadIdx.x", "blockDim.y"
        elif len(self.block) == 2:
            own = "threadIdx.x", "threadIdx.y", "blockDim.x"
        else:
            own = f"tid % {self.size}", f"tid / {self.size}", self.size
        return " + ".join(flat), *own[:2], self.pick(own[2], self.size)

    @contextmanager
    def each_row(self):
        self.emit("const int tid = {}, t = {}, group = {}, G = {};".format(*self.coordinates()))
        first = f"int row = blockIdx.x * {self.groups} + group"
        if not self.has_row_loop:
            self.emit(f"{first};", *["if (row >= rows) return;"] * self.exits)
        with self.braces(f"for ({first}; row < rows; row += gridDim.x * {self.groups})" if self.has_row_loop else ""):
            self.emit("real kept = 0;")
            yield
            if any("kept +=" in line for line in self.lines):
                self.emit("extra[row * G + t] = kept;")

    def at(self, array, i="i", row="row"):
        return f"{array}[{self.index.format(row, i)}]"

    def claim(self, owner):
        """Before threads touch y, which others may have owned so far."""
        if self.owner is not None and (owner != self.owner or owner == "any"):
            self.barrier()
        self.owner = owner

    @contextmanager
    def each_element(self, touches_y):
        """A pass over the row, by `i`."""
        owner, lines = self.layout if self.chance(0.85) else self.pick(*self.layouts)
        ranges = {"a pass that ends early": ("t", "n - 1")}
        if not touches_y and owner == "strided":
            ranges["a pass that starts late"] = "t + 1", "n"
        if not touches_y and owner == "strided" and self.may_overrun:
            ranges["a pass that runs into the next row"] = "t", "n + 1"
        miss = None if self.is_short else self.miss(*ranges)
        self.demands.halves &= not miss
        first, end = ranges.get(miss, ("t", "n"))
        if touches_y:
            self.claim(owner)
        with self.nested([line.format(first=first, end=end) for line in lines]):
            yield

    def stray(self, array):
        """An element that a label picks."""
        if array == "y":
            self.claim("any")
            (value,) = self.let([self.at("y", "pick[row]")])
            return value
        miss = self.miss("a stray load in the next row", "a stray load in the first row")
        return self.at(array, "pick[row]", "row" if not miss else "(row + 1) % rows" if "next" in miss else "0")

    def store(self, value):
        self.emit(self.pick(*UPDATES).format(y=self.at("y"), v=value))

    def store_statistic(self, value, everywhere):
        """One number for the row, or its share of one for all rows."""
        slot, self.statistics = f"{self.statistics} * rows", self.statistics + 1
        forms = [f"stats[{slot} + row] = {value};"] * 3 + [f"stats[{slot} + row] += {value};"]
        rank = self.pick(0, 0, 1, "G - 1") if everywhere else 0
        self.emit(f"if (t == {rank}) " + self.pick(*forms, f"atomicAdd(&stats[{slot}], {value});"))
