"""Clusters of look-alike files, with counts that let the queue of alerts be read from one index.

Whatever changes a member sets its `awaits_clustering`, and `recount_changed` then catches up.
An open alert is a file that its last scan flagged and that has no correction.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, case, exists, func, select, true

from agent.store import state
from agent.store.corrections import Corrected
from agent.store.dialects import among
from agent.store.schema import alert_totals, clusters, files, similarity_space, sketches
from vendor_kit.common.arrays import Vectors

_LAST_PLACEMENT = "last_placement"
_AWAITS = files.c.awaits_clustering == true()
_UNPLACED = _AWAITS & files.c.cluster_id.is_(None)
_CHANGED = _AWAITS & files.c.cluster_id.is_not(None)
_IS_OPEN = (files.c.corrected == Corrected.NO.value) & (files.c.verdict == "malicious")
_COUNTS = clusters.c["id", "alerts", "benign", "malicious", "resembles_benign", "last_seen"]
_PLACE = (
    files.update()
    .where(files.c.id == bindparam("file"))
    .values(cluster_id=bindparam("cluster"), clustered_at=bindparam("at"))
)


def backlog(connection: Connection) -> tuple[bool, bool]:
    """Whether any file awaits a cluster, and whether any cluster awaits a recount."""
    row = connection.execute(select(exists().where(_UNPLACED), exists().where(_CHANGED))).one()
    return bool(row[0]), bool(row[1])


def unplaced(connection: Connection, most: int) -> Sequence[Any]:
    """Files that await a cluster. Benign corrections come alone and first, to draw their like."""
    waiting = select(files.c.id, files.c.vector_id).where(_UNPLACED).order_by(files.c.id)
    benign = waiting.where(files.c.corrected + 0 == Corrected.BENIGN.value)
    return (
        connection.execute(benign.limit(most)).all()
        or connection.execute(waiting.limit(most)).all()
    )


def unplaced_corrections(connection: Connection) -> Sequence[Any]:
    """The undisputed corrected files that have a vector, but no sketch yet."""
    kinds = (files.c.corrected + 0).in_([Corrected.BENIGN.value, Corrected.MALICIOUS.value])
    waiting = select(files.c.sha256, files.c.vector_id).where(_UNPLACED, kinds)
    return connection.execute(waiting.where(files.c.vector_id + 0 > 0)).all()


def leave_out(connection: Connection, file_ids: Iterable[int]) -> None:
    """For files without a vector. A container is judged by the programs in it."""
    leaving = files.update().where(among(files.c.id, file_ids))
    connection.execute(leaving.values(awaits_clustering=False))


def stored_space(connection: Connection, basis: str) -> bytes | None:
    """The space of the sketches, if it was made from this basis."""
    chosen = select(similarity_space.c.data).where(similarity_space.c.basis == basis)
    data: bytes | None = connection.scalar(chosen)
    return data


def has_space(connection: Connection, basis: str) -> bool:
    """Whether the sketches and centres are in the space that was made from this basis."""
    return bool(connection.scalar(select(exists().where(similarity_space.c.basis == basis))))


def start_over(connection: Connection, basis: str, space: bytes) -> None:
    """Take another space, in which every member must be placed anew."""
    placed = files.update().where(files.c.cluster_id.is_not(None))
    connection.execute(placed.values(cluster_id=None, clustered_at=None, awaits_clustering=True))
    for table in (similarity_space, sketches, clusters):
        connection.execute(table.delete())
    connection.execute(alert_totals.update().values(alerts=0, clusters=0))
    connection.execute(similarity_space.insert().values(basis=basis, data=space))


def _with_sketches(rows: Sequence[Any]) -> tuple[list[Any], Vectors]:
    stacked = np.frombuffer(b"".join([data for _, data in rows]), "<f4")
    return [key for key, _ in rows], stacked.reshape(len(rows), -1 if rows else 0)


def centres(connection: Connection, most: int) -> tuple[list[int], Vectors]:
    """The clusters that were seen last, and their centres."""
    latest = select(clusters.c.id, clusters.c.centre).where(clusters.c.centre.is_not(None))
    latest = latest.order_by(clusters.c.last_seen.desc()).limit(most)
    return _with_sketches(connection.execute(latest).all())


def corrected_sketches(
    connection: Connection, kinds: Iterable[Corrected], most: int
) -> tuple[list[int], Vectors]:
    """The id and the sketch of the newest files that are corrected in these ways."""
    chosen = select(files.c.id).where(files.c.corrected.in_([kind.value for kind in kinds]))
    # The sum keeps SQLite on the index of verdicts, so that it reads no file's row.
    newest = chosen.order_by((files.c.id + 0).desc()).limit(most)
    theirs = select(sketches).where(sketches.c.file_id.in_(newest)).order_by(sketches.c.file_id)
    return _with_sketches(connection.execute(theirs).all())


def column_of(connection: Connection, name: str, file_ids: Sequence[int]) -> list[Any]:
    """One column of these files, in the order given."""
    chosen = select(files.c.id, files.c[name]).where(among(files.c.id, file_ids))
    values = dict(connection.execute(chosen).all())
    return [values[id_] for id_ in file_ids]


def add(connection: Connection, new_centres: Sequence[Vectors | None]) -> list[int]:
    """Start empty clusters, and give their ids."""
    if not new_centres:
        return []
    blank = {"alerts": 0, "benign": 0, "malicious": 0, "resembles_benign": False, "last_seen": 0}
    rows = [blank | {"centre": None if c is None else _packed(c)} for c in new_centres]
    adding = clusters.insert().returning(clusters.c.id, sort_by_parameter_order=True)
    return list(connection.scalars(adding, rows))


def _packed(sketch: Vectors) -> bytes:
    return sketch.astype("<f4").tobytes()


def place(connection: Connection, members: Sequence[tuple[int, int, Vectors | None]]) -> None:
    """Give each file, by its id, a cluster and a sketch. `recount_changed` must follow."""
    if members:
        # Never earlier than the last, whatever this host's clock says.
        now = max(time.time(), last_placement(connection) + 0.001)
        state.write(connection, _LAST_PLACEMENT, repr(now))
        connection.execute(_PLACE, [{"file": f, "cluster": c, "at": now} for f, c, _ in members])
    if rows := [{"file_id": f, "data": _packed(s)} for f, _, s in members if s is not None]:
        connection.execute(sketches.insert(), rows)


def last_placement(connection: Connection) -> float:
    """The `clustered_at` of the newest member that this connection can see."""
    return float(state.read(connection, _LAST_PLACEMENT) or 0)


def recount_changed(connection: Connection) -> None:
    """Bring up to date every cluster that has a changed member."""
    changed = files.update().where(_CHANGED).values(awaits_clustering=False)
    recount(connection, connection.scalars(changed.returning(files.c.cluster_id)).all())


def recount(connection: Connection, cluster_ids: Iterable[int | None]) -> None:
    """Count these clusters' members again, and drop those that have none."""
    if not (ids := {id_ for id_ in cluster_ids if id_ is not None}):
        return

    def members(condition: Any) -> Any:
        return func.count(case((condition, 1)))

    counted = select(
        files.c.cluster_id.label("cluster"),
        members(_IS_OPEN).label("alerts"),
        members(files.c.corrected == Corrected.BENIGN.value).label("benign"),
        members(files.c.corrected >= Corrected.MALICIOUS.value).label("malicious"),
        func.max(files.c.last_seen).label("last_seen"),
    ).where(files.c.cluster_id.is_not(None), among(files.c.cluster_id, ids))
    rows = [
        row._asdict() | {"resembles_benign": bool(row.alerts and row.benign)}
        for row in connection.execute(counted.group_by(files.c.cluster_id))
    ]
    before = connection.scalars(select(clusters.c.alerts).where(among(clusters.c.id, ids))).all()
    after = [row["alerts"] for row in rows]
    if rows:
        connection.execute(clusters.update().where(clusters.c.id == bindparam("cluster")), rows)
    empty = ids - {row["cluster"] for row in rows}
    connection.execute(clusters.delete().where(among(clusters.c.id, empty)))
    connection.execute(
        alert_totals.update().values(
            alerts=alert_totals.c.alerts + (sum(after) - sum(before)),
            clusters=alert_totals.c.clusters + (sum(map(bool, after)) - sum(map(bool, before))),
        )
    )


def totals(connection: Connection) -> tuple[int, int]:
    """How many alerts are open, and in how many clusters."""
    row = connection.execute(select(alert_totals.c.alerts, alert_totals.c.clusters)).one()
    return row[0], row[1]


def with_alerts(connection: Connection, most: int, skip: int = 0) -> list[Any]:
    """Those with benign members first, and then the largest."""
    largest = select(*_COUNTS).where(clusters.c.alerts > 0)
    largest = largest.order_by(clusters.c.alerts.desc(), clusters.c.id.desc())
    rows: list[Any] = []
    for resembles in (True, False):
        stretch = largest.where(clusters.c.resembles_benign == resembles)
        rows += connection.execute(stretch.limit(skip + most - len(rows)))
    return rows[skip:]


def one(connection: Connection, cluster_id: int) -> Any:
    """The cluster's counts, or None."""
    chosen = clusters.c.id == min(cluster_id, 2**31 - 1)
    return connection.execute(select(*_COUNTS).where(chosen)).first()


def open_members(connection: Connection, cluster_id: int, most: int) -> Sequence[Any]:
    """Whole rows of the cluster's open alerts, the latest first."""
    latest = select(files).where(files.c.cluster_id == cluster_id, _IS_OPEN)
    return connection.execute(latest.order_by(files.c.last_seen.desc()).limit(most)).all()


def open_names(
    connection: Connection, cluster_ids: Sequence[int], clustered_by: float, most: int
) -> list[str]:
    """The SHA-256 of the open alerts that were in these clusters, or else any, by that time."""
    names = select(files.c.sha256).where(_IS_OPEN, files.c.clustered_at <= clustered_by)
    if cluster_ids:
        names = names.where(files.c.cluster_id.is_not(None), among(files.c.cluster_id, cluster_ids))
    return list(connection.scalars(names.limit(most)))
