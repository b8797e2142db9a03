"""Scores of one test slot, and their area under time."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from vendor_kit.common.arrays import Flags, Labels


class Counts(NamedTuple):
    """A ratio of nothing is None, never zero."""

    hits: float
    misses: float
    false_alarms: float
    passes: float

    @classmethod
    def of(cls, flagged: Flags, labels: Labels, benign_weight: float = 1.0) -> Self:
        """Count verdicts against labels."""
        passes, false_alarms, misses, hits = np.bincount(2 * labels + flagged, minlength=4).tolist()
        return cls(hits, misses, false_alarms * benign_weight, passes * benign_weight)

    @property
    def f1(self) -> float | None:
        """The harmonic mean of precision and recall."""
        return _share(2 * self.hits, self.misses + self.false_alarms)

    @property
    def precision(self) -> float | None:
        """The share of flagged rows that are malware."""
        return _share(self.hits, self.false_alarms)

    @property
    def recall(self) -> float | None:
        """The share of malware that is flagged."""
        return _share(self.hits, self.misses)

    @property
    def false_positive_rate(self) -> float | None:
        """The share of benign rows that are flagged."""
        return _share(self.false_alarms, self.passes)


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest else None


def benign_weight(share: float, wanted: float) -> float:
    """What a benign row must weigh for rows with this malware share to count as `wanted`."""
    return share / (1 - share) * (1 - wanted) / wanted


def aut(values: Sequence[float | None]) -> float | None:
    """The trapezoid mean over slots. Undefined slots are skipped; it needs two others."""
    known = [value for value in values if value is not None]
    return float(np.trapezoid(known)) / (len(known) - 1) if len(known) > 1 else None
