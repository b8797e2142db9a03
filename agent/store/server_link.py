"""A host's tie to its site's database on a server. No verdict waits for that server.

Verdicts are given from a replica in SQLite. One thread keeps that fresh, and another hands the
scans in its backlog on to the server.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.version import Version

from agent.store import backlog, hosts, replica
from agent.store.database import Connection, StorageError
from agent.store.membership import HostRole, Membership
from agent.store.postgres import PostgresDatabase
from agent.store.scans import ScanRecord
from agent.store.sqlite import SqliteDatabase
from vendor_kit.common.errors import InsituError

_REFRESH_SECONDS = 0.25
_DELIVERY_SECONDS = 1
_STALL_SECONDS = 10
_LONGEST_FLUSH_SECONDS = 30
_MEANWHILE = (
    "Until then this host gives verdicts from what it last knew, takes no corrections, and keeps"
    " its scans to record later."
)
_log = logging.getLogger("insitu")


class _SiteDatabase(PostgresDatabase):
    """It refuses at once while the link has a fault. A change is in force here when it returns."""

    def __init__(self, link: ServerLink, home: Path) -> None:
        super().__init__(link.membership, home)
        self._link = link

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        if self._link.threads and (fault := self._link.fault):
            raise StorageError(fault.cause, fault.remedy)
        with super()._transaction(begin) as connection:
            yield connection

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Connection]:
        with super().writing(durable=durable) as connection:
            hosts.require_release(hosts.site_release(connection))
            yield connection
        if durable:
            with suppress(InsituError, OSError):  # the change is made, and will arrive later
                self._link.refresh()


class ServerLink:
    """`fetch_model` brings a model's file to this host, given its digest."""

    def __init__(
        self, membership: Membership, local: SqliteDatabase, fetch_model: Callable[[str], object]
    ) -> None:
        self.membership = membership
        self.database = _SiteDatabase(self, local.home)
        self.direct = PostgresDatabase(membership, local.home, _STALL_SECONDS)
        self.threads: list[threading.Thread] = []
        self.refusal: InsituError | None = None  # set while this host fails the kit's probes
        self.lost = 0
        self._local, self._fetch_model = local, fetch_model
        self._refresh_fault: InsituError | None = None
        self.delivery_fault: InsituError | None = None
        self._refreshed_at, self._schedules_until = time.monotonic(), 0.0
        self._changed = threading.Condition()
        self._flushes_asked = self._flushes_done = 0
        self._closed = threading.Event()

    @property
    def fault(self) -> InsituError | None:
        """Why this host is out of step with the site, if it is."""
        fault = self.refusal or self._refresh_fault
        if not fault and self.threads and time.monotonic() > self._refreshed_at + _STALL_SECONDS:
            cause = f"The site's database {self.direct.name} does not answer."
            fault = StorageError(cause, "Check the server and the network.")
        return fault and StorageError(fault.cause, f"{fault.remedy} {_MEANWHILE}")

    def open(self) -> None:
        """Refresh the replica, unless the server is down and it will do as it is.

        The owner upgrades the site, and any other host of another release is refused.
        """
        try:
            self._catch_up()
        except StorageError as error:
            with self._local.reading() as local:
                if (
                    isinstance(error, hosts.HostRefusedError)
                    or not replica.position_of(local).entry
                ):
                    raise

    def _catch_up(self) -> None:
        if self.membership.role == HostRole.OWNER:
            with self.direct.reading() as site:
                release = hosts.site_release(site)
            if Version(hosts.own_release()) > Version(release):
                with self.direct.writing() as site:
                    hosts.take_ownership(site, self.membership.host, self.direct.name)
        self.refresh()

    def refresh(self) -> None:
        """Bring the replica up to the site's present state."""
        while True:
            with self._local.reading() as local:
                held = replica.position_of(local)
            with self.direct.reading() as site:
                changes = replica.changes_since(site, held)
            if not changes:
                return
            if changes.model_digest:
                self._fetch_model(changes.model_digest)
            with self._local.writing(durable=False) as local:
                if replica.position_of(local) == held:  # or another process has been quicker
                    replica.apply(local, changes, time.time())
                    return

    def keep(self, batch: Sequence[ScanRecord]) -> None:
        """Add scans to the backlog."""
        with self._local.writing(durable=False) as local:
            dropped = backlog.add(local, batch)
        self.lost += dropped

    def backlog_size(self) -> int:
        """How many scans the site's database has yet to get."""
        with self._local.reading() as local:
            return backlog.size(local)

    def deliver(self) -> None:
        """Hand the backlog on."""
        while self.backlog_size() and not self._closed.is_set():
            with self.direct.writing() as site, self._local.reading() as local:
                delivery = backlog.deliver(local, site, self.membership.host)
            self.lost += delivery.lost
            with self._local.writing(durable=False) as local:
                backlog.forget(local, delivery.mark)
            if delivery.is_last:
                return

    def flush(self, timeout: float | None = None) -> None:
        """Wait until the backlog is handed on, unless it cannot be."""
        with self._changed:
            goal = self._flushes_asked = self._flushes_asked + 1
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: self._flushes_done >= goal or self.fault or self._closed.is_set(),
                _LONGEST_FLUSH_SECONDS if timeout is None else timeout,
            )

    def start(self) -> None:
        """Keep refreshing and delivering until `close`."""
        if not self.threads:
            self._refreshed_at = time.monotonic()
            jobs = {"replica": self._keep_refreshing, "backlog": self._keep_delivering}
            self.threads = [threading.Thread(None, job, n, daemon=True) for n, job in jobs.items()]
            for thread in self.threads:
                thread.start()

    def _keep_refreshing(self) -> None:
        while not self._closed.is_set():
            # An owner that started while the server was down has yet to upgrade the site.
            job = self._catch_up if self._refresh_fault else self.refresh
            fault = self.refusal or self._tried(job)
            if fault and not self._refresh_fault:
                _log.error("%s %s", fault, _MEANWHILE)
            elif self._refresh_fault and not fault:
                _log.info("The site's database answers again.")
            self._refresh_fault, self._refreshed_at = fault, time.monotonic()
            self._closed.wait(_REFRESH_SECONDS)

    def _keep_delivering(self) -> None:
        while not self._closed.is_set():
            asked = self._flushes_asked
            self.delivery_fault = None if self.fault else self._tried(self.deliver)
            with self._changed:
                self._flushes_done = asked
                self._changed.notify_all()
                if self._flushes_asked == asked and not self._closed.is_set():
                    self._changed.wait(_DELIVERY_SECONDS)

    @staticmethod
    def _tried(job: Callable[[], None]) -> InsituError | None:
        try:
            job()
        except InsituError as error:
            return error
        except OSError as error:
            return StorageError(f"The site's folder failed: {error}.", "Check its disk.")
        return None

    @property
    def runs_schedule(self) -> bool:
        """True of at most one host. It lapses here before another host may take over."""
        return time.monotonic() < self._schedules_until and not self.fault

    def note_contact(self, model: int, problem: str | None) -> None:
        """Tell the site that this host's daemon runs. An admin host takes a free schedule."""
        name, asked_at = self.membership.host, time.monotonic()
        may_schedule = self.membership.role != HostRole.SCANNER and not self.fault
        with self.direct.writing_alongside() as site:
            schedules = hosts.note_contact(site, name, model, problem)
            is_free = hosts.schedule_is_free(site)
        if schedules and not may_schedule:
            self.give_up_schedule()
        elif may_schedule and is_free:
            with self.direct.writing() as site:
                schedules = hosts.take_schedule(site, name)
        if schedules and may_schedule:
            self._schedules_until = asked_at + 0.8 * hosts.SILENT_SECONDS

    def give_up_schedule(self) -> None:
        """So that another host need not wait to take it."""
        self._schedules_until = 0
        with self.direct.writing_alongside() as site:
            hosts.give_up_schedule(site, self.membership.host)

    def close(self) -> None:
        """What is still in the backlog is handed on at the next start."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        for thread in self.threads:
            thread.join(1)
        self.database.close()
        self.direct.close()
