"""The rules that a candidate must pass. Verdicts in, decision out; no I/O and no models.

- The gate passes only if no check fails and none lacks evidence.
- Against the base the burden is the candidate's: it must be shown as good.
- Against the active model and on local traffic it fails only if shown worse.
"""

from collections.abc import Sequence
from enum import StrEnum

from pydantic import Field

from vendor_kit.common.arrays import Flags, Labels
from vendor_kit.common.records import Record
from vendor_kit.gate.statistics import CRITICAL_Z, Rate, tango_z


class Margins(Record):
    """The rise in each error rate that the gate tolerates."""

    missed: float = Field(0.02, gt=0, lt=0.5)
    false_positives: float = Field(0.01, gt=0, lt=0.5)
    graft: float = Field(0.10, gt=0, le=1)
    kin: float = Field(0.36, gt=0, le=1)  # wide, since it is the worst of many small groups

    def by_class(self) -> tuple[tuple[str, int, float], ...]:
        return ("missed malware", 1, self.missed), ("false positives", 0, self.false_positives)


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_ENOUGH_EVIDENCE = "not enough evidence"
    NOT_ASSESSED = "not assessed"


class Check(Record):
    name: str
    outcome: Outcome
    reason: str

    @property
    def blocks(self) -> bool:
        return self.outcome in (Outcome.FAILED, Outcome.NOT_ENOUGH_EVIDENCE)


class Gate(Record):
    passed: bool
    checks: tuple[Check, ...]

    @classmethod
    def of(cls, checks: Sequence[Check]) -> "Gate":
        return cls(passed=not any(check.blocks for check in checks), checks=tuple(checks))


def _compare(before: Flags, after: Flags, margin: float) -> tuple[float, str]:
    """Tango's score for two models' errors on the same rows, and its counts in words."""
    worse, better = int((after & ~before).sum()), int((before & ~after).sum())
    z = float(tango_z(worse, better, len(before), margin))
    return z, f"{worse} more and {better} fewer of {len(before)}; margin {margin:.2%}, z {z:+.2f}"


def _shown_as_good(name: str, before: Flags, after: Flags, margin: float) -> Check:
    if not len(before):
        return Check(name=name, outcome=Outcome.NOT_ENOUGH_EVIDENCE, reason="no rows are left")
    z, counts = _compare(before, after, margin)
    if z < -CRITICAL_Z:
        return Check(name=name, outcome=Outcome.PASSED, reason=f"shown as good: {counts}")
    # A margin next to zero asks whether it is worse at all.
    if _compare(before, after, 1e-9)[0] > CRITICAL_Z:
        return Check(name=name, outcome=Outcome.FAILED, reason=f"shown worse: {counts}")
    reason = f"neither shown as good nor shown worse: {counts}"
    return Check(name=name, outcome=Outcome.NOT_ENOUGH_EVIDENCE, reason=reason)


def _not_shown_worse(name: str, before: Flags, after: Flags, margin: float, absent: str) -> Check:
    if not len(before):
        return Check(name=name, outcome=Outcome.NOT_ASSESSED, reason=absent)
    z, counts = _compare(before, after, margin)
    if z > CRITICAL_Z:
        return Check(name=name, outcome=Outcome.FAILED, reason=f"past the margin: {counts}")
    return Check(name=name, outcome=Outcome.PASSED, reason=f"not shown worse: {counts}")


def _errors(flagged: Flags, labels: Labels, label: int) -> Flags:
    errors: Flags = flagged[labels == label] != label
    return errors


def against_base(base: Flags, candidate: Flags, labels: Labels, margins: Margins) -> list[Check]:
    return [
        _shown_as_good(
            f"holdout {errors}, against the base",
            _errors(base, labels, label),
            _errors(candidate, labels, label),
            margin,
        )
        for errors, label, margin in margins.by_class()
    ]


def against_active(
    rows: str, active: Flags, candidate: Flags, labels: Labels, margins: Margins
) -> list[Check]:
    return [
        _not_shown_worse(
            f"{rows} {errors}, against the active model",
            _errors(active, labels, label),
            _errors(candidate, labels, label),
            margin,
            absent="no rows of this class are held out",
        )
        for errors, label, margin in margins.by_class()
    ]


def alert_rate(active: Flags, candidate: Flags, expected: Flags, margins: Margins) -> Check:
    """`expected` marks recent files that resemble one corrected as malicious."""
    return _not_shown_worse(
        "alerts on recent scans",
        active,
        candidate & (active | ~expected),
        margins.false_positives,
        absent="no recent unlabelled scans",
    )


def rise_in_misses(trial: tuple[Flags, Flags]) -> float:
    base, candidate = trial
    return float(base.mean() - candidate.mean())


def graft(name: str, trials: Sequence[tuple[Flags, Flags]], margin: float) -> Check:
    """Each trial holds the base's and the candidate's verdicts on one set of malware."""
    if not trials:
        reason = "too few benign corrections"
        return Check(name=name, outcome=Outcome.NOT_ASSESSED, reason=reason)
    base, candidate = max(trials, key=rise_in_misses)
    rise = rise_in_misses((base, candidate))
    worst = "the worst: " if len(trials) > 1 else ""
    return Check(
        name=name,
        outcome=Outcome.FAILED if rise > margin else Outcome.PASSED,
        reason=f"{worst}missed {Rate.of(~candidate)}, by the base {Rate.of(~base)};"
        f" margin {margin:.0%}",
    )
