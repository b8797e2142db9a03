"""What a kit says about itself."""

from datetime import datetime

from vendor_kit.common.records import Record
from vendor_kit.gate.assessment import Standing
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate
from vendor_kit.kit.split import Cleaning
from vendor_kit.training.settings import Affordability, Recipe


class Member(Record):
    name: str
    size: int
    sha256: str


class ClassCounts(Record):
    benign: int
    malicious: int


class Findings(Record):
    """What `build` measured."""

    cleaning: Cleaning
    sets: dict[str, ClassCounts]
    calibration_false_positives: Rate
    holdout: Efficacy
    seed_only: Standing  # a model that differs from the base by its seed alone
    chance_of_passing: float  # for a model as good as the base
    affordability: tuple[Affordability, ...]


class Manifest(Record):
    lineage: str
    version: int
    created: datetime
    extractor_version: int | None  # None in a kit for vectors only
    report_key: str
    threshold: float
    recipe: Recipe
    findings: Findings | None  # None in a kit without rows
    members: tuple[Member, ...]
