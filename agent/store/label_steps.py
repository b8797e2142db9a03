"""The corrections that one command, request or click made. Their ids are consecutive."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, func, select

from agent.store.corrections import LIVE, Correction
from agent.store.database import signed
from agent.store.schema import corrections, label_steps

_ITS_OWN = corrections.c.id.between(label_steps.c.first_correction, label_steps.c.last_correction)
_LIVE = corrections.c.state.in_(LIVE)


def _is_by(connection: Connection, actor: str) -> ColumnElement[bool]:
    return label_steps.c.actor == signed(connection, actor)


def add(connection: Connection, actor: str, added: Sequence[Correction]) -> None:
    """Note a step, unless it added nothing."""
    if added:
        span = {"first_correction": added[0].id, "last_correction": added[-1].id}
        connection.execute(label_steps.insert(), {"actor": signed(connection, actor), **span})


def latest(connection: Connection, actor: str, most: int) -> Sequence[Any]:
    """The actor's last steps of which anything stands, each with its first correction."""
    first = corrections.alias()
    steps = (
        select(label_steps, *first.c["label", "note", "source", "created_at"])
        .join(first, first.c.id == label_steps.c.first_correction)
        .where(_is_by(connection, actor), exists().where(_ITS_OWN, _LIVE))
    )
    return connection.execute(steps.order_by(label_steps.c.id.desc()).limit(most)).all()


def standing(connection: Connection, actor: str, step: int) -> list[Correction]:
    """What still stands of one of the actor's steps."""
    rows = select(*corrections.c[Correction._fields]).join(label_steps, _ITS_OWN)
    chosen = rows.where(label_steps.c.id == min(step, 2**31 - 1), _is_by(connection, actor))
    return list(map(Correction._make, connection.execute(chosen.where(_LIVE))))


def last_id(connection: Connection, actor: str) -> int | None:
    """The actor's last step, whatever has become of it."""
    last = select(func.max(label_steps.c.id)).where(_is_by(connection, actor))
    step: int | None = connection.scalar(last)
    return step
