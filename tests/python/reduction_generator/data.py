"""The arguments of a program: with ties, masks, zeros and far logits wherever central differences stay valid."""

import numpy as np


def tie_rule(code):
    """None for no ties. "free" if every maximum cancels, so that the program is smooth at any tie. "pairs" if the only
    other one gives each of two tied values half. "kept" if the direction must keep tied values tied."""
    demands = code.demands
    if code.chance(0.25):
        return None
    if demands.maxima == 0:
        return "free"
    return "pairs" if demands.maxima == 1 and demands.halves and code.launches == 1 else "kept"


def tie(row, rule, rng):
    """Repeats the largest value, and the smallest."""
    order = np.argsort(row)
    others = rng.permutation(order[1:-1])
    count = 1 if rule == "pairs" else rng.choice([1, 2, 3, len(row) // 3 + 1])
    row[others[:count]], row[others[count : 2 * count]] = row[order[-1]], row[order[0]]


def mask(row, label, rng):
    """Leaves the label, and both ends, where the first thread may start."""
    positions = np.arange(len(row))
    hidden = [rng.random(len(row)) < 0.3, positions > rng.integers(len(row)), positions % 4 == 3][rng.integers(3)]
    row[hidden & (positions >= 3) & (positions < len(row) - 3) & (positions != label)] = -np.inf


def arrays(code, rows, length, ties, rng):
    """They have room for two planes, and for a pass that runs past its row."""
    demands, size = code.demands, max(2 * rows * length if code.mentions("plane") else 0, (rows + 1) * (length + 1))
    x, z, logits, y = rng.uniform(-1, 1, (4, size)) * [[1], [1], [2], [1]]
    pick = rng.integers(0, length, rows + 3, np.int32)

    def rows_of(array):
        used = array[: rows * length]
        return used.reshape(length, rows).T if code.is_transposed else used.reshape(rows, length)

    is_plain = not code.missed and code.launches == 1
    if demands.may_spread and is_plain and code.chance(0.3):
        far = 110 if code.is_single else 800
        rows_of(logits)[:] += far * (
            rng.integers(-1, 2, (rows, 1)) - (np.arange(length) < rng.integers(length, size=(rows, 1)))
        )
    has_masks = not (demands.no_masks or demands.full_rows or "stray" in (code.missed or "")) and code.chance(0.8)
    has_kinks = demands.maxima or "clamp" in (code.missed or "")  # which a zero would put at a tie
    has_zeros = demands.may_have_zeros and not has_kinks and code.chance(0.6)
    for row in range(rows):
        if ties:
            tie(rows_of(x)[row], ties, rng)
            tie(rows_of(logits)[row], ties, rng)
        if has_masks:
            mask(rows_of(logits)[row], pick[row], rng)
        if has_zeros:
            rows_of(z)[row, rng.integers(0, length, rng.integers(3))] = -8

    floats = {"x": x, "z": z, "logits": logits, "w": rng.uniform(-1, 1, length + 12), "pick": pick, "y": y}
    floats |= {"stats": rng.uniform(-1, 1, max(1, code.statistics) * rows), "extra": np.zeros(rows * code.size)}
    dtype = np.float32 if code.is_single else np.float64
    given = {name: array if name == "pick" else array.astype(dtype) for name, array in floats.items()}
    return given | {"s": float(np.float32(rng.uniform(0.5, 1)))}
