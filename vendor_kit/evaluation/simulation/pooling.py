"""One rate from many sites that were all tried on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from vendor_kit.common.arrays import Flags
from vendor_kit.common.records import Record
from vendor_kit.gate.statistics import Rate


@dataclass(frozen=True)
class Tally:
    """One model's results. Both arrays run over the same rows in every tally of a pool."""

    sites: tuple[int, ...]  # those that the result depends on; the one being judged is last
    counted: Flags
    events: Flags  # only where counted


class Pooled(Record):
    """A rate with a 95% interval for other rows and other sites.

    Trying a row again at another site is no new evidence about rows, so the exact interval is
    taken at the number of distinct rows. The spread between sites is then added to it.
    """

    rate: float | None
    low: float
    high: float
    rows: int  # distinct
    worst_site: float | None

    @classmethod
    def of(cls, tallies: Sequence[Tally]) -> Self:
        """Pool the tallies of several sites."""
        uses = np.sum([tally.counted for tally in tallies], axis=0)
        if not uses.any():
            return cls(rate=None, low=0, high=1, rows=0, worst_site=None)
        sums = np.array([(tally.events.sum(), tally.counted.sum()) for tally in tallies])
        rate = sums[:, 0].sum() / uses.sum()
        # Kish's effective size, since some rows are used more often than others.
        size = round(uses.sum() ** 2 / (uses**2).sum())
        below = rate - Rate.counted(int(np.floor(rate * size + 1e-9)), size).low
        above = Rate.counted(int(np.ceil(rate * size - 1e-9)), size).high - rate

        sites = sorted({site for tally in tallies for site in tally.sites})
        judged = (sums[[t.sites[-1] == site for t in tallies]].sum(axis=0) for site in sites)
        rest = np.array([sums[[s not in t.sites for t in tallies]].sum(axis=0) for s in sites])
        spread = np.inf
        if rest[:, 1].all():
            jackknife = np.sqrt((len(sites) - 1) * np.var(rest[:, 0] / rest[:, 1]))
            spread = stdtrit(len(sites) - 1, 0.975) * jackknife
        return cls(
            rate=rate,
            low=max(0, rate - np.hypot(below, spread)),
            high=min(1, rate + np.hypot(above, spread)),
            rows=np.count_nonzero(uses),
            worst_site=max(events / total for events, total in judged if total),
        )

    @classmethod
    def over_sites(cls, events: Sequence[Flags], counted: Flags) -> Self:
        """Every site was tried once on each of the `counted` rows."""
        return cls.of([Tally((site,), counted, e & counted) for site, e in enumerate(events)])

    def __str__(self) -> str:
        if self.rate is None:
            return "no rows"
        return f"{self.rate:.1%} ({self.low:.1%}-{self.high:.1%})"
