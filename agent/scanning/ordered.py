"""Work on several items at once, and answer in their order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_AHEAD = 64  # items a thread, so that one slow file leaves the other threads work


def in_order(
    work: Callable[[_Item], _Result], items: Iterable[_Item], jobs: int
) -> Generator[_Result]:
    """Two threads for each parser keep it busy: one reads and hashes while the other waits."""
    threads = ThreadPoolExecutor(2 * jobs)
    pending: deque[Future[_Result]] = deque()
    try:
        for item in items:
            pending.append(threads.submit(work, item))
            while pending and (pending[0].done() or len(pending) > _AHEAD * jobs):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
