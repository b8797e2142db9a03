"""Which files of the watched folders have had their verdict."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from agent.store.database import Database
from agent.store.dialects import put
from agent.store.schema import watched

FAILED = "failed"
_PATHS_PER_QUERY = 1000


@dataclass(frozen=True)
class Mark:
    """Which state of a watched file had its verdict, and how that went."""

    stamp: str
    outcome: str


def read(database: Database, paths: Sequence[Path]) -> dict[Path, Mark]:
    """The marks of those paths that have one."""
    marks = {}
    for start in range(0, len(paths), _PATHS_PER_QUERY):
        named = {os.fsencode(path): path for path in paths[start : start + _PATHS_PER_QUERY]}
        with database.reading() as connection:
            for row in connection.execute(select(watched).where(watched.c.path.in_(named))):
                marks[named[row.path]] = Mark(row.stamp, row.outcome)
    return marks


def write(database: Database, marks: Mapping[Path, Mark]) -> None:
    """Set these marks, in place of any earlier ones."""
    rows = [{"path": os.fsencode(path), **vars(mark)} for path, mark in marks.items()]
    with database.writing(durable=False) as connection:
        put(connection, watched, rows)


def retry_failed(database: Database) -> None:
    """A restart may follow a change of permissions or limits."""
    failed = watched.update().where(watched.c.outcome.startswith(FAILED))
    with database.writing(durable=False) as connection:
        connection.execute(failed.values(stamp=""))


def forget_missing(database: Database, folders: Sequence[Path]) -> Iterator[None]:
    """Drop the marks of deleted files, a page at each step."""
    for folder in folders:
        # An empty folder may be a share that is not mounted, whose files will return.
        if not any(folder.iterdir()):
            continue
        last = os.fsencode(folder).rstrip(b"/") + b"/"
        inside = select(watched.c.path).where(watched.c.path < last[:-1] + b"0")  # "0" follows "/"
        while True:
            page = inside.where(watched.c.path > last).order_by(watched.c.path)
            with database.reading() as connection:
                paths = connection.scalars(page.limit(_PATHS_PER_QUERY)).all()
            if not paths:
                break
            if gone := [path for path in paths if not os.path.lexists(path)]:
                with database.writing(durable=False) as connection:
                    connection.execute(watched.delete().where(watched.c.path.in_(gone)))
            last = paths[-1]
            yield
