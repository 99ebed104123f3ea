"""The first few programs of every generator, against their source as g++ builds it. fuzz.py runs more."""

from dataclasses import replace
from functools import cache

import pytest
from kernel_properties import Violation
from random_generators import GENERATORS
from random_program import together
from reference import Reference, load, verify

import unweave as uw

COUNTS = {"flat": 12, "tiled": 12, "stencils": 6, "kernels": 6, "host": 3, "reductions": 10}


@cache
def batch(name):
    programs = [GENERATORS[name].generate(seed) for seed in range(COUNTS[name])]
    return programs, load(programs)


@pytest.mark.parametrize(("name", "seed"), [(name, seed) for name, count in COUNTS.items() for seed in range(count)])
def test_it_matches_its_source(name, seed):
    programs, built = batch(name)
    verify(programs[seed], *built)


HEAD = "__global__ void kernel(const double* u, const double* c, double* out, double s, int w, int h)"


def planted(value):
    source = f"{HEAD} {{ if (blockIdx.x + blockIdx.y + threadIdx.x + threadIdx.y == 0) out[0] = {value}; }}\n"
    return replace(GENERATORS["tiled"].generate(1), source=source)


@cache
def reference_of_a_square():
    return Reference([planted("u[0] * u[0]")])


@pytest.mark.parametrize(
    ("value", "violated"),
    [
        ("u[0] * u[1]", "the value of a plain run"),
        ("u[0] * (floor(u[0] * 1e14) / 1e14)", "forward mode"),
    ],
)
def test_a_planted_fault_is_noticed(value, violated):
    program = planted(value)
    with pytest.raises(Violation, match=violated):
        verify(program, uw.compile(together([program])), reference_of_a_square())


def test_a_wrong_gradient_is_noticed(monkeypatch):
    def vjp(*arguments, right=uw.vjp, **options):
        pullback = right(*arguments, **options)
        return lambda cotangents: {name: 1.001 * gradient for name, gradient in pullback(cotangents).items()}

    monkeypatch.setattr(uw, "vjp", vjp)
    program = planted("u[0] * u[0]")
    with pytest.raises(Violation, match="reverse mode"):
        verify(program, uw.compile(together([program])), reference_of_a_square())


def test_only_some_programs_may_be_refused():
    program = planted("__longlong_as_double(0x5fe6eb50c7b537a9 - (__double_as_longlong(u[0] * u[0]) >> 1))")
    built = load([program])
    assert verify(replace(program, may_be_refused=True), *built) == "refused"
    with pytest.raises(uw.CompileError):
        verify(program, *built)
