"""DroidEvolver's pool: young learners vote, and ageing ones learn from the vote.

It labels its own data and can poison itself, so it is only a yardstick in timelines.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from vendor_kit.common.arrays import Flags, Indices, Labels, Vectors
from vendor_kit.evaluation import online
from vendor_kit.evaluation.online import Buffer, Rules, SparseRows

_BUFFER_ROWS = 500
_BATCH_ROWS = 8192


PUBLISHED = Rules(0.3, 0.7, fixed=False)
# No upper limit, and the lower one that did best on the Android table's 2013 and 2014.
FIXED = Rules(0.8, 1.0, fixed=True)


class Pool:
    """Learns from labelled rows once, then evolves as it classifies."""

    def __init__(
        self,
        present: Callable[[Indices], sparse.csr_array],
        labels: Labels,
        rules: Rules,
        rng: np.random.Generator,
    ) -> None:
        """`present` gives the labelled rows with those numbers."""
        self._rules, self._rng = rules, rng
        self.learners = online.untrained()
        for rows in in_batches(np.arange(len(labels))):
            batch = present(rows)
            self.learners = online.widened(self.learners, batch.shape[1])
            online.train(self.learners, sparse_rows(batch), 2 * labels[rows].astype(np.int64) - 1)
        malicious = int(np.clip(round(labels.mean() * _BUFFER_ROWS), 1, _BUFFER_ROWS - 1))
        self._benign = _BUFFER_ROWS - malicious
        drawn = rng.integers(len(labels), size=_BUFFER_ROWS)
        if rules.fixed:
            drawn[: self._benign] = rng.choice(np.flatnonzero(labels == 0), self._benign)
            drawn[self._benign :] = rng.choice(np.flatnonzero(labels == 1), malicious)
        self._buffered = present(drawn)
        self._scores = np.empty((len(online.NAMES), _BUFFER_ROWS))
        buffer = Buffer(np.arange(_BUFFER_ROWS), self._scores, self._benign)
        for which in range(len(online.NAMES)):
            online.rescore(self.learners, which, buffer, sparse_rows(self._buffered))
        self.updates = np.zeros(2, np.int64)  # by pseudo-label

    def classify(self, present: sparse.csr_array) -> Flags:
        """Rows are taken in order. Columns past the last one met so far are new features."""
        self.learners = online.widened(self.learners, present.shape[1])
        self._buffered.resize((_BUFFER_ROWS, present.shape[1]))
        rows = sparse.vstack([self._buffered, present], format="csr")
        buffer = Buffer(np.arange(_BUFFER_ROWS), self._scores, self._benign)
        draws = self._rng.random(present.shape[0])
        flagged = online.evolve(
            self.learners, self._rules, buffer, self.updates, sparse_rows(rows), draws
        )
        self._buffered = rows[buffer.rows]
        return flagged


def in_batches(rows: Indices) -> list[Indices]:
    """As many rows at a time as the pool should take."""
    return np.split(rows, np.arange(_BATCH_ROWS, len(rows), _BATCH_ROWS))


def binary_cuts(training: Vectors) -> Vectors:
    """The learners need columns of one scale: a value above its column's cut counts as present."""
    median = np.median(training, axis=0)
    nothing_above = (median == training.max(axis=0)) & (median > 0)
    return np.where(nothing_above, np.nextafter(median, -np.inf), median).astype(np.float32)


def sparse_rows(matrix: sparse.csr_array) -> SparseRows:
    """Vectors in the form that the learners read."""
    return SparseRows(
        matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data.astype(float)
    )
