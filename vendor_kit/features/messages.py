"""What the pool and a worker say to each other. No pickle: a file may have subverted the worker."""

import socket
import struct
import time
from dataclasses import dataclass

# A request is a heading and a file. A reply is a heading and a body.
REQUEST = struct.Struct("<?Q")  # the raw record is wanted, size
_REPLY = struct.Struct("<???I")  # failed, cut, last, size
_LONGEST_REASON = 500
_LONGEST_BODY = 64 << 20


@dataclass(frozen=True)
class Reply:
    body: bytes  # a vector, a raw record in JSON, or the reason for a failure
    failed: bool = False
    cut: bool = False
    last: bool = False  # the worker is to be replaced


def failure(reason: str, *, last: bool) -> Reply:
    return Reply(reason[:_LONGEST_REASON].encode(errors="replace"), failed=True, last=last)


def send_reply(channel: socket.socket, reply: Reply) -> None:
    channel.sendall(_REPLY.pack(reply.failed, reply.cut, reply.last, len(reply.body)) + reply.body)


def receive_reply(channel: socket.socket, deadline: float) -> Reply:
    """Raises OSError if none comes in time."""
    *flags, size = _REPLY.unpack(_receive(channel, _REPLY.size, deadline))
    if size > _LONGEST_BODY:
        return failure("The parser's reply is too large", last=True)
    return Reply(bytes(_receive(channel, size, deadline)), *flags)


def _receive(channel: socket.socket, size: int, deadline: float) -> bytearray:
    received = bytearray()
    while len(received) < size:
        channel.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (piece := channel.recv(size - len(received))):
            raise ConnectionError("the worker hung up")
        received += piece
    return received


def over_memory(memory_bytes: int) -> str:
    return f"Parsing went over the memory cap of {memory_bytes >> 20:,} MiB"
