"""Copy a site's rows from one database to another, of either kind."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

from sqlalchemy import Connection, StaticPool, Table, create_engine, func, select, text
from sqlalchemy.exc import DBAPIError

from agent.store import schema
from agent.store.database import migrate
from agent.store.dialects import insert_many
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent

_NOT_THE_SITES = (schema.hosts, schema.shared_files, schema.backlog, schema.watched)
SITE_TABLES = [table for table in schema.metadata.sorted_tables if table not in _NOT_THE_SITES]
_ROWS_AT_ONCE = 2000


def _batches(connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    rows = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    with connection.execute(rows) as result:
        yield from result.partitions()


def copy_table(source: Connection, target: Connection, table: Table) -> int:
    """Add the source's rows to the target, and give their number."""
    copied = 0
    for rows in _batches(source, table):
        insert_many(target, table, table.c.keys(), list(map(tuple, rows)))
        copied += len(rows)
    return copied


def copy_site(source: Connection, target: Connection, progress: Progress = silent) -> int:
    """Replace the target's rows, read them back and compare each. Gives their number."""
    for table in reversed(SITE_TABLES):
        target.execute(table.delete())
    copied = 0
    for done, table in enumerate(SITE_TABLES):
        progress("Copying the database", done, len(SITE_TABLES))
        copied += copy_table(source, target, table)
        if table.autoincrement_column is not None:
            _go_on_from(target, table, _last_id(source, table))
        ours, theirs = (chain.from_iterable(_batches(side, table)) for side in (source, target))
        if any(row != copy for row, copy in zip_longest(ours, theirs)):
            raise InsituError(
                f"The copy of the table {table.name} differs from the original.",
                "Nothing was changed. Run `insitu doctor`, and check the target's disk.",
            )
    return copied


def _last_id(connection: Connection, table: Table) -> int:
    """The highest id ever given, since some may not be used again even after their rows' end."""
    key = table.autoincrement_column
    assert key is not None
    counter = text("SELECT seq FROM sqlite_sequence WHERE name = :table")
    if connection.dialect.name != "sqlite":
        counter = text(
            f"SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, '{key.name}'))"
        )
    counted = connection.scalar(counter, {"table": table.name})
    return int(max(counted or 0, connection.scalar(select(func.max(key))) or 0))


def _go_on_from(connection: Connection, table: Table, last: int) -> None:
    key, values = table.autoincrement_column, {"table": table.name, "last": last}
    assert key is not None
    if connection.dialect.name != "sqlite":
        counter = f"pg_get_serial_sequence(:table, '{key.name}')"
        # Never back, since a rollback would not undo it.
        onward = f"greatest(:last, pg_sequence_last_value({counter})) + 1"
        connection.execute(text(f"SELECT setval({counter}, {onward}, false)"), values)
    elif table.dialect_options["sqlite"]["autoincrement"]:
        connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :table"), values)
        connection.execute(text("INSERT INTO sqlite_sequence VALUES (:table, :last)"), values)


def export(source: Connection, target: sqlite3.Connection) -> None:
    """Make an empty SQLite database a site's, with the source's rows."""
    target.execute("PRAGMA auto_vacuum=INCREMENTAL")
    engine = create_engine("sqlite://", creator=lambda: target, poolclass=StaticPool)
    try:
        with engine.begin() as connection:
            migrate(connection, "The copy")
            copy_site(source, connection)
    except DBAPIError as error:
        if isinstance(error.orig, sqlite3.Error):  # the target's fault, not the source's
            raise error.orig from None
        raise
