"""Softmax of 4096 rows of 1024: a warp to a row, with a maximum and a sum by shuffles."""

import math

import numpy as np

ENTRY = "softmax"
WRT = ["x"]
OUTPUT = "y"
ROWS_PER_BLOCK = 4


def row_count(scale):
    return max(1, round(4096 * scale))


def launch(scale):
    return math.ceil(row_count(scale) / ROWS_PER_BLOCK), 32 * ROWS_PER_BLOCK, 0


def arguments(rng, scale):
    rows, cols = shape = row_count(scale), 1024
    return dict(x=2 * rng.standard_normal(shape, np.float32), y=np.zeros(shape, np.float32), rows=rows, cols=cols)


def torch_version(x, y, rows, cols):
    return x.softmax(1)


def jax_version(x, y, rows, cols):
    import jax

    return jax.nn.softmax(x, axis=1)
