"""Accept connections, give each a thread, and cut off those that keep the daemon waiting."""

import logging
import math
import selectors
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from agent.scanning.concurrency import SMALL_BYTES

_SLOW_BYTES_PER_SECOND = 1024  # decides only who gives way under pressure
_TICK_SECONDS = 0.1
_BRIEF_SECONDS = 0.5  # a client's allowance while the daemon is full or stopping
_STALLED_SECONDS = 3  # a large upload's allowance while such uploads fill their space
_PARTING_SECONDS = 2
_SEND_SECONDS = 10
_MOST_LINGERING = 512
_LINGER_SECONDS = 3600
_LINGER_BYTES = 512 << 20
_log = logging.getLogger("insitu")


class Client:
    """Its clocks run whenever the daemon is not working for it."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.cut_at: float | None = None
        self.has_asked = False
        self.streaming = False  # it is amid a file, and will not read until it has sent it all
        self.pending_bytes = 0  # of a request that is not whole yet
        self._heard_at = self._paced_to = time.monotonic()
        self._jobs = 0
        self._lock = threading.Lock()

    def heard(self, count: int) -> None:
        """Count the bytes of a request's content."""
        self._heard_at = time.monotonic()
        self._paced_to = min(self._heard_at, self._paced_to + count / _SLOW_BYTES_PER_SECOND)
        self.pending_bytes += count

    def begin_work(self) -> None:
        """Stop its clocks: its request is whole, and it waits for the daemon."""
        with self._lock:
            self.has_asked, self.pending_bytes = True, 0
            self._jobs += 1

    def end_work(self) -> None:
        """Start its clocks afresh."""
        with self._lock:
            self._heard_at = self._paced_to = time.monotonic()
            self._jobs -= 1

    @contextmanager
    def working(self) -> Iterator[None]:
        """Keep its clocks stopped for the block."""
        self.begin_work()
        try:
            yield
        finally:
            self.end_work()

    def silence(self) -> float:
        """Seconds since it last sent content or was answered."""
        return 0 if self._jobs else time.monotonic() - self._heard_at

    def lag(self) -> float:
        """Seconds behind a very slow pace, which a trickle of bytes does not make up."""
        return 0 if self._jobs else time.monotonic() - self._paced_to

    def cut(self) -> None:
        """End its request, and leave the protocol a moment to say why."""
        self.cut_at = time.monotonic()
        if not self.streaming:  # a stream's reader looks at `cut_at`, so that no write fails
            self.shut(socket.SHUT_RD)

    def shut(self, how: int) -> None:
        """Shut the connection down, which wakes a thread that waits on it."""
        self.cut_at = self.cut_at or time.monotonic()
        with suppress(OSError):
            self.connection.shutdown(how)


@dataclass(frozen=True)
class Endpoint:
    """One protocol's sockets and limits. `refusal` is what a client is sent if there is no room."""

    name: str
    sockets: Sequence[socket.socket]
    serve: Callable[[Client], None]
    refusal: bytes
    max_connections: int
    seconds: float = math.inf
    command_seconds: float = math.inf
    max_pending_bytes: float = math.inf


@dataclass
class _Lingering:
    """A connection that has been sent its error, and whose further bytes are thrown away.

    Nextcloud answers a failed write by sending the rest of the file on a new connection, where
    it would look like no program at all. While its writes succeed, it goes on to read the error.
    """

    until: float
    bytes_left: int = _LINGER_BYTES


class Listener:
    """Serves `endpoint`, which may be replaced at any time. Clients stay connected if it is."""

    def __init__(self, endpoint: Endpoint, refused: Callable[[str, str], None]) -> None:
        self.endpoint = endpoint
        self.listening: Sequence[socket.socket] = ()
        self._refused = refused
        self._clients: set[Client] = set()
        self._leaving: deque[socket.socket] = deque()
        self._lingering: dict[socket.socket, _Lingering] = {}
        self._selector = selectors.PollSelector()
        self._lock = threading.Lock()
        self._stop_by: float | None = None
        self.thread = threading.Thread(target=self._run, name=endpoint.name, daemon=True)

    def stop(self, deadline: float) -> None:
        """Take no new clients. `thread` ends once the others are answered, or at the deadline."""
        self._stop_by = deadline

    def _run(self) -> None:
        checked = time.monotonic()
        while self._stop_by is None:
            if self.listening is not self.endpoint.sockets:
                self._listen(self.endpoint.sockets)
            for key, _ in self._selector.select(_TICK_SECONDS):
                handle, ready = key.data
                handle(ready)
            self._tend_lingering()
            if time.monotonic() - checked > _TICK_SECONDS:
                self._cut_off(self._is_overdue)
                self._free_space()
                checked = time.monotonic()
        for listener in self.listening:
            while time.monotonic() < self._stop_by and self._accept(listener):
                pass
            listener.close()
        while self._clients and time.monotonic() < self._stop_by:
            self._cut_off(lambda client: client.lag() > _BRIEF_SECONDS)
            time.sleep(_TICK_SECONDS / 5)
        with self._lock:
            for client in self._clients:
                client.shut(socket.SHUT_RDWR)
            for connection in (*self._leaving, *self._lingering):
                connection.close()

    def _listen(self, sockets: Sequence[socket.socket]) -> None:
        for listener in self.listening:
            self._selector.unregister(listener)
        for listener in sockets:
            listener.setblocking(False)
            self._selector.register(listener, selectors.EVENT_READ, (self._accept, listener))
        self.listening = sockets

    def _accept(self, listener: socket.socket) -> bool:
        try:
            connection, _ = listener.accept()
        except BlockingIOError, ConnectionError:
            return False
        except OSError as error:  # out of descriptors or memory
            _log.warning("Cannot accept a client: %s.", error.strerror)
            time.sleep(1)
            return False
        if not (self._make_room() and self._start(Client(connection))):
            self._refused(self.endpoint.name, "overload")
            with suppress(OSError):
                connection.send(self.endpoint.refusal, socket.MSG_DONTWAIT)
            self._linger(connection)
        return True

    def _make_room(self) -> bool:
        """When full, the slowest client gives way: an idle one before one amid a file."""
        most = self.endpoint.max_connections
        with self._lock:
            if len(self._clients) < most:
                return True
            staying = [client for client in self._clients if not client.cut_at]
            if len(staying) < most:
                return len(self._clients) < 2 * most
            if slow := [client for client in staying if client.lag() > _BRIEF_SECONDS]:
                self._cut(max(slow, key=lambda client: (not client.pending_bytes, client.lag())))
            return bool(slow)

    def _free_space(self) -> None:
        """Stalled uploads must not keep the space in which others' large files would wait."""
        with self._lock:
            large = [c for c in self._clients if c.pending_bytes > SMALL_BYTES and not c.cut_at]
            if sum(client.pending_bytes for client in large) > self.endpoint.max_pending_bytes:
                slowest = max(large, key=Client.lag)
                if slowest.lag() > _STALLED_SECONDS:
                    self._cut(slowest)

    def _start(self, client: Client) -> bool:
        with self._lock:
            try:
                threading.Thread(target=self._serve, args=[client], daemon=True).start()
            except RuntimeError:  # the limit on threads
                return False
            self._clients.add(client)
        return True

    def _serve(self, client: Client) -> None:
        try:
            limit = struct.pack("ll", _SEND_SECONDS, 0)
            client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
            self.endpoint.serve(client)
        except OSError:
            pass  # the client has gone
        except Exception:
            _log.exception("A %s client met a fault in insitu.", self.endpoint.name)
        finally:
            with self._lock:
                self._clients.remove(client)
                if client.streaming:
                    self._linger(client.connection)
                else:
                    client.connection.close()

    def _is_overdue(self, client: Client) -> bool:
        limits = self.endpoint
        first = math.inf if client.has_asked else limits.command_seconds
        return client.silence() > min(limits.seconds, first)

    def _cut_off(self, is_overdue: Callable[[Client], bool]) -> None:
        with self._lock:
            for client in self._clients:
                if client.cut_at is None:
                    if is_overdue(client):
                        self._cut(client)
                elif min(time.monotonic() - client.cut_at, client.lag()) > _PARTING_SECONDS:
                    client.shut(socket.SHUT_RDWR)

    def _cut(self, client: Client) -> None:
        self._refused(self.endpoint.name, "slow")
        client.cut()

    def _linger(self, connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        self._leaving.append(connection)

    def _tend_lingering(self) -> None:
        now = time.monotonic()
        while self._leaving:
            connection = self._leaving.popleft()
            self._lingering[connection] = _Lingering(now + _LINGER_SECONDS)
            self._selector.register(connection, selectors.EVENT_READ, (self._discard, connection))
        for _ in range(len(self._lingering)):
            oldest, state = next(iter(self._lingering.items()))
            if state.until > now and len(self._lingering) <= _MOST_LINGERING:
                break
            self._close(oldest)

    def _discard(self, connection: socket.socket) -> None:
        state, count = self._lingering[connection], 0
        with suppress(OSError):
            count = len(connection.recv(SMALL_BYTES, socket.MSG_DONTWAIT))
        state.bytes_left -= count
        if not count or state.bytes_left < 0:
            self._close(connection)

    def _close(self, connection: socket.socket) -> None:
        del self._lingering[connection]
        self._selector.unregister(connection)
        connection.close()
