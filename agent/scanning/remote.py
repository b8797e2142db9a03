"""How `insitu scan` hands files to a running daemon. Light, since it spares the heavy imports.

The command opens each file itself and passes the descriptor, so the daemon needs no right to it.
Packets are JSON. The daemon greets with this protocol's version, its jobs and its health.
"""

import json
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agent.scanning.opening import opened
from agent.scanning.verdict import Verdict
from vendor_kit.common.memory_file import memory_file
from vendor_kit.features.samples import UnreadableSample

SOCKET = "scan.sock"
VERSION = 2
PACKET_BYTES = 1 << 16
_GREETING_SECONDS = 2
_SECONDS_PER_FILE = 300


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A socket's address holds only 107 bytes, so reach it through its folder's descriptor."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def send_verdict(channel: socket.socket, verdict: Verdict) -> None:
    """In as many packets as it takes. Only the last is shorter than `PACKET_BYTES`."""
    text = json.dumps(verdict.as_dict()).encode()
    text += b" " * (len(text) % PACKET_BYTES == 0)
    for start in range(0, len(text), PACKET_BYTES):
        channel.send(text[start : start + PACKET_BYTES])


def _reply(channel: socket.socket) -> Any:
    text = bytearray()
    while packet := channel.recv(PACKET_BYTES):
        text += packet
        if len(packet) < PACKET_BYTES:
            return json.loads(text)
    raise ConnectionError("the daemon hung up")


class DaemonClient:
    """A connection for each thread. OSError means that the daemon does not serve, or no longer."""

    def __init__(self, home: Path) -> None:
        self._path = home / SOCKET
        self._own = threading.local()
        self._channels: list[socket.socket] = []
        channel, greeting = self._connect()
        channel.close()
        self.jobs: int = greeting["jobs"]
        self.problems: list[str] = greeting["problems"]

    def scan_path(self, path: Path) -> Verdict:
        """Open the file as this user, and let the daemon judge it."""
        name = str(path.absolute())
        try:
            with opened(path, os.close) as descriptor:
                return self._ask({"path": name}, [descriptor])
        except UnreadableSample as fault:
            return self._ask({"path": name, "unreadable": fault.reason}, [])

    def scan_bytes(self, data: bytes) -> Verdict:
        """Hand over a file that is only in memory."""
        with memory_file() as stream:
            stream.write(data)
            stream.flush()
            return self._ask({"path": None}, [stream.fileno()])

    def close(self) -> None:
        """Wait until the daemon has recorded the scans, when it hangs up, or says why it cannot."""
        fault = None
        for channel in self._channels:
            with channel, suppress(OSError):
                channel.settimeout(_GREETING_SECONDS)
                channel.shutdown(socket.SHUT_WR)
                fault = _reply(channel).get("unrecorded", fault)
        if fault:
            logging.getLogger("insitu").error("Scans are not being recorded. %s", fault)

    def _connect(self) -> tuple[socket.socket, Any]:
        channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            channel.settimeout(_GREETING_SECONDS)
            with short_address(self._path) as address:
                channel.connect(address)
            greeting = _reply(channel)
            if greeting["version"] != VERSION:
                raise ConnectionError("the daemon is of another release")
        except OSError:
            channel.close()
            raise
        channel.settimeout(_SECONDS_PER_FILE)
        return channel, greeting

    def _ask(self, request: dict[str, str | None], descriptors: list[int]) -> Verdict:
        if not hasattr(self._own, "channel"):
            self._own.channel, _ = self._connect()
            self._channels.append(self._own.channel)
        socket.send_fds(self._own.channel, [json.dumps(request).encode()], descriptors)
        if "unrecorded" in (reply := _reply(self._own.channel)):
            raise ConnectionError("the daemon said its last words")
        return Verdict.from_dict(reply)


def find_daemon(home: Path) -> DaemonClient | None:
    """A client of the site's daemon, or None if none of this release answers."""
    try:
        return DaemonClient(home)
    except OSError:
        return None
