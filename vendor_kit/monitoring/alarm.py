"""Whether a model's recent weeks still look like its first ones at this site.

A week has shifted if it differs from the pooled first weeks beyond chance, and from every one
of them by enough to matter: traffic is bursty, and one of them may be a sweep of old disks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Floats
from vendor_kit.common.records import Record

BASELINE_WEEKS = 4
BASELINE_FILES = 500
LEAST_FILES = 50  # in a week that is judged
_CRITICAL_Z = 2.935  # two-sided, 1% shared among three signals
_CRITICAL_KS = 1.789  # the same for Kolmogorov's distribution
_LEAST_RATIO, _LEAST_CHANGE = 1.25, 0.01  # of a share
_LEAST_SHIFT = 0.1


class DriftState(StrEnum):
    """`watch` follows one shifted week, and `alarm` two in a row."""

    LEARNING = "learning"
    STEADY = "steady"
    WATCH = "watch"
    ALARM = "alarm"


class Signal(StrEnum):
    """A way in which a week can differ from the baseline."""

    MORE_UNRELIABLE = "more unreliable verdicts"
    MORE_FLAGGED = "more files flagged"
    FEWER_FLAGGED = "fewer files flagged"
    SCORES = "scores moved"


@dataclass(frozen=True)
class Verdicts:
    """The model's own verdicts on distinct files, and each one's day."""

    days: NDArray[np.datetime64]
    scores: Floats
    flagged: Flags
    reliable: Flags | None


class Week(Record):
    """One week's verdicts, and the state after it."""

    start: date  # a Monday
    files: int
    unreliable: float | None
    flagged: float
    baseline: bool
    finished: bool
    score_shift: float | None  # the widest gap between its scores' distribution and the baseline's
    signals: tuple[Signal, ...]
    state: DriftState

    @property
    def standing(self) -> str:
        """What to call this week in a listing."""
        if self.baseline:
            return "baseline"
        if not (self.finished or self.signals):
            return "in progress"
        return "too few files" if self.score_shift is None else self.state


class Baseline(Record):
    """A model's first weeks at the site, pooled."""

    files: int
    unreliable: float | None
    flagged: float


class Drift(Record):
    """All that `insitu drift` says of one model."""

    model: int
    state: DriftState
    alarm: bool
    recommendation: str
    baseline: Baseline | None
    weeks: tuple[Week, ...]


@dataclass(frozen=True)
class _Window:
    scores: Floats  # sorted
    unreliable: float | None
    flagged: float

    @classmethod
    def of(cls, verdicts: Verdicts, rows: NDArray[np.intp]) -> _Window:
        return cls(
            np.sort(verdicts.scores[rows]),
            None if verdicts.reliable is None else float((~verdicts.reliable[rows]).mean()),
            float(verdicts.flagged[rows].mean()),
        )

    def __len__(self) -> int:
        return len(self.scores)


def assess_drift(model: int, verdicts: Verdicts, today: date = date.max) -> Drift:
    """The alarm sounds while the two latest judged weeks have both shifted.

    The week that holds `today` counts only once it has shifted. Else the first few files of each
    Monday, too few to show anything, would clear the alarm.
    """
    mondays = np.busday_offset(verdicts.days.astype("M8[D]"), 0, "backward", weekmask="Mon")
    order = np.argsort(mondays, kind="stable")
    starts, firsts = np.unique(mondays[order], return_index=True)
    windows = [_Window.of(verdicts, rows) for rows in np.split(order, firsts)[1:]]
    running = np.cumsum([len(window) for window in windows])
    first_weeks = max(BASELINE_WEEKS, int(np.searchsorted(running, BASELINE_FILES)) + 1)
    pooled = _Window.of(verdicts, order[: running[:first_weeks][-1]]) if windows else None

    weeks, state = [], DriftState.LEARNING
    latest: tuple[Signal, ...] = ()
    for number, (start, window) in enumerate(zip(starts.tolist(), windows, strict=True)):
        shift, finished = None, (today - start).days >= 7
        signals: tuple[Signal, ...] = ()
        if pooled and number >= first_weeks and len(window) >= LEAST_FILES:
            shift = _shift(window, pooled)
            signals = _signals(window, shift, pooled, windows[:first_weeks])
            if signals:
                state = (
                    DriftState.ALARM
                    if state in (DriftState.WATCH, DriftState.ALARM)
                    else DriftState.WATCH
                )
                latest = signals
            elif finished:
                state = DriftState.STEADY
        weeks.append(
            Week(
                start=start,
                files=len(window),
                unreliable=window.unreliable,
                flagged=window.flagged,
                baseline=number < first_weeks,
                finished=finished,
                score_shift=shift,
                signals=signals,
                state=state,
            )
        )
    return Drift(
        model=model,
        state=state,
        alarm=state is DriftState.ALARM,
        recommendation=_recommend(state, latest, weeks),
        baseline=Baseline(files=len(pooled), unreliable=pooled.unreliable, flagged=pooled.flagged)
        if pooled
        else None,
        weeks=tuple(weeks),
    )


def _signals(
    week: _Window, shift: float, pooled: _Window, first: Sequence[_Window]
) -> tuple[Signal, ...]:
    usual = [pooled, *(window for window in first if len(window) >= LEAST_FILES)]
    size = 1 / (1 / len(week) + 1 / len(pooled))
    unreliable = _z(week.unreliable or 0, pooled.unreliable or 0, size)
    flagged = _z(week.flagged, pooled.flagged, size)
    found = {
        Signal.MORE_UNRELIABLE: unreliable > _CRITICAL_Z
        and all(_well_above(week.unreliable or 0, other.unreliable or 0) for other in usual),
        Signal.MORE_FLAGGED: flagged > _CRITICAL_Z
        and all(_well_above(week.flagged, other.flagged) for other in usual),
        Signal.FEWER_FLAGGED: flagged < -_CRITICAL_Z
        and all(_well_above(other.flagged, week.flagged) for other in usual),
        Signal.SCORES: shift * math.sqrt(size) > _CRITICAL_KS
        and all(_shift(week, other) >= _LEAST_SHIFT for other in usual),
    }
    return tuple(signal for signal, present in found.items() if present)


def _z(share: float, usual: float, size: float) -> float:
    """Two shares compared on the arcsine scale, where chance varies them alike at any level."""
    return 2 * (math.asin(math.sqrt(share)) - math.asin(math.sqrt(usual))) * math.sqrt(size)


def _well_above(high: float, low: float) -> bool:
    return high >= max(low * _LEAST_RATIO, low + _LEAST_CHANGE)


def _shift(week: _Window, other: _Window) -> float:
    """Kolmogorov and Smirnov's distance. The gap is widest just at or before a week's score.

    A test holds it equal to SciPy's, whose import alone would double the time of `insitu status`.
    """
    return max(
        float(
            np.abs(
                np.searchsorted(week.scores, week.scores, side) / len(week)
                - np.searchsorted(other.scores, week.scores, side) / len(other)
            ).max()
        )
        for side in ("left", "right")
    )


def _recommend(state: DriftState, signals: Sequence[Signal], weeks: Sequence[Week]) -> str:
    seen = ", ".join(signals)
    if state is DriftState.ALARM:
        return (
            f"Traffic has moved away from this model's first weeks ({seen}). "
            "Label the files that `insitu review` lists, then run `insitu retrain`."
        )
    if state is DriftState.WATCH:
        return (
            f"The latest week was unusual ({seen}); a second in a row raises the alarm. "
            "`insitu review` lists the files worth a look."
        )
    if state is DriftState.STEADY:
        return "Traffic looks as it did in this model's first weeks. Drift calls for no retrain."
    return (
        f"Keep scanning. A baseline takes {BASELINE_WEEKS} weeks and {BASELINE_FILES} files, and "
        f"a later week needs {LEAST_FILES} to be judged. Weeks so far: {len(weeks)}; "
        f"files: {sum(week.files for week in weeks):,}."
    )
