"""Checks every layer for races, and its derivatives against central differences: python verify.py"""

import sys
from pathlib import Path
from typing import Any

import unweave as uw

BLOCK_PER_ROW = ("R", 64)

# The launch and the arguments of each layer. Capitals are sizes, which gradcheck draws.
LAYERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "inverse_norms": (BLOCK_PER_ROW, dict(x="RxC", out="R", cols="C", eps=1e-3)),
    "row_dots": (BLOCK_PER_ROW, dict(a="RxC", b="RxC", out="R", cols="C")),
    "channel_multiply": (
        ("(R*C*P + 63) / 64", 64),
        dict(x="RxCxP", scale="C", out="RxCxP", samples="R", channels="C", plane="P"),
    ),
    "layer_norm": (BLOCK_PER_ROW, dict(x="RxC", gamma="C", beta="C", out="RxC", cols="C", eps=1e-5)),
    "rms_norm": (BLOCK_PER_ROW, dict(x="RxC", gamma="C", out="RxC", cols="C", eps=1e-5)),
    "halting": (
        BLOCK_PER_ROW,
        dict(state="RxC", weight="-0.2..0.2:C", bias="-1.0..1.0", probability="R", features="C"),
    ),
}


def load(name: str, **options: Any) -> uw.Entry:
    return uw.load(Path(__file__).with_name(f"{name}.cu"), **options)[name]


if __name__ == "__main__":
    reports = {name: uw.gradcheck(load(name), args, launch=launch) for name, (launch, args) in LAYERS.items()}
    print("\n\n".join(f"{name}\n{report}" for name, report in reports.items()))
    sys.exit(0 if all(report.ok for report in reports.values()) else 1)
