import numpy as np

WRT = ["bodies"]
OUTPUTS = ["accelerations"]
GPU_SCALE = 64
SMALL = dict(tiles=1)


def arguments(rng, scale, tiles=32):
    count = 128 * round(tiles * scale**0.5)  # the work grows with its square
    bodies = rng.standard_normal((count, 4), np.float32)
    bodies[:, 3] = rng.uniform(0.5, 2, count)
    return dict(bodies=bodies, accelerations=np.zeros((count, 4), np.float32), count=count)
