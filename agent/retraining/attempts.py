"""One retrain at a time, and each ends in a recorded state."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum

from sqlalchemy import Connection

from agent.store import audit
from agent.store.database import StorageError
from agent.store.schema import retrains
from agent.store.site import Site
from vendor_kit.common.errors import InsituError


class RetrainState(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


class RetrainRunningError(InsituError):
    pass


@contextmanager
def retrain_lock(site: Site) -> Iterator[None]:
    """The kernel drops this lock when its holder dies."""
    descriptor = os.open(site.home / "retrain.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        site.adopt(descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise RetrainRunningError(
                "Another retrain is running at this site.", "Wait for it; `insitu status` shows it."
            ) from error
        yield
    finally:
        os.close(descriptor)


def is_running(site: Site) -> bool:
    """Tells a retrain that runs from one that was killed before it could record its end."""
    try:
        with retrain_lock(site):
            return False
    except RetrainRunningError:
        return True


@contextmanager
def attempt(site: Site, actor: str) -> Iterator[int]:
    """Yield the attempt's id. On success the caller calls `finish`."""
    with retrain_lock(site):
        with site.database.writing() as connection:
            orphans = retrains.update().where(retrains.c.state == RetrainState.RUNNING)
            connection.execute(orphans.values(state=RetrainState.INTERRUPTED))
            started = {"actor": actor, "started_at": time.time(), "state": RetrainState.RUNNING}
            number = connection.execute(retrains.insert(), started).lastrowid
        try:
            yield number
        except BaseException as error:
            state = (
                RetrainState.FAILED if isinstance(error, Exception) else RetrainState.INTERRUPTED
            )
            # If this cannot be written either, the next attempt marks it interrupted.
            with suppress(StorageError), site.database.writing() as connection:
                _end(connection, number, state=state, error=str(error))
                audit.append(connection, actor, "retrain", state=state, error=str(error))
            raise


def finish(connection: Connection, number: int, model: int) -> None:
    _end(connection, number, state=RetrainState.FINISHED, model=model)


def _end(connection: Connection, number: int, **values: object) -> None:
    ended = retrains.update().where(retrains.c.id == number)
    connection.execute(ended.values(ended_at=time.time(), **values))
