"""Scans wait on their host until the site's database has them. Each arrives there exactly once.

The replica keeps what was parsed, as a site in SQLite does. A row of the backlog only names files.
"""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, func, select

from agent.store import files, hosts, members, scans, schema, vectors
from agent.store.dialects import among
from agent.store.files import NewFile
from agent.store.scans import ContainerContents, ScanRecord
from agent.store.schema import backlog
from vendor_kit.features.causes import Cause
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.features.result import Extraction

MOST_SCANS = 1_000_000
_SCANS_AT_ONCE = 1000
# A row's id is that of the row before, plus its own number of scans.
_NEWEST = select(func.coalesce(func.max(backlog.c.id), 0))
_OLDEST = select(backlog.c.id - backlog.c.scans).order_by(backlog.c.id).limit(1)


class Delivery(NamedTuple):
    """`mark` names the last row that the site's database now has."""

    mark: str
    lost: int  # scans whose files the replica had to give up, to stay within its size
    is_last: bool


def size(replica: Connection) -> int:
    """How many scans wait."""
    return int(replica.execute(_NEWEST).scalar_one() - (replica.scalar(_OLDEST) or 0))


def add(replica: Connection, batch: Sequence[ScanRecord]) -> int:
    """Gives the number of the oldest scans that had to make room."""
    scans.remember(replica, batch)
    seen = schema.files.update().where(among(schema.files.c.sha256, {s.name for s in batch}))
    replica.execute(seen.values(last_seen=batch[-1].at))
    data = [
        vars(s)
        | {"place": s.place and s.place.decode("latin-1")}
        | {"new": bool(s.new), "opened": bool(s.opened)}
        for s in batch
    ]
    number = replica.execute(_NEWEST).scalar_one() + len(batch)
    row = {"id": number, "mark": f"{number}:{secrets.token_hex(8)}", "scans": len(batch)}
    replica.execute(backlog.insert(), row | {"data": orjson.dumps(data)})
    excess = backlog.delete().where(backlog.c.id <= number - MOST_SCANS)
    return sum(replica.scalars(excess.returning(backlog.c.scans)))


def deliver(replica: Connection, site: Connection, host: str) -> Delivery:
    """Record the oldest scans in the site's `writing` transaction. Then `forget` them."""
    hosts.require_release(hosts.site_release(site))
    own = schema.hosts.c.name == host
    mark = site.scalar(select(schema.hosts.c.last_batch).where(own)) or "0:"
    # The last delivery may have been kept without its sender hearing so.
    later = select(backlog).where(backlog.c.id > _id_of(replica, mark)).order_by(backlog.c.id)
    waiting = []
    with replica.execute(later) as rows:
        for row in rows:
            waiting += orjson.loads(row.data)
            mark = row.mark
            if len(waiting) >= _SCANS_AT_ONCE:
                break
    batch = _with_files(replica, site, waiting)
    if batch:
        scans.record(site, batch)
    site.execute(schema.hosts.update().where(own).values(last_batch=mark))
    return Delivery(mark, len(waiting) - len(batch), len(waiting) < _SCANS_AT_ONCE)


def forget(replica: Connection, mark: str) -> None:
    """Drop the rows up to this one."""
    replica.execute(backlog.delete().where(backlog.c.id <= _id_of(replica, mark)))


def _id_of(replica: Connection, mark: str) -> int:
    named = (backlog.c.id == int(mark.partition(":")[0])) & (backlog.c.mark == mark)
    return replica.scalar(select(backlog.c.id).where(named)) or 0


def _with_files(replica: Connection, site: Connection, waiting: list[Any]) -> list[ScanRecord]:
    """A file goes with its scan if it was parsed then, or if the site has no record of it."""
    names = {scan["name"] for scan in waiting}
    known = set(files.last_paths(site, names))
    parsed = _parsed(replica, (names - known) | {s["name"] for s in waiting if s["new"]})
    models = set(site.scalars(select(schema.models.c.number)))
    batch, opened = [], {scan["name"] for scan in waiting if scan["opened"]}
    for scan in waiting:
        name, place = scan["name"], scan["place"]
        new, contents = parsed.pop(name, None), None
        if new and name in opened:
            overran = members.standing_of(replica, name)[1]
            contents = ContainerContents(members.findings_in(replica, name), overran)
        if new:
            known.add(name)
        if name in known:
            scan |= {"place": place and place.encode("latin-1"), "new": new, "opened": contents}
            if scan["model"] not in models:  # a backup has been restored meanwhile
                scan["margin"] = None
            batch.append(ScanRecord(**scan))
    return batch


def _parsed(replica: Connection, names: set[str]) -> dict[str, NewFile]:
    stored = schema.vectors.c
    its_vector = (stored.id == schema.files.c.vector_id) & (
        stored.extractor_version == EXTRACTOR_VERSION
    )
    rows = select(schema.files, stored.data).outerjoin(schema.vectors, its_vector)
    return {
        row.sha256: NewFile(
            files.Digests(row.sha256, row.sha1, row.md5),
            row.size,
            Extraction(
                None if row.data is None else vectors.unpack(row.data),
                cut=row.cut,
                error=row.reason,
                cause=row.cause and Cause(row.cause),
            ),
            row.parsed_under,
            bool(row.is_plain),
        )
        for row in replica.execute(rows.where(among(schema.files.c.sha256, names)))
    }
