"""Parse files in separate processes, so that a file can cost no more than its own verdict."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from vendor_kit.errors import InsituError
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.messages import REQUEST, Reply, failure, over_memory, receive_reply
from vendor_kit.features.result import Extraction
from vendor_kit.features.samples import too_large

_START_SECONDS = 600  # the very first start compiles, perhaps on a busy host
_LAST_BYTES = 2 << 20  # Python asks for memory a mebibyte at a time


@dataclass(frozen=True)
class Limits:
    max_file_bytes: int = 256 << 20
    seconds: float = 30
    memory_bytes: int = 1 << 30  # beyond an idle worker's; the file itself counts


class ExtractorPool:
    """Up to `jobs` workers, started when needed. Any number of threads may share it."""

    def __init__(self, jobs: int, limits: Limits) -> None:
        self.jobs = jobs
        self.limits = limits
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker] = []
        self._closed = False
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm(self) -> None:
        """Start the first worker without waiting for it."""
        with self._lock:
            if not self._workers and not self._closed:
                self._idle.append(self._started())

    def extract(self, data: bytes) -> Extraction:
        """Raises only if no worker can run on this host at all."""
        reply = self._ask(data, wants_record=False)
        if reply.failed or len(reply.body) != 4 * len(COLUMNS):
            return Extraction(None, error=reply.body.decode(errors="replace"))
        return Extraction(np.frombuffer(reply.body, np.float32).copy(), reply.cut)

    def describe(self, data: bytes) -> dict[str, Any] | None:
        """The raw record with `string_examples`, under the same limits. None on any failure."""
        reply = self._ask(data, wants_record=True)
        return None if reply.failed else json.loads(reply.body)

    def close(self) -> None:
        """Stop every worker now. Calls still in progress return an error."""
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.kill()
            while self._idle:
                self._idle.pop().close()

    def _ask(self, data: bytes, wants_record: bool) -> Reply:
        if len(data) > self.limits.max_file_bytes:
            return failure(too_large(len(data), self.limits.max_file_bytes), last=False)
        with self._turns:
            if not (worker := self._borrow()):
                return failure("The scanner is shutting down", last=False)
            spent = True
            try:
                reply = worker.ask(data, wants_record)
                spent = reply.last
            finally:
                self._give_back(worker, spent)
        return reply

    def _started(self) -> "_Worker":
        worker = _Worker(self.limits)
        self._workers.add(worker)
        return worker

    def _borrow(self) -> "_Worker | None":
        with self._lock:
            while self._idle:
                worker = self._idle.pop()
                if worker.is_alive():
                    return worker
                self._workers.remove(worker)  # it died idle, which is no file's fault
                worker.close()
            return None if self._closed else self._started()

    def _give_back(self, worker: "_Worker", spent: bool) -> None:
        with self._lock:
            if not spent and not self._closed:
                self._idle.append(worker)
                return
            self._workers.remove(worker)
        worker.close()


class _Worker:
    def __init__(self, limits: Limits) -> None:
        self._seconds = limits.seconds
        self._memory_bytes = limits.memory_bytes
        self._ready = False
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                # -P: the working directory may be the folder under scan. Import nothing from it.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "vendor_kit.features.worker",
                    str(limits.memory_bytes),
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # out of the reach of Ctrl-C
            )

    def ask(self, data: bytes, wants_record: bool) -> Reply:
        try:
            self._await_start()
            deadline = time.monotonic() + self._seconds
            self._channel.settimeout(self._seconds)
            with suppress(ConnectionError):  # it may have said why before it hung up
                self._channel.sendall(REQUEST.pack(wants_record, len(data)))
                self._channel.sendall(data)
            return receive_reply(self._channel, deadline)
        except TimeoutError:
            reason = self._overrun()
        except OSError:
            reason = f"The parser's process died ({self._cause_of_death()})"
        return failure(reason, last=True)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._channel.close()

    def _await_start(self) -> None:
        if not self._ready:
            first = receive_reply(self._channel, time.monotonic() + _START_SECONDS)
            if first.failed:
                raise InsituError(
                    f"The feature extractor cannot start: {first.body.decode()}.",
                    "Check that the installation is whole and that the cache's disk has room.",
                )
            self._ready = True

    def _cause_of_death(self) -> str:
        self.kill()
        status = self._process.wait()
        return str(signal.strsignal(-status)).lower() if status < 0 else f"exit status {status}"

    def _overrun(self) -> str:
        """With no memory left at all, Python can spin while it raises MemoryError."""
        with suppress(OSError):
            pages = int(Path(f"/proc/{self._process.pid}/statm").read_bytes().split()[0])
            cap, _ = resource.prlimit(self._process.pid, resource.RLIMIT_AS)
            if 0 <= cap - pages * resource.getpagesize() < _LAST_BYTES:
                return over_memory(self._memory_bytes)
        return f"Parsing went over the time limit of {self._seconds:g} s"
