"""Expire scan records by age and by the database's size.

A file that a correction or a model names keeps its record, its vector, its latest scan and its
latest sighting.
The scores of the active model's first weeks outlive their files, since drift is compared with them.
"""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ColumnElement, exists, func, select, true, tuple_

from agent.store import clusters, models, path_index
from agent.store.database import Database
from agent.store.dialects import among
from agent.store.schema import corrections, files, model_rows, scans, sightings, vectors
from agent.store.settings import RetentionSettings
from vendor_kit.monitoring.alarm import BASELINE_WEEKS

_DAY = 86400
_BATCH = 2000  # rows in a transaction, so that a correction never waits long
_PAUSE_SECONDS = 0.01  # between transactions, which lets other writers in
_SLOW_SECONDS = 0.5
_READER_SECONDS = 0.2

_NAMED = exists().where(corrections.c.sha256 == files.c.sha256).correlate(files) | exists().where(
    model_rows.c.sha256 == files.c.sha256, model_rows.c.label >= 0
).correlate(files)
_ITS_FILE = files.c.id == scans.c.file_id
_LATER = scans.alias()
_SPARE_SCAN = exists().where(
    _LATER.c.file_id == scans.c.file_id, _LATER.c.id > scans.c.id
) | ~exists().where(_ITS_FILE, _NAMED)
_OTHER = sightings.alias()
_SPARE_SIGHTING = exists().where(
    _OTHER.c.file_id == sightings.c.file_id, _OTHER.c.last_seen > sightings.c.last_seen
)
_SPARE_VECTOR = ~exists().where(files.c.vector_id == vectors.c.id) & ~exists().where(
    model_rows.c.vector_id == vectors.c.id
)


@dataclass(frozen=True)
class Expiry:
    """Deletes old records in small transactions, until `stopping` is set."""

    database: Database
    settings: RetentionSettings
    stopping: threading.Event

    def by_age(self, now: float) -> None:
        """Delete what is older than `retention.days`."""
        cutoff = now - self.settings.days * _DAY
        # A row of a recorded table has the date that it was seen, but is kept from when it came.
        is_old = (scans.c.at < cutoff) & ~exists().where(_ITS_FILE, files.c.first_seen >= cutoff)
        for steps in (
            self._drop(files.c.last_seen, ~_NAMED & (files.c.last_seen < cutoff)),
            self._drop(scans.c.at, self._past_baseline() & is_old & _SPARE_SCAN),
            self._drop(sightings.c.last_seen, _SPARE_SIGHTING & (sightings.c.last_seen < cutoff)),
            self._drop(vectors.c.id, _SPARE_VECTOR),  # a new extractor leaves the old ones behind
        ):
            for _ in steps:
                pass
        self._shrink()

    def by_size(self) -> bool:
        """Whether the database now fits."""
        if not self._fits():
            ask_at = 0.0
            for _ in self._oldest_first():
                # Measuring a large database on a server takes longer than a step does.
                if (started := time.monotonic()) >= ask_at:
                    if self._fits():
                        break
                    took = time.monotonic() - started
                    ask_at = started + 2 * took if took > _SLOW_SECONDS else 0
            self._shrink()
        return self._fits()

    def _oldest_first(self) -> Iterator[float]:
        """Each step frees a little."""
        done = -math.inf
        for reached in self._drop(scans.c.at, self._past_baseline() & _SPARE_SCAN):
            yield reached
            meanwhile = files.c.last_seen.between(done, reached)
            yield from self._drop(files.c.last_seen, ~_NAMED & meanwhile)
            meanwhile = sightings.c.last_seen.between(done, reached)
            yield from self._drop(sightings.c.last_seen, _SPARE_SIGHTING & meanwhile)
            done = reached
        yield from self._drop(files.c.last_seen, ~_NAMED)
        yield from self._drop(scans.c.at, _SPARE_SCAN)
        yield from self._drop(sightings.c.last_seen, _SPARE_SIGHTING)

    def _pause(self) -> bool:
        """Wait for other writers, and for long readers to let the log be emptied. False to stop."""
        pause = _PAUSE_SECONDS
        while not self.stopping.wait(pause):
            if self.database.trim_log(wait=False):
                return True
            pause = _READER_SECONDS
        return False

    def _fits(self) -> bool:
        return self.database.fits_in(self.settings.max_mib << 20)

    def _past_baseline(self) -> ColumnElement[bool]:
        with self.database.reading() as connection:
            active = models.active_number(connection)
            first = connection.scalar(select(func.min(scans.c.at)).where(scans.c.model == active))
        return (scans.c.model != active) | (scans.c.at > (first or 0) + BASELINE_WEEKS * 7 * _DAY)

    def _drop(self, order: Column[Any], chosen: ColumnElement[bool]) -> Iterator[float]:
        """Delete in this column's order, a batch at each step, and yield how far it has come."""
        table = order.table
        further: ColumnElement[bool] = true()
        batch = select(order, table.c.id).order_by(order, table.c.id).limit(_BATCH)
        while self._pause():
            with self.database.reading() as connection:
                rows = connection.execute(batch.where(further, chosen)).all()
            if not rows:
                return
            # Chosen once more, since a correction or a scan may have come meanwhile.
            dropping = table.delete().where(among(table.c.id, (row[1] for row in rows)), chosen)
            with self.database.writing(durable=False) as connection:
                if table is files:
                    gone = connection.execute(
                        dropping.returning(*files.c["vector_id", "cluster_id"])
                    ).all()
                    clusters.recount(connection, (file.cluster_id for file in gone))
                    left = (file.vector_id for file in gone)
                    dropping = vectors.delete().where(among(vectors.c.id, left), _SPARE_VECTOR)
                connection.execute(dropping)
            further = tuple_(order, table.c.id) > tuple(rows[-1])
            yield rows[-1][0]

    def _shrink(self) -> None:
        """Give free pages back to the disk."""
        while self._pause() and path_index.reindex_a_thinned_block(self.database):
            pass
        while self._pause() and self.database.make_room():
            pass
