"""How often a model is wrong, by class."""

from vendor_kit.common.arrays import Flags, Labels
from vendor_kit.common.records import Record
from vendor_kit.gate.statistics import Rate


class Efficacy(Record):
    """A model's two error rates on some rows."""

    missed: Rate
    false_positives: Rate

    @classmethod
    def of(cls, flagged: Flags, labels: Labels) -> Efficacy:
        """Count verdicts against labels."""
        return cls(
            missed=Rate.of(~flagged[labels == 1]), false_positives=Rate.of(flagged[labels == 0])
        )
