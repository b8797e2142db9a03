"""What the analysts' corrections say about a file now."""

from collections.abc import Iterable, Sequence
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, distinct, exists, func, select

from agent.store import schema, vectors
from agent.store.dialects import among, insert_many
from agent.store.schema import corrections, files, model_rows
from vendor_kit.common.errors import InsituError


class State(StrEnum):
    """Where a correction stands. Only a standing one decides a verdict."""

    STANDING = "standing"
    WAITING = "waiting"  # an MD5 or SHA-1 of a file not yet seen
    UNCONFIRMED = "unconfirmed"  # a benign MD5 or SHA-1 whose file came later
    WITHDRAWN = "withdrawn"
    SUPERSEDED = "superseded"  # by its author's later word
    OVERRULED = "overruled"  # when a dispute was settled


LIVE = (State.STANDING, State.WAITING, State.UNCONFIRMED)


class Corrected(IntEnum):
    """What stands on a file, as `files.corrected` repeats it: the sum of each label plus one."""

    NO = 0
    BENIGN = 1
    MALICIOUS = 2
    DISPUTED = 3


class Correction(NamedTuple):
    """One analyst's label for one hash. `sha256` is None until the file is known."""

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
_EVER = select(
    exists().where(
        (corrections.c.sha256 == bindparam("sha256"))
        | (corrections.c.digest == bindparam("digest"))
    )
)
CORRECTED_FILES = select(corrections.c.sha256).where(_STANDING)
_TRAINABLE = (
    select(
        corrections.c.sha256,
        func.min(files.c.vector_id).label("vector_id"),
        func.min(corrections.c.label).label("label"),
    )
    .join(files, corrections.c.sha256 == files.c.sha256)
    .where(_STANDING, files.c.vector_id.is_not(None), ~files.c.cut)
    .group_by(corrections.c.sha256)
    .having(func.min(corrections.c.label) == func.max(corrections.c.label))
    .order_by(corrections.c.sha256)
)
_BIND = (
    corrections.update()
    .where(corrections.c.digest.in_([bindparam("sha1"), bindparam("md5")]))
    .where(corrections.c.state == State.WAITING)
    .values(
        sha256=bindparam("file"),
        state=case((corrections.c.label == 1, State.STANDING), else_=State.UNCONFIRMED),
    )
)
_CORRECTED = func.coalesce(
    select(func.sum(distinct(corrections.c.label + 1)))
    .where(corrections.c.sha256 == files.c.sha256, _STANDING)
    .correlate(files)
    .scalar_subquery(),
    0,
)
_MARK = (
    files.update()
    .where(files.c.corrected != _CORRECTED)
    .values(corrected=_CORRECTED, awaits_clustering=True)
)


def mark_files(connection: Connection, changed: ColumnElement[bool]) -> None:
    """Keep `files.corrected` true. Whatever changes a correction or adds its file calls this."""
    named = select(corrections.c.sha256).where(changed).correlate(None)
    connection.execute(_MARK.where(files.c.sha256.in_(named)))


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


def history(connection: Connection, sha256: str) -> Sequence[Any]:
    """Whole rows of every correction that has been bound to this file."""
    its = select(corrections).where(corrections.c.sha256 == sha256)
    return connection.execute(its.order_by(corrections.c.id)).all()


def latest(connection: Connection, most: int, skip: int = 0) -> list[Correction]:
    """In any state, the newest first."""
    newest = select(*corrections.c[Correction._fields]).order_by(corrections.c.id.desc())
    return list(map(Correction._make, connection.execute(newest.limit(most).offset(skip))))


def next_id(connection: Connection) -> int:
    """The first ID that no correction has. Use it within one `writing` transaction."""
    return (connection.scalar(select(func.max(corrections.c.id))) or 0) + 1


def add(connection: Connection, added: Sequence[Correction]) -> None:
    """Store corrections whose IDs run on from `next_id`."""
    insert_many(connection, corrections, Correction._fields, added)
    if added:
        mark_files(connection, corrections.c.id.between(added[0].id, added[-1].id))


def end(connection: Connection, ids: Iterable[int], state: State, actor: str, now: float) -> None:
    """Put corrections in a state that has ended, and note who did so."""
    ids = set(ids)
    ending = corrections.update().where(chosen := among(corrections.c.id, ids))
    # A server passes over the rows that this host may not change.
    if connection.execute(ending.values(state=state, ended_at=now, ended_by=actor)).rowcount < len(
        ids
    ):
        raise InsituError(
            "This host only scans, so it ends only corrections that were made through it.",
            "Do this on an admin host; `insitu hosts` lists them.",
        )
    mark_files(connection, chosen)


def make_standing(connection: Connection, ids: Iterable[int]) -> None:
    """Let these corrections decide their files."""
    chosen = among(corrections.c.id, ids)
    connection.execute(corrections.update().where(chosen).values(state=State.STANDING))
    mark_files(connection, chosen)


def disputed(connection: Connection, names: Iterable[str]) -> set[str]:
    """Those of the files, or waiting hashes, that have both labels."""
    labels: tuple[set[str], set[str]] = set(), set()
    for c in matching(connection, (State.STANDING, State.WAITING), names=names):
        labels[c.label].add(c.sha256 or c.digest)
    return labels[0] & labels[1]


def models_trained_on(connection: Connection, said: Sequence[Correction]) -> list[int]:
    """The numbers of the models that learned from any of these corrections."""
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


def bind_waiting(connection: Connection, hashes: Sequence[tuple[str, str, str]]) -> None:
    """Tie the corrections that wait for a SHA-1 or MD5 to these (SHA-256, SHA-1, MD5) files."""
    weak = among(corrections.c.digest, (digest for _, *both in hashes for digest in both))
    awaited = select(corrections.c.digest).where(weak, corrections.c.state == State.WAITING)
    waiting = set(connection.scalars(awaited))
    if found := [{"file": a, "sha1": b, "md5": c} for a, b, c in hashes if waiting & {b, c}]:
        connection.execute(_BIND, found)
    mark_files(connection, among(corrections.c.sha256, (sha256 for sha256, _, _ in hashes)))


def was_ever_corrected(connection: Connection, sha256: str | None, digest: str) -> bool:
    """Whether any correction, standing or ended, names this file or was given as this hash."""
    return bool(connection.scalar(_EVER, {"sha256": sha256, "digest": digest}))


def count_by_state(connection: Connection) -> dict[str, int]:
    """How many corrections are in each state that has any."""
    counts = select(corrections.c.state, func.count()).group_by(corrections.c.state)
    return dict(connection.execute(counts.order_by(corrections.c.state)).all())


def files_corrected_by(connection: Connection, author: str) -> set[str]:
    """The SHA-256 of each file on which a correction by this author stands."""
    return set(connection.scalars(CORRECTED_FILES.where(corrections.c.author == author)))


def trainable(connection: Connection) -> Sequence[Any]:
    """`sha256`, `vector_id` and `label` of each whole, undisputed, corrected file, by SHA-256."""
    return connection.execute(_TRAINABLE).all()


def count_trainable(connection: Connection, unmet_by: int | None = None) -> int:
    """With `unmet_by`, only those that this model was neither trained nor tested on."""
    rows = _TRAINABLE.subquery()
    met = select(model_rows).where(
        model_rows.c.model == unmet_by,
        model_rows.c.sha256 == rows.c.sha256,
        model_rows.c.label == rows.c.label,
    )
    return connection.execute(
        select(func.count()).select_from(rows).where(~met.exists())
    ).scalar_one()


def count_unusable(connection: Connection, columns: Sequence[str]) -> int:
    """How many of the trainable files have a vector that lacks one of these columns."""
    rows, stored = _TRAINABLE.subquery(), schema.vectors
    # Vectors of one layout have the same columns, so one of them speaks for all.
    layouts = connection.execute(
        select(func.min(stored.c.id), func.count())
        .join_from(rows, stored, rows.c.vector_id == stored.c.id)
        .group_by(stored.c.layout_id, stored.c.extractor_version)
    ).all()
    _, usable = vectors.load(connection, [one for one, _ in layouts], columns)
    return sum(count for (_, count), fits in zip(layouts, usable, strict=True) if not fits)


def count_retracted(connection: Connection, model: int) -> int:
    """How many corrections this model was trained on that no longer stand."""
    rows, standing = model_rows, _TRAINABLE.subquery()
    same = (standing.c.sha256 == rows.c.sha256) & (standing.c.label == rows.c.label)
    return connection.execute(
        select(func.count())
        .select_from(rows.outerjoin(standing, same))
        .where(rows.c.model == model, ~rows.c.held_out, standing.c.sha256.is_(None))
        .where(rows.c.label >= 0)
    ).scalar_one()
