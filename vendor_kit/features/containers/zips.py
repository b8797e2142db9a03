"""Read a zip both ways that other programs do: by its directory, and from header to header.

A zip can show different members to each. So whatever the directory does not account for, to the
byte, is searched for more.
"""

import re
import struct
import zipfile
from collections.abc import Iterator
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
from vendor_kit.features.containers.formats import SIGNATURES
from vendor_kit.features.containers.library import Archive
from vendor_kit.features.content import PIECE_BYTES, Content

_END = re.compile(rb"PK\x05\x06")
_END_RECORD = struct.Struct("<4xHH4xII2x")  # this disk, the directory's; its size and offset
_LOCAL = struct.Struct("<4s2xHH8xIIHH")  # signature, flags, method, two sizes, two lengths
_ENCRYPTED, _SIZES_FOLLOW = 1, 8
_IN_ZIP64 = 0xFFFFFFFF
_DEFLATE64 = 9
_LONGEST_TRAILER = 24
_NEWEST_VERSION = 63


def has_directory(content: Content) -> bool:
    """Whether a zip's directory stands at its end, whatever comes before."""
    return _directory_end(content.part(max(content.size - (66 << 10), 0))) is not None


def trailing_zip(content: Content) -> Iterator[ContainerEntry]:
    """The zip at the end of a file of another format. It is often just that file's last member."""
    end = _directory_end(content) or 0
    with zipfile.ZipFile(content.part(0, end).open()) as archive:
        start = max(min(member.header_offset for member in archive.infolist()), 0)
    comment = int.from_bytes(content.read(end - 2, 2), "little")
    if start:
        yield ContainerEntry("", content.part(start, end + comment).pieces(), fragment=True)
    else:  # the file is both from its first byte
        yield from zip_entries(content, None)


def zip_entries(content: Content, password: str | None) -> Iterator[ContainerEntry]:
    """The members that the directory lists, and then any others."""
    read: dict[int, int] = {}  # where each member that needs no second look starts and ends
    begins_as_zip = content.read(0, 2) == b"PK"
    try:
        if (end := _directory_end(content)) is not None:
            yield from _listed(content.part(0, end), password, read)
        elif begins_as_zip:
            raise damaged("it has no directory")
    except (ContainerError, zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        yield unreadable("", error)
    yield from _unlisted(content, password, read)


def _directory_end(content: Content) -> int | None:
    """Where the last end record that follows a directory stops."""
    for start in range(max(content.size - PIECE_BYTES, 0), -PIECE_BYTES, -PIECE_BYTES):
        start = max(start, 0)
        places = [start + at for at in content.part(start, start + PIECE_BYTES + 3).find_all(_END)]
        for place in reversed(places):
            record = content.read(place, _END_RECORD.size)
            if len(record) == _END_RECORD.size:
                size = _END_RECORD.unpack(record)[2]
                is_zip64 = content.read(max(place - 20, 0), 4) == b"PK\6\7"
                follows = 0 < size <= place and content.read(place - size, 4) == b"PK\1\2"
                if is_zip64 or follows or place == 0:
                    return place + _END_RECORD.size
    return None


def _listed(
    content: Content, password: str | None, read: dict[int, int]
) -> Iterator[ContainerEntry]:
    disk, *_ = _END_RECORD.unpack(content.read(content.size - _END_RECORD.size))
    if disk not in (0, 0xFFFF):
        raise one_volume()
    with zipfile.ZipFile(content.open()) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        if seven_zip.program() and any(m.compress_type == _DEFLATE64 for m in members):
            yield from seven_zip.entries("zip", content, password)  # Explorer's, for large files
            members = [member for member in members if member.compress_type != _DEFLATE64]
            for member in archive.infolist():
                if member.compress_type == _DEFLATE64:
                    read[member.header_offset] = member.header_offset + member.compress_size
        for member in members:
            if member.flag_bits & _ENCRYPTED and not password:
                start = member.header_offset
                if start >= 0 and int.from_bytes(content.read(start + 6, 1)) & _ENCRYPTED:
                    read[start] = start + member.compress_size
                yield unreadable(member.filename, encrypted(Cause.ENCRYPTED_ZIP))
            elif member.flag_bits & _ENCRYPTED or member.compress_type not in (0, 8):
                # zipfile is slow to decrypt, and cannot bound what the other methods give.
                yield from _at(content, member.header_offset, password, read, member)
            else:
                yield ContainerEntry(
                    member.filename, _pieces(content, archive, member, read), member.file_size
                )


def _pieces(
    content: Content, archive: zipfile.ZipFile, member: zipfile.ZipInfo, read: dict[int, int]
) -> Iterator[bytes]:
    stated, given, start = member.file_size, 0, member.header_offset
    member.file_size += 1  # zipfile stops at this size, where other programs go on
    stream: Any
    with archive.open(member) as stream:
        while piece := stream.read1(PIECE_BYTES):
            given += len(piece)
            yield piece
        inflater = stream._decompressor
        is_spent = not stream._compress_left and not (inflater and inflater.unused_data)
    if given != stated or (inflater and not inflater.eof and member.compress_size):
        raise damaged("a member is not of its stated size")
    _, flags, method, packed, _, name, extra = _LOCAL.unpack(content.read(start, _LOCAL.size))
    agrees = flags & _SIZES_FOLLOW or packed in (member.compress_size, _IN_ZIP64)
    if agrees and method == member.compress_type:
        read[start] = start + _LOCAL.size + name + extra + is_spent * member.compress_size


def _at(
    content: Content,
    start: int,
    password: str | None,
    read: dict[int, int],
    listed: zipfile.ZipInfo | None = None,
) -> Iterator[ContainerEntry]:
    """The member whose local header is at `start`."""
    header = content.read(max(start, 0), _LOCAL.size).ljust(_LOCAL.size, b"\0")
    signature, flags, method, *_ = _LOCAL.unpack(header)
    if listed and (signature != b"PK\3\4" or start < 0):
        yield unreadable(listed.filename, damaged("a member is missing"))
        return
    if listed and (method, flags & 1) != (listed.compress_type, listed.flag_bits & 1):
        yield unreadable(listed.filename, damaged("its headers disagree"))
    archive = Archive(content.part(start), "zip_streamable", password=password)
    yield from archive.entries(only_first=True)
    read[start] = start + max(archive.consumed, 1)


def _unlisted(
    content: Content, password: str | None, read: dict[int, int]
) -> Iterator[ContainerEntry]:
    position = 0
    for start, end in [*sorted(read.items()), (content.size, content.size)]:
        if start - position > _LONGEST_TRAILER:
            gap = position
            for offset in content.part(gap, start + _LOCAL.size).find_all(SIGNATURES["zip"]):
                if position <= gap + offset < start and _is_header(content, gap + offset):
                    yield from _at(content, gap + offset, password, read)
                    position = read[gap + offset]
        position = max(position, end)


def _is_header(content: Content, start: int) -> bool:
    """Programs that handle zips hold the signature too, but with no name after it."""
    header = content.read(start, _LOCAL.size)
    name = content.read(start + _LOCAL.size, _LOCAL.unpack(header)[-2])
    is_named = bool(name) and min(name) >= 0x20 and header[4] <= _NEWEST_VERSION
    return is_named or content.read(0, 2) == b"PK"
