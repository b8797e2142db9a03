"""The first page: alerts over time, drift, health, and what needs doing."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

from fastapi import APIRouter, Request, Response

from agent.daemon.api.guard import service_of
from agent.daemon.console.pages import render
from agent.daemon.console.sessions import SignedIn
from agent.reports import model_list
from agent.reports.drift import site_drift
from agent.reports.status import Status, site_status
from agent.store import audit, hosts, sightings
from agent.store.corrections import Corrected
from agent.store.database import Connection
from agent.store.file_search import Search
from agent.store.site import Site
from agent.triage.alerts import alert_queue
from agent.triage.files import find_files
from vendor_kit.common.errors import InsituError
from vendor_kit.common.wording import moment
from vendor_kit.monitoring.alarm import Drift

routes = APIRouter()
_DAYS = 30
_FRESH_SECONDS = 60
_QUICK_SECONDS = 0.25


@dataclass(frozen=True)
class Figures:
    """What takes time in proportion to the site's size, as of `at`."""

    status: Status
    drift: Drift
    at: float
    audit_entry: int
    seconds: float  # that they took


class FiguresCache:
    """A small site's figures are made while the page waits, and a large one's behind it."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._last: Figures | None = None
        self._making = threading.Lock()

    def get(self) -> tuple[Figures, bool]:
        """The figures, and whether they are up to date."""
        if not (last := self._last) or last.seconds < _QUICK_SECONDS:
            return self._current(), True
        if not (is_fresh := self._is_fresh(last)):
            self.refresh_soon()
        return last, is_fresh

    def refresh_soon(self) -> None:
        """Bring them up to date in the background."""
        if not self._making.locked():
            threading.Thread(target=self._refresh, name="figures", daemon=True).start()

    def _refresh(self) -> None:
        with suppress(InsituError):  # the page meets the same fault, and shows it
            self._current()

    def _audit_entry(self) -> int:
        with self._site.database.reading() as connection:
            return audit.head(connection).number

    def _is_fresh(self, last: Figures) -> bool:
        return time.time() < last.at + _FRESH_SECONDS and last.audit_entry == self._audit_entry()

    def _current(self) -> Figures:
        with self._making:
            if not (self._last and self._is_fresh(self._last)):
                entry, started = self._audit_entry(), time.time()
                status, drift = site_status(self._site), site_drift(self._site)
                self._last = Figures(status, drift, started, entry, time.time() - started)
            return self._last


def _last_days(connection: Connection) -> list[tuple[date, int, int]]:
    """Each day with its scans and alerts."""
    today = int(time.time() // sightings.DAY)
    days = range(today - _DAYS + 1, today + 1)
    counts = sightings.counts_since(connection, days[0])
    return [(date(1970, 1, 1) + timedelta(day), *counts.get(day, (0, 0))) for day in days]


@routes.get("/")
def overview(request: Request, session: SignedIn) -> Response:
    """The site at a glance."""
    service = service_of(request)
    figures, is_fresh = request.app.state.figures.get()
    with service.reading(clustered=True) as connection:
        listed = model_list.summaries(connection)
        awaiting = [model.model for model in listed if model.state == model_list.AWAITING]
        active = next(model for model in listed if model.state == "active")
        now = replace(figures.status, awaiting_approval=awaiting, runs_base=active.kind == "base")
        return render(
            request,
            "overview.html",
            status=now,
            drift=figures.drift,
            figures_of=None if is_fresh else moment(figures.at),
            active=active,
            queue=alert_queue(connection, 1),
            disputes=find_files(connection, Search(corrected=(Corrected.DISPUTED,)), 1).files,
            days=_last_days(connection),
            problems=service.problems(),
            hosts=hosts.listed(connection),
            version=service.version,
        )
