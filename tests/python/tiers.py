"""The entries of frameworks.cu."""

import functools
from pathlib import Path

import unweave as uw

N = 5
SHAPES = {"wave": (2, 4), "softmax": (1, 32), "two_phases": (2, 4), "simulate": None}


@functools.cache
def entries():
    return uw.load(Path(__file__).with_name("frameworks.cu"))


def fresh_entries():
    """With variables of their own."""
    return entries.__wrapped__()


def tier(name):
    """It takes (x, a, y, N)."""
    return entries()[name][SHAPES[name]] if SHAPES[name] else entries()[name]
