"""Labelled rows too many for memory: their vectors wait in a temporary file."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Indices, Labels, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.tables.read import read_batches
from vendor_kit.tables.table import UNLABELLED, Table

_ON_DISK = Path("/var/tmp")  # /tmp may be memory


@dataclass(frozen=True)
class StoredVectors:
    """Indexed by an array of row numbers, from any thread.

    A memory map would be shorter, but every page that it touched would count as the process's.
    """

    descriptor: int
    width: int

    def __getitem__(self, rows: Indices) -> Vectors:
        vectors = np.empty((len(rows), self.width), np.float32)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
            os.preadv(self.descriptor, [vectors[start:end].data], int(rows[start]) * 4 * self.width)
        return vectors


@dataclass(frozen=True)
class StoredTable:
    """What a `Table` has for measuring a model, and the counts of rows that were left out."""

    columns: tuple[str, ...]
    vectors: StoredVectors
    labels: Labels
    sha256: NDArray[np.object_]
    seen: NDArray[np.datetime64]
    copies: int
    unlabelled: int

    def __len__(self) -> int:
        return len(self.labels)


AnyTable = Table | StoredTable


@contextmanager
def stored_table(
    paths: Sequence[Path], columns: Sequence[str] | None = None, progress: Progress = silent
) -> Iterator[StoredTable]:
    """Read the labelled rows once. A copy has an earlier row's SHA-256, date and label."""
    usable = "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK)
    folder = _ON_DISK if usable else tempfile.gettempdir()
    met: set[tuple[str, int, int]] = set()
    parts = []
    read = unlabelled = 0

    def is_new(row: tuple[str, int, int]) -> bool:
        if row[0] and row in met:
            return False
        met.add(row)
        return True

    with tempfile.TemporaryFile(dir=folder) as file:
        for batch in read_batches(paths, columns=columns):
            progress("Reading rows", read := read + len(batch), None)
            dates = batch.seen.astype(np.int64).tolist()
            rows = zip(batch.sha256, dates, batch.labels.tolist(), strict=True)
            labelled = batch.labels != UNLABELLED
            unlabelled += int((~labelled).sum())
            kept = batch.take(np.fromiter(map(is_new, rows), bool, len(batch)) & labelled)
            parts.append((kept.labels, kept.sha256, kept.seen))
            try:
                file.write(kept.vectors.tobytes())
                file.flush()
            except OSError as error:
                raise InsituError(
                    f"The rows cannot be kept in {folder}: {error.strerror}.",
                    "Set TMPDIR to a folder with 4 free bytes for each value in the tables.",
                ) from error
        met.clear()
        labels, sha256, seen = map(np.concatenate, zip(*parts, strict=True))
        if not len(labels):
            raise InsituError("No row has a label.", "Give rows of both classes.")
        vectors = StoredVectors(file.fileno(), len(batch.columns))
        copies = read - unlabelled - len(labels)
        yield StoredTable(batch.columns, vectors, labels, sha256, seen, copies, unlabelled)
