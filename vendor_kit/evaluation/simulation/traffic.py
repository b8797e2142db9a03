"""A local table as the sites' traffic: one half to correct, one half that no site sees."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from vendor_kit.common.arrays import Flags, Indices, Labels, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.evaluation.bench import batches_at, rows_at
from vendor_kit.model.forests import Model
from vendor_kit.model.rows import Rows
from vendor_kit.tables.stored import StoredVectors
from vendor_kit.tables.table import UNLABELLED
from vendor_kit.training.kit_data import KitData, LocalRows

MOST_CORRECTIONS = 1000  # the most that the published experiment added
_MOST_RECENT = 5000


@dataclass(frozen=True)
class Draw:
    """One site's split of the traffic."""

    errors: Indices  # the base's in the half that the site sees, in the order they are corrected
    quiet: Indices  # the rest of that half
    unseen: Flags


@dataclass(frozen=True)
class Traffic:
    """The rows' vectors stay in `vectors`, at `places`, until they are needed."""

    rows: Rows
    vectors: Vectors | StoredVectors
    places: Indices
    base_flags: Flags
    left_out: int

    @classmethod
    def of(
        cls, kit_data: KitData, vectors: Vectors | StoredVectors, labels: Labels, left_out: int = 0
    ) -> Self:
        """Keep each vector once, or a row could be corrected and count as unseen too.

        A vector with both labels goes, as does one that the vendor's holdout has. `left_out`
        counts the rows that were dropped already.
        """
        table = rows_at(vectors, labels, np.arange(len(labels)))
        _, first, group = np.unique(table.digests, return_index=True, return_inverse=True)
        agreed = np.bincount(group, labels != labels[first][group]) == 0
        kept = first[agreed & ~table.among(kit_data.holdout.digests)[first]]
        if not len(kept):
            raise InsituError(
                "Every row of the local table is in the kit's holdout or carries both labels.",
                "Give labelled rows from a customer's traffic, or later than the kit's.",
            )
        rows = replace(
            table,
            labels=table.labels[kept],
            digests=table.digests[kept],
            batches=partial(batches_at, vectors, kept),
        )
        base_flags = _flags(kit_data.base, vectors, kept)
        return cls(rows, vectors, kept, base_flags, left_out + len(table) - len(kept))

    def flags(self, model: Model, among: Flags) -> Flags:
        """The model's verdicts on those rows; False for the others."""
        flags = np.zeros(len(self.rows), bool)
        flags[among] = _flags(model, self.vectors, self.places[among])
        return flags

    @property
    def base_wrong(self) -> Flags:
        """The rows that the base gets wrong."""
        wrong: Flags = self.base_flags != self.rows.labels
        return wrong

    @property
    def correctable(self) -> int:
        """How many corrections a site makes at most. Every draw gives the same number."""
        by_class = np.bincount(self.rows.labels[self.base_wrong])
        return min(MOST_CORRECTIONS, int((by_class // 2).sum()))

    def draw(self, rng: np.random.Generator) -> Draw:
        """Split the rows in half at random, each kind of error evenly."""
        seen = np.zeros(len(self.rows), bool)
        strata = 2 * self.rows.labels + self.base_flags
        for stratum in np.unique(strata):
            members = rng.permutation(np.flatnonzero(strata == stratum))
            seen[members[: len(members) // 2]] = True
        errors, quiet = (
            rng.permutation(np.flatnonzero(seen & kind))
            for kind in (self.base_wrong, ~self.base_wrong)
        )
        return Draw(errors, quiet, ~seen)

    def corrections(self, draw: Draw, count: int) -> LocalRows:
        """The first `count` errors that a site corrects."""
        return self._only(draw.errors[:count])

    def recent(self, draw: Draw, count: int, rng: np.random.Generator) -> LocalRows:
        """What the site has scanned and nobody has corrected."""
        uncorrected = np.concatenate([draw.errors[count:], draw.quiet])
        rows = self._only(rng.permutation(uncorrected)[:_MOST_RECENT])
        return LocalRows(rows.names, rows.vectors, np.full_like(rows.labels, UNLABELLED))

    def _only(self, rows: Indices) -> LocalRows:
        rows = np.sort(rows)
        names = tuple(digest.hex() for digest in self.rows.digests[rows].tolist())
        return LocalRows(names, self.vectors[self.places[rows]], self.rows.labels[rows])


def _flags(model: Model, vectors: Vectors | StoredVectors, places: Indices) -> Flags:
    """Reads the rows in the order in which they are stored."""
    order, flags = np.argsort(places), np.empty(len(places), bool)
    flags[order] = np.concatenate([model.flags(b) for b in batches_at(vectors, places[order])])
    return flags
