import numpy as np

WRT = ["a", "b"]
OUTPUTS = ["c"]
GPU_SCALE = 16
SMALL = dict(m=64, n=64, k=64)


def arguments(rng, scale, m=256, n=384, k=1024):
    m *= scale
    return dict(
        a=rng.standard_normal((m, k), np.float32),
        b=rng.standard_normal((k, n), np.float32),
        c=np.zeros((m, n), np.float32),
        m=m,
        n=n,
        k=k,
    )
