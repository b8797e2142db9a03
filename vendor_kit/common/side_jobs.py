"""Work that spare threads do beside a main job. Results never depend on who did it."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Self


class Once[Result]:
    """A call that runs at most once, on whichever thread asks first. Others wait for it."""

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work, self._lock = work, threading.Lock()
        self._results: list[Result] = []

    def __call__(self) -> Result:
        """The result. If the work fails, the next call tries it again."""
        if not self._results:
            with self._lock:
                if not self._results:
                    self._results.append(self._work())
        return self._results[0]


class SideJobs:
    """All but one of `threads` take up jobs in order. The main thread runs those it needs first."""

    def __init__(self, threads: int = 1) -> None:
        self._spare = threads - 1
        self._pool = ThreadPoolExecutor(self._spare) if self._spare else None
        self._started: list[Future[object]] = []
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for job in self._started:
            job.cancel()
        self._closed = True
        if self._pool:
            self._pool.shutdown()

    def start[Result](self, work: Callable[[], Result]) -> Once[Result]:
        """Call what this returns to get the result."""
        job = Once(work)
        if self._pool:
            self._started.append(self._pool.submit(job))
        return job

    def until_closed(self, step: str, done: int, total: int | None) -> None:
        """A long job's `Progress`. It ends the job once the main one has failed or been stopped."""
        if self._closed:
            raise CancelledError

    def busy(self) -> int:
        """How many spare threads have work."""
        return min(self._spare, sum(not job.done() for job in self._started))


def results_of[Result](jobs: Iterable[Once[Result]]) -> list[Result]:
    """In order. The caller works from the last job, to meet the spare threads halfway."""
    return [job() for job in reversed(list(jobs))][::-1]
