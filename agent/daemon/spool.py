"""A file that arrives in pieces. A large one waits in an unnamed temporary file, not in memory."""

import tempfile
from contextlib import suppress
from typing import IO

from agent.scanning.concurrency import SMALL_BYTES, ByteBudget
from agent.scanning.scanner import Scanner
from agent.scanning.verdict import Verdict
from vendor_kit.common.errors import InsituError


class NoRoomError(InsituError):
    """The file cannot be held now. Another try may succeed."""


class Spool:
    """One arriving file. What it puts on disk counts against `disk`."""

    def __init__(self, disk: ByteBudget) -> None:
        self._disk = disk
        self._held = bytearray()
        self._file: IO[bytes] | None = None
        self._spilled = 0

    def add(self, piece: bytes) -> None:
        """Append the next piece, or raise `NoRoomError`."""
        self._held += piece
        if len(self._held) > SMALL_BYTES:
            self._spill()

    def scan(self, scanner: Scanner, name: str | None) -> Verdict:
        """Judge all that has arrived."""
        if not self._file:
            return scanner.scan_bytes(bytes(self._held), name)
        self._spill()
        return scanner.scan_descriptor(self._file.fileno(), name)

    def close(self) -> None:
        """Drop the file, and release its room."""
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._disk.give_back(self._spilled)
        self._spilled = 0

    def _spill(self) -> None:
        if not self._disk.take(len(self._held), timeout=0):
            raise NoRoomError("Too many large files are arriving at once.", "Try again shortly.")
        self._spilled += len(self._held)
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._held)
            self._file.flush()
        except OSError as error:
            raise NoRoomError(
                f"The file could not be held for scanning ({error.strerror}).",
                "Free space in the daemon's TMPDIR.",
            ) from error
        self._held.clear()
