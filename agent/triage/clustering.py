"""Put each file that alerts or is corrected into a cluster of near-duplicates, once and for good.

A file joins the cluster of a benign correction that it resembles, or else the cluster whose first
file it resembles, or else starts one. Clusters are only a way to look at files: none gives a label.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agent.explain.similarity import ColumnSpace, similarity_space, space_basis
from agent.store import clusters, models, vectors
from agent.store.corrections import Corrected
from agent.store.database import Connection
from agent.store.site import Site
from vendor_kit.common.arrays import Indices, Vectors
from vendor_kit.model import similarity

FILES_AT_ONCE = 500  # in one transaction, so that a correction never waits long
_COMPARED = 10_000  # the latest clusters, and the latest benign corrections


def place_batch(site: Site) -> int:
    """Place some of the files that await a cluster, and tell how many."""
    with site.database.reading() as connection:
        model = models.active_number(connection)
        basis = space_basis(connection, model)
        space = similarity_space(site, connection, model)
    with site.database.writing(durable=False) as connection:
        if space and not clusters.has_space(connection, basis):
            clusters.start_over(connection, basis, space.to_bytes())
        waiting = clusters.unplaced(connection, FILES_AT_ONCE)
        clusters.leave_out(connection, (file.id for file in waiting if file.vector_id is None))
        _place(connection, space, [file for file in waiting if file.vector_id is not None])
        clusters.recount_changed(connection)
    return len(waiting)


def _place(connection: Connection, space: ColumnSpace | None, files: Sequence[Any]) -> None:
    members: list[tuple[int, int, Vectors | None]] = []
    ids, usable = np.array([file.id for file in files], int), np.zeros(len(files), bool)
    if space and files:
        rows, usable = vectors.load(connection, [file.vector_id for file in files], space.columns)
        sketches = space.sketch(rows[usable])
        homes = _clusters_for(connection, sketches)
        members += zip(ids[usable].tolist(), homes.tolist(), sketches, strict=True)
    # A vector of other columns is like no other, but its alert must still be in the queue.
    alone = ids[~usable].tolist()
    blanks = [None] * len(alone)
    members += zip(alone, clusters.add(connection, blanks), blanks, strict=True)
    clusters.place(connection, members)


def _clusters_for(connection: Connection, sketches: Vectors) -> Indices:
    homes = np.full(len(sketches), -1)
    benign, their_sketches = clusters.corrected_sketches(connection, [Corrected.BENIGN], _COMPARED)
    for their_clusters, anchors in (
        (clusters.column_of(connection, "cluster_id", benign), their_sketches),
        clusters.centres(connection, _COMPARED),
    ):
        homeless = np.flatnonzero(homes < 0)
        distances, nearest = similarity.closest(sketches[homeless], anchors)
        joins = distances <= similarity.NEAR_DUPLICATE
        homes[homeless[joins]] = np.array(their_clusters, int)[nearest[joins]]
    homeless = np.flatnonzero(homes < 0)
    leaders, cluster_of = np.unique(similarity.clusters(sketches[homeless]), return_inverse=True)
    new = clusters.add(connection, list(sketches[homeless[leaders]]))
    homes[homeless] = np.array(new, int)[cluster_of]
    return homes
