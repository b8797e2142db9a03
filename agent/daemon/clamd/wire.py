"""The bytes and descriptors that a clamd client sends."""

import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from agent.daemon.listener import Client

_READ_BYTES = 256 << 10
_LONGEST_COMMAND = 4200  # a word and a path
_MOST_DESCRIPTORS = 16
_TERMINATORS = {ord("z"): b"\0", ord("n"): b"\n"}
_LENGTH = struct.Struct(">I")
_WAKE_EVERY = struct.pack("ll", 0, 250_000)  # to see whether a stream has been cut off


class ProtocolError(Exception):
    """Its message is the last line that the client is sent."""


@dataclass(frozen=True)
class Command:
    """A client's command. `prefixed` tells that it began with `z` or `n`."""

    word: bytes
    argument: bytes
    prefixed: bool


class Wire:
    """One thread reads; any may `send`."""

    def __init__(self, client: Client, close: Callable[[int], None]) -> None:
        self.client = client
        self._close = close
        self._buffer = bytearray()
        self._descriptors: deque[int] = deque()
        self._sending = threading.Lock()
        self.terminator = b"\n"

    def close(self) -> None:
        """Close the descriptors that were sent and never used."""
        while self._descriptors:
            self._close(self._descriptors.pop())

    def send(self, line: bytes) -> None:
        """Send one reply, ended as the client's command was."""
        with self._sending:
            self.client.connection.sendall(line + self.terminator)

    def command(self) -> Command | None:
        """None if the client has hung up."""
        if not self._buffer and not self._read():
            return None
        if terminator := _TERMINATORS.get(self._buffer[0]):
            self.terminator = terminator
            while (end := self._buffer.find(terminator, 0, _LONGEST_COMMAND)) < 0:
                if len(self._buffer) >= _LONGEST_COMMAND:
                    raise ProtocolError("UNKNOWN COMMAND")
                self._read_more()
            line = self._take(end + 1)[1:-1]
        else:  # the old form needs no terminator, and so is whatever came first
            line = self._take(_LONGEST_COMMAND).partition(b"\n")[0].partition(b"\0")[0]
        if self.terminator == b"\n":
            line = line.removesuffix(b"\r")
        word, _, argument = line.partition(b" ")
        self.client.has_asked = True
        return Command(word, argument, terminator is not None)

    def stream(self, takes: Callable[[int], bool]) -> Iterator[bytes]:
        """The content of an INSTREAM, in pieces, for as long as `takes` accepts its size."""
        size = 0
        self.client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _WAKE_EVERY)
        self.client.streaming = True
        self.client.heard(len(self._buffer))
        while True:
            while len(self._buffer) < _LENGTH.size:
                self._read_more()
            (left,) = _LENGTH.unpack(self._take(_LENGTH.size))
            if not left:
                self.client.streaming = False
                return
            if not takes(size := size + left):
                raise ProtocolError("INSTREAM size limit exceeded. ERROR")
            while left:
                if not self._buffer:
                    self._read_more()
                piece = self._take(left)
                left -= len(piece)
                yield piece

    def descriptor(self) -> int:
        """The descriptor of a FILDES. It rides on a byte that means nothing."""
        if not self._descriptors and not self._buffer:
            self._read_more()
        if not self._descriptors:
            raise ProtocolError("No file descriptor received. ERROR")
        if self._buffer and self._buffer[0] not in _TERMINATORS:
            self._take(1)
        return self._descriptors.popleft()

    def _take(self, count: int) -> bytes:
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    def _read(self) -> bool:
        data = None
        while data is None:
            with suppress(BlockingIOError):
                data, descriptors, _, _ = socket.recv_fds(self.client.connection, _READ_BYTES, 1)
                self._descriptors.extend(descriptors)
            if self.client.cut_at:
                raise ProtocolError("Command read timed out. ERROR")
        if len(self._descriptors) > _MOST_DESCRIPTORS:
            raise ProtocolError("Too many file descriptors. ERROR")
        if self.client.streaming:
            self.client.heard(len(data))
        self._buffer += data
        return bool(data)

    def _read_more(self) -> None:
        if not self._read():
            raise ProtocolError("The request is cut short. ERROR")
