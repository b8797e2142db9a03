"""Expire scan records by age and by the database's size.

A file that a correction or a model names keeps its record, its vector and its latest scan.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from agent.store import models
from agent.store.database import Database
from agent.store.schema import corrections, files, model_rows, scans, vectors
from agent.store.settings import RetentionSettings
from vendor_kit.drift.alarm import BASELINE_WEEKS

_DAY = 86400
_BATCH = 1000  # rows in a transaction, so that a correction never waits long
_PAGES_AT_ONCE = 2000

_NAMED = exists().where(corrections.c.sha256 == files.c.sha256) | exists().where(
    model_rows.c.sha256 == files.c.sha256
)
_LATER = scans.alias()
_SPARE_SCANS = (
    select(scans.c.id)
    .join(files)
    .where(~_NAMED | exists().where(_LATER.c.file_id == scans.c.file_id, _LATER.c.id > scans.c.id))
    .order_by(scans.c.at)
)
_SPARE_FILE = ~_NAMED & ~exists().where(scans.c.file_id == files.c.id)
_SPARE_FILES = select(files.c.id).where(_SPARE_FILE).order_by(files.c.last_seen)
_SPARE_VECTOR = ~exists().where(files.c.vector_id == vectors.c.id) & ~exists().where(
    model_rows.c.vector_id == vectors.c.id
)


def used_bytes(connection: Connection) -> int:
    pages, free, size = (
        _pragma(connection, n) for n in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _pragma(connection: Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())


@dataclass(frozen=True)
class Expiry:
    database: Database
    settings: RetentionSettings
    stopping: threading.Event

    def by_age(self, now: float) -> None:
        cutoff = now - self.settings.days * _DAY
        # A row of a recorded table has the date that it was seen, but is kept from when it came.
        old = _SPARE_SCANS.where(scans.c.at < cutoff, files.c.first_seen < cutoff, self._unneeded())
        while self._drop_scans(old, cutoff):
            pass
        while self._drop_files(_SPARE_FILES.where(files.c.last_seen < cutoff)):
            pass
        # A new extractor leaves the old vectors behind.
        while ids := self._ids(select(vectors.c.id).where(_SPARE_VECTOR)):
            with self.database.writing(durable=False) as connection:
                connection.execute(vectors.delete().where(vectors.c.id.in_(ids), _SPARE_VECTOR))
        self._shrink()

    def by_size(self, now: float) -> bool:
        """Whether the database now fits."""
        if not self._fits():
            unscored = _SPARE_FILES.where(files.c.vector_id.is_(None))
            while not self._fits() and self._drop_files(unscored):
                pass
            for chosen in (_SPARE_SCANS.where(self._unneeded()), _SPARE_SCANS):
                while not self._fits() and self._drop_scans(chosen, now):
                    pass
            while not self._fits() and self._drop_files(_SPARE_FILES):
                pass
            self._shrink()
        return self._fits()

    def _fits(self) -> bool:
        with self.database.reading() as connection:
            return used_bytes(connection) <= self.settings.max_mib << 20

    def _unneeded(self) -> ColumnElement[bool]:
        """Outside the active model's first weeks, with which drift is compared."""
        with self.database.reading() as connection:
            active = models.active_number(connection)
            first = connection.scalar(select(func.min(scans.c.at)).where(scans.c.model == active))
        return (scans.c.model != active) | (scans.c.at > (first or 0) + BASELINE_WEEKS * 7 * _DAY)

    def _ids(self, chosen: Select[Any]) -> Sequence[int]:
        if self.stopping.wait(0.01):  # the pause lets other writers in
            return []
        with self.database.reading() as connection:
            return connection.scalars(chosen.limit(_BATCH)).all()

    def _drop_scans(self, chosen: Select[Any], seen_before: float) -> bool:
        """Also the files that they leave without a scan."""
        if ids := self._ids(chosen):
            with self.database.writing(durable=False) as connection:
                dropping = scans.delete().where(scans.c.id.in_(ids)).returning(scans.c.file_id)
                left = set(connection.scalars(dropping))
                _delete_files(connection, files.c.id.in_(left) & (files.c.last_seen < seen_before))
        return bool(ids)

    def _drop_files(self, chosen: Select[Any]) -> bool:
        if ids := self._ids(chosen):
            with self.database.writing(durable=False) as connection:
                _delete_files(connection, files.c.id.in_(ids))
        return bool(ids)

    def _shrink(self) -> None:
        """Give free pages back to the disk."""
        while not self.stopping.wait(0.01):
            with self.database.writing(durable=False) as connection:
                free = _pragma(connection, "freelist_count")
                for _ in range(min(free, _PAGES_AT_ONCE)):  # the driver takes one step a call
                    connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
                if _pragma(connection, "freelist_count") in (0, free):
                    return


def _delete_files(connection: Connection, chosen: ColumnElement[bool]) -> None:
    """Checks again that each is spare, since a correction may have come meanwhile."""
    dropping = files.delete().where(chosen, _SPARE_FILE).returning(files.c.vector_id)
    left = set(connection.scalars(dropping)) - {None}
    connection.execute(vectors.delete().where(vectors.c.id.in_(left), _SPARE_VECTOR))
