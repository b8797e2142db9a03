"""A candidate in a few plain sentences: the decision, what got better and worse, and what to do."""

from collections.abc import Iterator
from dataclasses import dataclass

from agent.reports.model_list import AWAITING
from agent.reports.model_report import ModelReport
from vendor_kit.gate.assessment import Assessment, HoldoutResult
from vendor_kit.gate.checks import Outcome
from vendor_kit.gate.statistics import Rate

# Its direction (above 0 is better), and the sentence that says so.
_Change = tuple[float, str]


@dataclass(frozen=True)
class ModelOutcome:
    """Whole sentences. Commands in them stand between backticks."""

    decision: str
    refusals: tuple[str, ...]  # one for each check that stopped it
    better: tuple[str, ...]
    worse: tuple[str, ...]
    alike: tuple[str, ...]  # no different from the base, within chance
    next_step: str


def model_outcome(report: ModelReport, found: Assessment) -> ModelOutcome:
    """`found` is the report's assessment, which a base lacks."""
    number = report.summary.model
    changes = [*_on_local_files(found), *_on_holdout(found)]
    blocking = [check for check in found.gate.checks if check.blocks]
    return ModelOutcome(
        decision=f"Model {number} passed the gate, and is {report.summary.state}."
        if found.gate.passed
        else f"Model {number} did not pass the gate, and cannot be approved.",
        refusals=tuple(
            f"{c.name.capitalize()}: {c.reason.partition('; margin')[0]}." for c in blocking
        ),
        better=tuple(text for direction, text in changes if direction > 0),
        worse=tuple(text for direction, text in changes if direction < 0),
        alike=tuple(text for direction, text in changes if direction == 0),
        next_step=_next_step(report, found),
    )


def _on_local_files(found: Assessment) -> Iterator[_Change]:
    unseen_all, trained_all = found.held_out, found.trained
    for errors, verb, unseen, trained in (
        (
            "false alarms",
            "clears",
            unseen_all.false_positives_fixed,
            trained_all.false_positives_fixed,
        ),
        ("misses", "catches", unseen_all.misses_fixed, trained_all.misses_fixed),
    ):
        if unseen.total:
            text = f"Of {errors} like yours that it has not seen, it {verb} {unseen.rate:.0%}"
            yield unseen.count, f"{text} ({unseen.count} of {unseen.total})."
        elif trained.total:
            text = f"It {verb} {trained.count} of the {trained.total} {errors} that you corrected"
            yield trained.count, f"{text}; they are too few to say how it does on others."
    of_recent = f"of {found.recent_scans:,} recent files would"
    if found.dropped_alerts:
        yield 1, f"{len(found.dropped_alerts):,} {of_recent} stop alerting."
    if found.new_alerts:
        text = f"{len(found.new_alerts):,} {of_recent} begin to alert"
        if found.format > 1 and (like := len(found.new_alerts) - len(found.unexplained_alerts)):
            text += f"; {like:,} of them resemble files that you corrected as malicious"
        yield -1, f"{text}."
    if found.lost_malware:
        yield (
            -1,
            f"It no longer detects {len(found.lost_malware)} files confirmed as malware.",
        )


def _on_holdout(found: Assessment) -> Iterator[_Change]:
    ours, base = found.candidate, found.base_on_holdout
    if base:
        yield from _evasion(ours, base)
    text = "It misses {} of the vendor's test malware"
    yield _compared(text, ours.efficacy.missed, found.base.missed)
    if base and base.novel and ours.novel and 0 < ours.novel.missed.total < found.base.missed.total:
        text = "It misses {} of the test malware that is unlike any it was trained on"
        yield _compared(text, ours.novel.missed, base.novel.missed)
    text = "It flags {} of the vendor's benign test files"
    yield _compared(text, ours.efficacy.false_positives, found.base.false_positives)
    if found.active and found.active != found.base:
        for text, now, before in (
            ("It misses {} of the test malware", ours.efficacy.missed, found.active.missed),
            (
                "It flags {} of the benign test files",
                ours.efficacy.false_positives,
                found.active.false_positives,
            ),
        ):
            if (change := _compared(text, now, before, other="the active model"))[0]:
                yield change


def _evasion(ours: HoldoutResult, base: HoldoutResult) -> Iterator[_Change]:
    if ours.evasion and base.evasion:
        # Every customer has the base, so against the base every attacker is a thief.
        before = base.evasion[-1].evaded
        for each in ours.evasion:
            text = f"An attacker who has {each.attacker} gets {{}} of malware in"
            yield _compared(text, each.evaded, before, 0)
    if ours.certified and base.certified and (ours.certified.count or base.certified.count):
        text = "It certifies {} of malware, which no change open to an attacker can clear"
        direction, text = _compared(text, ours.certified, base.certified, 0)
        yield -direction, text


def _compared(
    text: str, ours: Rate, base: Rate, places: int = 1, other: str = "the base"
) -> _Change:
    """Of a rate that should be low. It differs if it lies outside the other's 95% interval."""
    rate = ours.rate or 0
    sentence = f"{text.format(f'{rate:.{places}%}')} ({other}: {base.rate or 0:.{places}%})."
    differs = round(rate, places + 2) != round(base.rate or 0, places + 2)
    return differs * ((rate < base.low) - (rate > base.high)), sentence


def _next_step(report: ModelReport, found: Assessment) -> str:
    number, state = report.summary.model, report.summary.state
    if state == AWAITING:
        look = (
            "Look at the files that would change, then run"
            if found.new_alerts or found.lost_malware
            else "Run"
        )
        return f"{look} `insitu approve {number}` to put it to work. `insitu rollback` undoes that."
    if state == "outdated":
        return "The kit, the active model or its corrections have changed. Run `insitu retrain`."
    if found.gate.passed:
        return "There is nothing to do."
    if found.suspects:
        return (
            "Check the labels of the corrections that are most to blame, or try without them:"
            f" `insitu retrain --without-suspects {number}`."
        )
    if found.unexplained_alerts:
        return "Label the files that would begin to alert, then run `insitu retrain`."
    if any(check.outcome is Outcome.FAILED for check in found.gate.checks):
        return "The active model stays. Check the latest corrections, then run `insitu retrain`."
    return (
        "The active model stays. Retrain when there are more corrections; if that fails too,"
        " ask the vendor for a kit with more test files."
    )
