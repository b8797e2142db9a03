"""What the rest of the agent knows of a database: transactions, and one kind of failure."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from sqlalchemy import Connection
from sqlalchemy.exc import NoResultFound

from vendor_kit.common.errors import InsituError

__all__ = ["Connection", "Database", "NoResultFound", "StorageError", "after_commit", "migrate"]


class StorageError(InsituError):
    """The database could not be read or written. No part of the transaction was kept alone."""


class Database(ABC):
    """Outside this package, a `Connection` is only handed on to the package's functions."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view, which blocks no writer."""

    @abstractmethod
    def writing(self, *, durable: bool = True) -> AbstractContextManager[Connection]:
        """All or nothing, one writer at a time. A power cut can lose only what is not `durable`."""

    @abstractmethod
    def used_bytes(self) -> int:
        """The room that the records take."""

    @abstractmethod
    def make_room(self) -> bool:
        """Give a little freed room back to the disk, and tell whether there is more to give."""

    @abstractmethod
    def check(self, connection: Connection) -> None:
        """Raise an error if the database is damaged."""

    @abstractmethod
    def copy_to(self, connection: Connection, target: sqlite3.Connection) -> None:
        """Fill an empty SQLite database with the site as `connection` sees it."""

    @abstractmethod
    def close(self) -> None:
        """Close the idle connections. The next transaction opens another."""


def after_commit(connection: Connection, action: Callable[[], None]) -> None:
    """Run `action` once this `writing` transaction is committed, and never if it is not."""
    connection.info["after_commit"].append(action)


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
