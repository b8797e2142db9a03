"""What models have in common, in mistakes and in evasions."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated, Self

from pydantic import Field

from vendor_kit.common.records import Record
from vendor_kit.gate.diversity import FEWEST_EVASIONS, Diversity
from vendor_kit.gate.statistics import Rate

Share = Annotated[float, Field(ge=0, le=1)]


class Sharing(Record):
    """Of a pair of models, or the mean over pairs. All but `gain` are Dice overlaps."""

    mistakes: Share | None
    misses: Share | None
    false_positives: Share | None
    features: Share | None
    gain: Share

    @classmethod
    def of(cls, pairs: Sequence[Diversity]) -> Self:
        """The mean over these pairs."""

        def mean(name: str) -> float | None:
            shares = (p.shared_gain if name == "gain" else getattr(p, name).dice for p in pairs)
            found = [share for share in shares if share is not None]
            return round(fmean(found), 4) if found else None

        return cls.model_validate({name: mean(name) for name in cls.model_fields})


def worst_transfer(rates: Iterable[Rate]) -> Rate | None:
    """Of the attacks that found enough evasions to be quoted."""
    quoted = (rate for rate in rates if rate.total >= FEWEST_EVASIONS)
    return max(quoted, key=lambda rate: rate.count / rate.total, default=None)
