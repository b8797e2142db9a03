"""The few things that SQLite and PostgreSQL say differently, each behind one name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

from sqlalchemy import (
    ARRAY,
    JSON,
    BindParameter,
    ColumnElement,
    Connection,
    FunctionElement,
    Table,
    bindparam,
    column,
    func,
    literal,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import visitors
from sqlalchemy.sql.compiler import SQLCompiler

_ROWS_AT_ONCE = 10_000


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among)
def _among_array(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    return f"({column} = ANY({values}))"


@compiles(_Among, "sqlite")
def _among_json(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    return f"({column} IN (SELECT value FROM json_each({values})))"


def among(column: ColumnElement[Any], values: Iterable[object]) -> ColumnElement[bool]:
    """IN, for any number of texts or numbers: they travel as one parameter."""
    listed = literal(list(values), ARRAY(column.type).with_variant(JSON, "sqlite"))
    return _Among(column, listed).as_comparison(1, 2)


def upsert(connection: Connection, table: Table) -> Any:
    """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def put(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Add rows, each in place of any that has its primary key."""
    if rows:
        new = upsert(connection, table)
        values = {name: new.excluded[name] for name in rows[0] if not table.c[name].primary_key}
        connection.execute(
            new.on_conflict_do_update(index_elements=table.primary_key, set_=values), rows
        )


def insert_many(
    connection: Connection, table: Table, names: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    """Tuples straight to the driver: binding by name would take most of a large import's time."""
    if not rows:
        return
    listed = ", ".join(f'"{name}"' for name in names)
    into = f"INSERT INTO {table.name} ({listed})"
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"{into} VALUES ({', '.join('?' * len(names))})", list(rows))
        return
    # An array for each column. COPY would not do, since row-level security forbids it.
    types = (table.c[name].type.compile(connection.dialect) for name in names)
    arrays = ", ".join(f"%b::{kind}[]" for kind in types)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        columns = tuple(map(list, zip(*rows[start : start + _ROWS_AT_ONCE], strict=True)))
        connection.exec_driver_sql(f"{into} SELECT * FROM unnest({arrays})", columns)


def execute_each(connection: Connection, statement: Any, rows: Sequence[Mapping[str, Any]]) -> None:
    """Run an UPDATE or an INSERT ... SELECT with each row of parameters. A server does all at once.

    So no two of them may change the same row, and each parameter needs a type.
    """
    if connection.dialect.name == "sqlite":
        connection.execute(statement, rows)
    else:
        whole, names = _over_arrays(statement, tuple(rows[0]))
        connection.execute(whole, {f"each_{n}": [row[n] for row in rows] for n in names})


@cache
def _over_arrays(statement: Any, names: tuple[str, ...]) -> tuple[Any, list[str]]:
    def is_given(part: Any) -> bool:
        return isinstance(part, BindParameter) and part.key in names

    types = {p.key: p.type for p in cast(Any, visitors.iterate(statement)) if is_given(p)}
    arrays = (bindparam(f"each_{name}", type_=ARRAY(types[name], dimensions=1)) for name in types)
    columns = (column(name, types[name]) for name in types)
    given = func.unnest(*arrays).table_valued(*columns, with_ordinality="turn").render_derived()

    def replaced(element: Any, **kw: Any) -> Any:
        return given.c[element.key] if is_given(element) else None

    whole: Any = visitors.replacement_traverse(statement, {}, replaced)
    if whole.is_insert:  # so that ids follow the order of the rows
        whole.select = whole.select.order_by(given.c.turn)
    return whole, list(types)


@contextmanager
def large_import(connection: Connection, *, keep: bool) -> Iterator[None]:
    """For a transaction that adds many hashes. Unless `keep`, all that it adds is undone."""
    if connection.dialect.name == "sqlite":
        # Hashes land all over their indexes, which thrashes the default cache of 2 MB.
        connection.exec_driver_sql("PRAGMA cache_size=-131072")
    trial = None if keep else connection.begin_nested()
    yield
    if trial:
        trial.rollback()
