"""A separable Gaussian of 11 taps on 3 planes of 720 x 1280: a tile with a halo in shared memory, and two passes."""

import math

import numpy as np

ENTRY = "tiled_filter"
WRT = ["image"]
OUTPUT = "filtered"
PLANES, TILE, RADIUS = 3, 16, 5


def extents(scale):
    return [max(1, round(side * math.sqrt(scale))) for side in (1280, 720)]


def launch(scale):
    return (*(math.ceil(side / TILE) for side in extents(scale)), PLANES), (TILE, TILE), 0


def arguments(rng, scale):
    width, height = extents(scale)
    image = rng.standard_normal((PLANES, height, width), np.float32)
    bell = np.exp(-0.5 * (np.arange(-RADIUS, RADIUS + 1, dtype=np.float32) / 1.5) ** 2)
    return dict(image=image, taps=bell / bell.sum(), filtered=np.zeros_like(image), width=width, height=height)


def torch_version(image, taps, filtered, width, height):
    from torch.nn.functional import conv2d

    weights = taps.repeat(PLANES, 1, 1, 1)
    across = conv2d(image[None], weights, padding=(0, RADIUS), groups=PLANES)
    return conv2d(across, weights.transpose(2, 3), padding=(RADIUS, 0), groups=PLANES)[0]


def jax_version(image, taps, filtered, width, height):
    """A sum of shifted slices, which XLA fuses into one loop. Its convolution is made for many channels."""
    import jax.numpy as jnp

    padded = jnp.pad(image, ((0, 0), (RADIUS, RADIUS), (RADIUS, RADIUS)))
    across = sum(taps[k] * padded[:, :, k : k + width] for k in range(len(taps)))
    return sum(taps[k] * across[:, k : k + height] for k in range(len(taps)))
