"""Corrections that their authors replaced, and bringing them back."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from agent.store.corrections import Correction, State, mark_files
from agent.store.dialects import among
from agent.store.schema import corrections, files


class Superseded(NamedTuple):
    """`ended_at` equals the `created_at` of the correction that took this one's place."""

    correction: Correction
    ended_at: float
    file_first_seen: float | None


def of_files(connection: Connection, names: Iterable[str]) -> list[Superseded]:
    """Give the superseded corrections that name these hashes, as given or as bound."""
    names = list(names)
    columns = (corrections.c[name] for name in Correction._fields)
    query = (
        select(corrections.c.ended_at, files.c.first_seen, *columns)
        .outerjoin_from(corrections, files, files.c.sha256 == corrections.c.sha256)
        .where(corrections.c.state == State.SUPERSEDED)
        .where(among(corrections.c.sha256, names) | among(corrections.c.digest, names))
    )
    return [Superseded(Correction(*row[2:]), row[0], row[1]) for row in connection.execute(query)]


def weak_digests(connection: Connection, names: Iterable[str]) -> dict[str, list[str]]:
    """Give the SHA-1 and MD5 of each known file, by which it may have been labelled unseen."""
    query = select(files.c.sha256, files.c.sha1, files.c.md5).where(among(files.c.sha256, names))
    return {sha256: list(filter(None, weak)) for sha256, *weak in connection.execute(query)}


def reinstate(connection: Connection, restored: Sequence[Correction]) -> None:
    """Store each correction's `state` and `sha256`, and clear its end."""
    if restored:
        update = corrections.update().where(corrections.c.id == bindparam("number"))
        connection.execute(
            update.values(ended_at=None, ended_by=None),
            [{"number": c.id, "state": c.state, "sha256": c.sha256} for c in restored],
        )
        mark_files(connection, among(corrections.c.id, (c.id for c in restored)))
