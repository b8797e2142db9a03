"""Gather vectors that are made one at a time into a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vendor_kit.common.arrays import Vectors
from vendor_kit.features.columns import COLUMNS
from vendor_kit.tables.table import Table


class VectorRow(NamedTuple):
    vector: Vectors
    label: int
    sha256: str
    seen: int | None = None  # Unix seconds
    family: str = ""
    path: str = ""


def as_table(rows: Sequence[VectorRow]) -> Table:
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
