"""From the vendor's rows to four disjoint sets."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Indices, Labels
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.model.rows import Rows

PARTS = ("training", "reserve", "calibration", "holdout")
_LATER_SHARES = (0.03, 0.20, 0.30)
_MOST_LATER_ROWS = 50_000
_FEWEST_ROWS = 10  # of each class, in each set but the reserve


class Cleaning(Record):
    """The rows that were dropped, and how the rest were split."""

    rows_read: int
    unlabelled: int
    duplicates: int
    conflicting_vectors: int  # carried both labels
    conflicting_rows: int
    split_by_time: bool


@dataclass(frozen=True)
class Split:
    """The four sets, which share no vector."""

    training: Rows
    reserve: Rows
    calibration: Rows
    holdout: Rows
    cleaning: Cleaning


def split_rows(rows: Rows, seen: NDArray[np.datetime64]) -> Split:
    """The sets depend on the rows' contents and dates alone, not on their order."""
    labelled = np.flatnonzero(rows.labels >= 0)
    by_date = labelled[np.argsort(seen[labelled], kind="stable")]
    _, first, group = np.unique(rows.digests[by_date], return_index=True, return_inverse=True)
    copies = np.bincount(group)
    malicious = np.bincount(group, rows.labels[by_date])
    conflicting = (malicious > 0) & (malicious < copies)
    # The earliest of each vector, in the order of their digests, which is as good as random.
    distinct = by_date[first[~conflicting]]
    labels, dates = rows.labels[distinct], seen[distinct]

    by_time = not np.isnat(dates).any() and len(np.unique(dates)) > 1
    if not by_time or not _enough(part := _assign(labels, dates.astype(np.int64)), labels):
        by_time, part = False, _assign(labels, np.zeros(len(labels), np.int64))
    if not _enough(part, labels):
        raise InsituError(
            f"{(labels == 0).sum()} benign and {(labels == 1).sum()} malicious distinct rows"
            " are too few to split.",
            "Give at least 60 of each class; a useful kit needs thousands.",
        )
    cleaning = Cleaning(
        rows_read=len(rows),
        unlabelled=len(rows) - len(labelled),
        duplicates=int((copies[~conflicting] - 1).sum()),
        conflicting_vectors=int(conflicting.sum()),
        conflicting_rows=int(copies[conflicting].sum()),
        split_by_time=by_time,
    )
    training, reserve, calibration, holdout = (rows.only(distinct[part == p]) for p in range(4))
    return Split(training, reserve, calibration, holdout, cleaning)


def _assign(labels: Labels, dates: NDArray[np.int64]) -> Indices:
    """Cut in date order. Rows of one date are dealt so that each set gets both classes."""
    strata = np.unique(dates, return_inverse=True)[1] * 2 + labels
    sizes = np.bincount(strata)
    place = np.empty(len(labels))
    grouped = np.argsort(strata, kind="stable")
    place[grouped] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[strata[grouped]]
    later = [min(round(share * len(labels)), _MOST_LATER_ROWS) for share in _LATER_SHARES]
    part = np.empty(len(labels), np.intp)
    order = np.lexsort(((place + 0.5) / sizes[strata], dates))
    part[order] = np.repeat(np.arange(4), [len(labels) - sum(later), *later])
    return part


def _enough(part: Indices, labels: Labels) -> bool:
    counts = np.bincount(part * 2 + labels, minlength=8).reshape(4, 2)
    enough: Flags = counts[[0, 2, 3]] >= _FEWEST_ROWS
    return bool(enough.all())
