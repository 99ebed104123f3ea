"""Softmax of 2048 rows of 2000: a block to a row, with a maximum and a sum by trees in shared memory."""

import numpy as np

ENTRY = "tree_softmax"
WRT = ["x"]
OUTPUT = "y"
THREADS = 256


def row_count(scale):
    return max(1, round(2048 * scale))


def launch(scale):
    return row_count(scale), THREADS, 4 * THREADS


def arguments(rng, scale):
    shape = row_count(scale), 2000
    return dict(x=2 * rng.standard_normal(shape, np.float32), y=np.zeros(shape, np.float32), cols=shape[1])


def torch_version(x, y, cols):
    return x.softmax(1)


def jax_version(x, y, cols):
    import jax

    return jax.nn.softmax(x, axis=1)
