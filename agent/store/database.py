"""What the rest of the agent knows of a database: transactions, and one kind of failure."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from vendor_kit.common.errors import InsituError

__all__ = [
    "Connection",
    "Database",
    "NoResultFound",
    "StorageError",
    "Writer",
    "migrate",
    "signed",
    "writer_of",
]


class StorageError(InsituError):
    """The database could not be read or written. No part of the transaction was kept alone."""


class Database(ABC):
    """Outside this package, a `Connection` is only handed on to the package's functions."""

    name: str  # for messages; it never holds a password

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view, which blocks no writer."""

    @abstractmethod
    def writing(self, *, durable: bool = True) -> AbstractContextManager[Connection]:
        """All or nothing, one writer at a time. A power cut can lose only what is not `durable`."""

    @abstractmethod
    def used_bytes(self) -> int:
        """The room that the records take."""

    def fits_in(self, size: int) -> bool:
        """Whether the records take at most this many bytes."""
        return self.used_bytes() <= size

    def make_room(self) -> bool:
        """Give a little freed room back to the disk, and tell whether there is more to give."""
        return False

    def trim_log(self, *, wait: bool = True) -> bool:
        """Empty a write-ahead log that has grown large, and tell whether it is small now."""
        return True

    def retrain_lock(self) -> AbstractContextManager[bool]:
        """Keep other hosts from retraining. Gives False if one of them is at it."""
        return nullcontext(True)

    @abstractmethod
    def check(self, connection: Connection, *, references: bool = False) -> None:
        """Raise an error if the database is damaged or, if asked, a row refers to a missing one."""

    @abstractmethod
    def copy_to(self, connection: Connection, target: sqlite3.Connection) -> None:
        """Fill an empty SQLite database with the site as `connection` sees it."""

    @abstractmethod
    def close(self) -> None:
        """Close the idle connections. The next transaction opens another."""


@dataclass(frozen=True)
class Writer:
    """What a `writing` transaction carries with it."""

    home: Path
    after_commit: list[Callable[[], None]] = field(default_factory=list)


def writer_of(connection: Connection) -> Writer:
    """Of a `writing` transaction. Its `after_commit` actions run only if it is committed."""
    writer: Writer = connection.info["writer"]
    return writer


def signed(connection: Connection, name: str) -> str:
    """An author's or actor's name as this host may write it: a scanning host adds its own."""
    via: str = connection.get_execution_options().get("via", "")
    return name.removesuffix(via) + via


def migrate(connection: Connection, name: object) -> None:
    """Make the tables, or bring them up to this release. `name` is the database's, for errors."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "agent.store:migrations")
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise InsituError(
            f"{name} was written by a newer insitu ({error}).", "Upgrade insitu."
        ) from error
