"""What a kit tells its sites about how to train."""

from pydantic import Field

from vendor_kit.learning.control import ControlRules
from vendor_kit.measures.gate import Margins
from vendor_kit.records import Record


class Learner(Record):
    trees: int = Field(200, ge=1, le=10_000)
    leaves: int = Field(63, ge=2, le=4096)
    rate: float = Field(0.1, gt=0, le=1)
    rows_per_leaf: int = Field(20, ge=1)
    column_share: float = Field(0.8, gt=0, le=1)  # that each tree may use
    bins: int = Field(255, ge=3, le=255)
    l2: float = Field(0.0, ge=0)


class Hardening(Record):
    # Tried against the base, and as many again against the drafts.
    evasions: int = Field(1500, ge=0, le=100_000)
    base_weight: float = Field(0.05, gt=0, le=100)  # of an evasion of the base
    own_weight: float = Field(0.2, gt=0, le=100)  # of an evasion of a draft
    depth: float = Field(4.0, ge=0, le=100)  # raw units past a source's threshold, at most
    drafts: int = Field(1, ge=0, le=10)
    gain_penalty: float = Field(0.0, ge=0, lt=1)  # the most that a column's gain is marked down
    column_share: float = Field(1.0, gt=0, le=1)  # of the learner's own share
    backstop: float = Field(0.0, ge=0, lt=1)  # its share of the false positives; 0 for none

    @classmethod
    def off(cls) -> "Hardening":
        """No simulated evasions and no keyed levers."""
        return cls(evasions=0, drafts=0)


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
