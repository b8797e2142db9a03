"""Scan through the daemon for as long as one answers, and otherwise in this process."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from agent.scanning.concurrency import in_order
from agent.scanning.remote import find_daemon
from agent.scanning.verdict import Verdict
from vendor_kit.features.samples import walk

if TYPE_CHECKING:
    from agent.scanning.scanner import Scanner


class ScanSession:
    """Each call's scans are recorded when it ends. Its own parsers last until `close`."""

    def __init__(self, home: Path, jobs: int | None) -> None:
        self._home, self._jobs = home, jobs
        self._scanner: Scanner | None = None
        self._starting = threading.Lock()
        self._resources = ExitStack()

    def scan_paths(self, paths: Iterable[Path]) -> Generator[Verdict]:
        """A verdict for each file, in the order of `walk` and under the name that it gives."""
        unanswered: deque[Path] = deque()

        def noted(path: Path) -> Path:
            unanswered.append(path)
            return path

        files = map(noted, walk(paths))
        if daemon := find_daemon(self._home):
            jobs = min(self._jobs or daemon.jobs, daemon.jobs)
            with closing(daemon), suppress(OSError):
                for verdict in in_order(daemon.scan_path, files, jobs):
                    yield replace(verdict, path=str(unanswered.popleft()))
            if not unanswered:
                return
        with self._own_scanner() as scanner:
            for verdict in in_order(scanner.scan_path, chain([*unanswered], files), scanner.jobs):
                yield replace(verdict, path=str(unanswered.popleft()))

    def scan_bytes(self, data: bytes) -> Verdict:
        """The verdict for a file that has no name."""
        if daemon := find_daemon(self._home):
            with closing(daemon), suppress(OSError):
                return daemon.scan_bytes(data)
        with self._own_scanner() as scanner:
            return scanner.scan_bytes(data, None)

    def close(self) -> None:
        """Stop the parsers, if any were started."""
        with self._starting:
            self._scanner = None
            self._resources.close()

    @contextmanager
    def _own_scanner(self) -> Iterator[Scanner]:
        with self._starting:
            scanner = self._scanner = self._scanner or self._start()
        yield scanner
        scanner.recorder.flush()

    def _start(self) -> Scanner:
        from agent.scanning.workers import extractor_pool
        from agent.store.settings import site_settings

        with ExitStack() as stack:
            pool = stack.enter_context(extractor_pool(site_settings(self._home).scan, self._jobs))
            pool.warm()  # it loads while this process does
            from agent.scanning.scanner import Scanner
            from agent.store.site import Site

            scanner = Scanner(stack.enter_context(Site.open(self._home)), pool)
            stack.callback(scanner.recorder.close)
            self._resources = stack.pop_all()
        return scanner
