"""The rounds of a reduction or a scan, and the near misses that any spelling of them can have."""

SKIPPED, TWICE, SCALED, CLAMPED = "a leaf left out", "a leaf used twice", "a leaf with a weight", "a clamp in a merge"
PARTIAL, OFFSETS, SOURCE = "a partial result that is used", "a wrong offset", "a result from the wrong thread"
IN_MERGES = (SKIPPED, TWICE, SCALED, CLAMPED, PARTIAL)


def doublings(size):
    """The powers of two below it."""
    return [1 << k for k in range((size - 1).bit_length())]


def is_power_of_two(size):
    return size & (size - 1) == 0


class Section:
    def __init__(self, code, monoid, size, *misses, is_padded=False):
        """Where some leaves are the identity, only the first thread's result is sure to hold a real one."""
        self.code, self.monoid, self.size = code, monoid, size
        self.miss = code.miss(
            *(miss for miss in (*IN_MERGES, *misses) if not is_padded or miss not in (PARTIAL, SOURCE))
        )
        self.selects_identity = monoid.merges_identities and code.chance(0.3)
        if not self.miss:
            return
        code.demands.full_rows |= monoid.needs_leaves
        code.demands.maxima += monoid.needs_leaves
        code.demands.halves = False
        thread, step = f"t == {code.pick(0, 0, 1, size // 2, size - 1)}", f"{{step}} == {code.pick(*doublings(size))}"
        others = ["blockIdx.x == 1", "n > 2", "pick[0] % 4 != 0", "{value} > 0.3f", "t % 2 == 0", thread]
        self.when = code.pick(thread, step, step, *(f"{step} && {other}" for other in others))

    def rounds(self, order, size=None):
        """Yields each offset, which goes "up" or "down" by powers of two, in a loop or unrolled."""
        code, offsets = self.code, doublings(self.size)[:: 1 if order == "up" else -1]
        if self.miss == OFFSETS or code.chance(0.2):
            for offset in self.disturbed(offsets) if self.miss == OFFSETS else offsets:
                with code.braces(""):
                    yield offset
            return
        d, size = code.fresh("d"), size or self.size
        if order == "up":
            head = f"int {d} = 1; {d} < {size}; {d} {code.pick('*= 2', '<<= 1')}"
        else:
            first = f"{size} / 2" if is_power_of_two(self.size) else offsets[0]
            head = f"{code.pick('int', 'unsigned')} {d} = {first}; {d} > 0; {d} {code.pick('/= 2', '>>= 1')}"
        with code.braces(f"for ({head})"):
            yield d

    def disturbed(self, offsets):
        k, other = self.code.random.randrange(len(offsets)), self.code.random.randrange(1, self.size)
        before, here, after = offsets[:k], offsets[k], offsets[k + 1 :]
        return self.code.pick(
            [*before, *after], [*before, here, here, *after], [*before, other, *after], [here, *after, *before]
        )

    def serially(self, into, leaf, count):
        """Merges the leaves from the second on into places that hold the first."""
        k = self.code.fresh("k")
        first, end = self.code.pick((0, count), (2, count), (1, f"{count} - 1")) if self.miss == OFFSETS else (1, count)
        with self.code.braces(f"for (int {k} = {first}; {k} < {end}; ++{k})"):
            self.merge(into, leaf(k), k)

    def merge(self, into, other, step, guard=None):
        """Every thread evaluates `other`, whatever the guard says."""
        code, other = self.code, self.code.let(other, "o")
        if guard and self.selects_identity:
            code.assign(other, [f"{guard} ? {o} : {e}" for o, e in zip(other, self.monoid.identity, strict=True)])
        elif guard:
            with code.braces(f"if ({guard})"):
                return self.merge_or_miss(into, other, step)
        self.merge_or_miss(into, other, step)

    def merge_or_miss(self, into, other, step):
        code = self.code
        when = self.miss and self.when.format(step=step, value=other[-1])
        if self.miss == SCALED:
            code.emit(f"if ({when}) {other[-1]} *= 0.75f;")
        if self.miss != SKIPPED:
            self.monoid.merge(into, other)
        if self.miss in (SKIPPED, TWICE):
            with code.braces(f"if (!({when}))" if self.miss == SKIPPED else f"if ({when})"):
                self.monoid.merge(into, other)
        if self.miss == CLAMPED:
            code.emit(f"{into[-1]} = fmin({into[-1]}, real(1.05f));")
        if self.miss == PARTIAL:
            with code.braces(f"if ({when})"):
                code.keep(code.pick(*into))
