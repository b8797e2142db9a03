"""Readers of 7z, RAR, CAB, tar, ISO 9660 and compressed streams."""

import zlib
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vendor_kit.features.causes import Cause
from vendor_kit.features.containers import seven_zip
from vendor_kit.features.containers.entries import (
    ContainerEntry,
    ContainerError,
    damaged,
    encrypted,
    one_volume,
    unreadable,
)
from vendor_kit.features.containers.library import Archive
from vendor_kit.features.content import PIECE_BYTES, Content

_GZIP = b"\x1f\x8b"
_PACKED_BYTES = 64 << 10
_CAB_FLAGS, _CAB_HAS_NEIGHBOUR = 30, 3


def plain_entries(format_name: str, content: Content) -> Iterator[ContainerEntry]:
    """The members of any format that libarchive reads without help."""
    return Archive(content, format_name).entries()


def tar_entries(content: Content) -> Iterator[ContainerEntry]:
    """Also those after an end mark, which `tar --ignore-zeros` gives."""
    return Archive(content, "tar", options=b"read_concatenated_archives").entries()


def iso_entries(content: Content) -> Iterator[ContainerEntry]:
    """A disc has a tree for Windows and one for other systems, and they can differ."""
    if any(content.read(at, 6) == b"\2CD001" for at in range(0x8800, 0x10000, 2048)):
        yield from Archive(content, "iso9660", options=b"!rockridge").entries()
    yield from Archive(content, "iso9660", options=b"!joliet").entries()


def cab_entries(content: Content) -> Iterator[ContainerEntry]:
    """A member that goes on in another cabinet would otherwise be passed over."""
    if int.from_bytes(content.read(_CAB_FLAGS, 2), "little") & _CAB_HAS_NEIGHBOUR:
        yield unreadable("", one_volume())
    yield from plain_entries("cab", content)


def seven_z_entries(content: Content, password: str | None) -> Iterator[ContainerEntry]:
    """7-Zip gains codecs faster than libarchive does, so it comes first if the host has it."""
    if seven_zip.program():
        return seven_zip.entries("7z", content, password)
    return plain_entries("7zip", content)


def rar_entries(content: Content) -> Iterator[ContainerEntry]:
    """libarchive notices neither encryption nor missing volumes, so rarfile reads the headers."""
    import rarfile

    headers: list[Any] = []
    is_locked, faults = False, []
    try:
        listing = rarfile.RarFile(content.open(), info_callback=headers.append, part_only=True)
        is_locked = listing.needs_password()
        faults += [damaged(listing.strerror())] * bool(listing.strerror())
    except rarfile.NeedFirstVolume:
        faults.append(one_volume())
    except rarfile.Error as error:
        faults.append(damaged(error))
    split = rarfile.RAR_FILE_SPLIT_BEFORE | rarfile.RAR_FILE_SPLIT_AFTER
    files = [header for header in headers if header.type == rarfile.RAR_BLOCK_FILE]
    faults += [one_volume()] * any(header.flags & split for header in files)
    for fault in [encrypted(Cause.ENCRYPTED_RAR)] if is_locked else faults:
        yield unreadable("", fault)
    if files or not is_locked:
        for entry in plain_entries("rar5" if content.read(6, 1) == b"\1" else "rar", content):
            # What cannot be read of an encrypted archive is not damage as well.
            yield replace(entry, pieces=_quietly(entry)) if is_locked else entry


def _quietly(entry: ContainerEntry) -> Iterator[bytes]:
    with suppress(ContainerError):
        yield from entry.pieces


def compressed_entries(compression: str, content: Content) -> Iterator[ContainerEntry]:
    """The one member of a compressed stream, or of several streams in a row."""
    return Archive(content, "raw", compression=compression).entries()


def gzip_entries(content: Content) -> Iterator[ContainerEntry]:
    """All the streams joined, as gzip gives them, and each alone, as zlib does."""
    starts = [0]

    def joined() -> Iterator[bytes]:
        while True:
            end = yield from _inflated(content, starts[-1])
            while (following := content.read(end, _PACKED_BYTES)).startswith(b"\0"):
                end += len(following) - len(following.lstrip(b"\0"))
            if not following.startswith(_GZIP):
                return
            starts.append(end)

    yield ContainerEntry("", joined())
    for number, start in enumerate(starts if len(starts) > 1 else (), 1):
        yield ContainerEntry(f"stream {number}", _inflated(content, start), fragment=True)


def _inflated(content: Content, offset: int) -> Generator[bytes, None, int]:
    """Returns where the stream ends."""
    inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)
    while not inflater.eof:
        if not (packed := inflater.unconsumed_tail):
            offset += len(packed := content.read(offset, _PACKED_BYTES))
        piece = inflater.decompress(packed, PIECE_BYTES)
        if not packed and not piece:
            raise damaged("the stream has no end")
        yield piece
    return offset - len(inflater.unused_data)
