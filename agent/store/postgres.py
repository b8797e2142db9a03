"""PostgreSQL, used as SQLite is: readers see one moment, and writers take turns."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, LargeBinary, Text, create_engine, event, func, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from agent.store import copying
from agent.store.database import Database, StorageError, Writer
from agent.store.membership import MEMBERSHIP, HostRole, Membership, server_name, server_url
from vendor_kit.common.errors import InsituError

_NO_PRIVILEGE = "42501"
_BUSY = "55P03"
# A host or a network that dies is noticed in seconds, at both ends.
_CLIENT_DEFAULTS = {
    "application_name": "insitu",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}
_SESSION = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET lock_timeout = '30s'; SET extra_float_digits = 3; SET jit = off; SET random_page_cost = 1.1;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# Advisory locks are the database's, and it may hold other sites in other schemas.
_WRITE_LOCK, _RETRAIN_LOCK = (f"hashtext('insitu ' || current_schema()), {n}" for n in (1, 2))
_ROW_BYTES, _INDEX_ENTRY_BYTES = 32, 40


class PostgresDatabase(Database):
    """A database on a server. Nothing connects until the first transaction."""

    def __init__(self, membership: Membership, home: Path, stall_seconds: int = 120) -> None:
        """The server ends a transaction that has kept other writers waiting for `stall_seconds`."""
        try:
            from agent.store.postgres_dialect import DRIVER, adapt_texts
        except ImportError as error:
            raise InsituError(
                f"A site in PostgreSQL needs psycopg: {error}.",
                "Install insitu with its `postgres` extra: `pip install '.[postgres]'`.",
            ) from error
        url = server_url(membership.url)
        self.name = server_name(url)
        self._home, self._stall_seconds = home, stall_seconds
        self._is_scanner = membership.role == HostRole.SCANNER
        self._engine = create_engine(
            url.set(drivername=DRIVER, query=_CLIENT_DEFAULTS | dict(url.query)),
            # The driver begins no transaction itself, and keeps no plan made for a small table.
            connect_args={"autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"},
            pool_size=2,
            max_overflow=-1,
            pool_pre_ping=True,
            hide_parameters=True,
            execution_options={"via": f" via {membership.host}" if self._is_scanner else ""},
            use_native_hstore=False,
        )
        event.listen(self._engine, "connect", adapt_texts)
        event.listen(self._engine, "connect", lambda driver, _: driver.execute(_SESSION))

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection, connection.begin():
                connection.exec_driver_sql(begin)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            raise self._explained(error) from None

    def _explained(self, error: DBAPIError) -> InsituError:
        code = getattr(error.orig, "sqlstate", None)
        said = " ".join(str(error.orig).partition("\n")[0].split()).rstrip(".")
        said = re.sub(r"^connection failed: (connection to server .*? failed: )?", "", said)
        if code == _NO_PRIVILEGE and self._is_scanner:
            return InsituError(
                f"This host only scans, and the database refused the change: {said}.",
                "Make it on an admin host; `insitu hosts` lists them.",
            )
        if code == _NO_PRIVILEGE:
            remedy = (
                "The first host's role must own the database, and have CREATEROLE to add hosts."
            )
        elif code == _BUSY:
            remedy = "Another host is making a long change. Try again shortly."
        else:
            remedy = (
                "Check that the server runs and can be reached, that this host was not removed,"
                f" and the URL ({MEMBERSHIP} in the site's folder)."
            )
            if "INVOCATION_ID" in os.environ:  # systemd sets it
                remedy += " The packaged service has no network until you allow it: see hosts.md."
        return StorageError(f"The site's database {self.name} failed: {said}.", remedy)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot, read only."""
        with self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY") as connection:
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Connection]:
        """All or nothing, under the lock that all of the site's hosts share."""
        # Each statement sees all that was committed before it, so also before the lock was had.
        begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            + ("" if durable else "SET LOCAL synchronous_commit = off;")
            + f"SET LOCAL idle_in_transaction_session_timeout = '{self._stall_seconds}s';"
            + f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        )
        writer = Writer(self._home)
        with self._transaction(begin) as connection:
            connection.info["writer"] = writer
            yield connection
        for action in writer.after_commit:
            action()

    @contextmanager
    def writing_alongside(self) -> Iterator[Connection]:
        """A transaction that takes no turn, for rows that only this host writes."""
        with self._transaction("BEGIN ISOLATION LEVEL READ COMMITTED") as connection:
            yield connection

    @contextmanager
    def retrain_lock(self) -> Iterator[bool]:
        """The server drops it when its holder dies."""
        try:
            connection = self._engine.connect()
            asked = connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({_RETRAIN_LOCK})")
        except DBAPIError as error:
            raise self._explained(error) from None
        try:
            yield asked.scalar_one()
        finally:
            with suppress(DBAPIError):  # the server may have restarted meanwhile
                connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")
            connection.close()

    def used_bytes(self) -> int:
        """With the room of deleted rows, which the server uses again but does not give back."""
        sizes = (func.pg_total_relation_size(text(f"'{t.name}'")) for t in copying.SITE_TABLES)
        with self.reading() as connection:
            return sum(connection.execute(select(*sizes)).one())

    def fits_in(self, size: int) -> bool:
        """Once the tables have grown past `size`, this adds up their rows."""
        if self.used_bytes() <= size:
            return True
        with self.reading() as connection:
            for table in copying.SITE_TABLES:
                long = [c for c in table.c if isinstance(c.type, Text | LargeBinary)]
                sums = select(func.count(), *(func.sum(func.pg_column_size(c)) for c in long))
                rows, *sizes = connection.execute(sums.select_from(table)).one()
                indexes = 1 + len(table.indexes)
                fixed = _ROW_BYTES + 8 * (len(table.c) - len(long)) + _INDEX_ENTRY_BYTES * indexes
                size -= rows * fixed + sum(filter(None, sizes))
        return size >= 0

    def check(self, connection: Connection, *, references: bool = False) -> None:
        """The server keeps its own files and references whole. This checks that it may."""
        if connection.exec_driver_sql("SHOW server_encoding").scalar() not in ("UTF8", "SQL_ASCII"):
            raise InsituError(
                f"The database {self.name} cannot hold every character.",
                "Create it with `createdb --encoding UTF8 --template template0`.",
            )

    def copy_to(self, connection: Connection, target: sqlite3.Connection) -> None:
        """Copy the site's tables, row by row."""
        copying.export(connection, target)

    def close(self) -> None:
        """Close the pool's connections."""
        self._engine.dispose()
