"""What was found in each container: programs, faults, and the members that lead to them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, exists, select

from agent.store.corrections import State
from agent.store.dialects import among
from agent.store.schema import corrections, files, members
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import Finding, Kind

_FINDINGS = (
    select(*members.c[Finding._fields])
    .join(files)
    .where(files.c.sha256 == bindparam("sha256"))
    .order_by(members.c.number)
)
_STANDING = select(exists().where(members.c.file_id == files.c.id), files.c.unpacked_under).where(
    files.c.sha256 == bindparam("sha256")
)
_HOLDERS = (
    select(files.c.sha256, files.c.path, members.c.parent, members.c.name)
    .join(members)
    .where(members.c.sha256 == bindparam("sha256"))
    .order_by(files.c.last_seen.desc())
    .limit(bindparam("most"))
)


@dataclass(frozen=True)
class Holder:
    """A container that a file was seen in."""

    sha256: str  # of the outermost container
    path: str | None  # where that was last seen
    parent: str  # the SHA-256 of the innermost
    name: str  # the file's, in the innermost


def replace(
    connection: Connection, sha256: str, findings: Sequence[Finding], overran: str | None
) -> None:
    """`overran` names the limits under which unpacking this file hung or crashed, if it did."""
    noted = files.update().where(files.c.sha256 == sha256).values(unpacked_under=overran)
    file_id = connection.execute(noted.returning(files.c.id)).scalar_one()
    connection.execute(members.delete().where(members.c.file_id == file_id))
    rows = [{"file_id": file_id, "number": n, **f._asdict()} for n, f in enumerate(findings)]
    if rows:
        connection.execute(members.insert(), rows)


def findings_in(connection: Connection, sha256: str) -> list[Finding]:
    """As of the last time that this file was opened as the outermost container."""
    rows = map(Finding._make, connection.execute(_FINDINGS, {"sha256": sha256}))
    return [row._replace(kind=Kind(row.kind), cause=row.cause and Cause(row.cause)) for row in rows]


def holders(connection: Connection, sha256: str, most: int = 10) -> list[Holder]:
    """The containers that this file was seen in, latest first."""
    return [
        Holder(outermost, path and os.fsdecode(path), parent or outermost, name)
        for outermost, path, parent, name in connection.execute(
            _HOLDERS, {"sha256": sha256, "most": most}
        )
    ]


def standing_of(connection: Connection, sha256: str) -> tuple[bool, str | None]:
    """Whether members of this file are on record, and what `replace` was told as `overran`."""
    row = connection.execute(_STANDING, {"sha256": sha256}).first()
    return (bool(row[0]), row[1]) if row else (False, None)


def last_opened_in(connection: Connection, sha256: str) -> str | None:
    """The latest outermost container in which this file was itself found to hold something."""
    inner = members.alias()
    holds = exists().where(inner.c.file_id == members.c.file_id, inner.c.parent == sha256)
    outer: str | None = connection.scalar(_HOLDERS.where(holds), {"sha256": sha256, "most": 1})
    return outer


def labels_of(connection: Connection, names: Iterable[str]) -> dict[str, set[int]]:
    """The standing corrections of those files that have any."""
    query = select(corrections.c.sha256, corrections.c.label).where(
        among(corrections.c.sha256, names), corrections.c.state == State.STANDING
    )
    labels: dict[str, set[int]] = {}
    for sha256, label in connection.execute(query):
        labels.setdefault(sha256, set()).add(label)
    return labels
