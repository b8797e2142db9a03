"""An audit in words."""

from vendor_kit.audit.fleet.results import AuditedSite, FleetAudit, ModelFigures, Together
from vendor_kit.cli.shares import percent
from vendor_kit.cli.terminal import print_table, say

_FIGURES = "in: base", "stolen", "certified", "missed", "novel missed", "flagged", "base's mistakes"


def print_audit(audit: FleetAudit) -> None:
    """The sites' figures, then each finding, then the totals."""
    say(f"Kit {audit.lineage}, version {audit.kit_version}")
    if audit.sites:
        _print_sites(audit)
        _print_together(audit.together, sum(site.figures is not None for site in audit.sites))
    for site in audit.troubled:
        say()
        say(f"{site.name}:")
        for finding in site.findings:
            say(f"  {finding.concern}: {finding.reason} {finding.remedy}")
    if audit.left_out or audit.absent:
        say()
    for each in audit.left_out:
        say(f"Left out {each.path}{f' ({each.site})' if each.site else ''}: {each.reason}")
    for known in audit.absent:
        say(f"Not heard from {known.name}, which last reported on {known.reported:%F}.")
    say()
    say(
        f"Sites audited: {len(audit.sites)}. Needing attention: {len(audit.troubled)}."
        f" Reports left out: {len(audit.left_out)}."
    )
    if audit.unread or audit.absent:
        say(
            f"More sites may need attention. Reports that could not be used: {len(audit.unread)}."
            f" Known sites not heard from: {len(audit.absent)}."
        )


def _print_sites(audit: FleetAudit) -> None:
    controls = ("(the base)", audit.base_figures), ("(another seed)", audit.seed_only)
    say()
    say("Malware gets in, as it is or altered, when the attacker has the base or the stolen model.")
    print_table(
        ("site", *_FIGURES, "most like", "key"),
        (
            *((name, *_figures(found), "", "") for name, found in controls if found),
            *map(_row, audit.sites),
        ),
    )


def _row(site: AuditedSite) -> tuple[str, ...]:
    nearest = f"{site.nearest.site} ({site.nearest.overlap:.0%})" if site.nearest else ""
    return site.name, *_figures(site.figures), nearest, site.key + (" (new)" if site.new else "")


def _figures(found: ModelFigures | None) -> tuple[str, ...]:
    if not found:
        return ("n/a",) * len(_FIGURES)
    errors = found.efficacy.missed, found.novel_missed, found.efficacy.false_positives
    return (
        *(
            percent(each.rate if each else None)
            for each in (found.with_base, found.stolen, found.certified)
        ),
        *(percent(each.rate if each else None, 1) for each in errors),
        percent(found.shared_with_base.mistakes),
    )


def _print_together(together: Together | None, sites: int) -> None:
    say()
    if together:
        say(f"Mistakes that two sites share, on average: {percent(together.mean_overlap)}")
        say(f"The base's misses that some site catches:  {together.base_misses_caught}")
        say(f"Malware that every site misses:            {together.missed_by_all}")
    if silent := sites - (len(together.sites) if together else 0):
        say(f"Not compared with the others, for want of `insitu report --with-overlap`: {silent}")
