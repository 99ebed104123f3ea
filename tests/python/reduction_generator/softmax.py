"""Stages that subtract a maximum. It cancels, unless a near miss says otherwise."""

from . import monoids
from .reductions import reduce

EPSILON, STORED_MAXIMUM, STORED_SUM = "an epsilon", "a stored maximum", "a stored sum"
SCALE, BASE, ROOT = "a maximum at another scale", "another base", "a root of the sum"
CLAMP, THRESHOLD, OWN_MAXIMUM = "a clamped exponent", "terms dropped by a threshold", "a maximum for each thread"
STALE, RATE, SOMETIMES = "a sum that is not rescaled", "a rescaling at another rate", "a rescaling left out once"
IN_RESULTS, IN_TERMS = (EPSILON, STORED_MAXIMUM, STORED_SUM, SCALE, BASE, ROOT), (CLAMP, THRESHOLD, OWN_MAXIMUM)


def softmax(code):
    Softmax(code).write()


class Softmax:
    def __init__(self, code):
        self.code, self.array = code, code.pick(*["logits"] * 5, "x", "y")
        self.is_in_place, self.is_online = self.array == "y", code.chance(0.55)
        self.form = code.pick("{}", "{}", "{}", "s * {}", "0.5f * {}", "({} + w[i])")
        self.score = self.form.format(code.at(self.array))
        self.exp, self.log = code.pick(*[("exp", "log")] * 3, ("exp2", "log2"))
        self.lowest = code.pick(*monoids.LOWEST, *["-FLT_MAX"] * 2 * self.is_online)
        self.result = code.pick(
            "probabilities", "probabilities", "probabilities", "logarithms", "total", "loss", "loss"
        )
        self.everywhere = self.result in ("probabilities", "logarithms") or code.chance(0.3)
        self.weights = ["", f" * {code.at('z')}"][: code.pick(1, 1, 1, 2)]  # the second sum is attention's
        self.miss = code.miss(*IN_RESULTS, *IN_TERMS, *(STALE, RATE, SOMETIMES) * self.is_online)
        demands = code.demands
        demands.maxima += self.miss not in (None, THRESHOLD)
        demands.halves &= not self.is_in_place
        demands.full_rows |= self.miss == OWN_MAXIMUM
        demands.no_masks |= self.result == "logarithms"
        demands.may_spread = "s" not in self.form and self.result != "logarithms"

    def write(self):
        code = self.code
        label = self.form.replace("w[i]", "w[0]").format(code.stray(self.array)) if self.result == "loss" else None
        self.is_cached = not self.is_online and self.result == "probabilities" and code.chance(0.3)
        top, total, *weighted = self.online() if self.is_online else self.two_passes()
        if self.miss in (STORED_MAXIMUM, STORED_SUM):
            code.store_statistic(top if self.miss == STORED_MAXIMUM else f"{total} / n", self.everywhere)
        total = {EPSILON: f"({total} + 0.125f)", ROOT: f"sqrt({total})"}.get(self.miss, total)
        top = f"0.75f * {top}" if self.miss == SCALE else top
        if self.miss == BASE:
            self.exp, self.log = ("exp2", "log2") if self.exp == "exp" else ("exp", "log")
        for value in weighted:
            code.store_statistic(f"{value} / {total}", self.everywhere)
        whole = f"({top} + {self.log}({total}))"
        if self.result in ("total", "loss") or code.chance(0.2):
            code.store_statistic(f"{whole} - {label}" if label else whole, self.everywhere)
        if self.result in ("probabilities", "logarithms"):
            self.store_row(top, total, whole)
        code.demands.maxima += self.is_cached and bool(code.missed)  # a term may have been left undivided

    def store_row(self, top, total, whole):
        code, shifted = self.code, f"{self.score} - {top}"
        if self.is_cached:
            with code.each_element(True):
                return code.emit(f"{code.at('y')} /= {total};")
        inverse, whole = code.let([f"1 / {total}", whole])
        probabilities = [f"{self.exp}({shifted}) / {total}", f"{self.exp}({shifted}) * {inverse}"]
        probabilities.append(f"{self.exp}({self.score} - {whole})")
        logarithms = [f"{shifted} - {self.log}({total})", f"{self.score} - {whole}"]
        with code.each_element(True):
            code.store(code.pick(*probabilities if self.result == "probabilities" else logarithms))

    def term(self, score, top):
        if self.miss == CLAMP:
            return f"{self.exp}(fmax({score} - {top}, real(-1.5f)))"
        term = f"{self.exp}({score} - {top})"
        return f"({score} > {top} - 1.5f ? {term} : 0.0f)" if self.miss == THRESHOLD else term

    def add_up(self, sums):
        parts = [monoids.total(self.code, needs_leaves=True) for _ in sums]
        reduce(self.code, monoids.side_by_side(*parts) if len(parts) > 1 else parts[0], sums, self.everywhere)

    def two_passes(self):
        code, maximum = self.code, monoids.extreme(self.code, lowest=self.lowest)
        (top,) = code.let(maximum.identity, "m")
        with code.each_element(self.is_in_place):
            maximum.merge([top], code.let([self.score]))
        if self.miss != OWN_MAXIMUM:
            reduce(code, maximum, [top])
        if self.miss is None and code.chance(0.15):  # any shift cancels, as long as it is the same one
            code.assign([top], [code.pick(f"fmax({top}, real(1))", f"{top} + s", f"0.5f * {top}", f"ceil({top})")])
            code.demands.may_spread = False
        sums = code.let(["0.0f"] * len(self.weights))
        with code.each_element(self.is_in_place or self.is_cached):
            (term,) = code.let([self.term(self.score, top)])
            code.emit(*(f"{total} += {term}{weight};" for total, weight in zip(sums, self.weights, strict=True)))
            if self.is_cached:
                code.assign([code.at("y")], [term])
        self.add_up(sums)
        return top, *sums

    def online(self):
        code = self.code
        has_sink = code.chance(0.1)  # a logit of 0 in each thread
        top, *sums = code.let(["0.0f", "1.0f", "0.0f"][: 1 + len(self.weights)] if has_sink else self.empty(), "m")
        stores_prefixes = not self.is_in_place and code.chance(0.15)
        style = "plain" if self.miss else code.pick("plain", "plain", "guarded", "branch", "lazy")
        code.demands.no_masks |= stores_prefixes or (self.lowest == "-INFINITY" and style != "guarded")
        code.demands.halves &= style in ("plain", "guarded")
        with code.each_element(self.is_in_place or stores_prefixes):
            (score,) = code.let([self.score])
            (self.step_by_branch if style in ("branch", "lazy") else self.step)(style, score, top, sums)
            if stores_prefixes:
                code.store(code.pick(f"{self.exp}({score} - {top}) / {sums[0]}", f"{sums[-1]} / {sums[0]}"))
        if self.miss == OWN_MAXIMUM:
            self.add_up(sums)
        elif code.chance(0.6):
            reduce(code, monoids.normalizer(code, self.exp, self.lowest, len(sums)), [top, *sums], self.everywhere)
        else:
            (own,) = code.let([top], "m")
            reduce(code, monoids.extreme(code, lowest=self.lowest), [top])
            code.emit(*(f"{total} *= {self.exp}({own} - {top});" for total in sums))
            self.add_up(sums)
        return top, *sums

    def empty(self):
        return [self.lowest, *["0.0f"] * len(self.weights)]

    def step(self, style, score, top, sums):
        code = self.code
        (new,) = (shift,) = code.let([code.pick(f"fmax({top}, {score})", f"{score} > {top} ? {score} : {top}")], "m")
        if style == "guarded":
            (shift,) = code.let([f"{new} == -INFINITY ? 0.0f : {new}"], "m")
        right = f"{self.exp}({top} - {shift})"
        wrong = {STALE: "1", RATE: f"{self.exp}(0.5f * ({top} - {shift}))", SOMETIMES: f"(i / G == 1 ? 1 : {right})"}
        factors = [right] * (len(sums) - 1) + [wrong.get(self.miss, right)]
        terms = zip(sums, factors, self.weights, strict=True)
        code.assign(
            sums, [f"{total} * {factor} + {self.term(score, shift)}{weight}" for total, factor, weight in terms]
        )
        code.assign([top], [new])

    def step_by_branch(self, style, score, top, sums):
        """It rescales only for a new maximum. The lazy style waits until that is well above the old one."""
        code, pairs = self.code, list(zip(sums, self.weights, strict=True))
        with code.braces(f"if ({score} > {top}{code.pick('', ' + 0.5f') if style == 'lazy' else ''})"):
            ones = [f" + 1{weight}" * (style == "branch") for weight in self.weights]
            code.assign(sums, [f"{v} * {self.exp}({top} - {score}){one}" for v, one in zip(sums, ones, strict=True)])
            code.assign([top], [score])
        with code.braces("else" if style == "branch" else ""):
            code.emit(*(f"{total} += {self.term(score, top)}{weight};" for total, weight in pairs))


def recurrence(code):
    """RWKV's: each thread keeps a decaying average of z, weighted by exp(logits), relative to a running maximum."""
    miss = code.miss(EPSILON, STORED_MAXIMUM, STORED_SUM, SCALE, STALE, RATE, CLAMP)
    demands = code.demands
    demands.maxima += bool(miss)
    demands.no_masks, demands.halves, demands.may_spread = True, False, True
    given = [code.at("x", "t % n"), f"2 + sin({code.at('z', 't % n')})", "w[(t + 1) % n]"]
    has_state = code.chance(0.3)
    above, below, top = code.let(given if has_state else ["0.0f", "0.0f", code.pick(*monoids.LOWEST)])
    decay, bonus = code.let([code.pick("-exp(w[t % n])", "-s", "0.0f"), code.pick("w[t % n]", "0.0f")])

    def advanced(old, score, value, miss):
        (new,) = code.let([f"fmax({old}, {score})"], "m")
        exponent = {SCALE: f"{score} - 0.75f * {new}", CLAMP: f"fmax({score} - {new}, real(-1))"}
        keep, add = code.let([f"exp({old} - {new})", f"exp({exponent.get(miss, f'{score} - {new}')})"])
        other = {STALE: "1", RATE: f"{keep} * {keep}"}.get(miss, keep)
        return f"({other} * {above} + {add} * {value})", f"({keep} * {below} + {add})", new

    misses = code.pick((miss, None), (None, miss))
    with code.each_element(True):
        score, value = code.let([code.at("logits"), code.at("z")])
        numerator, denominator, _ = advanced(top, f"{bonus} + {score}", value, misses[0])
        code.store(f"{numerator} / ({denominator}{' + 0.125f' * (miss == EPSILON)})")
        code.assign([above, below, top], advanced(f"{top} + {decay}", score, value, misses[1]))
    with code.braces(f"if ({below} > 0)"):
        if miss in (STORED_MAXIMUM, STORED_SUM):
            code.keep(top if miss == STORED_MAXIMUM else above)
        elif code.chance(0.3):
            code.keep(code.pick(f"{above} / {below}", f"{top} + log({below})"))
