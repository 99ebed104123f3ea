"""Recovers a density volume from rendered views of it, by gradient descent through the kernel in render.cu.

The picture shows four views that were not used for fitting: the true volume above, and the recovered one below.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from display import Floats, show_progress, write_png

import unweave as uw

SIZE = 64  # voxels along each edge
SIDE = 80  # pixels along each edge of a view
VIEWS = 32
VIEWS_PER_STEP = 4
BLOCK = (16, 8)


def knot() -> Floats:
    """The volume to recover: a trefoil knot."""
    z, y, x = np.meshgrid(*[np.linspace(-1, 1, SIZE, dtype=np.float32)] * 3, indexing="ij", sparse=True)
    squared_distance = np.full((SIZE,) * 3, np.inf, np.float32)
    for t in np.linspace(0, 2 * math.pi, 240).tolist():
        ring = 0.5 + 0.24 * math.cos(3 * t)
        a, b, c = ring * math.cos(2 * t), ring * math.sin(2 * t), 0.34 * math.sin(3 * t)
        np.minimum(squared_distance, (x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2, out=squared_distance)
    return np.asarray(0.3 * np.exp(-((squared_distance / 0.12**2) ** 2)), np.float32)


def cameras_around(count: int) -> Floats:
    """The right, up and forward vectors of cameras that spiral evenly around the volume."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, ring = np.arange(count) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - height**2)
    forward = np.stack([ring * np.cos(angle), ring * np.sin(angle), height], 1)
    right = np.stack([-np.sin(angle), np.cos(angle), 0 * angle], 1)
    return np.stack([right, np.cross(forward, right), forward], 1).astype(np.float32)


def shaped(kernel: uw.Entry, views: int, side: int) -> uw.Entry:
    return kernel[(math.ceil(side / BLOCK[0]), math.ceil(side / BLOCK[1]), views), BLOCK]


def render(kernel: uw.Entry, density: Floats, cameras: Floats, side: int) -> Floats:
    images = np.empty((len(cameras), side, side, 3), np.float32)
    shaped(kernel, len(cameras), side)(density, cameras, images, SIZE, side)
    return images


def recover(kernel: uw.Entry, cameras: Floats, photographs: Floats, steps: int) -> Floats:
    """Adam on the squared error of a few views at a time, from an empty volume."""
    run, rng = shaped(kernel, VIEWS_PER_STEP, SIDE), np.random.default_rng(0)
    density, momentum, variance = np.zeros((3, SIZE, SIZE, SIZE), np.float32)
    images = np.empty_like(photographs[:VIEWS_PER_STEP])
    for step in range(1, steps + 1):
        chosen = rng.choice(len(cameras), VIEWS_PER_STEP, replace=False)
        pullback = uw.vjp(run, (density, cameras[chosen], images, SIZE, SIDE), wrt=["density"])
        error = images - photographs[chosen]
        gradient = pullback({"images": error})["density"]

        momentum += 0.2 * (gradient - momentum)
        variance += 0.02 * (gradient**2 - variance)
        rate = 0.02 * (1.05 - step / steps) * math.sqrt(1 - 0.98**step) / (1 - 0.8**step)
        np.maximum(density - rate * momentum / (np.sqrt(variance) + 1e-5), 0, out=density)
        show_progress(step, steps, f"pixel error {np.sqrt(np.mean(error**2)):.4f}")
    return np.asarray(density)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, help="of gradient descent (default: 200)")
    parser.add_argument("--output", type=Path, default=Path("recovered.png"), help="default: recovered.png")
    options = parser.parse_args()

    start = time.perf_counter()
    kernel = uw.load(Path(__file__).with_name("render.cu")).render
    truth, cameras = knot(), cameras_around(VIEWS)
    print(f"Recovering {SIZE}^3 voxels from {VIEWS} views of {SIDE} x {SIDE} pixels")
    recovered = recover(kernel, cameras, render(kernel, truth, cameras, SIDE), options.steps)

    rows = [np.hstack(list(render(kernel, volume, cameras_around(4), 256))) for volume in (truth, recovered)]
    write_png(options.output, np.vstack(rows))
    error = np.linalg.norm(rows[1] - rows[0]) / np.linalg.norm(rows[0])
    print(f"After {time.perf_counter() - start:.1f} s, views from new directions are off by {error:.1%}.")
    print(f"Wrote {options.output}: the truth above and the result below.")


if __name__ == "__main__":
    main()
