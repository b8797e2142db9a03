"""All that a site tells its vendor. Anyone can sign one, so every field is bounded."""

from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from vendor_kit.common.records import Record
from vendor_kit.evaluation.sharing import Sharing
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.gate.statistics import Rate

MOST_EARLIER_HEADS = 50

Number = Annotated[int, Field(ge=0, lt=2**63)]
Words = Annotated[str, Field(max_length=100)]
LogHead = Annotated[str, Field(pattern=r"^[0-9]{1,19}:[0-9a-f]{0,64}$")]


class Count(Record):
    """So many out of so many."""

    count: Number
    total: Number

    @model_validator(mode="after")
    def _within_total(self) -> Self:
        if self.count > self.total:
            raise ValueError("the count is over the total")
        return self

    @classmethod
    def of(cls, rate: Rate) -> Self:
        """The counts behind a rate."""
        return cls(count=rate.count, total=rate.total)

    def as_rate(self) -> Rate:
        """The share, with its 95% interval."""
        return Rate.counted(self.count, self.total)

    def __str__(self) -> str:
        return f"{self.count} of {self.total}"


class InstalledKit(Record):
    """The site's current kit, which may be newer than its active model."""

    lineage: str
    version: int
    digest: Words


class AuditLog(Record):
    """Enough of the audit log to notice that it was cut or edited."""

    head: LogHead  # the entry for this report
    intact: bool
    # Each report vouches for those before it, so a log that was cut shows even once it has regrown.
    heads_of_earlier_reports: tuple[LogHead, ...] = Field(max_length=MOST_EARLIER_HEADS)


class ActiveModel(Record):
    """The model that gives the site's verdicts."""

    number: Number
    is_base: bool
    kit_version: int
    created: AwareDatetime


class Activity(Record):
    """How much the site has scanned, corrected and retrained."""

    files_known: Number
    benign_corrections: Number
    malicious_corrections: Number
    candidates_passed: Count  # of this kit's
    failures_in_a_row: Number
    awaiting_approval: Number


class HeldOutCorrections(Record):
    """The base's errors on corrected files that the active model was not trained on."""

    false_positives_fixed: Count
    misses_fixed: Count


class AttackTransfer(Record):
    """How many of one attack's evasions of the base also pass the site's model."""

    attack: Words
    depth: float = Field(ge=0, le=100)
    still_pass: Count

    def __str__(self) -> str:
        return f"{self.attack}, depth {self.depth:g}: {self.still_pass} still pass"


class GetsIn(Record):
    """End-to-end evasion, under one attacker's worst attack."""

    attacker: Knowledge
    malware: Count

    def __str__(self) -> str:
        return f"{self.malware}, if the attacker has {self.attacker}"


class OnHoldout(Record):
    """The active model on the whole of the installed kit's holdout."""

    # A report of format 1 has none of those with a default.
    gets_in: tuple[GetsIn, ...] = Field((), max_length=len(Knowledge))
    certified: Count | None = None
    missed: Count
    false_positives: Count
    novel_missed: Count | None = None
    novel_false_positives: Count | None = None
    shared_with_base: Sharing
    evasions_of_base: tuple[AttackTransfer, ...] = Field(max_length=100)
    wrong_rows: tuple[Number, ...] | None  # only with --with-overlap


class SiteReport(Record):
    """A whole report, as it is signed."""

    format: Literal[1, 2] = 2
    site: Words
    created: AwareDatetime
    insitu_version: Words
    kit: InstalledKit
    audit_log: AuditLog
    model: ActiveModel
    activity: Activity
    held_out_corrections: HeldOutCorrections | None  # None for a base
    vendor_holdout: OnHoldout | None  # None if the kit has no rows that the model can score


def head_number(head: str) -> int:
    """The number of the entry that a log head names."""
    return int(head.partition(":")[0])
