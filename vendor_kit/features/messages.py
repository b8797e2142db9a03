"""What the pool and a worker say to each other. No pickle: a file may have subverted the worker."""

import socket
import struct
import time
from dataclasses import dataclass

# A request is a heading and a file. A reply is a heading and a body.
REQUEST = struct.Struct("<??Q")  # the raw record is wanted, more of this batch follow, size
_REPLY = struct.Struct("<???I")  # failed, cut, last, size
_LONGEST_REASON = 500
_PIECE_BYTES = 1 << 20
LONGEST_BODY = 64 << 20


@dataclass(frozen=True)
class Reply:
    """A worker's answer to one request."""

    body: bytes  # a vector, a raw record in JSON, or the reason for a failure
    failed: bool = False
    cut: bool = False
    last: bool = False  # the worker is to be replaced


def failure(reason: str, *, last: bool) -> Reply:
    """The reply that says why there is no answer."""
    return Reply(reason[:_LONGEST_REASON].encode(errors="replace"), failed=True, last=last)


def send_reply(channel: socket.socket, reply: Reply) -> None:
    """The worker's end of `receive_reply`."""
    heading = _REPLY.pack(reply.failed, reply.cut, reply.last, len(reply.body))
    send_parts(channel, heading, reply.body)


def send_parts(channel: socket.socket, heading: bytes, body: bytes) -> None:
    """A small message goes as one, so that the other side wakes once."""
    for part in [heading + body] if len(body) < _PIECE_BYTES else [heading, body]:
        channel.sendall(part)


def receive_reply(channel: socket.socket, deadline: float, most: int = LONGEST_BODY) -> Reply:
    """Raises OSError if none comes in time."""
    *flags, size = _REPLY.unpack(_receive(channel, _REPLY.size, deadline))
    if size > most:
        raise ConnectionError("the worker's reply is too large")
    return Reply(_receive(channel, size, deadline), *flags)


def _receive(channel: socket.socket, size: int, deadline: float) -> bytes:
    pieces = []
    while size:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        channel.settimeout(left)
        if not (piece := channel.recv(min(size, _PIECE_BYTES))):
            raise ConnectionError("the worker hung up")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def over_memory(memory_bytes: int) -> str:
    """The reason that a worker gives at its memory cap, and by which the pool knows it."""
    return f"Parsing went over the memory cap of {memory_bytes >> 20:,} MiB"
