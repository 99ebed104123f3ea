import numpy as np

WRT = ["x", "dt", "a", "b", "c"]
OUTPUTS = ["y"]
GPU_SCALE = 16
SMALL = dict(length=32, channels=64)


def arguments(rng, scale, length=2048, channels=768):
    batch, state, chunk = scale, 16, 16
    return dict(
        x=rng.standard_normal((batch, length, channels), np.float32),
        dt=rng.uniform(0.001, 0.1, (batch, length, channels)).astype(np.float32),
        a=-rng.uniform(0.5, 8, (channels, state)).astype(np.float32),
        b=rng.standard_normal((batch, length, state), np.float32),
        c=rng.standard_normal((batch, length, state), np.float32),
        y=np.zeros((batch, length, channels), np.float32),
        saved=np.zeros((batch, length // chunk, state, channels), np.float32),
        batch=batch,
        length=length,
        channels=channels,
    )
