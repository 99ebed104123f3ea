"""What the examples share: a progress bar, and pictures with no library."""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def show_progress(step: int, steps: int, status: str) -> None:
    """Redraws one line on a terminal, and prints ten lines elsewhere."""
    is_terminal, width = sys.stdout.isatty(), 40
    if is_terminal or step * 10 // steps != (step - 1) * 10 // steps:
        line = f"[{'#' * (width * step // steps):{width}}] step {step:3}/{steps}  {status}"
        print(line, end="\r" if is_terminal and step < steps else "\n", flush=True)


def write_png(path: Path, image: Floats) -> None:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)
    header = struct.pack(">IIBBBBB", image.shape[1], image.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
