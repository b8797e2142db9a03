"""TESSERACT's search for the share of malware to train on."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from vendor_kit.common.arrays import Flags, Indices, Labels
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.evaluation.decay import Counts, aut
from vendor_kit.evaluation.slots import Dates, split_by_time
from vendor_kit.kit.split import Split
from vendor_kit.model.rows import Rows
from vendor_kit.training.plain import train_plain
from vendor_kit.training.settings import Recipe

Target = Literal["f1", "recall", "precision"]
# Train on the first rows, and return verdicts on the second.
FitAndFlag = Callable[[Indices, Indices], Flags]

MOST_ERROR: dict[Target, float] = {"f1": 0.10, "recall": 0.05, "precision": 0.15}
_STEP, _HIGHEST = 0.05, 0.6


class RatioTrial(Record):
    """How one share of malware in training fared."""

    share: float
    aut: float | None
    error: float


class RatioSearch(Record):
    """Every share that was tried, and the one chosen."""

    target: Target
    natural: float  # the malware share of the validation months
    best: float
    trials: tuple[RatioTrial, ...]


def downsample(labels: Labels, share: float, rng: np.random.Generator) -> Indices:
    """Rows, in order, that have this share of malware. Only the class in excess loses any."""
    benign, malicious = (rng.permutation(np.flatnonzero(labels == label)) for label in (0, 1))
    odds = share / (1 - share)
    kept = benign[: int(len(malicious) / odds + 1e-9)], malicious[: int(len(benign) * odds + 1e-9)]
    if len(kept[0]) < len(benign):
        return np.sort(np.concatenate([kept[0], malicious]))
    return np.sort(np.concatenate([benign, kept[1]]))


def error_for(target: Target, counts: Counts) -> float:
    """The error that chasing `target` is likely to raise."""
    if target == "recall":
        return counts.false_positive_rate or 0.0
    if target == "precision":
        return 1 - (counts.recall or 0.0)
    return (counts.misses + counts.false_alarms) / sum(counts)


def search_ratio(
    labels: Labels,
    seen: Dates,
    fit_and_flag: FitAndFlag,
    rng: np.random.Generator,
    target: Target = "f1",
) -> RatioSearch:
    """Fit on the first two thirds of these training rows' months, and judge on the rest."""
    fitting, slots = _validation_split(labels, seen)
    natural = float(np.clip(round(np.mean([labels[s].mean() for s in slots]), 2), 0.01, 0.99))
    slots = [rows[downsample(labels[rows], natural, rng)] for rows in slots]
    validation, ends = np.concatenate(slots), np.cumsum([len(rows) for rows in slots])
    trials = []
    grid = np.round(np.arange(natural - _STEP, max(_HIGHEST, natural) + 1e-9, _STEP), 2)
    for share in grid[grid > 0].tolist():
        flagged = fit_and_flag(fitting[downsample(labels[fitting], share, rng)], validation)
        by_slot = map(
            Counts.of, np.split(flagged, ends), (labels[rows] for rows in slots), strict=False
        )
        trials.append(
            RatioTrial(
                share=share,
                aut=aut([getattr(counts, target) for counts in by_slot]),
                error=error_for(target, Counts.of(flagged, labels[validation])),
            )
        )
    allowed = [trial for trial in trials if trial.error <= MOST_ERROR[target]]
    best = max(allowed, key=lambda t: (t.aut or 0, -abs(t.share - natural)), default=None)
    return RatioSearch(
        target=target, natural=natural, best=best.share if best else natural, trials=tuple(trials)
    )


def fit_and_flag(recipe: Recipe, rows: Rows, seed: int) -> FitAndFlag:
    """Train on some of `rows`, every fifth of each class setting the threshold; judge others."""

    def run(training: Indices, testing: Indices) -> Flags:
        calibration = training[np.argsort(rows.labels[training], kind="stable")][::5]
        fitted = np.setdiff1d(training, calibration)
        model = train_plain(recipe, rows.only(fitted), rows.only(calibration), seed)
        flagged: Flags = rows.only(testing).flags(model)[np.unique(testing, return_inverse=True)[1]]
        return flagged

    return run


def rebalance(
    recipe: Recipe, split: Split, rows: Rows, seen: Dates, seed: int = 0
) -> tuple[Split, RatioSearch]:
    """`split` of these dated rows, its training set thinned to the best share of malware.

    The search sees nothing of the holdout, which would otherwise flatter the gate.
    """
    held = rows.among(split.holdout.digests)
    # A missing date compares as false, and reaches the search, which refuses it.
    usable = (rows.labels >= 0) & ~held & ~(seen > seen[held].min())
    earlier, rng = rows.where(usable), np.random.default_rng(seed)
    found = search_ratio(earlier.labels, seen[usable], fit_and_flag(recipe, earlier, seed), rng)
    thinned = split.training.only(downsample(split.training.labels, found.best, rng))
    return replace(split, training=thinned), found


def _validation_split(labels: Labels, seen: Dates) -> tuple[Indices, list[Indices]]:
    if not np.isnat(seen).any():
        months = int(np.ptp(seen.astype("M8[M]").astype(int))) + 1
        fitting, slots = split_by_time(seen, max(1, months - max(2, months // 3)))
        usable = [slot.rows for slot in slots if len(np.unique(labels[slot.rows])) == 2]
        if len(usable) >= 2 and len(np.unique(labels[fitting])) == 2:
            return fitting, usable
    raise InsituError(
        "The search for a class ratio needs rows of both classes from three months before the "
        "holdout, which is the latest 30%.",
        "Give every row a `seen` date and train on more months, or leave the search out.",
    )
