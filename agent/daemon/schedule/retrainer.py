"""Start a retrain in its own process when one is due, and see how it ends."""

import logging
import math
import signal
import subprocess
import sys
import time
from contextlib import suppress

from agent.daemon.schedule import due as schedule
from agent.daemon.schedule import retrain_process
from agent.daemon.schedule.cron import parse_cron
from agent.daemon.service import Service
from agent.store import audit, state
from agent.store.database import Connection, StorageError
from vendor_kit.common.records import Record

_KEY = "schedule"
_STALE_SECONDS = 60  # a scan can make a correction trainable, and leaves no audit entry
_AFTER_BUSY_SECONDS = 30
_AFTER_FAILURE_SECONDS = 3600
_STOP_SECONDS = 2
_PAUSED = (
    "Scheduled retraining is paused, since several candidates in a row did not pass."
    " `insitu show` says why; it resumes when an `insitu retrain` passes."
)
_log = logging.getLogger("insitu")


class _Memory(Record):
    """What must outlive the daemon."""

    cron_served: float  # cron times up to here need no retrain
    tried_inputs: str | None = None


class Retrainer:
    """One thread calls `tick`, and then `stop`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._database = service.site.database
        self._settings = service.site.settings.schedule
        self._cron = parse_cron(self._settings.cron)
        self._child: subprocess.Popen[bytes] | None = None
        self._due_since: float | None = None
        self._not_before = 0.0
        self._change, self._read_at = -1, -math.inf
        self.drifting = False
        self._has_schedule = False
        service.metrics.gauges["retrain_running"].set_function(lambda: self._child is not None)
        if service.site.runs_schedule:
            self.take_schedule()

    def take_schedule(self) -> None:
        """Go on from where the last daemon that had the site's schedule left off."""
        if self._has_schedule:
            return
        with self._database.reading() as connection:
            self._refresh(connection)
            stored = state.read(connection, _KEY)
        fresh = _Memory(cron_served=time.time())
        self._remember(_Memory.model_validate_json(stored) if stored else fresh)
        if self._facts.last_started_at > self._facts.last_ended_at:
            # It was interrupted. If it took the daemon down with it, that must not become a loop.
            self._not_before = self._facts.last_started_at + self._settings.delay_minutes * 60
        self._has_schedule = True

    def give_up_schedule(self) -> None:
        """Another host may have it by now, so a retrain that still runs here is ended."""
        if self._has_schedule:
            self.stop()
            self._has_schedule, self._child, self._due_since, self._change = False, None, None, -1
            for topic in ("paused", "retrain"):
                self._service.set_problem(topic, None)
            for gauge in ("new_corrections", "models_awaiting_approval", "retrain_paused"):
                self._service.metrics.gauges[gauge].set(0)

    def tick(self) -> None:
        """See how a retrain has ended, take up a changed schedule, and start one that is due."""
        if (settings := self._service.site.settings.schedule) != self._settings:
            if settings.cron != self._settings.cron:  # its past times were never due
                self._cron = parse_cron(settings.cron)
                self._remember(self._memory.model_copy(update={"cron_served": time.time()}))
            self._settings = settings
        if self._child and self._child.poll() is None:
            return
        if self._child:
            self._reap(self._child)
        with self._database.reading() as connection:
            self._refresh(connection)
        if (now := time.time()) >= self._not_before and (reason := self._due(now)):
            self._start(reason)

    def stop(self) -> None:
        """End a retrain that is still running."""
        if child := self._child:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_SECONDS)
            child.kill()
            child.wait()

    def _refresh(self, connection: Connection) -> None:
        change = audit.head(connection).number
        if change == self._change and time.monotonic() < self._read_at + _STALE_SECONDS:
            return
        facts = self._facts = schedule.read_facts(connection)
        self._change, self._read_at = change, time.monotonic()
        self._service.set_problem("paused", _PAUSED if facts.paused else None)
        if not facts.has_news:  # someone has retrained since
            self._service.set_problem("retrain", None)
        gauges = self._service.metrics.gauges
        gauges["new_corrections"].set(facts.new_corrections)
        gauges["models_awaiting_approval"].set(facts.awaiting_approval)
        gauges["retrain_paused"].set(facts.paused)
        gauges["latest_model_timestamp_seconds"].set(facts.latest_model_at)

    def _due(self, now: float) -> str | None:
        can_learn = schedule.can_learn(self._facts, self._memory.tried_inputs)
        if now >= self._next_cron:
            if can_learn:
                return "cron"
            _log.info(
                "The retrain of this cron time is left out: it has nothing new, or is paused."
            )
            self._remember(self._memory.model_copy(update={"cron_served": now}))
        reason = schedule.reason(self._facts, self._settings, self.drifting, now)
        if not (can_learn and reason):
            self._due_since = None
            return None
        self._due_since = self._due_since or now
        return reason if now >= self._due_since + self._settings.delay_minutes * 60 else None

    def _start(self, reason: str) -> None:
        _log.info("Retraining (%s).", reason)
        home = str(self._service.site.home)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", retrain_process.__name__, home, f"schedule ({reason})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )

    def _reap(self, child: subprocess.Popen[bytes]) -> None:
        said = child.communicate()[0].decode(errors="replace").strip()
        self._child, self._due_since, now = None, None, time.time()
        if child.returncode == retrain_process.BUSY:
            self._not_before = now + _AFTER_BUSY_SECONDS
            return
        failed = child.returncode != 0
        self._service.metrics.retrains.labels("failed" if failed else "finished").inc()
        if failed:
            self._not_before = now + max(_AFTER_FAILURE_SECONDS, self._settings.rest_hours * 3600)
            if child.returncode < 0:
                said = f"{signal.strsignal(-child.returncode)}, perhaps for lack of memory."
            problem = f"The scheduled retrain failed: {said} Try `insitu retrain`."
            self._service.set_problem("retrain", problem)
        else:
            _log.info("%s", said)
            self._service.set_problem("retrain", None)
        tried = None if failed else self._facts.inputs
        self._remember(_Memory(cron_served=now, tried_inputs=tried))

    def _remember(self, memory: _Memory) -> None:
        self._memory, self._next_cron = memory, self._cron.after(memory.cron_served)
        with suppress(StorageError), self._database.writing() as connection:
            state.write(connection, _KEY, memory.model_dump_json())
