"""What a kernel does with its row: a few stages, some of them in a loop or under a condition."""

from . import monoids
from .reductions import broadcast, reduce
from .scans import exclusive, scan
from .softmax import recurrence, softmax

GUARDS = ["if (n > 2)", "if (blockIdx.x != 1)", "if (s > 0)", "if (pick[blockIdx.x] % 4 != 0)"]
REPEATS = [
    "for (int turn = 0; turn < 2; ++turn)",
    "for (int turn = 0; turn <= min(n / 3, 1 + (int)blockIdx.x % 2); ++turn)",
]
TERMS = [
    "{v}",
    "{v}",
    "{v} * {v}",
    "{v} * w[i]",
    "{v} * {z}",
    "s * {v} + {z}",
    "tanh({v})",
    "{v} * {stray}",
    "{v} * {mirror}",
]
USES = [
    "({v} - {a}) * {b}",
    "({v} - {a}) * {b} * w[i] + {z}",
    "{v} * {b} + {a}",
    "sin({v} * {a}) + {b}",
    "{a} * {mirror}",
]
# Each is exactly zero where z is -8.
FACTOR, GATE = "1.0f + 0.125f * {z}", "0.875f + 0.109375f * {z}"


class Operands:
    """What the terms of a stage are made of. The main array is x, or y in place."""

    def __init__(self, code):
        self.code, self.array = code, code.pick("x", "x", "x", "y")
        self.is_in_place = self.array == "y"

    def fill(self, form, **values):
        """Called ahead of the pass, since a stray load of y needs barriers."""
        code = self.code
        code.demands.may_have_zeros |= form in (FACTOR, GATE)
        if "{stray}" in form:
            values["stray"] = code.stray(self.array)
        if "{mirror}" in form:
            others = {"a neighbour": "min(i + 1, n - 1)", "an element read twice": "i / 2", "a rotation": "(i + 1) % n"}
            values["mirror"] = code.at("x", others.get(code.miss(*others), "n - 1 - i"))
            code.may_overrun = False
        z = "z[row * (n - 1) + i]" if "{z}" in form and code.miss("rows that overlap") else code.at("z")
        return form.format(v=code.at(self.array), z=z, **values)

    def bounded(self, value):
        """Where results come back as inputs, and could otherwise grow with each turn."""
        return f"atan({value})" if self.is_in_place or self.code.launches > 1 else value

    def term(self):
        return self.fill(self.code.pick(*TERMS))

    def candidate(self):
        """For a maximum that does not cancel."""
        self.code.demands.maxima += 1
        self.code.demands.halves &= not self.is_in_place
        return self.fill(self.code.pick("{v}", "{v}", "fabs({v})", "s * {v}", "{v} + w[i]"))

    def reduced(self, monoid, leaves, everywhere):
        values = self.code.let(monoid.identity)
        with self.code.each_element(self.is_in_place):
            monoid.merge(values, self.code.let(leaves))
        reduce(self.code, monoid, values, everywhere)
        return values


# Each of these gives two numbers of moderate size for the row.


def one_sum(code, row, everywhere):
    (total,) = row.reduced(monoids.total(code), [row.term()], everywhere)
    return f"{total} / n", f"rsqrt(1 + {total} * {total} / n)"


def mean_then_variance(code, row, everywhere):
    (total,) = row.reduced(monoids.total(code), [row.fill("{v}")], True)
    (squares,) = row.reduced(monoids.total(code), [row.fill("({v} - {a} / n) * ({v} - {a} / n)", a=total)], everywhere)
    return f"{total} / n", f"rsqrt({squares} / n + 0.1f)"


def several_sums(code, row, everywhere):
    leaves = [row.fill("{v}"), row.fill("{v} * {v}"), *(row.term() for _ in range(code.pick(0, 0, 1)))]
    sums = row.reduced(monoids.side_by_side(*(monoids.total(code) for _ in leaves)), leaves, everywhere)
    variance = f"fmax({sums[1]} / n - {sums[0]} * {sums[0]} / n / n, real(0))"
    return f"({' + '.join(sums[::2])}) / n", f"rsqrt({variance} + 0.1f)"


def welford(code, row, everywhere):
    count, mean, squares = row.reduced(monoids.welford(code), ["1.0f", row.fill("{v}"), "0.0f"], everywhere)
    return mean, f"rsqrt({squares} / {code.pick('n', f'({count} + 1)')} + 0.1f)"


def product(code, row, everywhere):
    (result,) = row.reduced(monoids.product(code), [row.fill(FACTOR)], everywhere)
    return f"atan({result})", "s"


def extreme(code, row, everywhere):
    (best,) = row.reduced(monoids.extreme(code, code.pick("max", "max", "min")), [row.candidate()], everywhere)
    return best, f"1 / (1 + {best} * {best})"


def extreme_and_sum(code, row, everywhere):
    monoid = monoids.side_by_side(monoids.extreme(code), monoids.total(code))
    best, total = row.reduced(monoid, [row.candidate(), row.term()], everywhere)
    return best, f"{total} / n"


def best_with_payload(code, row, everywhere):
    code.demands.maxima += 1
    return row.reduced(monoids.best_with_payload(code), [code.at("x"), "w[i]"], everywhere)


SUMMARIES = [one_sum] * 3 + [mean_then_variance, several_sums, welford, product, extreme] * 2
SUMMARIES += [extreme_and_sum, best_with_payload]


def summary(code):
    row, everywhere = Operands(code), code.chance(0.75)
    numbers = code.pick(*SUMMARIES)(code, row, everywhere)
    if not everywhere or code.chance(0.3):
        stray = f" - {code.stray(row.array)}" if code.chance(0.3) else ""
        code.store_statistic(" + ".join(numbers) + stray, everywhere)
    if everywhere:
        a, b = code.let([row.bounded(number) for number in numbers])
        value = row.fill(code.pick(*USES), a=a, b=b)
        with code.each_element(True):
            code.store(value)


def passes(code):
    """Several over one row, whose threads never meet."""
    row = Operands(code)
    (own,) = code.let(["s"])
    for is_last in [False] * code.pick(1, 1, 2) + [True]:
        term, stores = row.term(), is_last or code.chance(0.3)
        with code.each_element(stores or row.is_in_place):
            if stores:
                code.store(f"sin({own}) * {term}")
            else:
                code.emit(code.pick(f"{own} += 0.25f * {term};", f"{own} = 0.5f * {own} + sin({term});"))
    if code.chance(0.4):
        code.store_statistic(f"{own} * {code.stray(row.array)}", True)


def prefixes(code):
    """A scan of the row, chunk by chunk."""
    row, kind = Operands(code), code.pick(*["sum"] * 4, *["affine"] * 3, "product", "max")
    if kind == "affine":
        monoid, leaves = monoids.affine(code), [row.fill(GATE), row.term()]
    elif kind == "sum":
        monoid, leaves = monoids.total(code), [row.term()]
    elif kind == "product":
        monoid, leaves = monoids.product(code), [row.fill(FACTOR)]
    else:
        monoid, leaves = monoids.extreme(code), [row.candidate()]
    is_falling, is_exclusive = code.chance(0.2), kind != "max" and code.chance(0.35)
    carries = None if code.is_short else code.pick("after", "after", "before")
    code.claim("falling" if is_falling else "strided")
    carry = code.let(monoid.identity if kind != "affine" else code.pick(monoid.identity, ["1.0f", "s"]))
    with code.nested(["", "int base = 0;"] if code.is_short else ["for (int base = 0; base < n; base += G)"]):
        code.emit(f"int i = {'n - 1 - base - t' if is_falling else 'base + t'};")
        leaves = code.let([f"base + t < n ? {leaf} : {e}" for leaf, e in zip(leaves, monoid.identity, strict=True)])
        values = code.let(leaves)
        if carries == "before":
            with code.braces("if (t == 0)"):
                monoid.merge(values, carry)
        before = scan(code, monoid, values)
        result = code.let((before or exclusive(code, monoid, values, leaves)) if is_exclusive else values)
        if carries == "after":
            monoid.merge(result, carry)
        with code.braces("if (base + t < n)"):
            last = f"atan({result[-1]})" if kind == "product" else row.bounded(f"0.25f * {result[-1]}")
            code.store(f"{last} + {result[0]} * w[i]" if kind == "affine" and code.chance(0.4) else last)
        if carries:
            broadcast(code, values, "G - 2" if code.miss("a carry from the wrong thread") else "G - 1")
            if carries == "after":
                monoid.merge(values, carry)
            code.assign(carry, values)
    if carries and kind in ("sum", "affine") and code.chance(0.3):
        code.store_statistic(f"0.25f * {carry[-1]}", True)


def write_stages(code):
    count = code.pick(1, 1, 1, 2)
    with code.each_row():
        for stage in code.random.choices(
            [summary, softmax, prefixes, passes, recurrence], [7, 9, 4, 1.5, 1.5], k=count
        ):
            head = code.pick(*GUARDS, *REPEATS, *REPEATS) if code.chance(0.2) else ""
            if head in REPEATS:
                code.owner, code.demands.halves = "any", False
            with code.braces(head):
                stage(code)
            if head:
                code.owner = "any"
    code.demands.may_spread &= count == 1
