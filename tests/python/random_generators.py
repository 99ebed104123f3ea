"""Every generator of random programs, with its share of the seeds. The cheap ones get more."""

from collections.abc import Callable
from typing import NamedTuple

import bits_generator
import flat_generator
import kernel_generator
import program_generator
import reduction_generator
import stencil_generator
import tiled_generator


class Generator(NamedTuple):
    share: int
    generate: Callable


GENERATORS = {
    "bits": Generator(17, bits_generator.generate),
    "flat": Generator(12, flat_generator.generate),
    "tiled": Generator(8, tiled_generator.generate),
    "stencils": Generator(4, lambda seed: stencil_generator.generate(seed).program()),
    "kernels": Generator(7, lambda seed: kernel_generator.generate(seed).program()),
    "host": Generator(2, lambda seed: program_generator.generate(seed).program()),
    "reductions": Generator(5, reduction_generator.generate),
}
TURNS = [name for name, generator in GENERATORS.items() for _ in range(generator.share)]


def generator_of(seed):
    return TURNS[seed % len(TURNS)]
