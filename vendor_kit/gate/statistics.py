"""Rates with intervals, and the paired test that the gate rests on."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtr, ndtri

from vendor_kit.common.arrays import Flags, Floats, Indices
from vendor_kit.common.records import Record

CRITICAL_Z = 1.645  # one-sided 5%
WIDEST_MARGIN = 0.49


def clopper_pearson(count: int, total: int, tail: float) -> tuple[float, float]:
    """Exact bounds on a rate; each is wrong with probability `tail` at most."""
    low = betaincinv(count, total - count + 1, tail) if count else 0.0
    high = betaincinv(count + 1, total - count, 1 - tail) if count < total else 1.0
    return float(low), float(high)


class Rate(Record):
    """A count of a total, with its exact 95% interval."""

    count: int
    total: int
    rate: float | None
    low: float
    high: float

    @classmethod
    def counted(cls, count: int, total: int) -> Rate:
        """From the two counts."""
        low, high = clopper_pearson(count, total, 0.025)
        rate = count / total if total else None
        return cls(count=count, total=total, rate=rate, low=low, high=high)

    @classmethod
    def of(cls, events: Flags) -> Rate:
        """The share of these flags that are set."""
        return cls.counted(int(events.sum()), len(events))

    def __str__(self) -> str:
        if self.rate is None:
            return "no rows"
        return f"{self.rate:.1%} ({self.count}/{self.total}; {self.low:.1%}-{self.high:.1%})"


def _deviation(b: Floats, c: Floats, total: float, margin: float) -> Floats:
    """Of `b - c`, if the error rate had risen by exactly the margin."""
    linear = (2 * total - b + c) * margin - b - c
    spread = margin * (1 - margin)
    q = (np.sqrt(linear**2 + 8 * total * c * spread) - linear) / (4 * total)
    return np.asarray(np.sqrt(total * (2 * q + spread)))


def tango_z(worse: ArrayLike, better: ArrayLike, total: float, margin: float) -> Floats:
    """Tango's score for "the error rate rose by `margin`": negative means by less."""
    b, c = np.asarray(worse, float), np.asarray(better, float)
    return np.asarray((b - c - total * margin) / _deviation(b, c, total, margin))


def critical_z(attempt: int = 1) -> float:
    """How far from the margin a score must lie on this try with the same evidence.

    The first try spends four fifths of the 5% chance of passing a bad model, and each later try
    half of what is left, so that any number of tries together stay within it.
    """
    return float(-ndtri(0.05 * (0.8 if attempt == 1 else 0.2 / 2 ** min(attempt - 1, 60))))


def design_effect(before: Flags, after: Flags, clusters: Indices) -> float:
    """How many rows make one piece of evidence, where near-duplicates err together.

    It is the mean size of an error's cluster of errors: among the rows on which two models
    differ, or among all that either gets wrong, whichever is larger.
    """
    # Rows that turn wrong and rows that turn right are apart, even in one cluster.
    differing = (2 * clusters + after)[before != after]
    return max(mean_cluster_size(differing), mean_cluster_size(clusters[before | after]))


def mean_cluster_size(clusters: Indices) -> float:
    """As the rows see it: a large cluster counts once for each of its rows. It is at least 1."""
    return max(1, float((np.bincount(clusters) ** 2).sum() / max(1, len(clusters))))


def chance_of_passing(
    worse: ArrayLike, better: ArrayLike, total: float, margin: float, measured_on: float = np.inf
) -> Floats:
    """How likely a model is to be shown as good on `total` rows, at the first try.

    It turns these shares of rows wrong and right, as far as `measured_on` other rows can tell.
    """
    b, c = total * np.asarray(worse, float), total * np.asarray(better, float)
    z = tango_z(b, c, total, margin)
    # Even with no difference seen, half a row may differ.
    spread = np.sqrt((b + c + 0.5) * (1 + total / measured_on))
    return np.asarray(ndtr((-critical_z() - z) * _deviation(b, c, total, margin) / spread))


def testable_margin(worse: float, better: float, total: float, chance: float) -> float:
    """The least margin that a model with these shares of changed rows passes, with this chance."""
    for margin in np.arange(0.001, WIDEST_MARGIN, 0.001):
        if chance_of_passing(worse, better, total, margin) >= chance:
            return round(float(margin), 3)
    return WIDEST_MARGIN


def rows_needed(disagreement: float, margin: float, chance: float) -> int:
    """How many rows would show an equally good model to lie within the margin, with this chance."""
    total = 10
    while chance_of_passing(disagreement / 2, disagreement / 2, total, margin) < chance:
        total += -(-total // 20)
    return total
