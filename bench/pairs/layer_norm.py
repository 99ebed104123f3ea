import numpy as np

WRT = ["x", "weight", "bias"]
OUTPUTS = ["y"]
GPU_SCALE = 4
SMALL = dict(rows=9, cols=140)


def arguments(rng, scale, rows=4096, cols=1024):
    rows *= scale
    return dict(
        x=rng.standard_normal((rows, cols), np.float32),
        weight=rng.uniform(0.5, 2, cols).astype(np.float32),
        bias=rng.standard_normal(cols, np.float32),
        y=np.zeros((rows, cols), np.float32),
        mean=np.zeros(rows, np.float32),
        rstd=np.zeros(rows, np.float32),
        rows=rows,
        cols=cols,
    )
