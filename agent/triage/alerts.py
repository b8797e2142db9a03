"""The queue of open alerts: files that their last scan flagged and that nobody has labelled."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Any

from agent.store import clusters, file_search
from agent.store.corrections import Corrected
from agent.store.database import Connection, StorageError
from agent.store.file_search import Search
from agent.store.site import Site
from agent.triage.files import FileSummary
from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.common.wording import moment

_EXAMPLES = 3
_PAUSE_SECONDS = 0.01  # between transactions, which lets other writers in


@dataclass(frozen=True)
class Cluster:
    """`alerts` counts its open alerts; `benign` and `malicious` count its labelled members."""

    cluster: int
    alerts: int
    benign: int
    malicious: int
    resembles_benign: bool
    last_seen: datetime
    examples: list[FileSummary]  # its latest open alerts

    @property
    def remark(self) -> str:
        """What analysts have said of its other members."""
        said = (("a benign correction", self.benign), ("a malicious correction", self.malicious))
        kinds = " and ".join(kind for kind, count in said if count)
        return f"resembles {kinds}" if kinds and self.alerts else ""


@dataclass(frozen=True)
class AlertQueue:
    """One page of the clusters that have open alerts, and the totals of all pages."""

    alerts: int
    total_clusters: int
    complete: bool  # false while some new alerts are in no cluster yet
    as_of: float  # label with this, and alerts that came since are left alone
    clusters: list[Cluster]


def update_clusters(site: Site, batches: int | None = None, progress: Progress = silent) -> bool:
    """Take in the latest scans and labels. False if `batches` were too few for that."""
    placed = done = 0
    while True:
        with site.database.reading() as connection:
            unplaced, changed = clusters.backlog(connection)
        if changed:
            with site.database.writing(durable=False) as connection:
                clusters.recount_changed(connection)
        if not unplaced or done == batches:
            return not unplaced
        from agent.triage.clustering import place_batch  # it brings Numba, which listing lacks

        time.sleep(_PAUSE_SECONDS * bool(done))
        placed, done = placed + place_batch(site), done + 1
        progress("Grouping alerts", placed, None)


def catch_up(site: Site, batches: int | None = None, progress: Progress = silent) -> None:
    """The same before a listing, which a full disk must not prevent."""
    if not site.only_scans:  # there, it is left to the host that runs the schedule
        with suppress(StorageError):
            update_clusters(site, batches, progress)


def alert_queue(connection: Connection, limit: int, offset: int = 0) -> AlertQueue:
    """Clusters that resemble a benign correction come first, and then the largest."""
    as_of = clusters.last_placement(connection)
    page = [_cluster(connection, row) for row in clusters.with_alerts(connection, limit, offset)]
    return AlertQueue(
        *clusters.totals(connection), not clusters.backlog(connection)[0], as_of, page
    )


def cluster_numbered(connection: Connection, number: int) -> Cluster:
    """One cluster, whether or not it has open alerts."""
    if not (row := clusters.one(connection, number)):
        raise InsituError(f"There is no cluster {number}.", "`insitu alerts` lists them.")
    return _cluster(connection, row)


def _cluster(connection: Connection, row: Any) -> Cluster:
    examples = list(map(FileSummary.of, clusters.open_members(connection, row.id, _EXAMPLES)))
    counts = row.alerts, row.benign, row.malicious, row.resembles_benign
    return Cluster(row.id, *counts, moment(row.last_seen), examples)


def open_alerts(text: str = "", cluster: int | None = None, as_of: float = math.inf) -> Search:
    """The search for open alerts, by part of a name or hash and in one cluster or any."""
    return Search(text, "malicious", (Corrected.NO,), cluster=cluster, clustered_by=as_of)


def labelled_members(connection: Connection, cluster: int, most: int) -> list[FileSummary]:
    """The latest members of a cluster on which a correction stands."""
    kinds = tuple(kind for kind in Corrected if kind != Corrected.NO)
    rows = file_search.find(connection, Search(corrected=kinds, cluster=cluster), most)
    return list(map(FileSummary.of, rows))


def common_folder(files: Sequence[FileSummary]) -> str:
    """The folder that all their paths lie in, or nothing."""
    folders = ((file.path or "").split("/")[:-1] for file in files)
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return "/".join(names[0] for names in shared)
