"""How a worker process starts, limits itself and ends."""

import gc
import os
import resource
import select
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vendor_kit.features.messages import Reply, failure, over_memory, send_reply

_MOST_GROWTH = 128 << 20


class Containment:
    """Caps this process at `memory_bytes` beyond what it has now."""

    def __init__(self, memory_bytes: int) -> None:
        mapped, self._resident = _memory()
        _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        if ceiling == resource.RLIM_INFINITY or mapped + memory_bytes < ceiling:
            resource.setrlimit(resource.RLIMIT_AS, (mapped + memory_bytes,) * 2)

    def has_grown(self) -> bool:
        """Whether the worker is better replaced."""
        return _memory()[1] > self._resident + _MOST_GROWTH


def run(start: Callable[[], object], serve: Callable[[socket.socket, Containment], None]) -> None:
    """A worker's whole life. Its first reply says whether `start` went well."""
    with suppress(ConnectionError):
        _run(start, serve, int(sys.argv[1]))
    os._exit(0)


def _run(
    start: Callable[[], object],
    serve: Callable[[socket.socket, Containment], None],
    memory_bytes: int,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would keep the file
    channel = socket.socket(fileno=0)
    threading.Thread(target=_exit_with_parent, args=[channel], daemon=True).start()
    gc.disable()  # imports make no garbage worth the search
    try:
        start()
    except Exception as error:
        send_reply(channel, failure(f"{type(error).__name__}: {error}", last=True))
        return
    gc.freeze()
    gc.enable()
    containment = Containment(memory_bytes)
    send_reply(channel, Reply(b""))
    with suppress(MemoryError):  # out of the handler first: its traceback holds the memory
        serve(channel, containment)
        return
    send_reply(channel, failure(over_memory(memory_bytes), last=True))


def _exit_with_parent(channel: socket.socket) -> None:
    hang_up = select.poll()
    hang_up.register(channel, select.POLLHUP)
    hang_up.poll()
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # with any program that it has started
    os._exit(0)


def _memory() -> tuple[int, int]:
    """Bytes mapped, and bytes resident."""
    mapped, resident, *_ = Path("/proc/self/statm").read_bytes().split()
    return int(mapped) * resource.getpagesize(), int(resident) * resource.getpagesize()
