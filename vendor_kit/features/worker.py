"""The process that parses files. Its standard input is a socket to the pool."""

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

from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.messages import REQUEST, send_reply
from vendor_kit.features.result import Extraction

_MOST_GROWTH = 128 << 20
# Has every table that a kernel reads, so that no compiling is left for a timed file.
_FIRST_FILE = PeSpec(
    imports={"a.dll": ["A"]}, exports=["A"], relocations=[8], unwind_records=[b"\1\0\0\0"]
)


def main(memory_bytes: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would keep the file
    channel = socket.socket(fileno=0)
    threading.Thread(target=_exit_with_parent, args=[channel], daemon=True).start()
    try:
        extract = _loaded()
        first = extract(build_pe(_FIRST_FILE))
    except Exception as error:
        send_reply(channel, Extraction(None, error=f"{type(error).__name__}: {error}"))
        return
    gc.freeze()
    gc.enable()
    mapped, resident = _memory()
    _, ceiling = resource.getrlimit(resource.RLIMIT_AS)
    if ceiling == resource.RLIM_INFINITY or mapped + memory_bytes < ceiling:
        resource.setrlimit(resource.RLIMIT_AS, (mapped + memory_bytes,) * 2)
    send_reply(channel, first)
    requests = channel.makefile("rb")
    while heading := requests.read(REQUEST.size):
        try:
            result = extract(requests.read(*REQUEST.unpack(heading)))
        except MemoryError:
            break
        send_reply(channel, result, last=_memory()[1] > resident + _MOST_GROWTH)
    reason = f"Parsing went over the memory cap of {memory_bytes >> 20:,} MiB"
    send_reply(channel, Extraction(None, error=reason), last=True)


def _loaded() -> Callable[[bytes], Extraction]:
    gc.disable()  # imports make no garbage worth the search
    sys.modules["scipy"] = None  # type: ignore[assignment]  # Numba would load it for no use here
    from vendor_kit.features.extract import extract

    return extract


def _exit_with_parent(channel: socket.socket) -> None:
    hang_up = select.poll()
    hang_up.register(channel, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _memory() -> tuple[int, int]:
    """Bytes mapped, and bytes resident."""
    mapped, resident, *_ = Path("/proc/self/statm").read_bytes().split()
    return int(mapped) * resource.getpagesize(), int(resident) * resource.getpagesize()


if __name__ == "__main__":
    with suppress(ConnectionError):
        main(int(sys.argv[1]))
    os._exit(0)
