import numpy as np

WRT = ["q", "k", "v"]
OUTPUTS = ["out"]
GPU_SCALE = 64
SMALL = dict(length=64)


def arguments(rng, scale, length=1024):
    heads = scale
    shape = (heads, length, 32)
    return dict(
        q=rng.standard_normal(shape, np.float32),
        k=rng.standard_normal(shape, np.float32),
        v=rng.standard_normal(shape, np.float32),
        out=np.zeros(shape, np.float32),
        lse=np.zeros((heads, length), np.float32),
        heads=heads,
        length=length,
    )
