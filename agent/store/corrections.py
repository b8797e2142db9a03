"""What the analysts' corrections say about a file now."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from sqlalchemy import Connection, Select, bindparam, case, func, select

from agent.store.schema import corrections, files, model_rows


class State(StrEnum):
    STANDING = "standing"
    WAITING = "waiting"  # an MD5 or SHA-1 of a file not yet seen
    UNCONFIRMED = "unconfirmed"  # a benign MD5 or SHA-1 whose file came later
    WITHDRAWN = "withdrawn"
    SUPERSEDED = "superseded"


_STANDING = corrections.c.state == State.STANDING
_LABELS = select(corrections.c.label).where(corrections.c.sha256 == bindparam("sha256"), _STANDING)
_BIND = (
    corrections.update()
    .where(corrections.c.digest.in_([bindparam("sha1"), bindparam("md5")]))
    .where(corrections.c.state == State.WAITING)
    .values(
        sha256=bindparam("file"),
        state=case((corrections.c.label == 1, State.STANDING), else_=State.UNCONFIRMED),
    )
)


def standing_labels(connection: Connection, sha256: str) -> set[int]:
    """Both labels, if analysts disagree."""
    return set(connection.scalars(_LABELS, {"sha256": sha256}))


def bind_waiting(connection: Connection, sha256: str, weaker: Sequence[str]) -> None:
    connection.execute(_BIND, {"file": sha256, "sha1": weaker[0], "md5": weaker[1]})


def corrected_names() -> Select[Any]:
    return select(corrections.c.sha256).where(_STANDING)


def trainable() -> Select[Any]:
    """`sha256`, `vector_id` and `label` of each whole, undisputed, corrected file, by SHA-256."""
    return (
        select(files.c.sha256, files.c.vector_id, func.min(corrections.c.label).label("label"))
        .join(corrections, corrections.c.sha256 == files.c.sha256)
        .where(_STANDING, files.c.vector_id.is_not(None), ~files.c.cut)
        .group_by(corrections.c.sha256)
        .having(func.min(corrections.c.label) == func.max(corrections.c.label))
        .order_by(corrections.c.sha256)
    )


def count_trainable(connection: Connection, unmet_by: int | None = None) -> int:
    """With `unmet_by`, only those that this model was neither trained nor tested on."""
    rows = trainable().subquery()
    met = select(model_rows).where(
        model_rows.c.model == unmet_by,
        model_rows.c.sha256 == rows.c.sha256,
        model_rows.c.label == rows.c.label,
    )
    return connection.execute(
        select(func.count()).select_from(rows).where(~met.exists())
    ).scalar_one()
