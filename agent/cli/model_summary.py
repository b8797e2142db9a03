"""A model's report in words."""

from collections.abc import Iterator, Mapping, Sequence

from agent.reports.model_outcome import ModelOutcome, model_outcome
from agent.reports.model_report import ModelReport
from vendor_kit.cli.kit_summary import print_base, print_evasion
from vendor_kit.cli.terminal import print_table, say
from vendor_kit.gate.assessment import Assessment, HoldoutResult
from vendor_kit.gate.diversity import FEWEST_EVASIONS, Diversity, Overlap
from vendor_kit.gate.statistics import Rate

_LISTED = 5
_Row = tuple[object, ...]


def print_model(report: ModelReport, details: bool = False) -> None:
    """Say what was decided and what to do. `details` adds the statistics behind it."""
    summary, findings, found = report.summary, report.manifest.findings, report.assessment
    if found and findings:
        outcome = model_outcome(report, found)
        _print_outcome(report, outcome)
        _print_files(found, report.paths, details)
        if details:
            _print_figures(report, found, findings.seed_only)
            _print_gate(report, found)
        say()
        say(outcome.next_step)
        if not details:
            say(f"For the statistics, run `insitu show {summary.model} --details`.")
        return
    say(f"Model {summary.model} is the vendor's own model, the base, and is {summary.state}.")
    say(f"Threshold {summary.threshold:.6f}; digest {summary.digest}")
    if findings:
        print_base(findings)
    else:
        say("Its kit has no rows, so nothing was measured.")


def _print_outcome(report: ModelReport, outcome: ModelOutcome) -> None:
    say(outcome.decision)
    if report.same_as is not None:
        say(f"It is the very same model as {report.same_as}: nothing that it learns from changed.")
    for heading, sentences in (
        ("Why it was refused", outcome.refusals),
        ("Better", outcome.better),
        ("Worse", outcome.worse),
        ("About the same", outcome.alike),
        ("Notes", report.assessment.notes if report.assessment else ()),
    ):
        if sentences:
            say(f"{heading}:")
        for sentence in sentences:
            say(f"  {sentence}")


def _print_figures(report: ModelReport, found: Assessment, seed_only: HoldoutResult) -> None:
    name = f"model {report.summary.model}"
    say()
    say(f"Threshold {report.summary.threshold:.6f}; digest {report.summary.digest}")
    say('Ranges are 95% intervals. "Seed alone" is the base trained again with another seed.')
    say()
    if found.candidate.evasion:
        print_evasion(found.candidate)
        say()
    print_table(("Errors", "base", name), _errors(found))
    say()
    print_table(
        ("Shared with the base", "base", name, "both", "Jaccard", "Dice", "Dice, seed alone"),
        _shared(found.candidate.diversity, seed_only.diversity),
    )
    say()
    print_table(
        ("Evasions of the base", "found for", f"also pass {name}", "seed alone"),
        _evasions(found.candidate, seed_only),
    )


def _errors(found: Assessment) -> Iterator[_Row]:
    ours = found.candidate.efficacy
    yield "  holdout missed malware", found.base.missed, ours.missed
    yield "  holdout false positives", found.base.false_positives, ours.false_positives
    if (
        found.base_on_holdout
        and (before := found.base_on_holdout.novel)
        and (novel := found.candidate.novel)
    ):
        yield "  novel holdout missed malware", before.missed, novel.missed
        yield "  novel holdout false positives", before.false_positives, novel.false_positives
    for name, local in (("trained", found.trained), ("unseen", found.held_out)):
        base, candidate = local.base, local.candidate
        if base.false_positives.total:
            yield f"  {name} local false positives", base.false_positives, candidate.false_positives
            yield "    the base's, now fixed", "", local.false_positives_fixed
        if base.missed.total:
            yield f"  {name} local missed malware", base.missed, candidate.missed
            yield "    the base's, now fixed", "", local.misses_fixed


def _shared(ours: Diversity, seed: Diversity) -> Iterator[_Row]:
    def row(name: str, overlap: Overlap, by_seed: Overlap) -> _Row:
        jaccard = "-" if overlap.jaccard is None else f"{overlap.jaccard:.2f}"
        counts = overlap.first, overlap.second, overlap.shared
        return name, *counts, jaccard, _dice(overlap), _dice(by_seed)

    yield row("  features used", ours.features, seed.features)
    yield "    by split gain", "", "", "", "", f"{ours.shared_gain:.2f}", f"{seed.shared_gain:.2f}"
    yield row("  holdout mistakes", ours.mistakes, seed.mistakes)
    yield row("    missed malware", ours.misses, seed.misses)
    yield row("    false positives", ours.false_positives, seed.false_positives)


def _dice(overlap: Overlap) -> str:
    if overlap.dice is None:
        return "-"
    return f"{overlap.dice:.2f} ({overlap.dice_low:.2f}-{overlap.dice_high:.2f})"


def _evasions(candidate: HoldoutResult, seed_only: HoldoutResult) -> Iterator[_Row]:
    by_label = {attack.label: attack.transferred for attack in seed_only.transfer}
    for ours in candidate.transfer:
        found = f"{ours.succeeded.count}/{ours.succeeded.total}"
        rate = by_label.get(ours.label, Rate.counted(0, 0))
        by_seed = _too_few(rate) or f"{rate.rate:.1%} ({rate.low:.1%}-{rate.high:.1%})"
        yield f"  {ours.label}", found, _too_few(ours.transferred) or ours.transferred, by_seed


def _too_few(rate: Rate) -> str:
    return f"{rate.count}/{rate.total}, too few" if rate.total < FEWEST_EVASIONS else ""


def _print_gate(report: ModelReport, found: Assessment) -> None:
    say()
    say(f"Gate (active: model {report.gated_against}; holdout use {report.holdout_uses}):")
    for check in found.gate.checks:
        say(f"  {check.name}: {check.outcome.upper() if check.blocks else check.outcome}")
        say(f"      {check.reason}")
    if found.holdout_rows_left_out:
        say(f"  {found.holdout_rows_left_out} holdout rows equal a correction, and were left out.")


def _print_files(found: Assessment, paths: Mapping[str, str], details: bool) -> None:
    def listing(what: str, names: Sequence[str]) -> None:
        if names:
            say(f"{len(names)} {what}" + (" (--json lists all):" if len(names) > _LISTED else ":"))
            for name in names[:_LISTED]:
                say(f"  {name}  {paths.get(name, '')}".rstrip())

    listing(f"of {found.recent_scans} recent files would now alert", found.new_alerts)
    if details:
        listing(f"of {found.recent_scans} recent files would stop alerting", found.dropped_alerts)
    listing("confirmed malware files would be lost but for their labels", found.lost_malware)
    listing("corrections are most to blame, the worst first", [s.sha256 for s in found.suspects])
