"""Scan what appears in the watched folders, once, when it has stopped changing. Never writes there.

Change events give speed. Sweeps give certainty: at the start, after any fault, and now and then
for file systems that send no events.
"""

import hashlib
import math
import os
import re
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from agent.daemon.events import Origin
from agent.daemon.paths import how_to_grant
from agent.daemon.service import Service
from agent.daemon.watch.folder_events import FolderEvents
from agent.scanning.concurrency import in_order
from agent.scanning.verdict import Verdict
from agent.store import watch_marks
from agent.store.database import StorageError
from agent.store.watch_marks import FAILED, Mark
from vendor_kit.common.errors import InsituError
from vendor_kit.features.samples import walk

_TICK_SECONDS = 0.1
_SWEEP_SECONDS = 300
_SWEEP_SECONDS_WITHOUT_EVENTS = 5
_RETRY_SECONDS = 2
_PATIENCE = 15  # times the settling time, for a file that looks unfinished
_BATCH = 200
_MOST_WAITING = 100_000
# Suricata's unfinished files, and its notes on finished ones.
_IGNORED = re.compile(r"/tmp/file\.\d+$|/[0-9a-f]{64}\.\d+\.\d+\.json$")


@dataclass(frozen=True)
class _Waiting:
    stamp: str
    since: float
    due: float


def _stamp(path: Path) -> str | None:
    """None for what is gone, or is not a plain file."""
    try:
        status = path.lstat()
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Watcher:
    """A thread that gives each file in the watched folders a verdict once it is whole."""

    def __init__(self, service: Service, folders: tuple[Path, ...]) -> None:
        self._service = service
        self._database = service.site.local
        self._wanted = self._folders = folders
        self._reconfigured = True
        self._settle = 0.0
        self._own: tuple[str, ...] = ()
        self._waiting: dict[Path, _Waiting] = {}
        self._unmarked: dict[Path, Mark] = {}
        self._sweep: Iterator[None] | None = None
        self._swept_at = 0.0
        self._missed_events = False
        # A kill can fall between a verdict's line and its mark.
        self._logged = service.log.recent_ids() if folders else set()
        service.metrics.gauges["watch_waiting_files"].set_function(lambda: len(self._waiting))
        self.thread = threading.Thread(target=self._run, name="watch", daemon=True)

    def configure(self, folders: tuple[Path, ...]) -> None:
        """Watch these from now on, under the site's present settings. Any thread may call it."""
        self._wanted, self._reconfigured = folders, True

    def _run(self) -> None:
        while not self._service.stopping.is_set():
            try:
                if self._reconfigured:
                    self._begin()
                with closing(FolderEvents()) as events:
                    self._follow(events)
            except (OSError, InsituError) as error:
                self._service.set_problem("watch", f"Watching folders failed, and resumes: {error}")
                self._service.stopping.wait(_RETRY_SECONDS)

    def _begin(self) -> None:
        self._reconfigured = False
        site, log = self._service.site, self._service.log
        self._folders, self._settle = self._wanted, site.settings.watch.settle_seconds
        self._waiting.clear()  # the sweep finds again those that are still watched
        # The site's own files change at every scan. A folder inside the home can still be watched.
        self._own = (f"{site.home}/",) * any(map(site.home.is_relative_to, self._folders))
        self._own += (str(log.path.resolve()),) if log.path else ()
        with suppress(InsituError):
            watch_marks.retry_failed(self._database)

    def _follow(self, events: FolderEvents) -> None:
        """Returns at a reload, or when a folder has come, gone or been replaced."""
        present = self._present()
        missing = [folder for folder in self._folders if folder not in present]
        problem = missing and (
            f"Cannot read {', '.join(map(str, missing))}. Restore the folder if it is missing."
            f" {how_to_grant(missing[0])}"
        )
        self._service.set_problem("folders", problem or None)
        self._sweep, self._swept_at = None, -math.inf
        for folder in present:
            events.follow(folder)
        while not self._service.stopping.wait(_TICK_SECONDS):
            changed, overflowed = events.changes()
            # A folder that is moved in brings files that send no events.
            self._notice([*changed, *walk(filter(_is_real_folder, changed))])
            self._missed_events |= overflowed or events.exhausted
            pause = _SWEEP_SECONDS_WITHOUT_EVENTS if self._missed_events else _SWEEP_SECONDS
            if not self._sweep and time.monotonic() > self._swept_at + pause:
                if self._missed_events:  # among them, perhaps, those of new folders
                    for folder in present:
                        events.follow(folder)
                self._sweep, self._missed_events = self._sweeping(tuple(present)), False
            self._work()
            self._service.set_problem("watch", None)
            if self._reconfigured or self._present() != present:
                return

    def _present(self) -> dict[Path, int]:
        readable = (f for f in self._folders if os.access(f, os.R_OK | os.X_OK))
        return {folder: folder.stat().st_ino for folder in readable}

    def _work(self) -> None:
        """Sweep and scan for a moment, and then look at the events again."""
        until = time.monotonic() + 0.5
        while self._sweep and len(self._waiting) < _MOST_WAITING and time.monotonic() < until:
            if next(self._sweep, True):
                self._sweep, self._swept_at = None, time.monotonic()
        now = time.monotonic()
        due = (path for path, waiting in list(self._waiting.items()) if waiting.due <= now)
        while time.monotonic() < now + 2 and not self._service.stopping.is_set():
            self._save_marks()
            if not (batch := list(islice(due, _BATCH))):
                break
            self._scan(batch)
        self._save_marks()

    def _sweeping(self, folders: tuple[Path, ...]) -> Iterator[None]:
        files = walk(folders)
        unlisted = None
        while batch := list(islice(files, _BATCH)):
            unlisted = unlisted or next(filter(_is_real_folder, batch), None)
            self._notice(batch)
            yield
        top = unlisted and next(filter(unlisted.is_relative_to, folders))
        problem = top and f"Cannot read {unlisted}. {how_to_grant(top)}"
        self._service.set_problem("subfolders", problem)
        yield from watch_marks.forget_missing(self._database, folders)

    def _notice(self, paths: list[Path]) -> None:
        stamps = {
            path: stamp
            for path in paths
            if not _IGNORED.search(name := str(path)) and not name.startswith(self._own)
            if (stamp := _stamp(path))
        }
        marks = watch_marks.read(self._database, list(stamps))
        now = time.monotonic()
        for path, stamp in stamps.items():
            known = self._waiting.get(path) or self._unmarked.get(path) or marks.get(path)
            if not known or known.stamp != stamp:
                self._waiting[path] = _Waiting(stamp, now, now + self._settle)

    def _scan(self, paths: list[Path]) -> None:
        marks = watch_marks.read(self._database, paths)
        with closing(in_order(self._examine, paths, self._service.jobs)) as results:
            for path, result in zip(paths, results, strict=True):
                if self._service.stopping.is_set():
                    return
                waiting = self._waiting[path]
                if not result or _stamp(path) != waiting.stamp:
                    del self._waiting[path]
                    self._notice([path])
                else:
                    self._conclude(
                        path, waiting, *result, self._unmarked.get(path, marks.get(path))
                    )

    def _examine(self, path: Path) -> tuple[Verdict, float] | None:
        waiting = self._waiting.get(path)
        if not waiting or _stamp(path) != waiting.stamp:
            return None
        scanner = self._service.scanner.via("watch")
        return self._service.timed(partial(scanner.scan_path, path, self._folders))

    def _conclude(
        self, path: Path, waiting: _Waiting, verdict: Verdict, seconds: float, before: Mark | None
    ) -> None:
        is_stub = int(waiting.stamp.partition(" ")[0]) < len(b"MZ")
        given_up = waiting.since + _PATIENCE * self._settle
        if (verdict.cut or verdict.verdict == "error" or is_stub) and time.monotonic() < given_up:
            self._waiting[path] = replace(waiting, due=given_up)
            return
        outcome = verdict.sha256 or "not PE"
        if verdict.score is None and verdict.verdict == "error":
            outcome = f"{FAILED} {verdict.sha256} {verdict.reason}"
        key = os.fsencode(f"{path}\0{waiting.stamp}\0{outcome}")
        origin = Origin("watch", event_id=hashlib.sha256(key).hexdigest()[:32])
        # Suricata touches a file that it sees again.
        is_repeat = origin.event_id in self._logged or (before and before.outcome == outcome)
        if is_repeat or self._service.report(verdict, origin, seconds):
            del self._waiting[path]
            # What failed through no fault of its own is tried again by the next sweep.
            is_final = verdict.verdict != "error" or verdict.cause
            self._unmarked[path] = Mark(waiting.stamp if is_final else "", outcome)
        else:
            self._waiting[path] = replace(waiting, due=time.monotonic() + _PATIENCE * self._settle)

    def _save_marks(self) -> None:
        if not self._unmarked:
            return
        recorder = self._service.scanner.recorder
        recorder.flush()  # a marked file is never read again, so its vector is stored first
        try:
            if recorder.fault:
                raise StorageError(recorder.fault.cause, recorder.fault.remedy)
            watch_marks.write(self._database, self._unmarked)
            self._unmarked.clear()
        except StorageError:
            if len(self._unmarked) > _MOST_WAITING:
                raise


def _is_real_folder(path: Path) -> bool:
    return not os.path.islink(path) and os.path.isdir(path)  # noqa: PTH112, PTH114
