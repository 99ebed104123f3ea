import numpy as np

WRT = ["logits"]
OUTPUTS = ["loss"]
GPU_SCALE = 8
SMALL = dict(rows=3, classes=1100)


def arguments(rng, scale, rows=128, classes=32000):
    rows *= scale
    return dict(
        logits=2 * rng.standard_normal((rows, classes), np.float32),
        labels=rng.integers(0, classes, rows, np.int32),
        loss=np.zeros(rows, np.float32),
        lse=np.zeros(rows, np.float32),
        rows=rows,
        classes=classes,
    )
