"""From admitted reports to the audit."""

from collections.abc import Iterable
from datetime import datetime

from vendor_kit.audit.fleet import findings
from vendor_kit.audit.fleet.admission import Admission
from vendor_kit.audit.fleet.intake import Received
from vendor_kit.audit.fleet.results import (
    AuditedSite,
    AuditLimits,
    Concern,
    FleetAudit,
    ModelFigures,
    Nearest,
)
from vendor_kit.audit.fleet.roster import Sites
from vendor_kit.audit.fleet.together import compare
from vendor_kit.audit.report import OnHoldout
from vendor_kit.evaluation.sharing import Sharing, worst_transfer
from vendor_kit.gate.assessment import HoldoutResult
from vendor_kit.gate.efficacy import Efficacy
from vendor_kit.kit.kit_file import Kit
from vendor_kit.kit.manifest import Manifest


def limits_of(manifest: Manifest, alike: float, stale_days: int) -> AuditLimits:
    """What this kit's sites are held to."""
    base, margins = manifest.findings and manifest.findings.holdout, manifest.recipe.margins
    site = manifest.findings and manifest.findings.site
    return AuditLimits(
        missed=(base.missed.rate or 0) + margins.missed if base else None,
        false_positives=(base.false_positives.rate or 0) + margins.false_positives
        if base
        else None,
        gets_in=(site.evasion[0].evaded.rate or 0) + margins.certified if site else None,
        alike=alike,
        stale_days=stale_days,
    )


def assess_fleet(
    admission: Admission, roster: Sites, kit: Kit, limits: AuditLimits, now: datetime
) -> FleetAudit:
    """Measure each admitted site against the base, the limits and the other sites."""
    admitted = sorted(admission.admitted, key=lambda each: each.name)
    wrong_rows = {
        each.name: figures.wrong_rows
        for each in admitted
        if (figures := each.report.vendor_holdout) and figures.wrong_rows is not None
    }
    together, nearest = compare(wrong_rows, kit.kit_data) if wrong_rows else (None, {})
    sites = (
        _audited(
            each,
            each.key in admission.enrolled,
            roster[each.key].lost_head,
            nearest.get(each.name),
            kit.manifest.version,
            limits,
            now,
        )
        for each in admitted
    )
    heard, measured = {each.key for each in admitted}, kit.manifest.findings
    return FleetAudit(
        created=now,
        lineage=kit.manifest.lineage,
        kit_version=kit.manifest.version,
        limits=limits,
        base=measured.holdout if measured else None,
        base_figures=_control(measured.base) if measured and measured.base else None,
        seed_only=_control(measured.seed_only) if measured else None,
        sites=_gravest_first(sites),
        together=together,
        left_out=tuple(admission.left_out),
        absent=tuple(known for known in roster.values() if known.key not in heard),
    )


def _gravest_first(sites: Iterable[AuditedSite]) -> tuple[AuditedSite, ...]:
    def spared(site: AuditedSite) -> list[bool]:
        return [all(found.concern != concern for found in site.findings) for concern in Concern]

    return tuple(sorted(sites, key=spared))


def _control(standing: HoldoutResult) -> ModelFigures:
    return ModelFigures(
        efficacy=standing.efficacy,
        gets_in={each.attacker: each.evaded for each in standing.evasion},
        certified=standing.certified,
        novel_missed=standing.novel.missed if standing.novel else None,
        shared_with_base=Sharing.of([standing.diversity]),
        transfer=worst_transfer(each.transferred for each in standing.transfer),
    )


def _figures(told: OnHoldout) -> ModelFigures:
    return ModelFigures(
        efficacy=Efficacy(
            missed=told.missed.as_rate(), false_positives=told.false_positives.as_rate()
        ),
        gets_in={each.attacker: each.malware.as_rate() for each in told.gets_in},
        certified=told.certified.as_rate() if told.certified else None,
        novel_missed=told.novel_missed.as_rate() if told.novel_missed else None,
        shared_with_base=told.shared_with_base,
        transfer=worst_transfer(each.still_pass.as_rate() for each in told.evasions_of_base),
    )


def _audited(
    received: Received,
    new: bool,
    lost_head: str | None,
    nearest: Nearest | None,
    kit_version: int,
    limits: AuditLimits,
    now: datetime,
) -> AuditedSite:
    report = received.report
    figures = _figures(report.vendor_holdout) if report.vendor_holdout else None
    return AuditedSite(
        name=received.name,
        key=received.key,
        new=new,
        path=received.path,
        reported=report.created,
        log_head=report.audit_log.head,
        kit_version=report.kit.version,
        model=report.model,
        activity=report.activity,
        held_out_corrections=report.held_out_corrections,
        figures=figures,
        nearest=nearest,
        findings=(
            *findings.log_findings(report, lost_head),
            *(findings.weaknesses(report, figures, limits) if figures else ()),
            *findings.likenesses(report, figures, nearest, limits),
            *findings.earlier_kit(report, kit_version),
            *findings.staleness(report, limits, now),
        ),
    )
