"""Sharing work and memory between threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

SMALL_BYTES = 1 << 20  # such files are bounded by the number of threads, and never wait
_AHEAD = 64  # items a thread, so that one slow file leaves the other threads work


class ByteBudget:
    """A semaphore that counts bytes."""

    def __init__(self, total: int) -> None:
        self._free = total
        self._changed = threading.Condition()

    def take(self, size: int, timeout: float | None) -> bool:
        """Wait for `size` bytes, and tell whether they were granted in time."""
        with self._changed:
            if granted := self._changed.wait_for(lambda: self._free >= size, timeout):
                self._free -= size
            return granted

    def give_back(self, size: int) -> None:
        """Release what `take` granted."""
        with self._changed:
            self._free += size
            self._changed.notify_all()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Hold `size` bytes for the block, however long it must wait for them."""
        self.take(size, None)
        try:
            yield
        finally:
            self.give_back(size)


def in_order[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], jobs: int
) -> Generator[Result]:
    """Two threads for each parser keep it busy: one reads and hashes while the other waits."""
    threads = ThreadPoolExecutor(2 * jobs)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(work, item))
            while pending and (pending[0].done() or len(pending) > _AHEAD * jobs):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
