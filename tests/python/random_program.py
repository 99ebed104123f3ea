"""What every generator of random programs makes, for reference.py to verify."""

from dataclasses import dataclass


@dataclass
class Launch:
    """A host function has no grid and no block."""

    arguments: dict  # in the order of the parameters
    grid: tuple = ()
    block: tuple = ()
    shared: int = 0
    tied: tuple = ()  # the arguments whose equal elements must move together

    def of(self, entry):
        return entry[self.grid, self.block, self.shared] if self.grid else entry


@dataclass
class Program:
    seed: int
    source: str
    launches: list
    inputs: list
    outputs: list
    entry: str = "kernel"
    prelude: str = ""  # which a generator's programs share, though some may need only its beginning
    may_be_refused: bool = False
    grain: float | None = None  # if the inputs must stay multiples of this
    memory_budget: int | None = None
    is_single: bool = False  # unweave computes it in floats, and the reference in doubles
    without_cotangent: tuple = ()  # the outputs that the first call of the pullback leaves out

    @property
    def name(self):
        return f"seed_{self.seed}::{self.entry}"


def together(programs):
    """One source for many programs of one generator, since most of the time of parsing goes to the headers."""
    prelude = max((program.prelude for program in programs), key=len)
    return prelude + "".join(f"namespace seed_{p.seed} {{\n{p.source}}}\n" for p in programs)
