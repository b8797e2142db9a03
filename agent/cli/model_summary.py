"""A model's report in words."""

from collections.abc import Iterator, Sequence

from agent.insight.model_report import ModelReport
from vendor_kit.cli.terminal import print_table, say
from vendor_kit.measures.assessment import Assessment, Standing
from vendor_kit.measures.diversity import FEWEST_EVASIONS
from vendor_kit.measures.statistics import Rate

_LISTED = 10


def print_model(report: ModelReport) -> None:
    summary, findings = report.summary, report.manifest.findings
    say(f"Model {summary.model} ({summary.kind}): {summary.state}")
    say(f"Threshold {summary.threshold:.6f}; digest {summary.digest}")
    if report.same_as is not None:
        say(f"It is the very same model as {report.same_as}: nothing that it learns from changed.")
    if report.assessment and findings:
        _print_candidate(report, report.assessment, findings.seed_only)
    elif findings:
        say(f"Holdout missed malware   {findings.holdout.missed}")
        say(f"Holdout false positives  {findings.holdout.false_positives}")


def _print_candidate(report: ModelReport, found: Assessment, seed_only: Standing) -> None:
    number = report.summary.model
    say("Rates read: rate (count/total; 95% interval).")
    say()
    print_table(("Errors", "base", f"model {number}"), _errors(found))
    say()
    print_table(
        ("Shared with the base", f"model {number}", "a change of seed alone"),
        zip(_SHARED, _shared(found.candidate), _shared(seed_only), strict=True),
    )
    say()
    print_table(
        ("Evasions of the base", "found for", f"pass model {number}", "a change of seed alone"),
        (
            (
                f"  {ours.label}",
                ours.succeeded,
                _transfer(ours.transferred),
                _transfer(seed.transferred),
            )
            for ours, seed in zip(found.candidate.transfer, seed_only.transfer, strict=True)
        ),
    )
    say()
    say(
        f"Gate (active: model {report.gated_against}; holdout use {report.holdout_uses}):"
    )
    for check in found.gate.checks:
        say(f"  {check.outcome:<19}  {check.name}: {check.reason}")
    if found.holdout_rows_left_out:
        say(f"  {found.holdout_rows_left_out} holdout rows equal a correction, and were left out.")
    for note in found.notes:
        say(f"  {note}")
    _print_names(f"of {found.recent_scans} recent files would now alert", found.new_alerts)
    _print_names(f"of {found.recent_scans} recent files would stop alerting", found.dropped_alerts)
    _print_names("confirmed malware files would be lost but for their labels", found.lost_malware)
    suspects = [f"{suspect.sha256}  {suspect.blame:.1%}" for suspect in found.suspects]
    _print_names("corrections are most to blame", suspects)
    say()
    say(f"Model {number} {'passed' if found.gate.passed else 'did not pass'} the gate.")
    if report.summary.state == "awaiting approval":
        say(f"To put it to work: insitu approve {number}")
    elif suspects:
        say(f"To try without the blamed corrections: insitu retrain --without-suspects {number}")
    elif not found.gate.passed:
        say("To try another draw: insitu retrain --rekey")


def _errors(found: Assessment) -> Iterator[tuple[str, object, object]]:
    ours = found.candidate.efficacy
    yield "  holdout missed malware", found.base.missed, ours.missed
    yield "  holdout false positives", found.base.false_positives, ours.false_positives
    for name, local in (("trained", found.trained), ("held-out", found.held_out)):
        base, candidate = local.base, local.candidate
        if base.false_positives.total:
            yield f"  {name} local false positives", base.false_positives, candidate.false_positives
            yield "    the base's, now fixed", "", local.false_positives_fixed
        if base.missed.total:
            yield f"  {name} local missed malware", base.missed, candidate.missed
            yield "    the base's, now fixed", "", local.misses_fixed


_SHARED = ("  features used", "  split gain", "  mistakes", "    misses", "    false positives")


def _shared(standing: Standing) -> tuple[object, ...]:
    shared = standing.diversity
    gain = f"{shared.shared_gain:.2f}"
    return shared.features, gain, shared.mistakes, shared.misses, shared.false_positives


def _transfer(rate: Rate) -> str:
    return str(rate) if rate.total >= FEWEST_EVASIONS else f"{rate.count}/{rate.total}, too few"


def _print_names(what: str, names: Sequence[str]) -> None:
    if names:
        say()
        say(f"{len(names)} {what}" + (" (--json lists all):" if len(names) > _LISTED else ":"))
        for name in names[:_LISTED]:
            say(f"  {name}")
