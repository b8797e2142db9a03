"""Parse files in separate processes, so that a file can cost no more than its own verdict."""

import atexit
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from vendor_kit.features.causes import Cause
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.containers.pool import Unpackers
from vendor_kit.features.messages import REQUEST, Reply
from vendor_kit.features.processes import WorkerError, Workers
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import too_large


@dataclass(frozen=True)
class Limits:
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
        """Raises only if no worker can run on this host at all."""
        try:
            reply, seconds = self._ask(data, wants_record=False)
        except WorkerError as error:
            cause = error.cause_in(Cause.BROKEN_PROGRAM)
            seconds = self.limits.seconds if cause == Cause.TIME else 0
            return Extraction(None, error=error.reason, cause=cause, seconds=seconds)
        if reply.failed or len(reply.body) != 4 * len(COLUMNS):
            reason = reply.body.decode(errors="replace")
            return Extraction(None, error=reason, cause=Cause.BROKEN_PROGRAM, seconds=seconds)
        return Extraction(np.frombuffer(reply.body, np.float32).copy(), reply.cut, seconds=seconds)

    def describe(self, data: bytes) -> dict[str, Any] | None:
        """The raw record with `string_examples`, under the same limits. None on any failure."""
        with suppress(WorkerError):
            reply, _ = self._ask(data, wants_record=True)
            return None if reply.failed else json.loads(reply.body)
        return None

    def close(self) -> None:
        """Stop every worker now. Calls still in progress return an error."""
        self.unpackers.close()
        super().close()

    def _ask(self, data: bytes, wants_record: bool) -> tuple[Reply, float]:
        if len(data) > self.limits.max_file_bytes:
            raise WorkerError(too_large(len(data), self.limits.max_file_bytes), Cause.FILE_SIZE)
        with self.borrowed() as worker, worker.exchange(self.limits.seconds):
            started = time.monotonic()
            with suppress(ConnectionError):  # it may have said why before it hung up
                worker.channel.sendall(REQUEST.pack(wants_record, len(data)))
                worker.channel.sendall(data)
            return worker.receive(started + self.limits.seconds), time.monotonic() - started


@cache
def shared_pool(process: int) -> ExtractorPool:
    """The default parsers of the process with this ID. A forked child must not use its parent's."""
    pool = ExtractorPool(len(os.sched_getaffinity(0)), Limits())
    atexit.register(pool.close)
    return pool
