"""Group normalisation of 16 images of 128 x 48 x 48 in 32 groups: two sums at once, and a weight for each channel."""

import numpy as np

ENTRY = "group_norm"
WRT = ["x", "gamma", "beta"]
OUTPUT = "y"
GROUPS = 32


def image_count(scale):
    return max(1, round(16 * scale))


def launch(scale):
    return image_count(scale) * GROUPS, 256, 0


def arguments(rng, scale):
    _, channels, pixels = shape = image_count(scale), 128, 48 * 48
    x, y = 0.5 + rng.standard_normal(shape, np.float32), np.zeros(shape, np.float32)
    gamma, beta = rng.standard_normal((2, channels), np.float32)
    return dict(x=x, gamma=gamma, beta=beta, y=y, channels=channels, pixels=pixels, groups=GROUPS, eps=1e-5)


def torch_version(x, gamma, beta, y, channels, pixels, groups, eps):
    from torch.nn.functional import group_norm

    return group_norm(x, groups, gamma, beta, eps)


def jax_version(x, gamma, beta, y, channels, pixels, groups, eps):
    import jax

    normalised = jax.nn.standardize(x.reshape(len(x), groups, -1), epsilon=eps).reshape(x.shape)
    return normalised * gamma[:, None] + beta[:, None]
