"""SQLite, set up so that several processes can share it and a power cut loses no correction."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError, IntegrityError

from agent.store.schema import REVISION
from vendor_kit.errors import InsituError

_BUSY_SECONDS = 30
_KEPT_LOG_BYTES = 16 << 20


class StorageError(InsituError):
    """The database could not be read or written. Nothing of the transaction was kept."""


def _configure(connection: sqlite3.Connection, _: object) -> None:
    if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")  # so that expiry can free the disk
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute(f"PRAGMA journal_size_limit={_KEPT_LOG_BYTES}")
    connection.execute("PRAGMA foreign_keys=ON")


def after_commit(connection: Connection, action: Callable[[], None]) -> None:
    """Run `action` once this `writing` transaction is committed, and never if it is not."""
    connection.info["after_commit"].append(action)


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # The driver begins no transaction itself; `_transaction` says which kind.
            connect_args={"timeout": _BUSY_SECONDS, "isolation_level": None},
            pool_size=8,
            max_overflow=-1,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure)
        # Threads queue here, which is fairer and quicker than SQLite's sleep-and-retry.
        self._writer = threading.Lock()

    @contextmanager
    def _transaction(self, *statements: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                for statement in statements:
                    connection.exec_driver_sql(statement)
                yield connection
        except IntegrityError:
            raise
        except DatabaseError as error:
            raise StorageError(
                f"The site's database {self.path} failed: {error.orig}.",
                "Check its permissions and the free space; if it is damaged, restore a backup.",
            ) from error

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view, which blocks no writer."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Connection]:
        """All or nothing. Only what is not `durable` can be lost to a power cut."""
        synchronous = f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}"
        # IMMEDIATE, since SQLite does not wait when a read turns into a write.
        actions: list[Callable[[], None]] = []
        with self._writer, self._transaction(synchronous, "BEGIN IMMEDIATE") as connection:
            connection.info["after_commit"] = actions
            yield connection
        for action in actions:
            action()

    def close_foreign(self, descriptor: int) -> None:
        """Close a file that a user named, unless it is the database itself.

        Closing any descriptor of a file drops all of the process's locks on it. Another process
        would then take itself for the last user, and delete the log that this one still writes.
        """
        status = os.fstat(descriptor)
        for suffix in ("", "-shm"):
            with suppress(OSError):
                if os.path.samestat(status, os.stat(f"{self.path}{suffix}")):  # noqa: PTH116
                    return
        os.close(descriptor)

    def is_current(self) -> bool:
        with self.reading() as connection:
            found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        return bool(found == REVISION)

    def migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config()
        config.set_main_option("script_location", "agent.store:migrations")
        try:
            with self.writing() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise InsituError(
                f"{self.path} was written by a newer insitu ({error}).", "Upgrade insitu."
            ) from error

    def close(self) -> None:
        self._engine.dispose()
