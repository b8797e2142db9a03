"""Parse files in separate processes, so that a file can cost no more than its own verdict."""

import atexit
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from vendor_kit.common.cores import usable_cores
from vendor_kit.features.causes import Cause
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.containers.pool import Unpackers
from vendor_kit.features.messages import REQUEST, Reply, send_parts
from vendor_kit.features.processes import WorkerError, Workers
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import too_large


@dataclass(frozen=True)
class Limits:
    """What one file may cost a parser."""

    max_file_bytes: int = 256 << 20
    seconds: float = 30
    memory_bytes: int = 1 << 30  # beyond an idle worker's; the file itself counts


class ExtractorPool(Workers):
    """Up to `jobs` parsers, started when needed. Any number of threads may share it."""

    def __init__(self, jobs: int, limits: Limits) -> None:
        super().__init__("vendor_kit.features.worker", jobs, limits.memory_bytes)
        self.jobs = jobs
        self.limits = limits
        # More than the parsers, since each waits for them, and so that mail can pass a disc image.
        self.unpackers = Unpackers(jobs + 2, limits.memory_bytes, limits.max_file_bytes)

    def extract(self, data: bytes) -> Extraction:
        """The file's vector, or why it has none. Raises only if no worker can run at all."""
        return self.extract_batch([data])[0]

    def extract_batch(self, files: Sequence[bytes]) -> list[Extraction]:
        """The same for several small files, which one worker takes without a pause between."""
        done: list[Extraction] = []
        try:
            done.extend(_extraction(*answer) for answer in self._ask(files, wants_record=False))
        except WorkerError as error:
            if len(files) > 1:  # the rest go one by one, so that only the file at fault is blamed
                return done + [self.extract(data) for data in files[len(done) :]]
            cause = error.cause_in(Cause.BROKEN_PROGRAM)
            seconds = self.limits.seconds if cause == Cause.TIME else 0
            return [Extraction(None, error=error.reason, cause=cause, seconds=seconds)]
        return done

    def describe(self, data: bytes) -> dict[str, Any] | None:
        """The raw record with `string_examples`, under the same limits. None on any failure."""
        with suppress(WorkerError):
            [(reply, _)] = self._ask([data], wants_record=True)
            return None if reply.failed else json.loads(reply.body)
        return None

    def close(self) -> None:
        """Stop every worker now. Calls still in progress return an error."""
        self.unpackers.close()
        super().close()

    def _ask(self, files: Sequence[bytes], wants_record: bool) -> Iterator[tuple[Reply, float]]:
        if (size := max(map(len, files))) > self.limits.max_file_bytes:
            raise WorkerError(too_large(size, self.limits.max_file_bytes), Cause.FILE_SIZE)
        with self.borrowed() as worker, worker.exchange(self.limits.seconds):
            started = time.monotonic()
            with suppress(ConnectionError):  # it may have said why before it hung up
                for number, data in enumerate(files, 1):
                    heading = REQUEST.pack(wants_record, number < len(files), len(data))
                    send_parts(worker.channel, heading, data)
            for _ in files:
                yield worker.receive(started + self.limits.seconds), time.monotonic() - started
                started = time.monotonic()


def _extraction(reply: Reply, seconds: float) -> Extraction:
    if reply.failed or len(reply.body) != 4 * len(COLUMNS):
        reason = reply.body.decode(errors="replace")
        return Extraction(None, error=reason, cause=Cause.BROKEN_PROGRAM, seconds=seconds)
    return Extraction(np.frombuffer(reply.body, np.float32).copy(), reply.cut, seconds=seconds)


@cache
def shared_pool(process: int) -> ExtractorPool:
    """The default parsers of the process with this ID. A forked child must not use its parent's."""
    pool = ExtractorPool(usable_cores(), Limits())
    atexit.register(pool.close)
    return pool
