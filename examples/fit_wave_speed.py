"""Finds the speed of sound in a tank from what microphones around it heard, through the time loop in wave.cu.

The picture shows the true speed, the fitted one, and the traces of one shot, with time running downwards.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from display import Floats, show_progress, write_png
from numpy.typing import NDArray

import unweave as uw

SIDE = 64
TIME_STEPS = 2000
SHOTS, MICROPHONES = 6, 32
WATER = 0.05  # cells per step
CONTRAST = 0.12
PERIOD = 200.0  # of the pulse, in steps
MEMORY_BUDGET = 64 * 2**20  # every state of the loop would take 590 MB
ZOOM = 5


def true_speed() -> Floats:
    """A fast disc and a slow bar."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2, indexing="ij", sparse=True)
    disc = np.exp(-((((x + 0.2) ** 2 + (y + 0.2) ** 2) / 0.22**2) ** 3))
    bar = np.exp(-(((x + y - 0.45) / 0.17) ** 6) - ((x - y) / 0.5) ** 6)
    return np.asarray(WATER * (1 + CONTRAST * (disc - bar)), np.float32)


def ring(count: int, radius: float) -> NDArray[np.int32]:
    angle = 2 * math.pi * np.arange(count) / count
    x, y = np.rint(SIDE / 2 + radius * np.stack([np.cos(angle), np.sin(angle)]))
    return np.asarray(y * SIDE + x, np.int32)


def arguments(speed: Floats, traces: Floats) -> tuple[object, ...]:
    return speed, ring(SHOTS, 23), ring(MICROPHONES, 21), traces, PERIOD, SHOTS, MICROPHONES, SIDE, TIME_STEPS


def fit(simulate: uw.Entry, recorded: Floats, steps: int) -> tuple[Floats, float]:
    """Descends with momentum from plain water. Returns the speed, and the share of the first misfit that is left."""
    y, x = np.ogrid[:SIDE, :SIDE]
    is_inside = np.hypot(x - SIDE / 2, y - SIDE / 2) < 19
    speed, traces = np.full((SIDE, SIDE), WATER, np.float32), np.empty_like(recorded)
    momentum, misfits, rate = np.zeros_like(speed), [], None
    for step in range(1, steps + 1):
        pullback = uw.vjp(simulate, arguments(speed, traces), wrt=["speed"], memory_budget=MEMORY_BUDGET)
        gradient = pullback({"traces": traces - recorded})["speed"] * is_inside
        misfits.append(float(np.linalg.norm(traces - recorded)))
        rate = rate or 0.4 * CONTRAST * WATER / np.abs(gradient).max()
        momentum = 0.7 * momentum + gradient
        speed -= rate * momentum
        show_progress(step, steps, f"misfit {misfits[-1] / misfits[0]:.3f}")
    return speed, misfits[-1] / misfits[0]


def coloured(values: NDArray[np.floating]) -> Floats:
    """From blue at -1 through white to red at 1, stretched to the size of a panel."""
    rows, columns = (np.arange(SIDE * ZOOM) * size // (SIDE * ZOOM) for size in values.shape)
    level = np.clip(values[np.ix_(rows, columns)], -1, 1)[..., None]
    panel = 1 - np.abs(level) * np.where(level > 0, [0.25, 0.85, 0.85], [0.85, 0.6, 0.25])
    return np.pad(panel, ((2, 2), (2, 2), (0, 0))).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="of gradient descent (default: 20)")
    parser.add_argument("--output", type=Path, default=Path("wave_speed.png"), help="default: wave_speed.png")
    options = parser.parse_args()

    start = time.perf_counter()
    simulate = uw.load(Path(__file__).with_name("wave.cu")).simulate
    truth, recorded = true_speed(), np.empty((TIME_STEPS, SHOTS, MICROPHONES), np.float32)
    simulate(*arguments(truth, recorded))
    print(f"Fitting {SIDE} x {SIDE} speeds to {SHOTS * MICROPHONES} traces of {TIME_STEPS} time steps")
    speed, misfit = fit(simulate, recorded, options.steps)

    panels = [(model / WATER - 1) / CONTRAST for model in (truth, speed)] + [recorded[:, 0] / (4 * recorded.std())]
    write_png(options.output, np.hstack([coloured(panel) for panel in panels]))
    print(f"After {time.perf_counter() - start:.1f} s, {misfit:.1%} of the misfit is left.")
    print(f"Wrote {options.output}: the truth, the result, and the traces of one shot.")


if __name__ == "__main__":
    main()
