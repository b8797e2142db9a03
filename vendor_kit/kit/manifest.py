"""What a kit says about itself."""

from datetime import datetime

from vendor_kit.common.records import Record
from vendor_kit.gate.assessment import HoldoutResult
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.kit.split import Cleaning
from vendor_kit.training.settings import Recipe, TriedHardening


class Member(Record):
    """One part of the kit's file."""

    name: str
    size: int
    sha256: str


class ClassCounts(Record):
    """The size of a set of rows."""

    benign: int
    malicious: int


class Shortfall(Record):
    """A holdout too small to test the wanted margin for one kind of error."""

    errors: str
    rows: int  # of that class
    needed: int
    wanted: float
    testable: float

    def __str__(self) -> str:
        return (
            f"For {self.errors}, the holdout's {self.rows:,} rows can test a margin of"
            f" {self.testable:.1%}. Testing {self.wanted:.1%} would take about {self.needed:,},"
            f" so a table {self.needed / self.rows:.1f} times as large."
        )


class Findings(Record):
    """What `build` measured."""

    cleaning: Cleaning
    sets: dict[str, ClassCounts]
    calibration_false_positives: Rate
    holdout: Efficacy
    seed_only: HoldoutResult  # a model that differs from the base by its seed alone
    chance_of_passing: float  # for an honest site on its first day
    affordability: tuple[TriedHardening, ...]
    # Release 0.1.0 measured none of these.
    base: HoldoutResult | None = None
    site: HoldoutResult | None = None  # a simulated site on its first day
    plain: Efficacy | None = None  # the base's main forest alone, at the same false-positive rate
    shortfalls: tuple[Shortfall, ...] = ()


class Manifest(Record):
    """The signed description of a kit."""

    lineage: str
    version: int
    created: datetime
    extractor_version: int | None  # None in a kit for vectors only
    report_key: str
    threshold: float
    recipe: Recipe
    findings: Findings | None  # None in a kit without rows
    members: tuple[Member, ...]
