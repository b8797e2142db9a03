"""How much two models have in common, and how much malware gets past one."""

from enum import StrEnum

import numpy as np

from vendor_kit.common.arrays import Flags, Floats, Labels
from vendor_kit.common.records import Record
from vendor_kit.gate.statistics import Rate

FEWEST_EVASIONS = 100  # for a transfer figure to be quoted


class Overlap(Record):
    """Two sets' sizes and what they share. Ratios of two empty sets are None."""

    first: int
    second: int
    shared: int
    dice: float | None
    dice_low: float
    dice_high: float
    jaccard: float | None

    @classmethod
    def of(cls, first: Flags, second: Flags) -> Overlap:
        """Compare two sets, given as flags over the same rows."""
        jaccard = Rate.of((first & second)[first | second])
        return cls(
            first=int(first.sum()),
            second=int(second.sum()),
            shared=jaccard.count,
            dice=None if jaccard.rate is None else _dice(jaccard.rate),
            dice_low=_dice(jaccard.low),
            dice_high=_dice(jaccard.high),
            jaccard=jaccard.rate,
        )

    def __str__(self) -> str:
        if self.dice is None:
            return "none in either"
        return (
            f"{self.shared} of {self.first} and {self.second}; Dice {self.dice:.2f}"
            f" ({self.dice_low:.2f}-{self.dice_high:.2f}), Jaccard {self.jaccard:.2f}"
        )


def _dice(jaccard: float) -> float:
    return 2 * jaccard / (1 + jaccard)


class Diversity(Record):
    """The first model of each pair is the one compared against, usually the base."""

    features: Overlap
    shared_gain: float
    mistakes: Overlap
    misses: Overlap
    false_positives: Overlap

    @classmethod
    def of(
        cls, gains: tuple[Floats, Floats], flagged: tuple[Flags, Flags], labels: Labels
    ) -> Diversity:
        """`gains` are each column's share of a model's split gain."""
        malicious = labels == 1
        first, second = (verdicts != malicious for verdicts in flagged)
        return cls(
            features=Overlap.of(gains[0] > 0, gains[1] > 0),
            shared_gain=float(np.minimum(*gains).sum()),
            mistakes=Overlap.of(first, second),
            misses=Overlap.of(first[malicious], second[malicious]),
            false_positives=Overlap.of(first[~malicious], second[~malicious]),
        )


def attack_label(attack: str, depth: float) -> str:
    """An attack and its depth, in words."""
    return f"{attack}, {f'{depth:g} units' if depth else 'barely'} past"


class Transfer(Record):
    """One attack on a source model, tried again on a target."""

    attack: str
    depth: float  # raw units past the source's threshold that the attacker aimed for
    succeeded: Rate  # of the malware that the source detects
    transferred: Rate  # of those evasions whose original the target detects too

    @property
    def label(self) -> str:
        """The attack and its depth, in words."""
        return attack_label(self.attack, self.depth)


class Knowledge(StrEnum):
    """What an attacker has a copy of."""

    BASE = "the base"
    ONE_SITE = "another site's model"
    OWN_SITES = "four sites of their own"
    STOLEN = "the site's stolen model"


class Evasion(Record):
    """End-to-end evasion: of all malware, the share that passes a model as it is or as altered."""

    attacker: Knowledge
    evaded: Rate
    attack: str  # the worst one, at its worst depth
