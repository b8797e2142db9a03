"""Read with libarchive.

This uses the bindings' plain functions. Their own reader takes one format option at most, and
passes on wrong bytes when libarchive warns of a bad checksum.
"""

import ctypes
import logging
import re
import stat
from collections.abc import Iterator
from functools import cache
from typing import Any

from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.entries import (
    ContainerEntry,
    ContainerError,
    damaged,
    encrypted,
    unreadable,
    unsupported,
)
from vendor_kit.features.content import PIECE_BYTES, Content

_BLOCK_BYTES = 64 << 10
_MOST_BAD_HEADERS = 10_000  # libarchive can fail on one header for ever
_EOF, _WARNING, _FATAL = 1, -20, -30
_ENCRYPTED = {"zip_streamable": Cause.ENCRYPTED_ZIP, "7zip": Cause.ENCRYPTED_7Z}
_ABOUT_A_NAME = re.compile("conver|translate|charset|locale|extended attribute", re.IGNORECASE)


@cache
def _bindings() -> Any:
    logging.getLogger("libarchive").disabled = True
    try:
        from libarchive import ffi
    except (OSError, AttributeError) as error:
        raise ContainerError(
            None, "This host lacks libarchive. Install the package libarchive13"
        ) from error
    pointer = ctypes.c_void_p
    ffi.ffi("read_set_options", [pointer, ctypes.c_char_p], ctypes.c_int)
    ffi.ffi("entry_is_encrypted", [pointer], ctypes.c_int)
    return ffi


class Archive:
    """One pass over one archive. With a `compression`, the format is "raw"."""

    def __init__(
        self,
        content: Content,
        format_name: str,
        *,
        compression: str = "none",
        options: bytes = b"",
        password: str | None = None,
    ) -> None:
        self._content, self._format = content, format_name
        self._compression, self._options, self._password = compression, options, password
        self._ffi = _bindings()
        self._position, self._block = 0, b""
        self._ended = False
        self.consumed = 0  # bytes, up to the end of the last member that was read whole

    def entries(self, only_first: bool = False) -> Iterator[ContainerEntry]:
        """Each member that has content."""
        from libarchive import ArchiveEntry, ArchiveError
        from libarchive.read import new_archive_read

        ffi, self._error = self._ffi, ArchiveError
        read, seek = ffi.READ_CALLBACK(self._read), ffi.SEEK_CALLBACK(self._seek)
        with new_archive_read(self._format, self._compression, self._password) as self._handle:
            ffi.read_set_options(self._handle, self._options)
            ffi.read_set_seek_callback(self._handle, seek)
            if error := self._call(ffi.read_open, None, ffi.NO_OPEN_CB, read, ffi.NO_CLOSE_CB)[1]:
                raise error
            header, failures = ArchiveEntry(self._handle), 0
            while not self._ended:
                code, error = self._call(ffi.read_next_header2, header._entry_p)
                if code == _EOF:
                    return
                name = "" if self._format == "raw" else _text(header.pathname)
                if error and not (code == _WARNING and _ABOUT_A_NAME.search(error.reason)):
                    yield unreadable(name, error)
                if code < 0 and code != _WARNING:
                    failures += 1
                    self._ended = self._ended or failures > _MOST_BAD_HEADERS
                elif ffi.entry_is_encrypted(header._entry_p) and not self._password:
                    yield unreadable(name, self._fault("encrypted"))
                elif stat.S_IFMT(header.filetype) in (0, stat.S_IFREG):
                    yield ContainerEntry(name, self._pieces(header.size), header.size or 0)
                elif self._format == "zip_streamable" and (header.size or header.issym):
                    yield unreadable(name, damaged("a folder or a link has content"))
                if only_first:
                    return

    def _pieces(self, stated: int | None) -> Iterator[bytes]:
        block, size, offset = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_longlong()
        given = 0
        while True:
            size.value = 0
            code, error = self._call(
                self._ffi.read_data_block, *map(ctypes.byref, (block, size, offset))
            )
            # A sparse file has holes. Only tar's offsets can be relied on.
            while self._format == "tar" and not error and given < offset.value:
                yield (hole := bytes(min(offset.value - given, PIECE_BYTES)))
                given += len(hole)
            if code != _EOF and code >= _WARNING and size.value:
                yield ctypes.string_at(block, size.value)
                given += size.value
            if error:
                raise error
            if code == _EOF:
                break
        if stated and given < stated:
            raise damaged("a member is shorter than it says")
        self.consumed = self._ffi.filter_bytes(self._handle, -1)

    def _call(self, function: Any, *arguments: object) -> tuple[int, ContainerError | None]:
        try:
            code = function(self._handle, *arguments)
        except self._error as error:
            code = error.retcode
        self._ended = self._ended or code == _FATAL
        return code, self._fault(_text(self._ffi.error_string(self._handle))) if code < 0 else None

    def _fault(self, message: str) -> ContainerError:
        if re.search("crypt|passphrase", message, re.IGNORECASE):
            return encrypted(_ENCRYPTED.get(self._format, Cause.ENCRYPTED_ARCHIVE))
        if re.search("allocate|no memory|out of memory", message, re.IGNORECASE):
            return ContainerError(Cause.MEMORY, "Unpacking it needs too much memory")
        is_unsupported = re.search("support|codec", message, re.IGNORECASE)
        return (unsupported if is_unsupported else damaged)(message.strip(". \n") or "unreadable")

    def _read(self, _handle: object, _context: object, address: Any) -> int:
        self._block = self._content.read(self._position, _BLOCK_BYTES)
        self._position += len(self._block)
        address[0] = ctypes.cast(ctypes.c_char_p(self._block), ctypes.c_void_p).value
        return len(self._block)

    def _seek(self, _handle: object, _context: object, offset: int, whence: int) -> int:
        if (position := offset + (0, self._position, self._content.size)[whence]) < 0:
            return _FATAL
        self._position = position
        return position


def _text(value: str | bytes | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""
