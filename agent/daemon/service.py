"""What every part of the daemon shares."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version

from agent.daemon.callers import RoleGroups
from agent.daemon.events import Origin, VerdictLog, ecs_event
from agent.daemon.metrics import Metrics
from agent.scanning.concurrency import ByteBudget
from agent.scanning.scanner import Scanner
from agent.scanning.verdict import Verdict
from agent.store.database import Connection
from agent.store.site import Site
from agent.triage.alerts import catch_up
from vendor_kit.common.errors import InsituError

LARGEST_STREAMS_AT_ONCE = 8
_FLUSH_SECONDS = 2
_BATCHES_A_REQUEST = 4  # the daemon groups the rest by itself
_log = logging.getLogger("insitu")


class Service:
    """A reload replaces `scanner`, `log` and `groups`, so read them anew for each request."""

    def __init__(self, site: Site, scanner: Scanner, log: VerdictLog) -> None:
        self.site = site
        self.version = version("insitu")
        self.stopping = threading.Event()
        self.scanning = 0
        self._lock = threading.Lock()
        self._problems: dict[str, str] = {}
        self._configure(scanner, log)
        self.spool_space = ByteBudget(LARGEST_STREAMS_AT_ONCE * scanner.max_bytes)
        self.metrics = Metrics()
        gauges, link = self.metrics.gauges, site.link
        gauges["model"].set_function(lambda: self.scanner.serving.classifier.number)
        gauges["problems"].set_function(lambda: len(self.problems()))
        gauges["scans_in_progress"].set_function(lambda: self.scanning)
        gauges["unrecorded_scans"].set_function(
            lambda: self.scanner.recorder.lost + (link.lost if link else 0)
        )
        gauges["database_up"].set_function(lambda: not (link and link.fault))
        gauges["backlog_scans"].set_function(lambda: link.backlog_size() if link else 0)
        gauges["runs_schedule"].set_function(lambda: site.runs_schedule)

    def reconfigure(self, scanner: Scanner, log: VerdictLog) -> None:
        """Take up the site's present settings."""
        old_scanner, old_log = self.scanner, self.log
        self._configure(scanner, log)
        old_log.close()
        if scanner is not old_scanner:
            scanner.recorder.lost += old_scanner.recorder.lost
            self.spool_space = ByteBudget(LARGEST_STREAMS_AT_ONCE * scanner.max_bytes)

    def _configure(self, scanner: Scanner, log: VerdictLog) -> None:
        settings = self.site.settings
        self.scanner = scanner
        self.log = log
        self.jobs = settings.scan.jobs
        self.groups = RoleGroups(settings.clients.analyst_group, settings.clients.scanner_group)
        self._observer = {
            "product": "insitu",
            "version": self.version,
            "hostname": socket.gethostname(),
        } | ({"name": settings.name} if settings.name else {})

    @contextmanager
    def reading(self, *, clustered: bool = False) -> Iterator[Connection]:
        """A view of the site that has every verdict given so far, in its cluster if asked."""
        self.scanner.recorder.flush(_FLUSH_SECONDS)
        if clustered:
            catch_up(self.site, _BATCHES_A_REQUEST)
        with self.site.database.reading() as connection:
            yield connection

    def answer(
        self, scan: Callable[[], Verdict], origin: Origin, path: str | None = None
    ) -> Verdict:
        """Scan, and report. If the site cannot scan, that is the verdict's reason."""
        try:
            verdict, seconds = self.timed(scan)
        except InsituError as error:
            classifier = self.scanner.serving.classifier
            threshold, seconds = classifier.model.threshold, 0
            verdict = Verdict(
                path, None, "error", None, threshold, classifier.number, reason=str(error)
            )
        self.report(verdict, origin, seconds)
        return verdict

    def timed(self, scan: Callable[[], Verdict]) -> tuple[Verdict, float]:
        """Run a scan, counted as in progress, and give its verdict and seconds."""
        started = time.perf_counter()
        with self._lock:
            self.scanning += 1
        try:
            return scan(), time.perf_counter() - started
        finally:
            with self._lock:
                self.scanning -= 1

    def report(self, verdict: Verdict, origin: Origin, seconds: float) -> bool:
        """Whether the log took it."""
        self.metrics.verdict(origin.channel, verdict.verdict, seconds)
        logged = self.log.write(ecs_event(verdict, origin, seconds, self._observer))
        self.set_problem("log", self.log.fault)
        return logged

    def set_problem(self, topic: str, problem: object) -> None:
        """Say what is wrong and its remedy, or with None that it is over."""
        with self._lock:
            before = self._problems.pop(topic, None)
            if problem is not None:
                self._problems[topic] = str(problem)
        if problem is not None and before != str(problem):
            _log.error("%s", problem)

    def problems(self) -> list[str]:
        """All that is wrong now, each with its remedy. Health lists these."""
        link = self.site.link
        of_link = link and (link.fault or link.delivery_fault)
        faults = (self.scanner.serving.fault, self.scanner.recorder.fault, of_link)
        with self._lock:
            return [*map(str, filter(None, faults)), *self._problems.values()]
