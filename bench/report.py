"""Shows results that contest.py has saved: as Markdown tables, and as a chart."""

import argparse
import json
import math
from pathlib import Path
from xml.sax.saxutils import escape

import compare

LABELS = {"torch": "PyTorch", "jax": "JAX", "torch.compile": "torch.compile", "warp": "Warp", "drjit": "Dr.Jit"}
TITLES = {"forward_backward": "Forward and backward, ms", "forward": "Forward, ms"}

# The chart has no background, so each colour is of a middle lightness, which shows on white and on black.
INK = "#767d86"
COLOURS = dict(zip(LABELS, ["#e0603a", "#3d8fe0", "#c98f00", "#3fa34d", "#b06ad9"], strict=True))
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 100, 110, 62, 11, 12


def ratios(times, peers=LABELS):
    """Each peer's time over unweave's."""
    return {peer: times[peer] / times["unweave"] for peer in peers if peer in times and "unweave" in times}


def number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def contenders_in(results):
    return [name for name in (*LABELS, "unweave") if name in results[0]["checks"]]


def row(result, mode, names):
    times = result[mode]
    cells = [number(times[name]) if name in times else result["checks"][name]["verdict"] for name in names]
    least = (min(ratios(times, peers).values(), default=None) for peers in (compare.PEERS, LABELS))
    return [result["name"], *cells, *("-" if ratio is None else number(ratio) for ratio in least)]


def table(results, mode):
    names = contenders_in(results)
    header = [TITLES[mode], *(LABELS.get(name, name) for name in names), "Ratio to PyTorch, JAX", "Ratio to all"]
    rows = [header, *(row(result, mode, names) for result in results)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {name:{first}} | {' | '.join(map(str.rjust, cells, widths))} |" for name, *cells in rows)


def tables(results):
    checks = ((result["name"], check) for result in results for check in result["checks"].values())
    notes = "\n".join(f"- {name}, {check['reason']}" for name, check in checks if "reason" in check)
    return "\n\n".join(filter(None, [*(table(results, mode) for mode in compare.MODES), notes]))


def text(x, y, words, attributes=""):
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def rectangle(x, y, width, height, colour, opacity=1):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}" opacity="{opacity}"/>'


def bars(result, peers, top, x_of):
    found = ratios(result["forward_backward"])
    yield text(LEFT - 12, top + BAR * len(peers) / 2 + 4, result["name"], 'text-anchor="end" font-weight="bold"')
    for index, peer in enumerate(peers):
        y = top + BAR * index
        start, end = sorted([x_of(1), x_of(found.get(peer, 1))])
        label = number(found[peer]) if peer in found else result["checks"][peer].get("verdict", "")
        weight = "bold" if peer in found and found[peer] == min(found.values()) else "normal"
        yield rectangle(start, y, end - start, BAR - 2, COLOURS[peer])
        yield text(end + 4, y + BAR - 2.5, f"{label} {LABELS[peer]}", f'font-size="10" font-weight="{weight}"')


def chart(results):
    """A bar for each peer's ratio, from 1 on a logarithmic axis."""
    peers = contenders_in(results)[:-1]
    powers = [math.log2(ratio) for result in results for ratio in ratios(result["forward_backward"]).values()]
    low, high = math.floor(min([0, *powers])), math.ceil(max([1, *powers]))
    pitch = BAR * len(peers) + GAP
    height = TOP + pitch * len(results)

    def x_of(ratio):
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log2(ratio) - low) / (high - low)

    title = "How many times faster unweave is than each peer, forward and backward"
    parts = [text(LEFT, 22, title, 'font-size="14" font-weight="bold"')]
    for tick in (2.0**power for power in range(low, high + 1)):
        parts.append(rectangle(x_of(tick) - 0.5, TOP - 8, 1, height - TOP + 2, INK, 1 if tick == 1 else 0.2))
        parts.append(text(x_of(tick), TOP - 14, f"{tick:g}", 'text-anchor="middle"'))
    for index, result in enumerate(results):
        parts += bars(result, peers, TOP + pitch * index, x_of)
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="written by contest.py --save")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")
    options = parser.parse_args()
    results = json.loads(options.results.read_text())
    print(tables(results))
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
