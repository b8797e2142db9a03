"""Past verdicts: a search, and all that is known of one file."""

import math
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from dateutil.parser import isoparse

from agent.store import corrections, file_search, files, scans, sightings
from agent.store.corrections import Corrected
from agent.store.database import Connection
from agent.store.file_search import VERDICTS, Search, final_verdict
from vendor_kit.common.errors import InsituError
from vendor_kit.common.wording import moment

CHANNELS = ("cli", "clamd", "api", "watch", "table", "label", "unknown")
SOURCES = ("model", "correction", *CHANNELS)
MOST_SIGHTINGS = 10_000
_LABELLED = (Corrected.BENIGN, Corrected.MALICIOUS, Corrected.DISPUTED)
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_WORDS = ("benign", "malicious")


def path_text(path: bytes | None) -> str | None:
    """A stored path, with any bytes that are not UTF-8 spelt out."""
    return path.decode(errors="backslashreplace") if path else None


def _score(margin: float) -> float:
    return (1 + math.tanh(margin / 2)) / 2


@dataclass(frozen=True)
class FileSummary:
    """`verdict` is the last scan's, unless a correction stands. `score` is the model's own."""

    sha256: str
    verdict: str
    source: str
    label: str | None  # benign, malicious or disputed
    score: float | None
    model: int | None
    first_seen: datetime
    last_seen: datetime
    size: int | None
    cluster: int | None
    sha1: str | None
    md5: str | None
    path: str | None

    @classmethod
    def of(cls, row: Any) -> Self:
        """From a whole row of the table of files."""
        return cls(
            sha256=row.sha256,
            verdict=final_verdict(row.verdict, row.corrected),
            source="correction" if row.corrected else "model",
            label=Corrected(row.corrected).name.lower() if row.corrected else None,
            score=None if row.margin is None else _score(row.margin),
            model=row.model,
            first_seen=moment(row.first_seen),
            last_seen=moment(row.last_seen),
            size=row.size,
            cluster=row.cluster_id,
            sha1=row.sha1,
            md5=row.md5,
            path=path_text(row.path),
        )


@dataclass(frozen=True)
class Sighting:
    """One path and channel by which a file came."""

    path: str | None
    channel: str
    first_seen: datetime
    last_seen: datetime
    scans: int


@dataclass(frozen=True)
class Event:
    """A model's first verdict on a file, or the start or end of a correction."""

    at: datetime
    event: str  # scanned, labelled, withdrawn, superseded or overruled
    verdict: str  # the model's, or the correction's label
    by: str
    detail: str


@dataclass(frozen=True)
class FileRecord(FileSummary):
    """`sightings` has the latest first, and `history` the earliest."""

    sightings: list[Sighting]
    history: list[Event]


@dataclass(frozen=True)
class FileList:
    """One page of a search."""

    files: list[FileSummary]
    more: bool


def parse_search(
    query: str = "",
    *,
    verdict: str | None = None,
    source: str | None = None,
    since: str | None = None,
    until: str | None = None,
    unlabelled: bool = False,
    cluster: int | None = None,
) -> Search:
    """Read a search as people give it. An empty text is the same as none."""
    verdict, source = _one_of(verdict, "verdict", VERDICTS), _one_of(source, "source", SOURCES)
    corrected = _LABELLED if source == "correction" else tuple(Corrected)
    if unlabelled or source == "model":
        corrected = tuple(kind for kind in corrected if kind == Corrected.NO)
    channel = source if source in CHANNELS else None
    times = _time(since, day_ends=False), _time(until, day_ends=True)
    return Search(query, verdict, corrected, channel, *times, cluster)


def _one_of(given: str | None, what: str, words: tuple[str, ...]) -> str | None:
    word = (given or "").strip().lower()
    if word and word not in words:
        raise InsituError(f"{given!r} is not a {what}.", f"Give one of {', '.join(words)}.")
    return word or None


def _time(text: str | None, *, day_ends: bool) -> float | None:
    if not (text := (text or "").strip()):
        return None
    if ago := re.fullmatch(r"([0-9]{1,6}) ?([mhdw])", text.lower()):
        return time.time() - int(ago[1]) * _SECONDS[ago[2]]
    try:
        if not re.match(r"\d{4}-\d\d-\d\d", text):
            raise ValueError
        given = isoparse(text)
        seconds = given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        raise InsituError(
            f"{text!r} is not a time.",
            "Give an age such as 12h, 3d or 2w, or a time in UTC such as 2026-03-04 or"
            " 2026-03-04T15:00.",
        ) from None
    return seconds + _SECONDS["d"] * (day_ends and len(text) == len("2026-03-04"))


def find_files(connection: Connection, search: Search, limit: int, offset: int = 0) -> FileList:
    """The files that match, in the order that `file_search` describes."""
    rows = file_search.find(connection, search, limit + 1, offset)
    return FileList(list(map(FileSummary.of, rows[:limit])), len(rows) > limit)


def with_hash(connection: Connection, digest: str) -> FileSummary:
    """The one file that has this MD5, SHA-1 or SHA-256."""
    if not (found := files.with_hash(connection, digest.lower())):
        raise InsituError("No file with that hash is on record.", "Scan the file first.")
    if len(found) > 1:
        raise InsituError("Several files have that hash.", "Give the SHA-256.")
    return FileSummary.of(found[0])


def summaries(connection: Connection, names: Iterable[str]) -> list[FileSummary]:
    """Those of the files, named by SHA-256, that are on record."""
    return list(map(FileSummary.of, file_search.with_sha256(connection, names)))


def file_record(
    connection: Connection, file: FileSummary, most: int = MOST_SIGHTINGS
) -> FileRecord:
    """A file with its `most` latest sightings and its history."""
    (row,) = files.with_hash(connection, file.sha256)
    seen = [
        Sighting(path_text(s.path), s.channel, moment(s.first_seen), moment(s.last_seen), s.scans)
        for s in sightings.of_file(connection, row.id, most)
    ]
    return FileRecord(**vars(file), sightings=seen, history=_history(connection, row))


def _history(connection: Connection, row: Any) -> list[Event]:
    events: list[tuple[float, str, str, str, str]] = []
    for said in scans.of_file(connection, row.id):
        detail = f"score {_score(said.margin):.3f}"
        if said.scans > 1:
            detail += f"; {said.scans:,} scans, the last on {moment(said.last):%F %R}"
        events.append(
            (said.first, "scanned", _WORDS[said.malicious], f"model {said.model}", detail)
        )
    if not events and row.verdict != "unscanned":
        events.append((row.last_seen, "scanned", row.verdict, "insitu", row.reason or ""))
    for said in corrections.history(connection, row.sha256):
        word = _WORDS[said.label]
        events.append((said.created_at, "labelled", word, said.author, said.note))
        if said.ended_at is not None:
            events.append(
                (said.ended_at, said.state, word, said.ended_by, f"{said.author}'s label")
            )
    return [Event(moment(at), *rest) for at, *rest in sorted(events, key=lambda event: event[0])]
