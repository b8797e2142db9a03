"""Open containers in separate processes, so that one can cost no more than its own verdict."""

import json
import socket
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from vendor_kit.common.memory_file import memory_file
from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.findings import ContainerLimits, Finding, Kind
from vendor_kit.features.content import Content
from vendor_kit.features.processes import Worker, WorkerError, Workers

Found = tuple[Finding, bytes]


class Unpackers(Workers):
    """Up to `count` workers, started when needed. Any number of threads may share them."""

    def __init__(self, count: int, memory_bytes: int, max_file_bytes: int) -> None:
        super().__init__("vendor_kit.features.containers.worker", count, memory_bytes)
        self._max_file_bytes = max_file_bytes

    def unpack(
        self, content: Content, limits: ContainerLimits, password: str | None = None
    ) -> Generator[Found]:
        """Each finding in a whole file, as it comes. A program's first comes with its bytes.

        Time that the caller takes over a finding does not count against the limit.
        """
        request = json.dumps([asdict(limits), self._max_file_bytes, password]).encode()
        seconds = limits.seconds_for(content.size)
        try:
            with self.borrowed() as worker, worker.exchange(seconds):
                with _as_descriptor(content) as descriptor:
                    socket.send_fds(worker.channel, [request], [descriptor])
                yield from self._findings(worker, seconds)
        except WorkerError as error:
            yield Finding.fault(error.cause_in(Cause.BROKEN_CONTAINER), error.reason), b""

    def _findings(self, worker: Worker, seconds: float) -> Iterator[Found]:
        deadline = time.monotonic() + seconds
        while body := worker.receive(deadline).body:
            has_data, parent, name, kind, fragment, sha256, size, cause, reason = json.loads(body)
            data = worker.receive(deadline, self._max_file_bytes).body if has_data else b""
            paused = time.monotonic()
            facts = sha256, size, cause and Cause(cause), reason
            yield Finding(parent, name, Kind(kind), fragment, *facts), data
            deadline += time.monotonic() - paused


@contextmanager
def _as_descriptor(content: Content) -> Iterator[int]:
    if isinstance(content.source, int):
        yield content.source
    else:
        with memory_file() as copy:
            copy.write(content.source)
            copy.flush()
            yield copy.fileno()
