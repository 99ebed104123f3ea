"""The problem that the stage "features" solves in many ways, and its answer."""

import functools
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).with_name("features.cu")
TYPES = {"float32": "float", "float16": "__half", "bfloat16": "__nv_bfloat16"}
N = 300
X = np.arange(100, dtype=np.float32) % 7 - 3
AT = np.arange(N, dtype=np.int32) * 7 % len(X)
SEED = np.arange(N, dtype=np.float32) % 5 - 2
LAUNCH = (5, 64, 0)


@functools.cache
def entries():
    import unweave as uw

    return uw.load(SOURCE)


def square_at(kind="float32"):
    """It takes (x, at, y, N)."""
    return entries()[f"square_at<{TYPES[kind]}>"][LAUNCH]


def expect(y, gradient, x=X):
    np.testing.assert_array_equal(np.asarray(y, np.float32), x[AT] ** 2, "the result")
    np.testing.assert_array_equal(np.asarray(gradient, np.float32), 2 * x * np.bincount(AT, SEED), "the gradient")
