"""Feature rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Indices, Labels, Vectors
from vendor_kit.features.columns import COLUMNS

UNLABELLED = -1


@dataclass(frozen=True)
class Table:
    """One entry a row in every array. Absent text is "", and an absent date is NaT."""

    columns: tuple[str, ...]
    vectors: Vectors
    labels: Labels
    sha256: NDArray[np.object_]
    seen: NDArray[np.datetime64]
    family: NDArray[np.object_]
    path: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Indices | Flags | slice) -> Self:
        """A table of these rows only."""
        return type(self)(
            self.columns,
            self.vectors[rows],
            self.labels[rows],
            self.sha256[rows],
            self.seen[rows],
            self.family[rows],
            self.path[rows],
        )


class VectorRow(NamedTuple):
    """One file's vector, with what else a table holds of it."""

    vector: Vectors
    label: int
    sha256: str
    seen: int | None = None  # Unix seconds
    family: str = ""
    path: str = ""


def as_table(rows: Sequence[VectorRow]) -> Table:
    """The rows as a table with the extractor's columns."""
    vectors, labels, sha256, seen, family, path = zip(*rows, strict=True)
    return Table(
        COLUMNS,
        np.array(vectors),
        np.array(labels, np.int8),
        np.array(sha256, object),
        np.array(seen, "datetime64[s]"),
        np.array(family, object),
        np.array(path, object),
    )
