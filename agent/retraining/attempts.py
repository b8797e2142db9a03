"""One retrain at a time, and each ends in a recorded state."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agent.store import audit, retrains
from agent.store.database import Connection, StorageError
from agent.store.retrains import RetrainState
from agent.store.site import Site
from vendor_kit.common.errors import InsituError

_RUNNING = ("Another retrain is running at this site.", "Wait for it; `insitu status` shows it.")


class RetrainRunningError(InsituError):
    """Another retrain holds the site's lock."""


@contextmanager
def retrain_lock(site: Site) -> Iterator[None]:
    """The kernel drops this lock when its holder dies."""
    descriptor = os.open(site.home / "retrain.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        site.adopt(descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise RetrainRunningError(*_RUNNING) from error
        with site.database.retrain_lock() as is_had:
            if not is_had:
                raise RetrainRunningError(*_RUNNING)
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
            number = retrains.start(connection, actor)
        try:
            yield number
        except BaseException as error:
            state = (
                RetrainState.FAILED if isinstance(error, Exception) else RetrainState.INTERRUPTED
            )
            # If this cannot be written either, the next attempt marks it interrupted.
            with suppress(StorageError), site.database.writing() as connection:
                retrains.end(connection, number, state, error=str(error))
                audit.append(connection, actor, "retrain", state=state, error=str(error))
            raise


def finish(connection: Connection, number: int, model: int) -> None:
    """Record that the attempt ended with this model."""
    retrains.end(connection, number, RetrainState.FINISHED, model=model)
