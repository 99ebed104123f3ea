"""A million points splatted onto 512 x 512 pixels: atomic adds at random addresses forward, gathers backward."""

import math

import numpy as np

ENTRY = "scatter"
WRT = ["position", "value"]
OUTPUT = "image"


def point_count(scale):
    return max(1, round(2**20 * scale))


def launch(scale):
    return math.ceil(point_count(scale) / 256), 256, 0


def arguments(rng, scale):
    points, side = point_count(scale), 512
    position = rng.uniform(0, side - 1.001, (points, 2)).astype(np.float32)
    value = rng.standard_normal(points, np.float32)
    return dict(position=position, value=value, image=np.zeros((side, side), np.float32), points=points, side=side)


def shares(value, tx, ty, side):
    """Pairs the offset of each of a point's four pixels with what is added to it."""
    upper, lower = value * (1 - ty), value * ty
    return (0, upper * (1 - tx)), (1, upper * tx), (side, lower * (1 - tx)), (side + 1, lower * tx)


def torch_version(position, value, image, points, side):
    cell = position.long()
    corner, pixels = cell[:, 1] * side + cell[:, 0], position.new_zeros(side * side)
    for offset, share in shares(value, *(position - cell).unbind(1), side):
        pixels.index_add_(0, corner + offset, share)
    return pixels.view(side, side)


def jax_version(position, value, image, points, side):
    import jax.numpy as jnp

    cell = position.astype(jnp.int32)
    corner, pixels = cell[:, 1] * side + cell[:, 0], jnp.zeros(side * side)
    for offset, share in shares(value, *(position - cell).T, side):
        pixels = pixels.at[corner + offset].add(share, mode="promise_in_bounds")
    return pixels.reshape(side, side)
