"""The process that parses files. Its standard input is a socket to the pool."""

import gc
import json
import os
import resource
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vendor_kit.features.builder import PeSpec, build_pe
from vendor_kit.features.messages import REQUEST, Reply, failure, over_memory, send_reply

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
    gc.disable()  # imports make no garbage worth the search
    sys.modules["scipy"] = None  # type: ignore[assignment]  # Numba would load it for no use here
    try:
        first = _answer(build_pe(_FIRST_FILE), wants_record=False)
    except Exception as error:
        send_reply(channel, failure(f"{type(error).__name__}: {error}", last=True))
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
        wants_record, size = REQUEST.unpack(heading)
        try:
            reply = _answer(requests.read(size), wants_record)
        except MemoryError:
            break  # out of the handler first: its traceback holds the memory
        send_reply(channel, replace(reply, last=_memory()[1] > resident + _MOST_GROWTH))
    else:
        return
    send_reply(channel, failure(over_memory(memory_bytes), last=True))


def _answer(data: bytes, wants_record: bool) -> Reply:
    from vendor_kit.features.extract import describe, extract  # the first call reports a failure

    if wants_record:
        return Reply(json.dumps(describe(data)).encode())
    result = extract(data)
    if result.vector is None:
        return failure(str(result.error), last=False)
    return Reply(result.vector.tobytes(), cut=result.cut)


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
