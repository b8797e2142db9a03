"""What is wrong at a site, and what the vendor can do about it."""

from collections.abc import Iterator
from datetime import datetime

from vendor_kit.audit.fleet.results import AuditLimits, Concern, ModelFigures, Nearest, SiteFinding
from vendor_kit.audit.report import SiteReport, head_number

_RETRAIN = "Ask the site to run `insitu retrain` and approve the result."
_REKEY = "Ask the site to run `insitu retrain --rekey` and approve the result."


def log_findings(report: SiteReport, lost_head: str | None) -> Iterator[SiteFinding]:
    """An audit log that has gone backwards, or has been edited."""
    log = report.audit_log
    if lost_head:
        yield SiteFinding(
            concern=Concern.LOG,
            reason=f"Its audit log has gone backwards: entry {head_number(lost_head)}, which"
            " recorded an earlier report, is gone or has been replaced.",
            remedy="Ask whether a backup was restored or the site was copied. If neither, treat it"
            f" as a breach. The lost head is `{lost_head}`.",
        )
    if not log.intact:
        yield SiteFinding(
            concern=Concern.LOG,
            reason="Its audit log has been edited.",
            remedy="Ask the site to run `insitu log verify`.",
        )


def weaknesses(
    report: SiteReport, figures: ModelFigures, limits: AuditLimits
) -> Iterator[SiteFinding]:
    """More errors, or more malware let in, than the limits allow."""
    for what, found, most in (
        ("misses {:.1%} of holdout malware", figures.efficacy.missed, limits.missed),
        ("flags {:.1%} of benign files", figures.efficacy.false_positives, limits.false_positives),
    ):
        if found.rate is not None and most is not None and found.rate > most:
            reason = f"It {what.format(found.rate)}; the limit is {most:.1%}."
            yield SiteFinding(concern=Concern.WEAK, reason=reason, remedy=_RETRAIN)
    # The worst of several attacks errs upwards, so the whole interval must be past the limit.
    passing, most = figures.with_base, limits.gets_in
    if passing and most is not None and passing.low > most and not _runs_the_base(report):
        yield SiteFinding(
            concern=Concern.WEAK,
            reason=f"An attacker who has the base gets {passing.rate:.0%} of malware past it;"
            f" the limit is {most:.0%}.",
            remedy=_REKEY,
        )


def likenesses(
    report: SiteReport, figures: ModelFigures | None, nearest: Nearest | None, limits: AuditLimits
) -> Iterator[SiteFinding]:
    """A model whose mistakes are the base's, or another site's."""
    with_base = figures.shared_with_base.mistakes if figures else None
    if _runs_the_base(report):
        reason = "It runs the base, so every evasion of the base passes it."
        yield SiteFinding(concern=Concern.ALIKE, reason=reason, remedy=_next_step(report))
    elif nearest and nearest.overlap >= limits.alike:
        reason = f"It shares {nearest.overlap:.0%} of its mistakes with {nearest.site}."
        remedy = f"One may be a copy of the other. {_REKEY}"
        yield SiteFinding(concern=Concern.ALIKE, reason=reason, remedy=remedy)
    elif with_base and with_base >= limits.alike:
        reason = f"It shares {with_base:.0%} of its mistakes with the base."
        yield SiteFinding(concern=Concern.ALIKE, reason=reason, remedy=_REKEY)


def staleness(report: SiteReport, limits: AuditLimits, now: datetime) -> Iterator[SiteFinding]:
    """An old report or an old model."""

    def stale(reason: str, remedy: str) -> SiteFinding:
        return SiteFinding(concern=Concern.STALE, reason=reason, remedy=remedy)

    report_age, model_age = (now - report.created).days, report.created - report.model.created
    if report_age > limits.stale_days:
        yield stale(f"Its report is {report_age} days old.", "Ask the site for a new report.")
    elif report_age < -1:
        yield stale(f"Its report is dated {report.created:%F}.", "Ask the site to check its clock.")
    if report.model.kit_version != report.kit.version:
        reason = f"Its model is still from kit version {report.model.kit_version}."
        yield stale(reason, _next_step(report))
    elif model_age.days > limits.stale_days:
        yield stale(
            f"Its model was {model_age.days} days old when it reported.", _next_step(report)
        )


def earlier_kit(report: SiteReport, version: int) -> Iterator[SiteFinding]:
    """A site that has not yet installed the kit of this `version`."""
    if report.kit.version < version:
        yield SiteFinding(
            concern=Concern.STALE,
            reason=f"It still runs kit version {report.kit.version}, so it was not measured.",
            remedy="Ask the site to run `insitu kit install` and `insitu retrain`. For its figures"
            " until then, audit it with its own kit.",
        )


def _runs_the_base(report: SiteReport) -> bool:
    return report.model.is_base and report.model.kit_version == report.kit.version


def _next_step(report: SiteReport) -> str:
    if report.activity.awaiting_approval:
        return "A model awaits approval there: ask the site to review it."
    if failures := report.activity.failures_in_a_row:
        return f"Retrains there fail the gate ({failures} in a row): ask what `insitu show` says."
    return _RETRAIN
