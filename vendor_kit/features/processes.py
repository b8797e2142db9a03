"""Worker processes, which are killed when they overrun and replaced when they fail."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from vendor_kit.common.errors import InsituError
from vendor_kit.features.causes import Cause
from vendor_kit.features.messages import LONGEST_BODY, Reply, over_memory, receive_reply

_START_SECONDS = 600  # the very first start compiles, perhaps on a busy host
_LAST_BYTES = 2 << 20  # Python asks for memory a mebibyte at a time
_STARVED = 0.8  # of its time spent waiting for a processor


class WorkerError(Exception):
    """No answer came. Without a cause, and unless the worker crashed, the file is not to blame."""

    def __init__(self, reason: str, cause: Cause | None = None, crashed: bool = False) -> None:
        super().__init__(reason)
        self.reason, self._cause, self._crashed = reason, cause, crashed

    def cause_in(self, broken: Cause) -> Cause | None:
        """The cause, given the one for a file that crashes this kind of worker."""
        return broken if self._crashed else self._cause


class Workers:
    """Up to `count` processes that run `module`, started when needed. Threads may share them."""

    def __init__(self, module: str, count: int, memory_bytes: int) -> None:
        self._module, self._memory_bytes = module, memory_bytes
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []
        self._closed = False
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm(self) -> None:
        """Start the first worker without waiting for it."""
        with self._lock:
            if not self._workers and not self._closed:
                self._idle.append(self._started())

    def close(self) -> None:
        """Stop every worker now. Calls still in progress return an error."""
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.kill()
            while self._idle:
                self._idle.pop().close()

    @contextmanager
    def borrowed(self) -> Iterator[Worker]:
        """A worker, which serves again only if the block ends well."""
        with self._turns:
            worker, spent = self._borrow(), True
            try:
                yield worker
                spent = worker.spent
            finally:
                self._give_back(worker, spent)

    def _started(self) -> Worker:
        worker = Worker(self._module, self._memory_bytes)
        self._workers.add(worker)
        return worker

    def _borrow(self) -> Worker:
        with self._lock:
            while self._idle:
                worker = self._idle.pop()
                if worker.is_alive():
                    return worker
                self._workers.remove(worker)  # it died idle, which is no file's fault
                worker.close()
            if self._closed:
                raise WorkerError("The scanner is shutting down")
            try:
                return self._started()
            except OSError as error:
                raise WorkerError(f"No parser could be started ({error.strerror})") from error

    def _give_back(self, worker: Worker, spent: bool) -> None:
        with self._lock:
            if not spent and not self._closed:
                self._idle.append(worker)
                return
            self._workers.remove(worker)
        worker.close()


class Worker:
    """One process, and the socket to it."""

    def __init__(self, module: str, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._ready = self.spent = False
        self.channel, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                # -P: the working directory may be the folder under scan. Import nothing from it.
                [sys.executable, "-P", "-m", module, str(memory_bytes)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # out of the reach of Ctrl-C
            )

    @contextmanager
    def exchange(self, seconds: float) -> Iterator[None]:
        """Wait for the worker to start, and turn what then goes wrong into a WorkerError."""
        try:
            self._await_start()
        except OSError as error:
            raise WorkerError(self._death().reason) from error
        self.channel.settimeout(seconds)
        self._waited = self._seconds_waited()
        try:
            yield
        except TimeoutError as error:
            raise self._overrun(seconds) from error
        except OSError as error:
            raise self._death() from error

    def receive(self, deadline: float, most: int = LONGEST_BODY) -> Reply:
        """The next reply, inside an `exchange`."""
        reply = receive_reply(self.channel, deadline, most)
        self.spent = reply.last
        if reply.failed and reply.body.decode(errors="replace") == over_memory(self._memory_bytes):
            raise WorkerError(over_memory(self._memory_bytes), Cause.MEMORY)
        return reply

    def is_alive(self) -> bool:
        """Whether the process still runs."""
        return self._process.poll() is None

    def kill(self) -> None:
        """End the process, and any that it has started."""
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kill the process, and wait for it."""
        self.kill()
        self._process.wait()
        self.channel.close()

    def _await_start(self) -> None:
        if not self._ready:
            first = receive_reply(self.channel, time.monotonic() + _START_SECONDS)
            if first.failed:
                raise InsituError(
                    f"The feature extractor cannot start: {first.body.decode()}.",
                    "Check that the installation is whole and that the cache's disk has room.",
                )
            self._ready = True

    def _death(self) -> WorkerError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)  # it hangs up a moment before it can be asked why
        self.kill()
        status = self._process.wait()
        how = str(signal.strsignal(-status)).lower() if status < 0 else f"exit status {status}"
        from_outside = -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
        return WorkerError(f"The parser's process died ({how})", crashed=not from_outside)

    def _seconds_waited(self) -> float:
        """For a processor, since it started. 0 if the kernel does not say."""
        with suppress(OSError), open(f"/proc/{self._process.pid}/schedstat", "rb", 0) as times:  # noqa: PTH123
            return int(times.read(100).split()[1]) / 1e9
        return 0

    def _overrun(self, seconds: float) -> WorkerError:
        """With no memory left at all, Python can spin while it raises MemoryError."""
        with suppress(OSError):
            pages = int(Path(f"/proc/{self._process.pid}/statm").read_bytes().split()[0])
            cap, _ = resource.prlimit(self._process.pid, resource.RLIMIT_AS)
            if 0 <= cap - pages * resource.getpagesize() < _LAST_BYTES:
                return WorkerError(over_memory(self._memory_bytes), Cause.MEMORY)
        is_overload = self._seconds_waited() - self._waited > _STARVED * seconds
        reason = f"Parsing went over the time limit of {seconds:g} s"
        return WorkerError(reason, None if is_overload else Cause.TIME)
