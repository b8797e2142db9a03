"""Write scans to the database in batches, so that no verdict waits for the disk or for a lock."""

import logging
import threading

from agent.store import scans
from agent.store.database import StorageError
from agent.store.scans import ScanRecord
from agent.store.site import Site
from vendor_kit.features.result import Extraction

_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 1
_MOST_WAITING = 10_000
_MOST_IN_A_TRANSACTION = 500
_log = logging.getLogger("insitu")


class Recorder:
    """While the database cannot be written, scans wait; past a limit they are `lost`."""

    def __init__(self, site: Site) -> None:
        self._database, self._link = site.local, site.link
        self._changed = threading.Condition()
        self._waiting: list[ScanRecord] = []
        self._unwritten: dict[str, Extraction] = {}
        self._written = 0
        self._hurry = threading.Event()
        self._closed = False
        self.lost = 0
        self.fault: StorageError | None = None
        self.thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self.thread.start()
        if self._link:
            self._link.start()

    def add(self, scan: ScanRecord) -> None:
        """Queue a scan. It waits a moment only if the queue is full."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_room() or self.fault, _RETRY_SECONDS)
            if not self._has_room():
                self.lost += 1
                return
            self._waiting.append(scan)
            if (new := scan.new) and new.terms and not new.extraction.is_retry:
                self._unwritten[scan.name] = new.extraction
            if len(self._waiting) == 1:
                self._changed.notify_all()

    def unwritten(self, sha256: str) -> Extraction | None:
        """What was extracted from a file whose record is still in the queue."""
        return self._unwritten.get(sha256)

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all that was added so far is written, or cannot be."""
        with self._changed:
            if self._waiting and not self.fault:
                goal = self._written + len(self._waiting)
                self._hurry.set()
                self._changed.wait_for(lambda: self._written >= goal or self.fault, timeout)
        if self._link:
            self._link.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Write what is queued, and end the thread."""
        with self._changed:
            self._closed = True
            self._hurry.set()
            self._changed.notify_all()
        self.thread.join(timeout)
        if self._link:
            self._link.flush(timeout)

    def _has_room(self) -> bool:
        return len(self._waiting) < _MOST_WAITING

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if not self._waiting:
                    return
            if not self._closed and (self.fault or len(self._waiting) < _MOST_IN_A_TRANSACTION):
                self._hurry.wait(_RETRY_SECONDS if self.fault else _GATHER_SECONDS)
                self._hurry.clear()
            self._write(self._waiting[:_MOST_IN_A_TRANSACTION])
            if self.fault and self._closed:
                return

    def _write(self, batch: list[ScanRecord]) -> None:
        fault = None
        try:
            if self._link:
                self._link.keep(batch)
            else:
                with self._database.writing(durable=False) as connection:
                    scans.record(connection, batch)
        except StorageError as error:
            fault = error
            if not self.fault:
                _log.error("Scans are not being recorded. %s", error)
        with self._changed:
            self.fault = fault
            if not fault:
                del self._waiting[: len(batch)]
                self._written += len(batch)
                for scan in batch:
                    self._unwritten.pop(scan.name, None)
            self._changed.notify_all()
