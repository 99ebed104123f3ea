"""What a reduction or a scan combines, and how."""

from collections.abc import Callable
from dataclasses import dataclass

LOWEST = ["-INFINITY", "-INFINITY", "-FLT_MAX", "-1e30f"]


@dataclass
class Monoid:
    identity: list
    merge: Callable  # (places, variables): writes the statements that merge the variables, which come first, into them
    library: str | None = None  # its name in CUB
    selects: bool = False  # it is a maximum or a minimum
    needs_leaves: bool = False  # the identity must not end up as a result
    merges_identities: bool = True  # two of them give no NaN


def scalar(code, identity, forms, **properties):
    form = code.pick(*forms)
    return Monoid([identity], lambda into, other: code.emit(form.format(a=into[0], b=other[0])), **properties)


def total(code, needs_leaves=False):
    return scalar(code, "0.0f", ["{a} += {b};", "{a} = {b} + {a};"], library="Sum", needs_leaves=needs_leaves)


def product(code):
    return scalar(code, "1.0f", ["{a} *= {b};", "{a} = {b} * {a};"])


def extreme(code, which="max", lowest=None):
    beats, lowest = ">" if which == "max" else "<", lowest or code.pick(*LOWEST)
    forms = [
        f"{{a}} = f{which}({{a}}, {{b}});",
        f"{{a}} = f{which}({{b}}, {{a}});",
        f"{{a}} = {{a}} {beats} {{b}} ? {{a}} : {{b}};",
    ]
    if code.chance(0.15):
        forms, code.demands.halves = [f"if ({{b}} {beats} {{a}}) {{a}} = {{b}};"], False
    identity = lowest if which == "max" else lowest.removeprefix("-")
    return scalar(code, identity, forms, library=which.title(), selects=True, needs_leaves=True)


def side_by_side(*parts):
    """Of several scalars at once."""

    def merge(into, other):
        for part, place, value in zip(parts, into, other, strict=True):
            part.merge([place], [value])

    selects, needs_leaves = any(part.selects for part in parts), any(part.needs_leaves for part in parts)
    return Monoid([part.identity[0] for part in parts], merge, selects=selects, needs_leaves=needs_leaves)


def best_with_payload(code):
    code.demands.halves = False

    def merge(into, other):
        with code.braces(f"if ({other[0]} > {into[0]})"):
            code.assign(into, other)

    return Monoid([code.pick(*LOWEST), "0.0f"], merge, selects=True, needs_leaves=True)


def welford(code):
    """Of a count, a mean and a sum of squared deviations."""
    is_symmetric, has_branch = code.chance(0.4), code.chance(0.4)
    miss = code.miss("Welford's merge without its cross term", "Welford's merge with the wrong share")

    def merge(into, other):
        (count, mean, squares), (its_count, its_mean, its_squares) = into, other
        both, delta = code.let([f"{count} + {its_count}", f"{its_mean} - {mean}"])
        with code.braces(f"if ({both} > 0)" if has_branch else ""):
            share = f"{its_count} / {both}" if has_branch else f"{both} > 0 ? {its_count} / {both} : 0.0f"
            (share,) = code.let([f"{its_count} / ({both} + 1)" if miss and "share" in miss else share])
            cross = "" if miss and "cross" in miss else f" + {delta} * {delta} * {count} * {share}"
            moved = f"(1 - {share}) * {mean} + {share} * {its_mean}" if is_symmetric else f"{mean} + {delta} * {share}"
            code.assign([squares, mean, count], [f"{squares} + {its_squares}{cross}", moved, both])

    return Monoid(["0.0f"] * 3, merge)


def affine(code):
    """Of the maps h -> a h + b."""
    miss = code.miss("maps composed in the wrong order", "a factor updated too early", "a factor never updated")

    def merge(into, other):
        (a, b), (earlier_a, earlier_b) = into, other
        offset, factor = f"{b} = {a} * {earlier_b} + {b};", f"{a} *= {earlier_a};"
        spellings = {
            None: [offset, factor],
            "maps composed in the wrong order": [f"{b} = {earlier_a} * {b} + {earlier_b};", factor],
            "a factor updated too early": [factor, offset],
            "a factor never updated": [offset],
        }
        code.emit(*spellings[miss])

    return Monoid(["1.0f", "0.0f"], merge)


def normalizer(code, exp, lowest, sums):
    """Of a maximum, and of sums of exponentials that are relative to it."""
    style = code.pick("both", "both", "guarded", "branch")
    miss = code.miss("a merge that rescales one side", "a merge that rescales at another rate")
    is_infinite = lowest == "-INFINITY"
    code.demands.maxima += bool(miss)
    code.demands.halves &= style != "branch"
    code.demands.full_rows |= is_infinite and style != "guarded"

    def rescaled(value, old, new, is_other):
        if miss and is_other:
            return value if "one side" in miss else f"{value} * {exp}(0.5f * ({old} - {new}))"
        return f"{value} * {exp}({old} - {new})"

    def merge(into, other):
        pairs = list(zip(into[1:], other[1:], strict=True))
        if style == "branch":
            with code.braces(f"if ({other[0]} > {into[0]})"):
                code.assign(into[1:], [f"{rescaled(a, into[0], other[0], False)} + {b}" for a, b in pairs])
                code.assign(into[:1], other[:1])
            with code.braces("else"):
                code.assign(into[1:], [f"{a} + {rescaled(b, other[0], into[0], True)}" for a, b in pairs])
            return
        (top,) = (shift,) = code.let([f"fmax({into[0]}, {other[0]})"], "m")
        if style == "guarded":
            (shift,) = code.let([f"{top} == -INFINITY ? 0.0f : {top}"], "m")
        merged = [f"{rescaled(a, into[0], shift, False)} + {rescaled(b, other[0], shift, True)}" for a, b in pairs]
        code.assign([*into[1:], into[0]], [*merged, top])

    is_safe = not is_infinite or style == "guarded"
    return Monoid([lowest, *["0.0f"] * sums], merge, needs_leaves=True, merges_identities=is_safe)
