"""TESSERACT's split by time, and its three constraints."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.arrays import Flags, Indices, Labels
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.tables.stored import AnyTable

Dates = NDArray[np.datetime64]

SHARE_TOLERANCE = 0.02
_LIKELY_SHARE = 0.25  # no published estimate of real traffic comes near this
_MOST_MONTHS = 1200
_MONTH = np.timedelta64(1, "M")


@dataclass(frozen=True)
class Slot:
    """One period's rows."""

    start: np.datetime64  # a month
    rows: Indices


class Breach(Record):
    """A way in which the table breaks a constraint of time-aware evaluation."""

    constraint: Literal["C1", "C2", "C3"]
    where: str
    found: str
    handling: str

    def __str__(self) -> str:
        return f"{self.constraint}, {self.where}: {self.found}; {self.handling}."


@dataclass(frozen=True)
class Schedule:
    """What to train and test on, once every breach has been dealt with."""

    training: Indices
    slots: tuple[Slot, ...]
    malware_share: float
    breaches: tuple[Breach, ...]
    ends_early: bool  # the last slot is partial, yet counts like any other


def split_by_time(
    seen: Dates,
    train_months: int,
    slot_months: int = 1,
    start: np.datetime64 | None = None,
    until: np.datetime64 | None = None,
) -> tuple[Indices, list[Slot]]:
    """C1 holds by construction. Rows come in time order; `start` and `until` are months."""
    order = np.argsort(seen, kind="stable")
    months = seen[order].astype("M8[M]")
    first = months[0] if start is None else start
    last = months[-1] if until is None else min(until, months[-1])
    if (last - first).astype(int) > _MOST_MONTHS:
        raise InsituError(
            f"The dates run from {first} to {last}, over a hundred years.",
            "Correct the stray dates in `seen`, or leave them out with --start and --until.",
        )
    edges = np.arange(first + train_months * _MONTH, last + _MONTH, slot_months * _MONTH)
    _, training, *tests, _ = np.split(
        order, np.searchsorted(months, [first, *edges, last + _MONTH])
    )
    return training, list(map(Slot, edges, tests, strict=False))


def shared_period(seen: Dates, labels: Labels) -> Flags:
    """C2: the rows within a month of the period that both classes cover."""
    months = seen.astype("M8[M]")
    kept = np.ones(len(seen), bool)
    while True:
        benign, malicious = (months[kept & (labels == label)] for label in (0, 1))
        if not (len(benign) and len(malicious)):
            return np.zeros(len(seen), bool)
        first, last = max(benign.min(), malicious.min()), min(benign.max(), malicious.max())
        inside: Flags = kept & (months >= first - _MONTH) & (months <= last + _MONTH)
        if np.array_equal(inside, kept):
            return kept
        kept = inside


def realistic(share: float, expected: float) -> bool:
    """C3."""
    return abs(share - expected) <= SHARE_TOLERANCE + 1e-12


def schedule(
    table: AnyTable,
    train_months: int,
    slot_months: int = 1,
    start: np.datetime64 | None = None,
    until: np.datetime64 | None = None,
    malware_share: float | None = None,
) -> Schedule:
    """Split the table. Mend and name each breach, or refuse if too little is left."""
    if undated := int(np.isnat(table.seen).sum()):
        raise InsituError(
            f"{undated:,} of {len(table):,} rows have no `seen` date.",
            "Give every row the date its file was first seen (never its compile time).",
        )
    training, slots = split_by_time(table.seen, train_months, slot_months, start, until)
    if not len(training):
        first, last = (when.astype("M8[M]") for when in (table.seen.min(), table.seen.max()))
        raise InsituError(
            f"No rows fall in the training window; the table runs from {first} to {last}.",
            "Choose --start and --until within those months, in that order.",
        )
    breaches: list[Breach] = []
    training = _contemporary(table, _each_once(table, training, set()), "training window", breaches)
    if not len(training):
        raise InsituError(
            f"Constraint C2 is breached in the training window: {breaches[0].found}.",
            "Choose --start and --train-months so that both classes cover the window.",
        )
    tested = []
    for slot in _without_repeats(table, training, slots, breaches):
        if len(rows := _contemporary(table, slot.rows, str(slot.start), breaches)):
            tested.append(Slot(slot.start, rows))
    if len(tested) < 2:
        named = f" {breaches[-1]}" if breaches else ""
        raise InsituError(
            f"AUT needs two test slots with both classes, and the table has {len(tested)} after "
            f"{train_months} months of training.{named}",
            "Lower --train-months, or add later rows of both classes.",
        )
    share = _expected_share(table.labels, tested, malware_share, breaches)
    partial = _ends_early(table.seen[tested[-1].rows], tested[-1].start + slot_months * _MONTH)
    return Schedule(training, tuple(tested), share, tuple(breaches), partial)


def _ends_early(seen: Dates, end: np.datetime64) -> bool:
    if (seen == seen.astype("M8[M]")).all():  # the dates name only the month
        return bool(seen.max() < end - _MONTH)
    return bool(end - seen.max() > np.timedelta64(7, "D"))


def _each_once(table: AnyTable, rows: Indices, met: set[str]) -> Indices:
    """The first row of each file that is not in `met`, which then gains it."""
    first = np.empty(len(rows), bool)
    for place, digest in enumerate(table.sha256[rows]):
        first[place] = not digest or digest not in met
        met.add(digest)
    return rows[first]


def _without_repeats(
    table: AnyTable, training: Indices, slots: list[Slot], breaches: list[Breach]
) -> list[Slot]:
    """A file belongs to the time it was first seen, so no strategy is tested on one it learnt."""
    met = set(table.sha256[training])
    fresh = [Slot(slot.start, _each_once(table, slot.rows, met)) for slot in slots]
    if repeats := sum(len(old.rows) - len(new.rows) for old, new in zip(slots, fresh, strict=True)):
        found = f"{repeats:,} rows have the SHA-256 of a file that was seen earlier"
        breaches.append(
            Breach(constraint="C1", where="test slots", found=found, handling="left out")
        )
    return fresh


def _contemporary(table: AnyTable, rows: Indices, where: str, breaches: list[Breach]) -> Indices:
    seen, labels = table.seen[rows], table.labels[rows]
    kept = shared_period(seen, labels)
    if not kept.all() or not len(rows):
        found = " and ".join(
            _span(name, seen[labels == label]) for label, name in enumerate(("benign", "malicious"))
        )
        handling = f"{(~kept).sum():,} rows left out" if kept.any() else "left out"
        breaches.append(Breach(constraint="C2", where=where, found=found, handling=handling))
    return rows[kept]


def _span(name: str, seen: Dates) -> str:
    if not len(seen):
        return f"no {name} rows"
    months = seen.astype("M8[M]")
    return f"{name} rows from {months.min()} to {months.max()}"


def _expected_share(
    labels: Labels, slots: list[Slot], given: float | None, breaches: list[Breach]
) -> float:
    shares = [float(labels[slot.rows].mean()) for slot in slots]
    expected = float(np.median(shares)) if given is None else given
    if given is None and expected > _LIKELY_SHARE:
        breaches.append(
            Breach(
                constraint="C3",
                where="test slots",
                found=f"{expected:.0%} of rows are malware, which flatters precision and F1",
                handling="give your traffic's share with --malware-share",
            )
        )
    breaches.extend(
        Breach(
            constraint="C3",
            where=str(slot.start),
            found=f"{share:.1%} of rows are malware, not {expected:.1%}",
            handling="its classes are re-weighted",
        )
        for slot, share in zip(slots, shares, strict=True)
        if not realistic(share, expected)
    )
    return expected
