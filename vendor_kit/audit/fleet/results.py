"""What an audit says. It holds counts and shares, and never which rows a site gets wrong."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from vendor_kit.audit.fleet.intake import LeftOut, Refusal
from vendor_kit.audit.fleet.roster import Known
from vendor_kit.audit.report import ActiveModel, Activity, HeldOutCorrections
from vendor_kit.common.records import Record
from vendor_kit.evaluation.sharing import Sharing
from vendor_kit.gate.diversity import Knowledge
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.gate.statistics import Rate


class Concern(StrEnum):
    """The gravest first."""

    LOG = "log"
    WEAK = "weak"
    ALIKE = "too alike"
    STALE = "stale"


class SiteFinding(Record):
    """One thing that is wrong at a site, and what the vendor can do about it."""

    concern: Concern
    reason: str
    remedy: str


class AuditLimits(Record):
    """Past any of these, a site gets a finding."""

    missed: float | None  # the base's rate and the kit's margin; None in a kit without rows
    false_positives: float | None
    gets_in: float | None  # with the base, as at the simulated site of `build`, and the margin
    alike: float
    stale_days: int


class ModelFigures(Record):
    """A model on the holdout, against the base."""

    efficacy: Efficacy
    gets_in: dict[Knowledge, Rate]  # empty, like the next two, for a site that runs release 0.1.0
    certified: Rate | None
    novel_missed: Rate | None
    shared_with_base: Sharing
    transfer: Rate | None  # under the worst attack that has enough evasions

    @property
    def with_base(self) -> Rate | None:
        """The malware that an attacker who has the base gets in."""
        return self.gets_in.get(Knowledge.BASE)

    @property
    def stolen(self) -> Rate | None:
        """The same for a thief of the site's model."""
        return self.gets_in.get(Knowledge.STOLEN)


class Nearest(Record):
    """The other site that shares the most of a site's mistakes."""

    site: str
    overlap: float


class AuditedSite(Record):
    """What one site reported, and what was found wrong with it."""

    name: str
    key: str
    new: bool  # to the roster
    path: str
    reported: datetime
    log_head: str
    kit_version: int  # that the site has installed
    model: ActiveModel
    activity: Activity
    held_out_corrections: HeldOutCorrections | None
    figures: ModelFigures | None
    nearest: Nearest | None
    findings: tuple[SiteFinding, ...]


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
    """A whole audit, as `insitu-vendor audit --json` prints it."""

    format: Literal[2] = 2
    created: datetime
    lineage: str
    kit_version: int
    limits: AuditLimits
    base: Efficacy | None
    base_figures: ModelFigures | None
    seed_only: ModelFigures | None  # a model that differs from the base by its seed alone
    sites: tuple[AuditedSite, ...]  # those with the gravest findings first
    together: Together | None
    left_out: tuple[LeftOut, ...]
    absent: tuple[Known, ...]  # on the roster, and without a report that counts

    @property
    def troubled(self) -> list[AuditedSite]:
        """The sites with at least one finding."""
        return [site for site in self.sites if site.findings]

    @property
    def unread(self) -> list[LeftOut]:
        """The reports left out for which no other stands in, so that a site may go unseen."""
        harmless = (Refusal.REPEATED, Refusal.SUPERSEDED)
        return [each for each in self.left_out if each.why not in harmless]
