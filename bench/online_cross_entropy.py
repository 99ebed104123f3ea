"""Cross entropy of 512 rows of 16,000 logits in one pass: a running maximum and sum, merged across lanes and warps."""

import numpy as np

ENTRY = "online_cross_entropy"
WRT = ["logits"]
OUTPUT = "loss"


def row_count(scale):
    return max(1, round(512 * scale))


def launch(scale):
    return row_count(scale), 256, 0


def arguments(rng, scale):
    rows, classes = shape = row_count(scale), 16000
    logits, labels = 2 * rng.standard_normal(shape, np.float32), rng.integers(0, classes, rows, np.int32)
    return dict(logits=logits, labels=labels, loss=np.zeros(rows, np.float32), classes=classes)


def torch_version(logits, labels, loss, classes):
    from torch.nn.functional import cross_entropy

    return cross_entropy(logits, labels.long(), reduction="none")


def jax_version(logits, labels, loss, classes):
    import jax

    return jax.nn.logsumexp(logits, axis=1) - jax.numpy.take_along_axis(logits, labels[:, None], axis=1)[:, 0]
