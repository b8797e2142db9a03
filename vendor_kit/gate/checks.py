"""The rules that a candidate must pass. Verdicts in, decision out; no I/O and no models.

- The gate passes only if no check fails and none lacks evidence.
- Against the base the burden is the candidate's: it must be shown as good.
- On novel rows, against the active model and on local traffic it fails only if shown worse.
- On the holdout, near-duplicates that err together count as one piece of evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from pydantic import Field

from vendor_kit.common.arrays import Flags, Indices, Labels
from vendor_kit.common.records import Record
from vendor_kit.gate.statistics import (
    CRITICAL_Z,
    Rate,
    clopper_pearson,
    critical_z,
    design_effect,
    tango_z,
)

NEW_ALERTS = "new alerts on recent scans"
UNCERTIFIED = "holdout malware not certified, against the base"
_SHOWN_WORSE_Z = 2.0  # several checks can refuse an honest model, so each is held to 2.3%
# Of corrected false alarms, and of misses. A model that ignores them clears far more of the first.
_LEAST_LEARNED = (0.5, 0.25)
_LEAST_CARRIED_OVER = 0.05


class Tolerances(Record):
    """The rise in each error rate that the gate tolerates."""

    missed: float = Field(0.02, gt=0, lt=0.5)
    false_positives: float = Field(0.01, gt=0, lt=0.5)
    graft: float = Field(0.10, gt=0, le=1)
    kin: float = Field(0.36, gt=0, le=1)  # wide, since it is the worst of many small groups
    certified: float = Field(0.10, gt=0, lt=1)  # the fall in the share of malware certified
    new_alerts: float = Field(0.02, gt=0, lt=1)  # of the recent files that the active model passes

    def by_class(self) -> tuple[tuple[str, int, float], ...]:
        """Each kind of error, with its class's label and its margin."""
        return ("missed malware", 1, self.missed), ("false positives", 0, self.false_positives)


class Outcome(StrEnum):
    """How a check ended."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_ENOUGH_EVIDENCE = "not enough evidence"
    NOT_ASSESSED = "not assessed"


class Check(Record):
    """One rule's outcome, and the counts behind it."""

    name: str
    outcome: Outcome
    reason: str

    @property
    def blocks(self) -> bool:
        """Whether this keeps the candidate from passing."""
        return self.outcome in (Outcome.FAILED, Outcome.NOT_ENOUGH_EVIDENCE)


class Gate(Record):
    """The decision, and each check."""

    passed: bool
    checks: tuple[Check, ...]

    @classmethod
    def of(cls, checks: Sequence[Check]) -> Gate:
        """Decide from the checks."""
        return cls(passed=not any(check.blocks for check in checks), checks=tuple(checks))


@dataclass(frozen=True)
class Paired:
    """Two models' verdicts on the same labelled rows, and the rows' clusters of near-duplicates."""

    before: Flags
    after: Flags
    labels: Labels
    clusters: Indices

    def where(self, kept: Flags) -> Paired:
        """Only those rows."""
        return Paired(self.before[kept], self.after[kept], self.labels[kept], self.clusters[kept])

    def errors(self, label: int) -> tuple[Flags, Flags, Indices]:
        """Of the rows of one class: those wrong before, those wrong after, and their clusters."""
        rows = self.where(self.labels == label)
        return rows.before != label, rows.after != label, rows.clusters


def _compare(before: Flags, after: Flags, clusters: Indices, margin: float) -> tuple[float, str]:
    """Tango's score for two models' errors on the same rows, and its counts in words."""
    worse, better = int((after & ~before).sum()), int((before & ~after).sum())
    size = design_effect(before, after, clusters)
    z = float(tango_z(worse / size, better / size, len(before) / size, margin))
    counts = f"of {len(before)} files, it newly gets {worse} wrong and {better} right"
    counts += f"; margin {margin:.2%}, z {z:+.2f}"
    if size >= 1.05:
        counts += f", counting {size:.1f} near-duplicates as one"
    return z, counts


def _shown_as_good(name: str, rows: Paired, label: int, margin: float, attempt: int) -> Check:
    errors = rows.errors(label)
    if not len(errors[0]):
        return Check(name=name, outcome=Outcome.NOT_ENOUGH_EVIDENCE, reason="no rows are left")
    z, counts = _compare(*errors, margin)
    if attempt > 1:
        counts += f"; try {attempt} on the same evidence needs z {-critical_z(attempt):+.2f}"
    if z < -critical_z(attempt):
        return Check(name=name, outcome=Outcome.PASSED, reason=f"shown as good: {counts}")
    # A margin next to zero asks whether it is worse at all.
    if _compare(*errors, 1e-9)[0] > CRITICAL_Z:
        return Check(name=name, outcome=Outcome.FAILED, reason=f"shown worse: {counts}")
    reason = f"too close to call: {counts}"
    return Check(name=name, outcome=Outcome.NOT_ENOUGH_EVIDENCE, reason=reason)


def _not_shown_worse(name: str, rows: Paired, label: int, margin: float) -> Check:
    errors = rows.errors(label)
    if not len(errors[0]):
        return Check(name=name, outcome=Outcome.NOT_ASSESSED, reason="there are no such rows")
    z, counts = _compare(*errors, margin)
    if z > _SHOWN_WORSE_Z:
        return Check(name=name, outcome=Outcome.FAILED, reason=f"past the margin: {counts}")
    return Check(name=name, outcome=Outcome.PASSED, reason=f"not shown worse: {counts}")


def against_base(holdout: Paired, margins: Tolerances, attempt: int = 1) -> list[Check]:
    """The candidate must be shown as good. `attempt` counts the tries on the same evidence."""
    return [
        _shown_as_good(f"holdout {errors}, against the base", holdout, label, margin, attempt)
        for errors, label, margin in margins.by_class()
    ]


def not_worse(rows: str, other: str, paired: Paired, margins: Tolerances) -> list[Check]:
    """The candidate must not be shown worse than the `other` model on these `rows`."""
    return [
        _not_shown_worse(f"{rows} {errors}, against the {other}", paired, label, margin)
        for errors, label, margin in margins.by_class()
    ]


def certified_share(certified: Paired, margins: Tolerances) -> Check:
    """`certified` holds which holdout rows the base and the candidate certify."""
    # A family that loses its certification is lost in full, so here every row counts.
    alone = replace(certified, clusters=np.arange(len(certified.labels)))
    return _not_shown_worse(UNCERTIFIED, alone, 1, margins.certified)


def new_alerts(unexplained: Flags, margins: Tolerances) -> Check:
    """Of the recent files that the active model passes, `unexplained` marks new alerts on those
    that resemble no malicious correction. Alerts that the candidate clears do not offset them."""
    if not len(unexplained):
        reason = "no recent unlabelled scans that the active model passes"
        return Check(name=NEW_ALERTS, outcome=Outcome.NOT_ASSESSED, reason=reason)
    count, total = int(unexplained.sum()), len(unexplained)
    failed = clopper_pearson(count, total, 0.05)[0] > margins.new_alerts
    return Check(
        name=NEW_ALERTS,
        outcome=Outcome.FAILED if failed else Outcome.PASSED,
        reason=f"{count} of {total} files that pass now would alert, though they resemble no"
        f" malicious correction; margin {margins.new_alerts:.0%}",
    )


def _put_right(name: str, corrections: Paired, label: int, least: float) -> Check:
    """Fails if shown to put right under `least` of the first model's errors of this class."""
    before, after, clusters = corrections.errors(label)
    if not before.any():
        return Check(name=name, outcome=Outcome.NOT_ASSESSED, reason="there are no such errors")
    fixed, groups = ~after[before], len(np.unique(clusters[before]))
    failed = clopper_pearson(round(fixed.mean() * groups), groups, 0.05)[1] < least
    return Check(
        name=name,
        outcome=Outcome.FAILED if failed else Outcome.PASSED,
        reason=f"puts right {fixed.sum()} of {len(fixed)}, in {groups} groups of look-alikes;"
        f" at least {least:.0%} wanted",
    )


def corrections_learned(trained: Paired, unseen: Paired) -> list[Check]:
    """Both hold the base's verdicts on corrected files first. Then `trained` has the candidate's,
    and `unseen` those of models that were trained without each file and its look-alikes."""
    checks = []
    for errors, label in (("false alarms", 0), ("misses", 1)):
        # A near-duplicate is no further test of carrying over, but it is one more file ignored.
        alone = replace(trained, clusters=np.arange(len(trained.labels)))
        checks.append(_put_right(f"corrected {errors}", alone, label, _LEAST_LEARNED[label]))
        name = f"corrected {errors}, cross-validated"
        checks.append(_put_right(name, unseen, label, _LEAST_CARRIED_OVER))
    return checks


def rise_in_misses(trial: tuple[Flags, Flags]) -> float:
    """From the base's verdicts on some malware to the candidate's."""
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
