"""Feature rows in memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Indices, Labels, Vectors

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
        return type(self)(
            self.columns,
            self.vectors[rows],
            self.labels[rows],
            self.sha256[rows],
            self.seen[rows],
            self.family[rows],
            self.path[rows],
        )
