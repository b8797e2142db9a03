"""What the analysts' corrections say about a file now."""

import json
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, case, func, select

from agent.store.schema import corrections, files, model_rows


class State(StrEnum):
    STANDING = "standing"
    WAITING = "waiting"  # an MD5 or SHA-1 of a file not yet seen
    UNCONFIRMED = "unconfirmed"  # a benign MD5 or SHA-1 whose file came later
    WITHDRAWN = "withdrawn"
    SUPERSEDED = "superseded"  # by its author's later word
    OVERRULED = "overruled"  # when a dispute was settled


LIVE = (State.STANDING, State.WAITING, State.UNCONFIRMED)


class Correction(NamedTuple):
    id: int
    digest: str
    sha256: str | None
    label: int
    state: str
    author: str
    note: str
    source: str
    created_at: float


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


def among(column: ColumnElement[Any], values: Iterable[object]) -> ColumnElement[bool]:
    """IN, for any number of values: they travel as one parameter."""
    listed = func.json_each(json.dumps(list(values))).table_valued("value")
    return column.in_(select(listed.c.value))


def matching(
    connection: Connection,
    states: Sequence[State] = LIVE,
    author: str | None = None,
    source: str | None = None,
    names: Iterable[str] | None = None,
) -> list[Correction]:
    """Oldest first. `names` are hashes of any kind, as given or as bound."""
    query = select(*(corrections.c[name] for name in Correction._fields))
    query = query.where(corrections.c.state.in_(states))
    for column, value in ((corrections.c.author, author), (corrections.c.source, source)):
        query = query if value is None else query.where(column == value)
    if names is not None:
        names = sorted(names)
        weak = (name for name in names if len(name) < 64)
        query = query.where(among(corrections.c.sha256, names) | among(corrections.c.digest, weak))
    return sorted(map(Correction._make, connection.execute(query).all()))


def next_id(connection: Connection) -> int:
    return (connection.scalar(select(func.max(corrections.c.id))) or 0) + 1


def add(connection: Connection, added: Sequence[Correction]) -> None:
    if added:
        # Tuples straight to the driver: binding by name would take most of a large import's time.
        names, marks = ", ".join(Correction._fields), ", ".join("?" * len(Correction._fields))
        statement = f"INSERT INTO {corrections.name} ({names}) VALUES ({marks})"
        connection.exec_driver_sql(statement, list(added))


def end(connection: Connection, ids: Iterable[int], state: State, actor: str, now: float) -> None:
    ending = corrections.update().where(among(corrections.c.id, ids))
    connection.execute(ending.values(state=state, ended_at=now, ended_by=actor))


def make_standing(connection: Connection, ids: Iterable[int]) -> None:
    chosen = corrections.update().where(among(corrections.c.id, ids))
    connection.execute(chosen.values(state=State.STANDING))


def disputed(connection: Connection, names: Iterable[str]) -> set[str]:
    """Those of the files, or waiting hashes, that have both labels."""
    labels: tuple[set[str], set[str]] = set(), set()
    for c in matching(connection, (State.STANDING, State.WAITING), names=names):
        labels[c.label].add(c.sha256 or c.digest)
    return labels[0] & labels[1]


def models_trained_on(connection: Connection, said: Sequence[Correction]) -> list[int]:
    query = select(model_rows.c.model).distinct().where(~model_rows.c.held_out)
    benign, malicious = (
        (model_rows.c.label == label)
        & among(model_rows.c.sha256, (c.sha256 for c in said if c.label == label))
        for label in (0, 1)
    )
    return sorted(connection.scalars(query.where(benign | malicious)))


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
