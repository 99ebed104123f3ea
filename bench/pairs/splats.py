import numpy as np

WRT = ["means", "conics", "colors", "opacities"]
OUTPUTS = ["image"]
GPU_SCALE = 16
SMALL = dict(side=16, count=24)


def arguments(rng, scale, side=128, count=8000):
    width, height, count = side, side * scale, count * scale
    means = rng.uniform(0, 1, (count, 2)) * (width, height)
    sx, sy = np.exp(rng.uniform(np.log(1.0), np.log(5.0), (2, count)))
    rho = rng.uniform(-0.6, 0.6, count)
    conics = np.stack([1 / sx**2, -rho / (sx * sy), 1 / sy**2], 1) / (1 - rho**2)[:, None]
    reach = 3 * np.maximum(sx, sy)
    lists = [  # splats are numbered nearest first
        np.flatnonzero((abs(means[:, 0] - x) < reach + 8) & (abs(means[:, 1] - y) < reach + 8))
        for y in range(8, height, 16)
        for x in range(8, width, 16)
    ]
    return dict(
        means=means.astype(np.float32),
        conics=conics.astype(np.float32),
        colors=rng.random((count, 3), np.float32),
        opacities=rng.uniform(0.1, 0.95, count).astype(np.float32),
        offsets=np.cumsum([0] + [len(ids) for ids in lists]).astype(np.int32),
        ids=np.concatenate(lists).astype(np.int32),
        image=np.zeros((height, width, 3), np.float32),
        transmittance=np.zeros((height, width), np.float32),
        last=np.zeros((height, width), np.int32),
        width=width,
        height=height,
    )
