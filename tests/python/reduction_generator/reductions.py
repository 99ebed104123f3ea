"""Spellings of a reduction. Each leaves its result in the variables that held the leaves: in every thread of the group
if `everywhere` is set, and otherwise at least in the first."""

from .section import OFFSETS, SOURCE, Section, is_power_of_two

GROUP_OPERATORS = {"Sum": "plus", "Max": "greater", "Min": "less"}


def reduce(code, monoid, values, everywhere=True):
    is_block = code.size == code.threads
    spellings = {tree: 4, folded_tree: 1, serial: 1, exchanges: 0.5 * is_power_of_two(code.size)}
    spellings[atomic] = 0.4 * (monoid.library == "Sum")
    if code.is_in_warp:
        spellings |= {across_group: 22, tile_reduce: 2 * bool(monoid.library)}
    if is_block and code.size > 32:
        spellings |= {warps_then_block: 10, tree_then_warp: 3 * is_power_of_two(code.size)}
    if is_block and len(code.block) == 1 and monoid.library:
        spellings[block_reduce] = 1.5
    code.random.choices(list(spellings), list(spellings.values()))[0](code, monoid, values, everywhere)


def broadcast(code, values, rank):
    if code.is_in_warp:
        return code.assign(values, code.shuffled("", values, rank, code.size))
    with code.scratch(len(values)) as at:
        code.assign(at(0), values, f"t == {rank}")
        code.barrier()
        code.assign(values, at(0))


def splits_ties_unevenly(code, monoid):
    """Threads that take a maximum in different orders share a tie differently, so there it does not cancel."""
    code.demands.maxima += monoid.selects
    code.demands.halves &= not monoid.selects


# By shuffles, over each `width` lanes.


def across_group(code, monoid, values, everywhere):
    spelling = code.pick(*[butterfly] * 4, *[downward] * 3, upward, rotation, lane_by_lane)
    spelling(code, monoid, values, everywhere, code.size, "G")


def butterfly(code, monoid, values, everywhere, width, size=None, is_padded=False):
    section, by_index = Section(code, monoid, width, OFFSETS, is_padded=is_padded), code.chance(0.15)
    span = code.pick(32, width)
    for d in section.rounds(code.pick("down", "down", "up"), size):
        suffix, selector = ("", f"(tid % 32) ^ {d}") if by_index else ("_xor", d)
        section.merge(values, code.shuffled(suffix, values, selector, span), d)
    if by_index:
        splits_ties_unevenly(code, monoid)
    if is_padded and section.miss:
        code.assign(values, code.shuffled("", values, 0))


def downward(code, monoid, values, everywhere, width, size=None, is_padded=False):
    section = Section(code, monoid, width, OFFSETS, *[SOURCE] * everywhere, is_padded=is_padded)
    span = code.pick(32, width) if code.threads % 32 == 0 and not code.exits else width
    is_guarded = code.chance(0.2)
    for d in section.rounds(code.pick("down", "down", "up"), size):
        guard = f"tid % {width} + {d} < {width}" if is_guarded else None
        section.merge(values, code.shuffled("_down", values, d, span), d, guard)
    if everywhere and (section.miss != SOURCE or code.chance(0.5)):
        code.assign(values, code.shuffled("", values, int(section.miss == SOURCE), width))


def upward(code, monoid, values, everywhere, width, size):
    section = Section(code, monoid, width, OFFSETS, SOURCE)
    for d in section.rounds("up", size):
        section.merge(values, code.shuffled("_up", values, d, width), d)
    code.assign(values, code.shuffled("", values, width - 1 - (section.miss == SOURCE), width))


def rotation(code, monoid, values, everywhere, width, size):
    section = Section(code, monoid, width, OFFSETS)
    for d in section.rounds(code.pick("down", "up"), size):
        section.merge(values, code.shuffled("", values, f"(t + {d}) % {width}", width), d)
    splits_ties_unevenly(code, monoid)


def lane_by_lane(code, monoid, values, everywhere, width, size):
    result = code.let(code.shuffled("", values, 0, width))
    Section(code, monoid, width, OFFSETS).serially(result, lambda k: code.shuffled("", values, k, width), size)
    code.assign(values, result)


def tile_reduce(code, monoid, values, everywhere):
    tile = f"cg::tiled_partition<{code.size}>(cg::this_thread_block())"
    code.assign(values, [f"cg::reduce({tile}, {values[0]}, cg::{GROUP_OPERATORS[monoid.library]}<real>())"])
    code.demands.halves &= not monoid.selects


# Through shared memory.


def read_result(code, section, values, at):
    code.assign(values, at(code.pick(1, "t", "t / 2") if section.miss == SOURCE else 0))


def tree(code, monoid, values, everywhere):
    section = Section(code, monoid, code.size, OFFSETS, SOURCE)
    shape = code.pick("halves", "halves", "registers", "interleaved", "strided")
    is_exact = is_power_of_two(code.size) and section.miss != OFFSETS
    with code.scratch(len(values)) as at:
        code.assign(at("t"), values)
        is_barrier_first = code.chance(0.3)
        if not is_barrier_first:
            code.barrier()
        for d in section.rounds("down" if shape in ("halves", "registers") else "up", "G"):
            if is_barrier_first:
                code.barrier()
            own = f"2 * {d} * t" if shape == "strided" else "t"
            test = {"interleaved": f"t % (2 * {d}) == 0", "strided": f"{own} < G"}.get(shape, f"t < {d}")
            with code.braces(f"if ({test})" if is_exact else f"if ({test} && {own} + {d} < G)"):
                section.merge(values if shape == "registers" else at(own), at(f"{own} + {d}"), d)
                if shape == "registers":
                    code.assign(at("t"), values)
            if not is_barrier_first:
                code.barrier()
        if is_barrier_first:
            code.barrier()
        read_result(code, section, values, at)


def folded_tree(code, monoid, values, everywhere):
    """For any size: the upper half of what is left folds onto the lower."""
    section, left = Section(code, monoid, code.size, OFFSETS, SOURCE), code.fresh("left")
    half = f"{left} / 2" if section.miss == OFFSETS else f"({left} + 1) / 2"
    with code.scratch(len(values)) as at:
        code.assign(at("t"), values)
        code.barrier()
        with code.braces(f"for (int {left} = G; {left} > 1; {left} = {half})"):
            with code.braces(f"if (t < {left} / 2)"):
                section.merge(at("t"), at(f"t + {half}"), f"{left} / 2")
            code.barrier()
        read_result(code, section, values, at)


def exchanges(code, monoid, values, everywhere):
    section = Section(code, monoid, code.size, OFFSETS)
    with code.scratch(len(values)) as at:
        for d in section.rounds(code.pick("up", "down"), "G"):
            code.assign(at("t"), values)
            code.barrier()
            section.merge(values, at(f"(t ^ {d})"), d)
            code.barrier()
    splits_ties_unevenly(code, monoid)


def serial_stage(code, monoid, values, everywhere, at, count, size):
    """Of what stands in shared memory, by every thread or by the first."""
    section, is_by_all = Section(code, monoid, size, OFFSETS), everywhere and code.size <= 128 and code.chance(0.5)
    with code.braces("" if is_by_all else "if (t == 0)"):
        code.assign(values, at(0))
        section.serially(values, at, count)
    if everywhere and not is_by_all:
        share_first(code, values, at)


def share_first(code, values, at):
    code.assign(at(0), values, "t == 0")
    code.barrier()
    code.assign(values, at(0))


def serial(code, monoid, values, everywhere):
    with code.scratch(len(values)) as at:
        code.assign(at("t"), values)
        code.barrier()
        serial_stage(code, monoid, values, everywhere, at, "G", code.size)


def atomic(code, monoid, values, everywhere):
    with code.scratch(1) as at:
        code.assign(at(0), monoid.identity, "t == 0")
        code.barrier()
        code.emit(f"atomicAdd(&{at(0)[0]}, {values[0]});")
        code.barrier()
        code.assign(values, at(0))


# Over a block of several warps.


def warps_then_block(code, monoid, values, everywhere):
    warps, count, is_whole = -(-code.size // 32), "(G + 31) / 32", code.size % 32 == 0
    if is_whole:
        code.pick(butterfly, downward)(code, monoid, values, False, 32)
    else:
        section = Section(code, monoid, 32, OFFSETS)
        for d in section.rounds("down"):
            section.merge(values, code.shuffled("_down", values, d), d, f"t % 32 + {d} < 32 && t + {d} < G")
    with code.scratch(len(values)) as at:
        code.assign(at("t / 32"), values, "t % 32 == 0")
        code.barrier()
        if not monoid.merges_identities or code.chance(0.3):
            return serial_stage(code, monoid, values, everywhere, at, count, warps)
        is_by_all = is_whole and code.chance(0.5)
        with code.braces("" if is_by_all else "if (t < 32)"):
            load_partials(code, monoid, values, at, count)
            width = 32 if is_by_all and everywhere else code.pick(32, 1 << (warps - 1).bit_length())
            code.pick(butterfly, downward)(code, monoid, values, is_by_all and everywhere, width, is_padded=True)
        if everywhere and not is_by_all:
            share_first(code, values, at)


def load_partials(code, monoid, values, at, count):
    miss = code.miss("a warp left out", "a warp used twice")
    code.demands.full_rows |= bool(miss) and monoid.needs_leaves
    code.demands.halves &= not miss
    if miss == "a warp used twice":
        return code.assign(values, at(f"min(t % 32, {count} - 1)"))
    test = f"t % 32 < {count}" + " - 1" * bool(miss)
    code.assign(values, [f"{test} ? {part} : {e}" for part, e in zip(at("t % 32"), monoid.identity, strict=True)])


def tree_then_warp(code, monoid, values, everywhere):
    """The last warp goes on by shuffles, or through volatile memory."""
    section, d = Section(code, monoid, code.size), code.fresh("d")
    with code.scratch(len(values)) as at:
        code.assign(at("t"), values)
        code.barrier()
        with code.braces(f"for (int {d} = G / 2; {d} >= 32; {d} >>= 1)"):
            with code.braces(f"if (t < {d})"):
                section.merge(at("t"), at(f"t + {d}"), d)
            code.barrier()
        with code.braces("if (t < 32)"):
            code.assign(values, at("t"))
            if code.chance(0.5):
                downward(code, monoid, values, False, 32)
            else:
                volatile_tail(code, monoid, values, lambda rank: [f"*(volatile real*)&{place}" for place in at(rank)])
        if everywhere:
            share_first(code, values, at)


def volatile_tail(code, monoid, values, at):
    section = Section(code, monoid, 32, OFFSETS)
    for d in section.rounds("down"):
        section.merge(values, at(f"t + {d}"), d)
        code.emit("__syncwarp();")
        code.assign(at("t"), values)
        code.emit("__syncwarp();")


def block_reduce(code, monoid, values, everywhere):
    valid = code.miss("CUB with fewer valid items")
    code.demands.full_rows |= bool(valid) and monoid.needs_leaves
    code.demands.halves &= not monoid.selects
    count = f", {code.pick('G - 1', 'min(n / 2 + 1, G)')}" if valid else ""
    call = (
        f"Sum({values[0]}{count})"
        if monoid.library == "Sum"
        else f"Reduce({values[0]}, cub::{monoid.library}(){count})"
    )
    with code.fenced():
        code.assign(values, [f"{code.cub('BlockReduce')}.{call}"])
    if everywhere:
        broadcast(code, values, 0)
