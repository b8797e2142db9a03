"""Keep on this host what its verdicts need of the site: corrections, the active model, tokens."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, exists, func, select

from agent.store import corrections, files, hosts, schema, state
from agent.store.database import StorageError
from agent.store.dialects import among, insert_many, put, upsert

_KEY = "replica"
_log, _said, _files = schema.audit_log.c, schema.corrections.c, schema.files.c
_LAST_ENTRY = select(schema.audit_log).order_by(_log.number.desc()).limit(1)
_LAST_ACTIVATION = select(schema.activations).order_by(schema.activations.c.id.desc()).limit(1)
_POSITION = select(
    *(
        query.scalar_subquery()
        for query in (
            _LAST_ENTRY.with_only_columns(_log.number),
            _LAST_ENTRY.with_only_columns(_log.digest),
            select(func.coalesce(func.max(_said.id), 0)),
            select(func.coalesce(func.max(_said.revision), 0)).where(_said.revision.is_not(None)),
            _LAST_ACTIVATION.with_only_columns(schema.activations.c.id),
            select(func.max(schema.kits.c.id)),
            hosts.SITE_RELEASE,
        )
    )
)


class Position(NamedTuple):
    """How far a site's history has come. Every change that matters to a verdict moves it."""

    entry: int = 0
    digest: str = ""
    correction: int = 0
    revision: int = 0
    activation: int = 0
    kit: int = 0


@dataclass(frozen=True)
class Changes:
    """What takes a replica to `position`."""

    position: Position
    is_whole: bool  # the corrections are all that there are
    corrections: Sequence[Any]  # each followed by its file's SHA-1, MD5 and size, if known
    tables: dict[Table, list[dict[str, Any]]]  # whole, and each after those that it refers to
    model_digest: str | None  # of the active model, if that is another


def position_of(replica: Connection) -> Position:
    """Of a replica. An empty one is at the start."""
    return Position(*json.loads(state.read(replica, _KEY) or "[]"))


def changes_since(site: Connection, held: Position) -> Changes | None:
    """None if there are none."""
    *numbers, release = site.execute(_POSITION).one()
    hosts.require_release(release)
    if (position := Position(*numbers)) == held:
        return None
    if position.revision < held.revision or not _continues(site, held):
        held = Position()
    said = select(schema.corrections, _files.sha1, _files.md5, _files.size).outerjoin(
        schema.files, _files.sha256 == _said.sha256
    )
    said = said.where((_said.id > held.correction) | (_said.revision > held.revision))

    def rows(query: Any) -> list[dict[str, Any]]:
        return [row._asdict() for row in site.execute(query)]

    tables = {schema.tokens: rows(select(schema.tokens)), schema.audit_log: rows(_LAST_ENTRY)}
    digest = None
    if (position.activation, position.kit) != (held.activation, held.kit):
        if not position.activation:
            raise StorageError(
                "The site's database names no active model.",
                "Run `insitu log verify`, and restore a backup.",
            )
        (activation,) = rows(_LAST_ACTIVATION)
        (model,) = rows(select(schema.models).where(schema.models.c.number == activation["model"]))
        digest, tables[schema.kits] = model["digest"], rows(select(schema.kits))
        # Neither may refer to rows that the replica lacks.
        tables[schema.models] = [model | {"gated_against": None}]
        tables[schema.activations] = [activation | {"returns_to": None}]
    return Changes(position, not held.entry, site.execute(said).all(), tables, digest)


def _continues(site: Connection, held: Position) -> bool:
    """False if the site has been put back to a backup since."""
    known = exists().where(_log.number == held.entry, _log.digest == held.digest)
    restored = exists().where(_log.number > held.entry, _log.action == "restore")
    return bool(site.scalar(select(known & ~restored)))


def apply(replica: Connection, changes: Changes, now: float) -> None:
    """In a `writing` transaction of the replica."""
    for table in reversed(changes.tables):
        replica.execute(table.delete())
    for table, rows in changes.tables.items():
        put(replica, table, rows)
    outdated = schema.corrections.delete()
    if not changes.is_whole:
        outdated = outdated.where(among(_said.id, (row.id for row in changes.corrections)))
    replica.execute(outdated)
    names = schema.corrections.c.keys()
    insert_many(replica, schema.corrections, names, [r[: len(names)] for r in changes.corrections])
    # Their sizes tell the scanner which files over its size limit are worth hashing.
    seen = {"cut": False, "first_seen": now, "last_seen": now}
    if sized := [
        {"sha256": row.sha256, "sha1": row.sha1, "md5": row.md5, "size": row.size, **seen}
        for row in changes.corrections
        if row.size is not None
    ]:
        replica.execute(upsert(replica, schema.files).on_conflict_do_nothing(), sized)
    # This host may know a file that the site's database has yet to get.
    waiting = {row.digest for row in changes.corrections if row.state == corrections.State.WAITING}
    if known := files.named_by(replica, waiting):
        corrections.bind_waiting(replica, [(n[0], weak, weak) for weak, n in known.items()])
    state.write(replica, _KEY, json.dumps(changes.position))
