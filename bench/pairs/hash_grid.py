import numpy as np

WRT = ["points", "table"]
OUTPUTS = ["features"]
GPU_SCALE = 8
SMALL = dict(count=100, entries=64)


def arguments(rng, scale, count=32768, entries=1 << 16):
    count, levels = count * scale, 16
    return dict(
        points=rng.random((count, 3), np.float32),
        table=rng.standard_normal((levels, entries, 2), np.float32),
        resolutions=(16 * 1.3 ** np.arange(levels)).astype(np.int32),
        features=np.zeros((levels, count, 2), np.float32),
        count=count,
        levels=levels,
        entries=entries,
    )
