"""A limit on the bytes that many threads hold together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

SMALL_BYTES = 1 << 20  # such files are bounded by the number of threads, and never wait


class ByteBudget:
    def __init__(self, total: int) -> None:
        self._free = total
        self._changed = threading.Condition()

    def take(self, size: int, timeout: float | None) -> bool:
        with self._changed:
            if granted := self._changed.wait_for(lambda: self._free >= size, timeout):
                self._free -= size
            return granted

    def give_back(self, size: int) -> None:
        with self._changed:
            self._free += size
            self._changed.notify_all()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.take(size, None)
        try:
            yield
        finally:
            self.give_back(size)
