"""`insitu scan`: through the daemon for as long as one answers, and otherwise in this process."""

import gc
import os
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from agent.scanning.ordered import in_order
from agent.scanning.remote import DaemonClient, find_daemon
from agent.scanning.verdict import Verdict
from vendor_kit.features.samples import walk


def scan_files(home: Path, paths: Iterable[Path], jobs: int | None) -> Generator[Verdict]:
    """A verdict for each file, in the order of `walk` and under the name that it gives."""
    unanswered: deque[Path] = deque()

    def noted(path: Path) -> Path:
        unanswered.append(path)
        return path

    files = map(noted, walk(paths))
    if daemon := find_daemon(home):
        for verdict in _through_daemon(daemon, files, jobs):
            yield replace(verdict, path=str(unanswered.popleft()))
        if not unanswered:
            return
    for verdict in _here(home, chain(list(unanswered), files), jobs):
        yield replace(verdict, path=str(unanswered.popleft()))


def _through_daemon(
    daemon: DaemonClient, files: Iterable[Path], jobs: int | None
) -> Iterator[Verdict]:
    with closing(daemon):
        try:
            yield from in_order(daemon.scan_path, files, min(jobs or daemon.jobs, daemon.jobs))
        except OSError:
            return


@contextmanager
def _quick_imports() -> Iterator[None]:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # imports make no garbage worth the search
    # Numba loads SciPy if it can, for no use here.
    hidden = sys.modules.setdefault("scipy", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules["scipy"]
        gc.freeze()
        gc.enable()


def _here(home: Path, files: Iterable[Path], jobs: int | None) -> Iterator[Verdict]:
    with ExitStack() as stack:
        with _quick_imports():
            from agent.scanning.workers import extractor_pool
            from agent.store.settings import site_settings

            pool = stack.enter_context(extractor_pool(site_settings(home).scan, jobs))
            pool.warm()  # it loads while this process does
            from agent.scanning.scanner import Scanner
            from agent.store.site import Site

            scanner = Scanner(stack.enter_context(Site.open(home)), pool)
            stack.callback(scanner.recorder.close)
            scanner.classifier().warm()
        yield from in_order(scanner.scan_path, files, pool.jobs)
