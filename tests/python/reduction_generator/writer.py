"""Writes the body of a kernel, one statement on each line, and keeps what its data must then be like."""

import math
import random
import re
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


@dataclass
class Demands:
    """What keeps the results finite, and central differences a valid reference."""

    full_rows: bool = False  # every thread has as many elements as the others, and none is masked
    no_masks: bool = False  # no logit is -infinity
    may_spread: bool = False  # logits may lie further apart than exp can span
    may_have_zeros: bool = False  # among the factors of a product
    maxima: int = 0  # that do not cancel
    halves: bool = True  # each of two tied values gets half of the slope, as it does from central differences


class Writer:
    """The threads that work together are a group. In the source, `t` is a thread's rank in it, `G` its size, and `tid`
    the rank in the block. A subclass sets `block`, `size`, and `is_in_warp` if shuffles can span the group."""

    def __init__(self, seed, miss):
        self.random = random.Random(seed)
        self.lines, self.indent, self.names, self.loops = [], 0, 0, 0
        self.chosen, self.offered, self.missed = miss, 0, None
        self.demands = Demands()
        self.is_single = self.chance(0.25)
        self.launches = 2 if self.chance(0.06) else 1
        self.shared, self.storages, self.statistics = {}, [], 0
        self.is_dynamic, self.reuses_shared, self.ends_with_barrier = map(self.chance, (0.25, 0.5, 0.5))
        self.is_in_warp = self.syncs_warps = self.exits = False

    # Choices.

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def miss(self, *kinds):
        """Offers these near misses, and returns the one to make, if any."""
        first, self.offered = self.offered, self.offered + len(kinds)
        if self.chosen not in range(first, self.offered):
            return None
        self.missed = kinds[self.chosen - first]
        return self.missed

    # Text.

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, *lines):
        self.lines += ["  " * self.indent + line for line in lines]

    def mentions(self, name):
        return any(re.search(rf"(?<![\w.]){name}\b", line) for line in self.lines)

    def writes(self, array):
        return any(re.match(rf" *(if \(.*\) )?(atomicAdd\(&?)?{array}\b", line) for line in self.lines)

    @contextmanager
    def braces(self, head):
        is_loop = head.startswith("for")
        self.emit(f"{head} {{".lstrip())
        self.indent, self.loops = self.indent + 1, self.loops + is_loop
        yield
        self.indent, self.loops = self.indent - 1, self.loops - is_loop
        self.emit("}")

    @contextmanager
    def nested(self, lines):
        """Each line is a statement, or opens one that holds all that follows."""
        with ExitStack() as stack:
            for line in lines:
                if line.endswith(";"):
                    self.emit(line)
                else:
                    stack.enter_context(self.braces(line))
            yield

    def let(self, values, prefix="v"):
        """A new variable for each value."""
        names = [self.fresh(prefix) for _ in values]
        self.emit(*(f"real {name} = {value};" for name, value in zip(names, values, strict=True)))
        return names

    def assign(self, places, values, condition=None):
        head = f"if ({condition}) " if condition else ""
        self.emit(*(f"{head}{place} = {value};" for place, value in zip(places, values, strict=True)))

    # Threads.

    @property
    def threads(self):
        return math.prod(self.block)

    @property
    def mask(self):
        return (
            "0xffffffffu" if self.threads % 32 == 0 else f"0xffffffffu >> max(0, tid / 32 * 32 + 32 - {self.threads})"
        )

    def barrier(self):
        self.emit(f"__syncwarp({self.mask});" if self.syncs_warps else "__syncthreads();")

    def shuffled(self, suffix, values, selector, width=32):
        tail = "" if width == 32 else f", {width}"
        return [f"__shfl{suffix}_sync({self.mask}, {value}, {selector}{tail})" for value in values]

    def keep(self, value):
        """Makes a value of this thread count towards an output."""
        self.emit(f"kept += sin({value});")

    # Shared memory.

    def cell(self, rank):
        """Where in the block's scratch this rank of the group has its element."""
        return rank

    def array(self, size, name=None):
        name = name or self.fresh("shared")
        self.shared[name] = max(size, self.shared.get(name, 0))
        return name

    @contextmanager
    def fenced(self, is_reused=False):
        """Around a use of shared memory, so that it does not meet the last one or the next."""
        if not self.ends_with_barrier and (is_reused or self.loops):
            self.barrier()
        yield
        if self.ends_with_barrier:
            self.barrier()

    @contextmanager
    def scratch(self, count):
        """Yields a function from a rank to its `count` places."""
        reuses = self.reuses_shared and not self.syncs_warps
        with self.fenced(reuses and "scratch" in self.shared):
            if reuses or self.chance(0.3):
                name = self.array(count * self.threads, "scratch" if reuses else None)
                index = (
                    self.pick(f"({{0}}) * {count} + {{1}}", f"{{0}} + {{1}} * {self.threads}") if count > 1 else "{}"
                )
                yield lambda rank: [f"{name}[{index.format(self.cell(rank), k)}]" for k in range(count)]
            else:
                names = [self.array(self.threads) for _ in range(count)]
                yield lambda rank: [f"{name}[{self.cell(rank)}]" for name in names]

    def cub(self, algorithm):
        """An object of this class of CUB, on storage of its own."""
        name, kind = self.fresh("storage"), f"cub::{algorithm}<real, {self.threads}>"
        self.storages.append(f"__shared__ {kind}::TempStorage {name};")
        return f"{kind}({name})"

    def declarations(self):
        if not (self.is_dynamic and self.shared):
            return self.storages + [f"__shared__ real {name}[{size}];" for name, size in self.shared.items()]
        lines, offset = [*self.storages, "extern __shared__ real pool[];"], 0
        for name, size in self.shared.items():
            lines.append(f"real* {name} = pool + {offset};")
            offset += size
        return lines

    def dynamic_bytes(self):
        return 8 * sum(self.shared.values()) * self.is_dynamic
