"""The model's own opinion of each file that was scanned, and when."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    Boolean,
    Connection,
    bindparam,
    case,
    func,
    literal_column,
    select,
)

from agent.store import files, members, schema, sightings
from agent.store.schema import scans
from vendor_kit.features.containers.findings import Finding

_NAMED = schema.files.c.sha256 == bindparam("name")
_FILE = schema.files.c
_TOUCH = (
    schema.files.update()
    .where(_NAMED)
    .values(
        last_seen=bindparam("at"),
        path=func.coalesce(bindparam("place"), _FILE.path),
        verdict=func.coalesce(bindparam("word"), _FILE.verdict),
        model=bindparam("by"),
        margin=func.coalesce(bindparam("score"), _FILE.margin),
        awaits_clustering=_FILE.awaits_clustering
        | _FILE.cluster_id.is_not(None)
        | bindparam("alerts", type_=Boolean),
    )
)
_FACTS = ("at", "model", "margin", "malicious", "reliable")
_ADD = scans.insert().from_select(
    ["file_id", *_FACTS],
    select(schema.files.c.id, *(bindparam(n, type_=scans.c[n].type) for n in _FACTS)).where(_NAMED),
)


@dataclass(frozen=True)
class ContainerContents:
    """The arguments of `members.replace`."""

    findings: Sequence[Finding]
    overran: str | None


@dataclass(frozen=True)
class ScanRecord:
    """The model's own opinion of a file, whatever a correction says."""

    name: str  # the SHA-256
    at: float
    place: bytes | None
    model: int
    margin: float | None  # None if the file could not be parsed
    malicious: bool
    reliable: bool | None
    verdict: str | None  # as it would be without a correction of this file, if that is known
    channel: str | None  # None if this arrival of the file is on record already
    new: files.NewFile | None = None
    opened: ContainerContents | None = None


def remember(connection: Connection, batch: Sequence[ScanRecord]) -> None:
    """Keep what was parsed and unpacked, so that it need not be again."""
    files.add(connection, [(scan.new, scan.at) for scan in batch if scan.new])
    for scan in batch:
        if opened := scan.opened:
            members.replace(connection, scan.name, opened.findings, opened.overran)


def record(connection: Connection, batch: Sequence[ScanRecord], now: float | None = None) -> None:
    """Remember the files, what they hold, and the model's opinion of each.

    `now` is for past scans: it is when their files count as seen, and so are kept from.
    """
    remember(connection, batch)
    latest = [
        {"name": s.name, "at": now or s.at, "place": s.place, "word": s.verdict}
        | {"by": s.model, "score": s.margin, "alerts": s.verdict == "malicious"}
        for s in batch
    ]
    connection.execute(_TOUCH, latest)
    arrivals = (sightings.Seen(s.name, s.channel, s.place, now or s.at) for s in batch if s.channel)
    sightings.add(connection, arrivals)
    if scored := [scan for scan in batch if scan.margin is not None]:
        rows = [{key: getattr(s, key) for key in ("name", *_FACTS)} for s in scored]
        connection.execute(_ADD, rows)
        sightings.count_scans(connection, ((s.at, s.malicious) for s in scored))


def of_file(connection: Connection, file_id: int) -> Sequence[Any]:
    """Each model's opinion of a file, when it first and last gave it, and how often."""
    opinions = select(
        scans.c.model,
        scans.c.malicious,
        func.max(scans.c.margin).label("margin"),
        func.min(scans.c.at).label("first"),
        func.max(scans.c.at).label("last"),
        func.count().label("scans"),
    ).where(scans.c.file_id == file_id)
    return connection.execute(opinions.group_by(scans.c.model, scans.c.malicious)).all()


def first_since(connection: Connection, model: int, since: float) -> float | None:
    """When this model first scanned anything at or after that time."""
    later = select(scans.c.at).where(scans.c.model == model, scans.c.at >= since)
    first: float | None = connection.scalar(later.order_by(scans.c.at).limit(1))
    return first


def count_between(connection: Connection, start: float, end: float) -> int:
    """How many scans, by any model, are from `start` on and before `end`."""
    during = select(func.count()).where(scans.c.at >= start, scans.c.at < end)
    return connection.execute(during).scalar_one()


def opinions_between(
    connection: Connection, model: int, start: float, end: float, nth: int
) -> list[tuple[Any, ...]]:
    """Margin, malicious and reliable, for about every `nth` distinct file that a model scanned."""
    # Hashed, since ids follow the order of scanning, which can have a rhythm.
    sampled = scans.c.file_id % 2**31 * 2654435761 % 2**32 < 2**32 // max(nth, 1)
    file = scans.c.file_id + literal_column("0")  # the sum keeps SQLite on the index of times
    flags = (
        func.max(case((flag, 1), (~flag, 0))) for flag in (scans.c.malicious, scans.c.reliable)
    )
    query = (
        select(func.max(scans.c.margin), *flags)
        .where(scans.c.at >= start, scans.c.at < end, scans.c.model == model, sampled)
        .group_by(file)
        .order_by(file)
    )
    return list(map(tuple, connection.execute(query)))
