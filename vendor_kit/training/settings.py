"""What a kit tells its sites about how to train."""

from pydantic import Field

from vendor_kit.common.records import Record
from vendor_kit.gate.checks import Tolerances
from vendor_kit.model.guarantee import ControlRules


class Learner(Record):
    """LightGBM's settings for the main forest."""

    trees: int = Field(200, ge=1, le=10_000)
    leaves: int = Field(63, ge=2, le=4096)
    rate: float = Field(0.1, gt=0, le=1)
    rows_per_leaf: int = Field(20, ge=1)
    column_share: float = Field(0.8, gt=0, le=1)  # that each tree may use
    bins: int = Field(255, ge=3, le=255)
    l2: float = Field(0.0, ge=0)
    shortlist: int = Field(0, ge=0)  # of the base's best columns that a site trains on; 0 for all


class Hardening(Record):
    """How a site's model resists evasion. `build` searches for these."""

    certified_share: float = Field(0.4, ge=0, lt=1)  # of the false positives; 0 for no such forest
    evasions: int = Field(1500, ge=0, le=100_000)  # simulated, for the main forest to learn
    base_weight: float = Field(0.01, ge=0, le=100)  # of each, beside a vendor's row
    base_share: float = Field(0.0, ge=0, le=1)  # of the base's score, that a site's trees add to
    gain_penalty: float = Field(0.0, ge=0, lt=1)  # the most that a column's gain is marked down
    column_share: float = Field(1.0, gt=0, le=1)  # of the learner's own share

    def without_evasions(self) -> Hardening:
        """The same, with no simulated evasions to learn."""
        return self.model_copy(update={"evasions": 0})


class TriedHardening(Record):
    """One setting that `build` tried, as a mean over simulated sites, on calibration rows."""

    step: str
    hardening: dict[str, bool | int | float]  # its keys differ between releases
    chance_of_passing: float
    extra_missed: float  # beyond one plain forest, with both at the target false-positive rate
    kept: bool
    evasion: float | None = None  # the mean of the base's attacker's and a model thief's


class Recipe(Record):
    """All that a site needs to know, beside the rows and the base, to train and judge a model."""

    columns: tuple[str, ...]
    categorical: tuple[str, ...]
    control: ControlRules
    learner: Learner
    hardening: Hardening
    on_top_of_base: bool  # the base has learned from rows that the kit lacks
    target_fpr: float = Field(gt=0, lt=1)
    margins: Tolerances

    @property
    def categorical_places(self) -> list[int]:
        """The numbers of the categorical columns."""
        return [self.columns.index(name) for name in self.categorical]
