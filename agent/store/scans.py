"""The model's own opinion of each file that was scanned, and when."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Float,
    Text,
    bindparam,
    case,
    func,
    literal_column,
    select,
)

from agent.store import files, members, schema, sightings
from agent.store.dialects import execute_each
from agent.store.schema import scans
from vendor_kit.features.containers.findings import Finding

_FILE = schema.files.c
_NAMED = _FILE.sha256 == bindparam("name", type_=Text)
_AT = bindparam("at", type_=Float)
_NOW = bindparam("now", type_=Float, callable_=time.time)  # a clock may have been set back
# A host that was cut off hands in its scans after other hosts' later ones.
_IS_LATE = (_FILE.last_seen > _AT) & (_FILE.last_seen <= _NOW) & _FILE.model.is_not(None)


def _latest(column: Column[Any], name: str) -> Any:
    given = func.coalesce(bindparam(name, type_=column.type), column)
    return case((_IS_LATE, column), else_=given)


_TOUCH = (
    schema.files.update()
    .where(_NAMED)
    .values(
        last_seen=_latest(_FILE.last_seen, "at"),
        path=_latest(_FILE.path, "place"),
        verdict=_latest(_FILE.verdict, "word"),
        model=_latest(_FILE.model, "by"),
        margin=_latest(_FILE.margin, "score"),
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
    latest: dict[str, dict[str, Any]] = {}
    for s in batch:
        facts: dict[str, Any] = {"name": s.name, "at": now or s.at, "by": s.model}
        facts |= {"place": s.place, "word": s.verdict, "score": s.margin}
        file = latest.setdefault(s.name, facts | {"alerts": False})
        file |= {key: value for key, value in facts.items() if value is not None}
        file["alerts"] |= s.verdict == "malicious"
    execute_each(connection, _TOUCH, list(latest.values()))
    arrivals = (sightings.Seen(s.name, s.channel, s.place, now or s.at) for s in batch if s.channel)
    sightings.add(connection, arrivals)
    if scored := [scan for scan in batch if scan.margin is not None]:
        rows = [{key: getattr(s, key) for key in ("name", *_FACTS)} for s in scored]
        execute_each(connection, _ADD, rows)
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
