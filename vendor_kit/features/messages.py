"""What the pool and a worker say to each other. No pickle: a file may have subverted the worker."""

import socket
import struct
import time

import numpy as np

from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.result import Extraction

# A request is a size and that many bytes. A reply is a heading, then a vector or a reason.
REQUEST = struct.Struct("<Q")
_REPLY = struct.Struct("<???H")  # failed, cut, the worker's last, size
_LONGEST_REASON = 500


def send_reply(channel: socket.socket, result: Extraction, *, last: bool = False) -> None:
    if result.vector is None:
        body = (result.error or "")[:_LONGEST_REASON].encode(errors="replace")
    else:
        body = result.vector.tobytes()
    channel.sendall(_REPLY.pack(result.vector is None, result.cut, last, len(body)) + body)


def receive_reply(channel: socket.socket, deadline: float) -> tuple[Extraction, bool]:
    """The result, and whether the worker is to be replaced. Raises OSError if none comes."""
    failed, cut, last, size = _REPLY.unpack(_receive(channel, _REPLY.size, deadline))
    body = _receive(channel, size, deadline)
    if failed:
        return Extraction(None, error=body.decode(errors="replace")), last
    if size != 4 * len(COLUMNS):
        raise ConnectionError("the reply is not a vector")
    return Extraction(np.frombuffer(body, np.float32), cut), last


def _receive(channel: socket.socket, size: int, deadline: float) -> bytearray:
    received = bytearray()
    while len(received) < size:
        channel.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (piece := channel.recv(size - len(received))):
            raise ConnectionError("the worker hung up")
        received += piece
    return received
