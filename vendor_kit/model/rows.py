"""Labelled rows that need not fit in memory."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Floats, Indices, Labels, Vectors
from vendor_kit.common.side_jobs import Once
from vendor_kit.model.forests import Model

Digests = NDArray[np.void]
DIGEST = np.dtype("V32")
_BATCH_BYTES = 16 << 20


def vector_digests(vectors: Vectors) -> Digests:
    """Each row's SHA-256. Adding zero makes -0.0 and 0.0 the same."""
    zero = np.float32(0)
    return np.array([hashlib.sha256((row + zero).tobytes()).digest() for row in vectors], DIGEST)


def batch_rows(width: int) -> int:
    """How many rows of this width to read at once."""
    return max(1, _BATCH_BYTES // (4 * width))


def _slices(vectors: Vectors) -> Iterator[Vectors]:
    step = batch_rows(vectors.shape[1])
    return (vectors[start : start + step] for start in range(0, len(vectors), step))


@dataclass(frozen=True)
class Rows:
    """Labels and digests are at hand; each call of `batches` reads the vectors again, in order."""

    width: int
    labels: Labels
    digests: Digests
    batches: Callable[[], Iterator[Vectors]]

    @classmethod
    def of(cls, vectors: Vectors, labels: Labels) -> Rows:
        """Rows that are in memory."""
        digests = vector_digests(vectors)
        return cls(vectors.shape[1], labels.astype(np.int8), digests, partial(_slices, vectors))

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        """One after another, without copying their vectors."""
        return cls(
            parts[0].width,
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.digests for part in parts]),
            lambda: (batch for part in parts for batch in part.batches()),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, kept: Flags) -> Rows:
        """Only the marked rows."""

        def batches() -> Iterator[Vectors]:
            start = 0
            for batch in self.batches():
                chosen = kept[start : start + len(batch)]
                start += len(batch)
                if chosen.any():
                    yield batch if chosen.all() else batch[chosen]

        return Rows(self.width, self.labels[kept], self.digests[kept], batches)

    def only(self, rows: Indices) -> Rows:
        """Those rows, each once and in their present order."""
        return self.where(np.isin(np.arange(len(self)), rows))

    def narrowed(self, places: Indices) -> Rows:
        """Only those columns. The digests stay those of the whole vectors."""
        if len(places) == self.width:
            return self
        narrow = lambda: (batch.take(places, axis=1) for batch in self.batches())  # noqa: E731
        return replace(self, width=len(places), batches=narrow)

    def sample(self, per_class: int, rng: np.random.Generator) -> Rows:
        """At most so many of each class, drawn at random."""
        drawn = [rng.permutation(np.flatnonzero(self.labels == y))[:per_class] for y in (0, 1)]
        return self.only(np.concatenate(drawn))

    def among(self, digests: Digests) -> Flags:
        """Which rows have one of these digests."""
        wanted = set(digests.tolist())
        return np.fromiter((digest in wanted for digest in self.digests.tolist()), bool, len(self))

    def vectors(self) -> Vectors:
        """All of them at once, in memory."""
        whole = np.empty((len(self), self.width), np.float32)
        start = 0
        for batch in self.batches():
            whole[start : start + len(batch)] = batch
            start += len(batch)
        return whole

    def in_memory(self) -> Rows:
        """The same rows, read once and kept."""
        return replace(self, batches=partial(_slices, self.vectors()))

    def kept_once_read(self) -> Rows:
        """The same rows, which stay in memory from their first use."""
        batches = Once(lambda: list(self.batches()))
        return replace(self, batches=lambda: iter(batches()))

    def margins(self, model: Model) -> Floats:
        """The model's raw score for each row."""
        return np.asarray(self.forest_margins(model).max(axis=1))

    def forest_margins(self, model: Model) -> Floats:
        """A row for each of these rows, and a column for each of the model's forests."""
        none = np.empty((0, len(model.forests)))
        return np.concatenate([none, *map(model.forest_margins, self.batches())])

    def flags(self, model: Model) -> Flags:
        """The rows that the model calls malicious."""
        return model.verdicts(self.margins(model))
