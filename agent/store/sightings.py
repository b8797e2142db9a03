"""Where, when and by which channel each file was seen, and how much came each day."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, bindparam, case, exists, func, select

from agent.store.dialects import execute_each
from agent.store.path_index import folded
from agent.store.schema import daily_counts, files, sightings

DAY = 86400


def _given(name: str) -> Any:
    return bindparam(f"new_{name}", type_=sightings.c[name].type)


_NAMED = files.c.sha256 == bindparam("sha256", type_=Text)
_AGAIN = (
    sightings.update()
    .where(sightings.c.file_id == select(files.c.id).where(_NAMED).scalar_subquery())
    .where(sightings.c.digest == _given("digest"))
    .values(
        last_seen=case(
            (sightings.c.last_seen > _given("last_seen"), sightings.c.last_seen),
            else_=_given("last_seen"),
        ),
        scans=sightings.c.scans + _given("scans"),
    )
)
_FACTS = ("digest", "channel", "path", "folded", "first_seen", "last_seen", "scans")
_FIRST_TIME = sightings.insert().from_select(
    ["file_id", *_FACTS],
    select(files.c.id, *map(_given, _FACTS)).where(
        _NAMED,
        ~exists().where(sightings.c.file_id == files.c.id, sightings.c.digest == _given("digest")),
    ),
)
_COUNT = (
    daily_counts.update()
    .where(daily_counts.c.day == bindparam("on"))
    .values(
        scans=daily_counts.c.scans + bindparam("scanned"),
        alerts=daily_counts.c.alerts + bindparam("flagged"),
    )
)


class Seen(NamedTuple):
    """One arrival of a file. `scans` is 0 if it was only labelled."""

    sha256: str
    channel: str
    path: bytes | None
    at: float
    scans: int = 1


def add(connection: Connection, arrivals: Iterable[Seen]) -> None:
    """Note arrivals of files that are on record, in the order of their times."""
    rows: dict[tuple[str, str, bytes | None], dict[str, Any]] = {}
    for sha256, channel, path, at, scans in arrivals:
        if not (row := rows.get((sha256, channel, path))):
            digest = hashlib.blake2b(b"%b:%b" % (channel.encode(), path or b""), digest_size=8)
            row = rows[sha256, channel, path] = {
                "sha256": sha256,
                "new_digest": int.from_bytes(digest.digest(), signed=True),
                "new_channel": channel,
                "new_path": path,
                "new_folded": folded(os.fsdecode(path or b"")),
                "new_first_seen": at,
                "new_scans": 0,
            }
        row["new_last_seen"] = at
        row["new_scans"] += scans
    if rows:
        execute_each(connection, _AGAIN, list(rows.values()))
        execute_each(connection, _FIRST_TIME, list(rows.values()))


def of_file(connection: Connection, file_id: int, most: int | None) -> Sequence[Any]:
    """The file's sightings, the latest first."""
    its = select(sightings).where(sightings.c.file_id == file_id)
    return connection.execute(its.order_by(sightings.c.last_seen.desc()).limit(most)).all()


def count_scans(connection: Connection, scored: Iterable[tuple[float, bool]]) -> None:
    """Add to the days' counts, from each scan's time and whether the model flagged the file."""
    counts = Counter((int(at // DAY), bool(flagged)) for at, flagged in scored)
    for day in {day for day, _ in counts}:
        alerts, scans = counts[day, True], counts[day, True] + counts[day, False]
        added = {"on": day, "scanned": scans, "flagged": alerts}
        if not connection.execute(_COUNT, added).rowcount:
            connection.execute(daily_counts.insert().values(day=day, scans=scans, alerts=alerts))


def counts_since(connection: Connection, first_day: int) -> dict[int, tuple[int, int]]:
    """Scans and alerts for each day, counted from 1970, that had any."""
    day = daily_counts.c
    sums = select(day.day, func.sum(day.scans), func.sum(day.alerts)).where(day.day >= first_day)
    return {d: (int(s), int(a)) for d, s, a in connection.execute(sums.group_by(day.day))}
