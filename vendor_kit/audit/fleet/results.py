"""What an audit says. It holds counts and shares, and never which rows a site gets wrong."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from vendor_kit.audit.fleet.intake import LeftOut
from vendor_kit.audit.fleet.roster import Known
from vendor_kit.audit.report import ActiveModel, Activity, HeldOutCorrections
from vendor_kit.common.records import Record
from vendor_kit.evaluation.sharing import Sharing
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate


class Concern(StrEnum):
    """The gravest first."""

    LOG = "log"
    WEAK = "weak"
    ALIKE = "too alike"
    STALE = "stale"


class Finding(Record):
    concern: Concern
    reason: str
    remedy: str


class Limits(Record):
    missed: float | None  # the base's rate and the kit's margin; None in a kit without rows
    false_positives: float | None
    transfer: float
    alike: float
    stale_days: int


class Figures(Record):
    """A model on the holdout, against the base."""

    efficacy: Efficacy
    shared_with_base: Sharing
    transfer: Rate | None  # under the worst attack that has enough evasions


class Nearest(Record):
    site: str
    overlap: float


class AuditedSite(Record):
    name: str
    key: str
    new: bool  # to the roster
    path: str
    reported: datetime
    log_head: str
    model: ActiveModel
    activity: Activity
    held_out_corrections: HeldOutCorrections | None
    figures: Figures | None
    nearest: Nearest | None
    findings: tuple[Finding, ...]


class Together(Record):
    """Of the sites that reported with --with-overlap."""

    sites: tuple[str, ...]
    dice: list[list[float | None]]  # of their mistakes, in that order
    mean_overlap: float | None
    base_misses_caught: Rate  # by at least one site
    base_misses_caught_by_one: float | None  # the mean over sites
    missed_by_all: Rate  # of all holdout malware
    flagged_by_any: Rate  # of all benign holdout rows


class FleetAudit(Record):
    format: Literal[1] = 1
    created: datetime
    lineage: str
    kit_version: int
    limits: Limits
    base: Efficacy | None
    seed_only: Figures | None  # a model that differs from the base by its seed alone
    sites: tuple[AuditedSite, ...]  # those with the gravest findings first
    together: Together | None
    left_out: tuple[LeftOut, ...]
    absent: tuple[Known, ...]  # on the roster, and without a report that counts

    @property
    def troubled(self) -> list[AuditedSite]:
        return [site for site in self.sites if site.findings]
