"""What a kit tells its sites about how to train."""

from pydantic import Field

from vendor_kit.attacks.control import ControlRules
from vendor_kit.common.records import Record
from vendor_kit.gate.checks import Margins

MOST_EARLIER_MODELS = 2  # that a site hardens against


class Learner(Record):
    trees: int = Field(200, ge=1, le=10_000)
    leaves: int = Field(63, ge=2, le=4096)
    rate: float = Field(0.1, gt=0, le=1)
    rows_per_leaf: int = Field(20, ge=1)
    column_share: float = Field(0.8, gt=0, le=1)  # that each tree may use
    bins: int = Field(255, ge=3, le=255)
    l2: float = Field(0.0, ge=0)
    shortlist: int = Field(0, ge=0)  # of the base's best columns that a site trains on; 0 for all


class Hardening(Record):
    # Tried against the base, and as many again against the site's own models if there is a lock.
    evasions: int = Field(1500, ge=0, le=100_000)
    depth: float = Field(4.0, ge=0, le=100)  # raw units past a source's threshold, at most
    base_weight: float = Field(0.005, gt=0, le=100)  # of an evasion, in the main forest
    lock: float = Field(0.5, ge=0, lt=1)  # its share of the false positives; 0 for no lock
    lock_weight: float = Field(10.0, gt=0, le=100)  # of an evasion of the site's own models
    monotone_lock: bool = False  # no column that can only grow may lower its score
    gain_penalty: float = Field(0.0, ge=0, lt=1)  # the most that a column's gain is marked down
    column_share: float = Field(1.0, gt=0, le=1)  # of the learner's own share

    @classmethod
    def off(cls) -> "Hardening":
        """No simulated evasions and no keyed levers."""
        return cls(evasions=0, lock=0)


class Affordability(Record):
    """One step that `build` tried, as a mean over simulated sites."""

    step: str
    hardening: Hardening
    chance_of_passing: float
    extra_missed: float  # beyond the base, with both at the target false-positive rate
    kept: bool


class Recipe(Record):
    columns: tuple[str, ...]
    categorical: tuple[str, ...]
    control: ControlRules
    learner: Learner
    hardening: Hardening
    on_top_of_base: bool
    target_fpr: float = Field(gt=0, lt=1)
    margins: Margins

    @property
    def categorical_places(self) -> list[int]:
        return [self.columns.index(name) for name in self.categorical]
