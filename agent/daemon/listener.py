"""Accept connections, give each a thread, and cut off those that keep the daemon waiting."""

import logging
import select
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_LEAST_BYTES_PER_SECOND = 64 << 10
_TICK_SECONDS = 0.1
_BRIEF_SECONDS = 0.5  # a client's allowance while the daemon is full or stopping
_SEND_SECONDS = 10
_log = logging.getLogger("insitu")


class Client:
    """Its clock runs whenever the daemon is not working for it. Its bytes buy time back."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.cut_at: float | None = None
        self._since = time.monotonic()
        self._jobs = 0
        self._lock = threading.Lock()

    def heard(self, count: int) -> None:
        self._since = min(time.monotonic(), self._since + count / _LEAST_BYTES_PER_SECOND)

    def begin_work(self) -> None:
        with self._lock:
            self._jobs += 1

    def end_work(self) -> None:
        with self._lock:
            self._since = time.monotonic()
            self._jobs -= 1

    @contextmanager
    def working(self) -> Iterator[None]:
        self.begin_work()
        try:
            yield
        finally:
            self.end_work()

    def delay(self) -> float:
        return 0 if self._jobs else time.monotonic() - self._since

    def shut(self, how: int) -> None:
        self.cut_at = self.cut_at or time.monotonic()
        with suppress(OSError):
            self.connection.shutdown(how)


@dataclass(frozen=True)
class Door:
    """One protocol. `refusal` is what a client is sent when there is no room."""

    name: str
    sockets: Sequence[socket.socket]
    serve: Callable[[Client], None]
    refusal: bytes
    patience: float


class Listener:
    def __init__(self, door: Door, most: int, refused: Callable[[str, str], None]) -> None:
        self._door = door
        self._most = most
        self._refused = refused
        self._clients: set[Client] = set()
        self._lock = threading.Lock()
        self._stop_by: float | None = None
        self.thread = threading.Thread(target=self._run, name=door.name, daemon=True)

    def stop(self, deadline: float) -> None:
        """Take no new clients. `thread` ends once the others are answered, or at the deadline."""
        self._stop_by = deadline

    def _run(self) -> None:
        by_number = {listener.fileno(): listener for listener in self._door.sockets}
        waiting = select.poll()
        for number, listener in by_number.items():
            listener.setblocking(False)
            waiting.register(number, select.POLLIN)
        checked = time.monotonic()
        while self._stop_by is None:
            for number, _ in waiting.poll(_TICK_SECONDS * 1000):
                self._accept(by_number[number])
            if time.monotonic() - checked > _TICK_SECONDS:
                self._cut_off(self._door.patience)
                checked = time.monotonic()
        for listener in by_number.values():
            while time.monotonic() < self._stop_by and self._accept(listener):
                pass
            listener.close()
        while self._clients and time.monotonic() < self._stop_by:
            self._cut_off(_BRIEF_SECONDS)
            time.sleep(_TICK_SECONDS / 5)
        with self._lock:
            for client in self._clients:
                client.shut(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> bool:
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return False
        except OSError as error:  # out of descriptors or memory
            _log.warning("Cannot accept a client: %s.", error.strerror)
            time.sleep(1)
            return False
        if not (self._make_room() and self._start(Client(connection))):
            self._refused(self._door.name, "overload")
            with connection, suppress(OSError):
                connection.send(self._door.refusal, socket.MSG_DONTWAIT)
        return True

    def _make_room(self) -> bool:
        """When full, the client that has kept the daemon waiting longest gives way."""
        with self._lock:
            if len(self._clients) < self._most:
                return True
            staying = [client for client in self._clients if not client.cut_at]
            if len(staying) < self._most:
                return len(self._clients) < 2 * self._most
            slowest = max(staying, key=Client.delay)
            if slowest.delay() < _BRIEF_SECONDS:
                return False
            self._refused(self._door.name, "slow")
            slowest.shut(socket.SHUT_RD)
            return True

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
            self._door.serve(client)
        except OSError:
            pass  # the client has gone
        except Exception:
            _log.exception("A %s client met a fault in insitu.", self._door.name)
        finally:
            with self._lock:
                self._clients.remove(client)
                client.connection.close()

    def _cut_off(self, patience: float) -> None:
        """Stop reading first, which leaves the protocol a moment to say why."""
        with self._lock:
            for client in self._clients:
                if client.cut_at is None and client.delay() > patience:
                    self._refused(self._door.name, "slow")
                    client.shut(socket.SHUT_RD)
                elif client.cut_at and time.monotonic() > client.cut_at + 1 and client.delay() > 1:
                    client.shut(socket.SHUT_RDWR)
