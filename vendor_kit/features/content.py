"""A file's bytes, wherever they are, and whether they are a Windows program."""

import hashlib
import io
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

PIECE_BYTES = 1 << 20
# In two parts, so that other scanners leave this source file alone.
EICAR = b"".join((rb"X5O!P%@AP[4\PZX54(P^)7CC)7}$EICAR", b"-STANDARD-ANTIVIRUS-TEST-FILE!$H+H*"))
_DOS_HEADER = struct.Struct("<2xHH18xH34xI")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19\x1c-\x1f]")
_LONGEST_STUB = 1 << 16


@dataclass(frozen=True)
class Content:
    """A stretch of bytes, or of a file. It neither moves nor closes the descriptor."""

    source: bytes | int
    size: int
    start: int = 0

    @classmethod
    def of(cls, source: bytes | int) -> Self:
        """All of the bytes, or of the file."""
        return cls(source, os.fstat(source).st_size if isinstance(source, int) else len(source))

    def read(self, offset: int = 0, count: int | None = None) -> bytes:
        """Up to `count` bytes, or all that follow."""
        left = max(self.size - offset, 0)
        count, offset = left if count is None else min(count, left), self.start + offset
        if isinstance(self.source, int):
            return os.pread(self.source, count, offset) if count else b""
        return self.source[offset : offset + count]

    def part(self, offset: int, stop: int | None = None) -> Self:
        """The bytes from `offset` up to `stop`, without reading them."""
        stop = self.size if stop is None else min(stop, self.size)
        return replace(self, size=max(stop - offset, 0), start=self.start + offset)

    def pieces(self) -> Iterator[bytes]:
        """Everything, a little at a time."""
        return (self.read(offset, PIECE_BYTES) for offset in range(0, self.size, PIECE_BYTES))

    def sha256(self) -> str:
        """In hex."""
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        return digest.hexdigest()

    def find_all(self, pattern: re.Pattern[bytes]) -> Iterator[int]:
        """Where the pattern begins. It must match no more than a kibibyte."""
        for offset in range(0, self.size, PIECE_BYTES):
            for found in pattern.finditer(self.read(offset, PIECE_BYTES + 1024)):
                if found.start() < PIECE_BYTES:
                    yield offset + found.start()

    def open(self) -> io.BufferedReader:
        """A file object of its own, for a library to read."""
        return io.BufferedReader(_ContentStream(self))


class _ContentStream(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content, self._position = content, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._content.size)[whence]) < 0:
            raise OSError("it points before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        piece = self._content.read(self._position, len(buffer))
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


def is_eicar(content: Content) -> bool:
    """Whether it begins with the string by which admins test a scanner."""
    return content.read(0, 256).lstrip().startswith(EICAR)


def is_program(content: Content) -> bool:
    """Whether it is a PE file, whole or broken. A DOS program, or text with MZ first, is not."""
    head = content.read(0, 512)
    if not head.startswith(b"MZ"):
        return False
    last_page, pages, relocations, new_header = _DOS_HEADER.unpack_from(head.ljust(64, b"\0"))
    signature = content.read(new_header, 4)
    if signature == b"PE\0\0":
        return True
    if len(head) > 3 and not _CONTROL.search(head):
        return False
    if len(head) < _DOS_HEADER.size:
        return not (pages == 1 and 0 < last_page <= len(head))
    is_dos = pages and (new_header == 0 or relocations < _DOS_HEADER.size)
    is_noise = new_header > max(content.size, _LONGEST_STUB)
    return not (is_dos or is_noise or signature[:2] in (b"NE", b"LE", b"LX"))
