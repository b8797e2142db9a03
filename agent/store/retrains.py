"""Each attempt to retrain, and how it ended."""

import time
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, select

from agent.store.schema import retrains

_LATEST = select(retrains).order_by(retrains.c.id.desc()).limit(1)


class RetrainState(StrEnum):
    """Where an attempt stands. One that was killed stays `RUNNING` until the next starts."""

    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


def start(connection: Connection, actor: str) -> int:
    """Record a new attempt, and give its id. Any that still seems to run was interrupted."""
    orphans = retrains.update().where(retrains.c.state == RetrainState.RUNNING)
    connection.execute(orphans.values(state=RetrainState.INTERRUPTED))
    started = {"actor": actor, "started_at": time.time(), "state": RetrainState.RUNNING}
    return int(connection.execute(retrains.insert().returning(retrains.c.id), started).scalar_one())


def end(connection: Connection, attempt: int, state: RetrainState, **outcome: object) -> None:
    """`outcome` is the `model` that the attempt made, or its `error`."""
    ended = retrains.update().where(retrains.c.id == attempt)
    connection.execute(ended.values(ended_at=time.time(), state=state, **outcome))


def latest(connection: Connection) -> Any:
    """The latest attempt's `started_at`, `state`, `error` and `model`. None before the first."""
    return connection.execute(_LATEST).first()


def last_ended_at(connection: Connection) -> float:
    """When the last attempt that finished or failed did so; 0 if none has."""
    has_ended = retrains.c.state.in_([RetrainState.FINISHED, RetrainState.FAILED])
    last = connection.execute(_LATEST.where(has_ended)).first()
    return last.ended_at if last else 0
