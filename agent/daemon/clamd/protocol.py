"""The clamd protocol. It gives verdicts, never scores."""

import logging
import os
import select
import socket
import threading
import time
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.daemon.clamd.wire import Command, ProtocolError, Wire
from agent.daemon.events import Origin
from agent.daemon.listener import Client
from agent.daemon.service import Service
from agent.daemon.spool import NoRoomError, Spool
from agent.scanning.concurrency import in_order
from agent.scanning.opening import OUT_OF_BOUNDS, is_within
from agent.scanning.verdict import Verdict
from agent.store import audit
from vendor_kit.common.errors import InsituError
from vendor_kit.features.samples import walk

REFUSAL = b"The daemon is overloaded. ERROR\n"
_PATH_COMMANDS = (b"SCAN", b"CONTSCAN", b"MULTISCAN", b"ALLMATCHSCAN")
_BARE = (*_PATH_COMMANDS, b"PING", b"VERSION", b"RELOAD")
_IN_SESSION = (b"SCAN", b"INSTREAM", b"FILDES", b"PING", b"VERSION", b"VERSIONCOMMANDS", b"STATS")
_ALL = b" ".join(dict.fromkeys((*_BARE, *_IN_SESSION, b"IDSESSION", b"END")))
_CONTROLS = ("Cc", "Cf", "Zl", "Zp")
_log = logging.getLogger("insitu")

_Reply = Callable[[bytes], None]


def _spelled_out(text: str) -> str:
    """A name must neither forge a line nor drive a terminal. Its other bytes stay as they are."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _CONTROLS or "\udc80" <= c < "\udca0" else c
        for c in text
    )


def error_text(reason: str) -> bytes:
    """A reason as one line that ends in ERROR."""
    # Clients take all before the last colon for the file's name.
    words = _spelled_out(" ".join(reason.replace(":", ",").split()).rstrip("."))
    return f"{words}. ERROR".encode(errors="backslashreplace")


def found_name(verdict: Verdict) -> str | None:
    """What a client is to refuse the file as. An error without a name makes it try again."""
    if verdict.verdict == "error" and verdict.cause:
        return f"Heuristics.{verdict.cause}"
    if verdict.verdict != "malicious":
        return None
    if verdict.source == "signature":
        return "Eicar-Test-Signature"
    by = "Correction" if verdict.source == "correction" else f"Model{verdict.model}"
    return f"Insitu.Malicious.{by}"


def result_text(verdict: Verdict) -> bytes:
    """What follows the file's name in a reply."""
    if name := found_name(verdict):
        return f"{name} FOUND".encode()
    return error_text(verdict.reason or "") if verdict.verdict == "error" else b"OK"


def serve_clamd(service: Service, roots: tuple[Path, ...], client: Client) -> None:
    """Answer one clamd connection. Path commands reach only into `roots`."""
    caller = service.groups.caller(client.connection)
    origin = Origin("clamd", caller.name if caller else None)
    unconfined = not roots and caller is not None and caller.is_owner
    with closing(Wire(client, service.site.local.close_foreign)) as wire:
        conversation = _Conversation(service, wire, origin, None if unconfined else roots)
        try:
            if not (command := wire.command()):
                return
            if caller and not caller.role:
                service.metrics.refused("clamd", "denied")
                wire.send(error_text(f"Access denied. {service.groups.remedy}"))
            else:
                conversation.open_with(command)
        except ProtocolError as fault:
            if not client.cut_at:
                service.metrics.refused("clamd", "malformed")
            wire.send(str(fault).encode())
        except InsituError as error:
            wire.send(error_text(str(error)))


@dataclass(frozen=True)
class _Conversation:
    service: Service
    wire: Wire
    origin: Origin
    roots: tuple[Path, ...] | None

    def open_with(self, command: Command) -> None:
        if not command.prefixed and command.word not in _BARE:
            raise ProtocolError("UNKNOWN COMMAND")
        if command.word == b"IDSESSION":
            self._session()
            return
        with ExitStack() as held:
            work = self._receive(command, held)
            with self.wire.client.working():
                work(self.wire.send)

    def _session(self) -> None:
        """Requests are read in turn and answered side by side, a few at a time."""
        turns = threading.Semaphore(width := 2 * self.service.jobs)
        number = 0
        with ThreadPoolExecutor(width) as threads:
            while (command := self.wire.command()) and command.word != b"END":
                number += 1
                reply = partial(self._numbered, number)
                with ExitStack() as held:
                    try:
                        if not command.prefixed or command.word not in _IN_SESSION:
                            raise ProtocolError("Command invalid inside IDSESSION. ERROR")
                        work = self._receive(command, held)
                    except ProtocolError as fault:
                        raise ProtocolError(f"{number}: {fault}") from fault
                    turns.acquire()
                    held.callback(turns.release)
                    held.enter_context(self.wire.client.working())
                    threads.submit(self._answer, work, reply, held.pop_all())

    def _numbered(self, number: int, line: bytes) -> None:
        self.wire.send(b"%d: %b" % (number, line))

    def _answer(self, work: Callable[[_Reply], None], reply: _Reply, held: ExitStack) -> None:
        with held:
            try:
                work(reply)
            except Exception as error:
                if not isinstance(error, OSError):
                    _log.exception("A clamd request failed.")
                self.wire.client.shut(socket.SHUT_RDWR)  # or it would wait for this answer

    def _receive(self, command: Command, held: ExitStack) -> Callable[[_Reply], None]:
        """Read the rest of the request. What the work needs is released with `held`."""
        scanner = self.service.scanner.via("clamd")
        if command.word in _PATH_COMMANDS and command.argument:
            return partial(self._scan_path, command)
        match command.word:
            case b"INSTREAM":
                spool = held.enter_context(closing(Spool(self.service.spool_space)))
                try:
                    for piece in self.wire.stream(scanner.takes_stream):
                        spool.add(piece)
                except NoRoomError as error:
                    raise ProtocolError(f"stream: {error_text(str(error)).decode()}") from error
                return partial(self._scan, b"stream", partial(spool.scan, scanner, None))
            case b"FILDES":
                descriptor = self.wire.descriptor()
                held.callback(self.service.site.local.close_foreign, descriptor)
                name = str(Path(f"/proc/self/fd/{descriptor}").readlink())
                scan = partial(scanner.scan_descriptor, descriptor, name)
                return partial(self._scan, b"fd[%d]" % descriptor, scan)
        text = self._information(command.word)
        return lambda reply: reply(text.encode())

    def _information(self, word: bytes) -> str:
        match word:
            case b"PING":
                return "PONG"
            case b"VERSION":
                # Clients drop their caches when the number changes, so it counts every change.
                with self.service.site.local.reading() as connection:
                    number, at = audit.last_change(connection)
                return f"ClamAV 1.0.0-insitu-{self.service.version}/{number}/{time.ctime(at)}"
            case b"VERSIONCOMMANDS":
                return f"{self._information(b'VERSION')}| COMMANDS: {_ALL.decode()}"
            case b"RELOAD":
                self.service.scanner.classifier()
                return "RELOADING"
            case b"STATS":
                jobs, scanning = self.service.jobs, self.service.scanning
                return (
                    "POOLS: 1\n\nSTATE: VALID PRIMARY\n"
                    f"THREADS: live {jobs}  idle {max(jobs - scanning, 0)} max {jobs}"
                    f" idle-timeout 0\nQUEUE: {max(scanning - jobs, 0)} items\n\nEND"
                )
        raise ProtocolError("UNKNOWN COMMAND")

    def _scan(self, name: bytes, scan: Callable[[], Verdict], reply: _Reply) -> None:
        reply(b"%b: %b" % (name, result_text(self.service.answer(scan, self.origin))))

    def _scan_path(self, command: Command, reply: _Reply) -> None:
        """As clamd does, name only what is found or fails, and otherwise call the whole OK."""
        path = Path(os.fsdecode(command.argument))

        def tell(name: bytes, text: bytes) -> None:
            reply(b"%b: %b" % (os.fsencode(_spelled_out(os.fsdecode(name))), text))

        if refusal := self._refusal(path):
            self.service.metrics.refused("clamd", "denied")
            tell(command.argument, error_text(refusal))
            return
        is_folder = os.path.isdir(path)  # noqa: PTH112  Path.is_dir raises for some names
        if not is_folder:
            tell(command.argument, result_text(self._scan_file(path)[1]))
            return
        clean = True
        hang_up = select.poll()
        hang_up.register(self.wire.client.connection, select.POLLHUP)
        with closing(in_order(self._scan_file, walk([path]), self.service.jobs)) as results:
            for file, verdict in results:
                if verdict.verdict in ("malicious", "error"):
                    clean = False
                    tell(os.fsencode(file), result_text(verdict))
                if hang_up.poll(0) or (verdict.verdict == "malicious" and command.word == b"SCAN"):
                    return
        if clean:
            tell(command.argument, b"OK")

    def _scan_file(self, path: Path) -> tuple[Path, Verdict]:
        scan = partial(self.service.scanner.via("clamd").scan_path, path, self.roots)
        return path, self.service.answer(scan, self.origin, str(path))

    def _refusal(self, path: Path) -> str | None:
        if not path.is_absolute() or "\0" in str(path):
            return "Not an absolute path"
        if self.roots is not None and not is_within(path, self.roots):
            return (
                f"{OUT_OF_BOUNDS}. Send the file with --fdpass or --stream, or add to clamd.roots"
            )
        return None
