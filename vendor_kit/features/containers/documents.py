"""Readers of files that carry others: MSI and Office's compound files, RTF, OneNote and PDF."""

import logging
import re
import struct
from collections.abc import Iterator
from typing import Any

from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.entries import ContainerEntry, damaged, encrypted
from vendor_kit.features.containers.formats import SIGNATURES
from vendor_kit.features.content import Content

_MSI_LETTERS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz._"
# Its size and kind, a label, the source's path, flags, a temporary path, and the file's size.
_PACKAGE = re.compile(rb".{6}([^\0]*)\0[^\0]*\0.{8}[^\0]*\0(.{4})", re.DOTALL)
_RTF_DATA = re.compile(rb"\\objdata((?:[^{}]++|\{[^{}]*+\})*+)")
_RTF_NOISE = re.compile(rb"\{[^{}]*\}|\\[a-zA-Z]+-?\d*|\\.|[^0-9a-fA-F\\{]+", re.DOTALL)
_ONENOTE_HEADER = struct.Struct("<16xQ12x")  # FileDataStoreObject, in [MS-ONESTORE]


def ole_entries(content: Content) -> Iterator[ContainerEntry]:
    """Every stream of a compound file: an MSI's cabinets, a .msg's attachments, a packaged file."""
    import olefile

    compound = olefile.OleFileIO(content.open())
    for stream in compound.direntries:
        if stream and stream.entry_type == olefile.STGTY_STREAM and stream.size:
            if stream.name == "EncryptedPackage":
                raise encrypted(Cause.ENCRYPTED_OFFICE)
            # By its place, since two streams can have one name.
            data = compound._open(stream.isectStart, stream.size).getvalue()
            if stream.name.lower() == "\1ole10native":
                yield _unwrapped(data)
            else:
                yield ContainerEntry(
                    "".join(map(_msi_letters, stream.name)), _whole(data, stream.size)
                )
    for _, issue in compound.parsing_issues:
        if re.search("out of range|incomplete", issue):
            raise damaged(issue)


def _whole(data: bytes, stated: int) -> Iterator[bytes]:
    yield data
    if len(data) < stated:
        raise damaged("a stream is shorter than it says")


def _msi_letters(character: str) -> str:
    """An MSI packs two letters of a stream's name into each character."""
    code = ord(character) - 0x3800
    if 0 <= code < 0x1000:
        return _MSI_LETTERS[code & 63] + _MSI_LETTERS[code >> 6]
    return _MSI_LETTERS[code & 63] if 0x1000 <= code < 0x1040 else character


def _unwrapped(native: bytes) -> ContainerEntry:
    """The file in an OLE package, or else the object's bare data."""
    if native[4:6] == b"\2\0" and (package := _PACKAGE.match(native)):
        size = int.from_bytes(package[2], "little")
        return ContainerEntry(
            package[1].decode("latin-1"), [native[package.end() : package.end() + size]]
        )
    return ContainerEntry("", [native[4:]])


def rtf_entries(content: Content) -> Iterator[ContainerEntry]:
    """The embedded objects, which are in hex, by [MS-OLEDS]."""
    for found in _RTF_DATA.finditer(content.read()):
        digits = _RTF_NOISE.sub(b"", found[1])
        data = bytes.fromhex(digits[: len(digits) & ~1].decode())
        offset = 8
        for _ in ("class", "topic", "item"):
            offset += 4 + int.from_bytes(data[offset : offset + 4], "little")
        native = data[offset : offset + 4 + int.from_bytes(data[offset : offset + 4], "little")]
        yield _unwrapped(native)


def onenote_entries(content: Content) -> Iterator[ContainerEntry]:
    """The files that are inserted in a notebook."""
    for offset in content.find_all(SIGNATURES["onenote file"]):
        (size,) = _ONENOTE_HEADER.unpack(content.read(offset, _ONENOTE_HEADER.size))
        start = offset + _ONENOTE_HEADER.size
        yield ContainerEntry("", content.part(start, start + size).pieces())


def pdf_entries(content: Content) -> Iterator[ContainerEntry]:
    """The attachments of the document, and those of its pages."""
    if b"%PDF-" not in content.read(0, 1024):
        return
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    document = PdfReader(content.open())
    if document.is_encrypted and not document.decrypt(""):
        raise encrypted(Cause.ENCRYPTED_PDF)
    for attachment in document.attachment_list:
        yield ContainerEntry(str(attachment.name), _pdf_data(attachment))
    for page in document.pages:
        for note in page.annotations or ():
            if "/EF" in (file := note.get_object().get("/FS", {}) and note.get_object()["/FS"]):
                for stream in file["/EF"].values():
                    yield ContainerEntry(str(file.get("/F", "")), [stream.get_object().get_data()])


def _pdf_data(attachment: Any) -> Iterator[bytes]:
    yield attachment.content
