"""SQLite, set up so that several processes can share it and a power cut loses no correction."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import cast

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event
from sqlalchemy.exc import DatabaseError, IntegrityError, OperationalError

from agent.store.database import Database, StorageError, Writer, migrate
from agent.store.membership import MEMBERSHIP
from agent.store.schema import REVISION
from vendor_kit.common.errors import InsituError

_BUSY_SECONDS = 30
_KEPT_LOG_BYTES = 16 << 20
_MOST_LOG_BYTES = 64 << 20
_TRIM_MILLISECONDS = 1000
_PAGES_AT_ONCE = 2000
_OLDEST_VERSION = (3, 35)  # for RETURNING
_RESTORE = "Restore an earlier backup with `insitu restore`."
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


def sqlite_version() -> str:
    """The version of this host's SQLite, if it is new enough."""
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        raise InsituError(f"SQLite is {sqlite3.sqlite_version}.", "Install SQLite 3.35 or later.")
    return sqlite3.sqlite_version


@contextmanager
def new_copy(path: Path) -> Iterator[sqlite3.Connection]:
    """A file for `Database.copy_to` to fill. It has no journal, so it may be unlinked meanwhile."""
    try:
        with closing(sqlite3.connect(path)) as copy:
            copy.execute("PRAGMA synchronous=OFF")
            copy.execute("PRAGMA journal_mode=OFF")
            yield copy
    except sqlite3.Error as error:
        raise InsituError(
            f"The database could not be copied: {error}.",
            "Check the free space beside the backup, and run `insitu doctor`.",
        ) from error


def _pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())


def _configure(connection: sqlite3.Connection, _: object) -> None:
    try:
        if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")  # so that expiry can free the disk
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute(f"PRAGMA journal_size_limit={_KEPT_LOG_BYTES}")
        connection.execute("PRAGMA foreign_keys=ON")
    except sqlite3.Error:
        connection.close()  # at once, since it may hold a lock
        raise


def _result_code(error: OperationalError) -> int:
    return getattr(error.orig, "sqlite_errorcode", 0) & 0xFF


class SqliteDatabase(Database):
    """A database in one file of this host."""

    def __init__(self, path: Path, *, is_replica: bool = False) -> None:
        self.home, self._is_replica = path.parent, is_replica
        # The log lies beside the file that a link leads to.
        self.path = path = path.resolve() if path.is_symlink() else path
        self.name = str(path)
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
        self._is_shared = False  # a connection has mapped the log's index, which then stays
        self._alone = threading.RLock()
        self._thread = threading.local()  # `sole`: its connection that holds the whole file
        self._sole_engine: Engine = create_engine(
            self._engine.url, creator=self._connect_alone, poolclass=NullPool, hide_parameters=True
        )

    def _connect_alone(self) -> sqlite3.Connection:
        """Read without the log's shared index, for which a full disk has no room."""
        if not os.path.lexists(f"{self.path}-wal"):  # so no process is using the database
            return sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True)
        connection = sqlite3.connect(self.path, timeout=0, isolation_level=None)
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")  # keeps the index in memory
        return connection

    def _connect(self, may_be_alone: bool) -> Connection:
        """One from the pool or, while the pool can make none, one that holds the whole file."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection = self._engine.connect()
            except OperationalError as error:
                if not may_be_alone or _result_code(error) not in _NO_ROOM:
                    raise
            else:
                self._is_shared = True
                return connection
            connection = self._sole_engine.connect()
            try:
                connection.exec_driver_sql("PRAGMA schema_version").close()
            except OperationalError as error:
                connection.close()
                if _result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)  # another process reads alone, or has found room
            else:
                connection.rollback()
                return connection

    @contextmanager
    def _connection(self, is_read: bool) -> Iterator[Connection]:
        if self._is_shared:
            connection = self._engine.connect()
        else:
            with self._alone:
                connection = self._connect(is_read)
                if not self._is_shared:
                    with closing(connection):
                        self._thread.sole = connection
                        try:
                            yield connection
                        finally:
                            self._thread.sole = None
                    return
        with connection:
            yield connection

    @contextmanager
    def _transaction(self, *statements: str, is_read: bool = False) -> Iterator[Connection]:
        try:
            with self._connection(is_read) as connection, connection.begin():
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
        """One consistent view, which blocks no writer. It works on a full disk too."""
        if outer := getattr(self._thread, "sole", None):
            yield outer
            return
        with self._transaction("BEGIN", is_read=True) as connection:
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Connection]:
        """All or nothing. Only what is not `durable` can be lost to a power cut."""
        synchronous = f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}"
        # IMMEDIATE, since SQLite does not wait when a read turns into a write.
        writer = Writer(self.home)
        with self._writer, self._transaction(synchronous, "BEGIN IMMEDIATE") as connection:
            if not self._is_replica and (self.home / MEMBERSHIP).exists():
                raise StorageError("The site has just moved to PostgreSQL.", "Try again.")
            connection.info["writer"] = writer
            yield connection
        for action in writer.after_commit:
            action()

    def log_bytes(self) -> int:
        """The size of the write-ahead log."""
        with suppress(FileNotFoundError):
            return Path(f"{self.path}-wal").stat().st_size
        return 0

    def trim_log(self, *, wait: bool = True) -> bool:
        """SQLite does so itself only at a moment with no reader.

        `wait` holds writers off for a second, to make such a moment.
        """
        if self.log_bytes() > _MOST_LOG_BYTES:
            with self._writer, self._transaction() as connection:
                run = connection.exec_driver_sql
                run(f"PRAGMA busy_timeout={_TRIM_MILLISECONDS if wait else 0}")
                try:
                    run("PRAGMA wal_checkpoint(TRUNCATE)").close()
                finally:
                    run(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")
        return self.log_bytes() <= _MOST_LOG_BYTES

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

    def is_empty(self) -> bool:
        """Whether it has no tables yet."""
        with self.reading() as connection:
            return not _pragma(connection, "schema_version")

    def is_current(self) -> bool:
        """Whether its tables are those of this release."""
        with self.reading() as connection:
            found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        return bool(found == REVISION)

    def migrate(self) -> None:
        """Bring its tables up to this release."""
        with self.writing() as connection:
            migrate(connection, self.path)

    def used_bytes(self) -> int:
        """The size of the pages that are not free."""
        with self.reading() as connection:
            pages = _pragma(connection, "page_count") - _pragma(connection, "freelist_count")
            return pages * _pragma(connection, "page_size")

    def make_room(self) -> bool:
        """Vacuum a few free pages, and tell whether more are left."""
        with self.writing(durable=False) as connection:
            free = _pragma(connection, "freelist_count")
            for _ in range(min(free, _PAGES_AT_ONCE)):  # the driver takes one step a call
                connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
            return _pragma(connection, "freelist_count") not in (0, free)

    def check(self, connection: Connection, *, references: bool = False) -> None:
        """Run SQLite's quick check and, if asked, its check of foreign keys."""
        finding = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        if finding != "ok":
            raise InsituError(f"The database is damaged: {finding.splitlines()[-1]}.", _RESTORE)
        if references and (
            broken := connection.exec_driver_sql("PRAGMA foreign_key_check").first()
        ):
            raise InsituError(
                f"The table {broken[0]} refers to rows of {broken[2]} that are gone.", _RESTORE
            )

    def copy_to(self, connection: Connection, target: sqlite3.Connection) -> None:
        """Copy it page by page."""
        cast(sqlite3.Connection, connection.connection.driver_connection).backup(target)

    def close(self) -> None:
        """Close the pool's connections."""
        self._engine.dispose()
        self._is_shared = False
