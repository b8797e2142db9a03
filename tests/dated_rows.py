"""Small synthetic tables with dates."""

import numpy as np

from vendor_kit.tables.table import Table


def dated(seen, labels, vectors=None, sha256=None):
    blank = np.full(len(labels), "", object)
    vectors = np.zeros((len(labels), 1)) if vectors is None else vectors
    return Table(
        tuple(f"c{number}" for number in range(vectors.shape[1])),
        vectors.astype(np.float32),
        np.array(labels, np.int8),
        blank if sha256 is None else np.array(sha256, object),
        np.array(seen, "M8[s]"),
        blank,
        blank,
    )


def monthly(*counts, first="2020-01"):
    """Dates and labels, from each month's (benign, malicious) counts."""
    months = np.datetime64(first) + np.arange(len(counts))
    labels = np.concatenate([np.repeat([0, 1], pair) for pair in counts]).astype(np.int8)
    return np.repeat(months, np.sum(counts, axis=1)).astype("M8[s]"), labels
