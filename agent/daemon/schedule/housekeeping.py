"""The daemon's recurring jobs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from agent.daemon.schedule.retrainer import Retrainer
from agent.daemon.service import Service
from agent.reports.drift import drift_state
from agent.store import path_index
from agent.store.retention import Expiry
from agent.triage.alerts import update_clusters
from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import write_atomically
from vendor_kit.monitoring.alarm import DriftState

_DRIFT_SECONDS = 3600
_RETRY_SECONDS = 5
_MOST_BUSY_SHARE = 0.1
_ALARMING_LOG_BYTES = 256 << 20
_OVER_CAP = (
    "The database is over retention.max_mib, and all that is left is corrections and their"
    " files, which never expire. Raise the setting."
)


class _Jobs:
    """Each returns a problem for health, or None."""

    def __init__(self, service: Service, retrainer: Retrainer) -> None:
        self._service = service
        self._site = service.site
        self._retrainer = retrainer
        self._drift_of: tuple[int, float] | None = None
        self._next_tick = 0.0

    def _expiries(self) -> Iterator[Expiry]:
        """This host's own database first, and then the site's if that is another."""
        site = self._site
        for database in [site.local] + [site.database] * bool(site.link and site.runs_schedule):
            yield Expiry(database, site.settings.retention, self._service.stopping)

    def retraining(self) -> None:
        """After each change it reads every correction, so at a large site it runs less often."""
        if not self._site.runs_schedule:
            self._retrainer.give_up_schedule()
        elif (started := time.monotonic()) >= self._next_tick:
            self._retrainer.take_schedule()
            self._retrainer.tick()
            self._next_tick = started + min((time.monotonic() - started) / _MOST_BUSY_SHARE, 60)

    def write_ahead_log(self) -> str | None:
        database = self._site.local
        if database.trim_log() or database.log_bytes() < _ALARMING_LOG_BYTES:
            return None
        return (
            f"{database.path}-wal keeps growing, since a program has long been reading the"
            " database. End that program; `fuser` lists those that have the file open."
        )

    def age(self) -> None:
        for expiry in self._expiries():
            expiry.by_age(time.time())

    def size(self) -> str | None:
        fits = True
        for expiry in self._expiries():
            fits &= expiry.by_size()
            self._service.metrics.gauges["database_bytes"].set(expiry.database.used_bytes())
        return None if fits or self._service.stopping.is_set() else _OVER_CAP

    def drift(self) -> None:
        """Hourly, and as soon as another model serves, so that an old alarm does not linger."""
        wanted = (self._service.scanner.serving.classifier.number, time.time() // _DRIFT_SECONDS)
        if not self._site.runs_schedule:
            self._drift_of = None
            self._service.metrics.gauges["drift_alarm"].set(False)
        if wanted == self._drift_of or not self._site.runs_schedule:
            return
        with self._site.database.reading() as connection:
            self._retrainer.drifting = drift_state(connection) is DriftState.ALARM
        self._drift_of = wanted
        self._service.metrics.gauges["drift_alarm"].set(self._retrainer.drifting)

    def _may_go_on(self) -> bool:
        return self._site.runs_schedule and not self._service.stopping.is_set()

    def alerts(self) -> None:
        while self._may_go_on() and not update_clusters(self._site, batches=2):
            pass

    def paths(self) -> None:
        while self._may_go_on() and path_index.index_next_block(self._site.database):
            pass

    def metrics(self) -> None:
        if name := self._site.settings.output.metrics_file:
            path = self._site.home / name
            write_atomically(path, self._service.metrics.text())
            path.chmod(0o644)  # for the exporter, whatever the umask


@contextmanager
def housekeeping(service: Service, retrainer: Retrainer) -> Iterator[None]:
    """Run the jobs in the background for the block. One that fails shows in health."""
    due: dict[tuple[str, bool], float] = {}

    def run(name: str, job: Callable[[], str | None], seconds: float) -> None:
        """A job that failed is tried again soon, so that health clears with the fault."""
        had_schedule = service.site.runs_schedule
        if time.monotonic() < due.get((name, had_schedule), 0):
            return
        try:
            service.set_problem(name, job())
            due[name, had_schedule] = time.monotonic() + seconds - _RETRY_SECONDS
        except (InsituError, OSError) as error:
            service.set_problem(name, f"The daemon's {name} failed: {error}")

    jobs = _Jobs(service, retrainer)
    every: dict[str, tuple[Callable[[], str | None], float]] = {
        "retraining schedule": (jobs.retraining, 1),
        "write-ahead log": (jobs.write_ahead_log, 2),
        "metrics file": (jobs.metrics, 15),
        "expiry by size": (jobs.size, 60),
        "drift check": (jobs.drift, 2),
        "grouping of alerts": (jobs.alerts, 30),
        "index of paths": (jobs.paths, 15),
        "expiry by age": (jobs.age, 3600),
    }
    scheduler = BackgroundScheduler(
        timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None}
    )
    now = datetime.now(UTC)
    for name, (job, seconds) in every.items():
        pause = min(seconds, _RETRY_SECONDS)
        scheduler.add_job(run, "interval", [name, job, seconds], seconds=pause, next_run_time=now)
    scheduler.start()
    try:
        yield
    finally:
        service.stopping.set()
        scheduler.shutdown()
        retrainer.stop()
