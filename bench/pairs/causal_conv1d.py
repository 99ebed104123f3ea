import numpy as np

WRT = ["x", "weight", "bias"]
OUTPUTS = ["y"]
GPU_SCALE = 2
SMALL = dict(channels=2, length=520)


def arguments(rng, scale, channels=512, length=2048):
    batch = 4 * scale
    return dict(
        x=rng.standard_normal((batch, channels, length), np.float32),
        weight=0.5 * rng.standard_normal((channels, 4), np.float32),
        bias=rng.standard_normal(channels, np.float32),
        y=np.zeros((batch, channels, length), np.float32),
        batch=batch,
        channels=channels,
        length=length,
    )
