"""Spellings of a scan. Each leaves the inclusive result in the variables that held the leaves, and returns the
exclusive one if it has that too."""

from .section import OFFSETS, Section, is_power_of_two


def scan(code, monoid, values):
    is_block, is_sum = code.size == code.threads, monoid.library == "Sum"
    spellings = {doubling: 2, double_buffered: 1, serial: 1}
    spellings[up_and_down] = 1.5 * (is_power_of_two(code.size) and not monoid.needs_leaves)
    if code.is_in_warp:
        spellings |= {by_shuffles: 10, by_halves: 2, by_butterfly: 2, tile_scan: 2 * is_sum}
    if is_block and code.size > 32 and code.size % 32 == 0:
        spellings[warps_then_block] = 6
    if is_block and len(code.block) == 1 and is_sum:
        spellings[block_scan] = 2
    return code.random.choices(list(spellings), list(spellings.values()))[0](code, monoid, values)


def exclusive(code, monoid, inclusive, leaves):
    if monoid.library == "Sum" and code.chance(0.4):
        return code.let([f"{inclusive[0]} - {leaves[0]}"])
    if code.is_in_warp:
        before = code.let(code.shuffled("_up", inclusive, 1, code.size))
        if not code.miss("an exclusive scan whose first thread keeps its leaf"):
            code.assign(before, monoid.identity, "t == 0")
        return before
    with code.scratch(len(inclusive)) as at:
        code.assign(at("t"), inclusive)
        code.barrier()
        return code.let([f"t > 0 ? {place} : {e}" for place, e in zip(at("t - 1"), monoid.identity, strict=True)])


def by_shuffles(code, monoid, values, width=None):
    """Towards the last lane, or towards the first."""
    is_falling, width = width is None and code.chance(0.2), width or code.size
    section, rank = Section(code, monoid, width, OFFSETS, "a guard off by one", "no guard"), f"tid % {width}"
    for d in section.rounds(code.pick("up", "up", "up", "down") if monoid.library else "up"):
        reach = f"{d} + 1" if section.miss == "a guard off by one" else d
        guard = f"{rank} + {reach} < {width}" if is_falling else f"{rank} >= {reach}"
        other = code.shuffled("_down" if is_falling else "_up", values, d, width)
        section.merge(values, other, d, None if section.miss == "no guard" else guard)


def by_halves(code, monoid, values):
    """Sklansky's: each upper half takes the last of its lower half."""
    section = Section(code, monoid, code.size, OFFSETS)
    for d in section.rounds("up", "G"):
        section.merge(values, code.shuffled("", values, f"(t & ~({d} - 1)) + G - 1", code.size), d, f"(t & {d})")


def by_butterfly(code, monoid, values):
    """A butterfly of the totals, whose partial results make the prefixes."""
    section, totals = Section(code, monoid, code.size, OFFSETS), code.let(values)
    for d in section.rounds("up", "G"):
        other = code.let(code.shuffled("_xor", totals, d, code.size))
        section.merge(values, other, d, f"(t & {d})")
        with code.braces(f"if (t & {d})"):
            monoid.merge(totals, other)
        with code.braces("else"):
            monoid.merge(other, totals)
            code.assign(totals, other)


def tile_scan(code, monoid, values):
    code.assign(values, [f"cg::inclusive_scan(cg::tiled_partition<{code.size}>(cg::this_thread_block()), {values[0]})"])


def doubling(code, monoid, values):
    """Hillis and Steele's, in place."""
    section = Section(code, monoid, code.size, OFFSETS)
    with code.scratch(len(values)) as at:
        for d in section.rounds("up", "G"):
            code.assign(at("t"), values)
            code.barrier()
            with code.braces(f"if (t >= {d})"):
                section.merge(values, at(f"t - {d}"), d)
            code.barrier()


def double_buffered(code, monoid, values):
    section, side, count = Section(code, monoid, code.size, OFFSETS), code.fresh("side"), len(values)
    with code.scratch(2 * count) as at:

        def current(rank):
            return [f"({side} ? {b} : {a})" for a, b in zip(at(rank)[:count], at(rank)[count:], strict=True)]

        code.emit(f"int {side} = 0;")
        for d in section.rounds("up", "G"):
            code.assign(current("t"), values)
            code.barrier()
            with code.braces(f"if (t >= {d})"):
                section.merge(values, current(f"t - {d}"), d)
            code.emit(f"{side} ^= 1;")


def serial(code, monoid, values):
    section, k = Section(code, monoid, code.size), code.fresh("k")
    with code.scratch(len(values)) as at:
        code.assign(at("t"), values)
        code.barrier()
        if code.size <= 64 and code.chance(0.5):
            with code.braces(f"for (int {k} = 1; {k} <= t; ++{k})"):
                section.merge(values, at(f"t - {k}"), k)
            return
        with code.braces(f"for (int {k} = 1; t == 0 && {k} < G; ++{k})"):
            section.merge(at(k), at(f"{k} - 1"), k)
        code.barrier()
        code.assign(values, at("t"))


def up_and_down(code, monoid, values):
    """Blelloch's."""
    section = Section(code, monoid, code.size)
    with code.scratch(len(values)) as at:
        code.assign(at("t"), values)
        code.barrier()
        for d in section.rounds("up", "G"):
            with code.braces(f"if ((t + 1) % (2 * {d}) == 0)"):
                section.merge(at("t"), at(f"t - {d}"), d)
            code.barrier()
        if not code.miss("a root that is not cleared"):
            code.assign(at("t"), monoid.identity, "t == G - 1")
        for d in section.rounds("down", "G"):
            with code.braces(f"if ((t + 1) % (2 * {d}) == 0)"):
                left, right = code.let(at(f"t - {d}")), code.let(at("t"))
                monoid.merge(left, right)
                code.assign(at(f"t - {d}") + at("t"), right + left)
            code.barrier()
        before = code.let(at("t"))
    monoid.merge(values, before)
    return before


def warps_then_block(code, monoid, values):
    by_shuffles(code, monoid, values, 32)
    with code.scratch(len(values)) as at:
        miss = code.miss("a warp's total from the wrong lane", "a warp that adds its own total")
        code.demands.halves &= not miss
        last, lag = 30 if miss and "lane" in miss else 31, 0 if miss and "own" in miss else 1
        code.assign(at("t / 32"), values, f"t % 32 == {last}")
        code.barrier()
        if code.chance(0.5):
            k = code.fresh("k")
            with code.braces(f"for (int {k} = t / 32 - {lag}; {k} >= 0; --{k})"):
                monoid.merge(values, code.let(at(k)))
            return
        with code.braces("if (t < 32)"):
            totals = code.let([f"t < G / 32 ? {p} : {e}" for p, e in zip(at("t"), monoid.identity, strict=True)])
            section = Section(code, monoid, 32, OFFSETS, is_padded=True)
            for d in section.rounds("up"):
                section.merge(totals, code.shuffled("_up", totals, d), d, f"t >= {d}")
            code.assign(at("t"), totals)
        code.barrier()
        with code.braces("if (t >= 32)"):
            monoid.merge(values, code.let(at(f"t / 32 - {lag}")))


def block_scan(code, monoid, values):
    with code.fenced():
        if code.chance(0.5):
            return code.emit(f"{code.cub('BlockScan')}.InclusiveSum({values[0]}, {values[0]});")
        before = code.let(monoid.identity)
        code.emit(f"{code.cub('BlockScan')}.ExclusiveSum({values[0]}, {before[0]});")
    monoid.merge(values, before)
    return before
