import numpy as np

WRT = ["x", "across", "down"]
OUTPUTS = ["y"]
GPU_SCALE = 16
SMALL = dict(planes=2, height=14, width=36)


def arguments(rng, scale, planes=12, height=256, width=384):
    planes *= scale
    return dict(
        x=rng.standard_normal((planes, height, width), np.float32),
        across=rng.random(11, np.float32),
        down=rng.random(11, np.float32),
        y=np.zeros((planes, height, width), np.float32),
        planes=planes,
        height=height,
        width=width,
    )
