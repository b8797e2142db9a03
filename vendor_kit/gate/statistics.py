"""Rates with intervals, and the paired test that the gate rests on."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from vendor_kit.common.arrays import Flags, Floats
from vendor_kit.common.records import Record

CRITICAL_Z = 1.645  # one-sided 5%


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
    def counted(cls, count: int, total: int) -> "Rate":
        low, high = clopper_pearson(count, total, 0.025)
        rate = count / total if total else None
        return cls(count=count, total=total, rate=rate, low=low, high=high)

    @classmethod
    def of(cls, events: Flags) -> "Rate":
        return cls.counted(int(events.sum()), len(events))

    def __str__(self) -> str:
        if self.rate is None:
            return "no rows"
        return f"{self.rate:.1%} ({self.count}/{self.total}; {self.low:.1%}-{self.high:.1%})"


def tango_z(worse: ArrayLike, better: ArrayLike, total: int, margin: float) -> Floats:
    """Tango's score for "the error rate rose by `margin`": negative means by less."""
    b, c = np.asarray(worse, float), np.asarray(better, float)
    linear = (2 * total - b + c) * margin - b - c
    spread = margin * (1 - margin)
    q = (np.sqrt(linear**2 + 8 * total * c * spread) - linear) / (4 * total)
    return np.asarray((b - c - total * margin) / np.sqrt(total * (2 * q + spread)))


def chance_of_passing(disagreement: float, total: int, margin: float) -> float:
    """How often an equally good model is shown non-inferior, given the share it disagrees on."""
    half = disagreement / 2
    draws = np.random.default_rng(0).multinomial(total, [half, half, 1 - disagreement], 20_000)
    return float(np.mean(tango_z(draws[:, 0], draws[:, 1], total, margin) < -CRITICAL_Z))
