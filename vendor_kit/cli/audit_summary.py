"""An audit in words."""

from vendor_kit.audit.fleet.results import AuditedSite, Figures, FleetAudit, Together
from vendor_kit.cli.shares import percent
from vendor_kit.cli.terminal import print_table, say


def print_audit(audit: FleetAudit) -> None:
    say(f"Kit {audit.lineage}, version {audit.kit_version}")
    if audit.sites:
        _print_sites(audit)
        _print_together(audit.together, len(audit.sites))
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


def _print_sites(audit: FleetAudit) -> None:
    rows = []
    if base := audit.base:
        errors = percent(base.missed.rate, 1), percent(base.false_positives.rate, 1)
        rows.append(("(the base)", *errors, "100%", "100%", "", ""))
        rows.append(("(another seed)", *_figures(audit.seed_only), "", ""))
    say()
    print_table(
        ("site", "missed", "flagged", "evasions pass", "base's mistakes", "most like", "key"),
        (*rows, *map(_row, audit.sites)),
    )


def _row(site: AuditedSite) -> tuple[str, ...]:
    nearest = f"{site.nearest.site} ({site.nearest.overlap:.0%})" if site.nearest else ""
    return site.name, *_figures(site.figures), nearest, site.key + (" (new)" if site.new else "")


def _figures(found: Figures | None) -> tuple[str, str, str, str]:
    if not found:
        return "n/a", "n/a", "n/a", "n/a"
    return (
        percent(found.efficacy.missed.rate, 1),
        percent(found.efficacy.false_positives.rate, 1),
        percent(found.transfer.rate if found.transfer else None),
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
