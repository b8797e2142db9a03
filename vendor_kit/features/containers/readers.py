"""Which readers a file needs."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from vendor_kit.features.causes import Cause
from vendor_kit.features.containers import archives, documents, mail, seven_zip, zips
from vendor_kit.features.containers.entries import ContainerEntry, ContainerError, unsupported
from vendor_kit.features.containers.formats import (
    SIGNATURE_OFFSETS,
    SIGNATURES,
    formats_of,
    is_tar_header,
    signatures_in,
)
from vendor_kit.features.content import Content

HEAD_BYTES = 256
_MOST_EMBEDDED = 10_000
_SOUGHT = ("7zip", "rar", "cab")  # programs that open archives look for these behind other data
_READERS: dict[str, Callable[[Content], Iterator[ContainerEntry]]] = {
    "rar": archives.rar_entries,
    "cab": archives.cab_entries,
    "tar": archives.tar_entries,
    "iso": archives.iso_entries,
    "gzip": archives.gzip_entries,
    "ole": documents.ole_entries,
    "mail": mail.mail_entries,
    "tnef": mail.tnef_entries,
    "pkcs7": mail.pkcs7_entries,
    **{name: partial(archives.plain_entries, name) for name in ("cpio", "ar", "lha")},
    **{
        name: partial(archives.compressed_entries, name)
        for name in ("bzip2", "xz", "zstd", "lz4", "lzip", "lzma", "compress")
    },
    **{
        name: partial(seven_zip.entries, name)
        for name in ("udf", "wim", "vhd", "vhdx", "fat", "ntfs", "gpt", "mbr", "arj")
    },
}
# These search the whole file themselves.
_SEARCHERS = {
    "mime part": mail.loose_part_entries,
    "uuencode": mail.uuencoded_entries,
    "rtf object": documents.rtf_entries,
    "onenote file": documents.onenote_entries,
    "pdf file": documents.pdf_entries,
}


class Reader(NamedTuple):
    """One way to read a file. If it follows a mere `trace` of a format, damage is no fault."""

    entries: Callable[[], Iterator[ContainerEntry]]
    trace: bool = False
    head: bytes = b""  # if a member begins so, this reader would only repeat that member


def readers_for(content: Content, is_program: bool, password: str | None) -> list[Reader]:
    """One for each format that the file begins as, and for each that is embedded in it."""
    formats = formats_of(content)
    readers = [Reader(partial(_entries, name, content, password)) for name in formats]
    names = signatures_in(content, is_program or bool(formats))
    if has_members := bool(formats) and not is_program:
        # They are searched in their turn. That leaves the archives that can hide behind them.
        names = [name for name in names if name in _SOUGHT]
        if "zip" not in formats and zips.has_directory(content):
            readers.append(Reader(partial(zips.trailing_zip, content), trace=True))
    elif {"zip", "zip directory"}.intersection(names):
        trace = not is_program and not zips.has_directory(content)
        readers.append(Reader(partial(zips.zip_entries, content, password), trace))
    for name in names:
        if name in _SEARCHERS:
            readers.append(Reader(partial(_SEARCHERS[name], content), name != "pdf file"))
        elif not name.startswith("zip"):
            trace = has_members or name not in _SOUGHT or (name == "cab" and not is_program)
            most = 1 if name == "tar" else _MOST_EMBEDDED + 1  # one reader finds all tar's headers
            starts = (start for start in _starts(name, content) if start or name not in formats)
            for count, start in enumerate(islice(starts, most)):
                read = partial(_entries, name, content.part(start), password)
                head = content.read(start, HEAD_BYTES) if has_members else b""
                readers.append(Reader(read if count < _MOST_EMBEDDED else _too_many, trace, head))
    return readers


def _entries(name: str, content: Content, password: str | None) -> Iterator[ContainerEntry]:
    if name == "zip":
        return zips.zip_entries(content, password)
    if name == "7zip":
        return archives.seven_z_entries(content, password)
    if name not in _READERS:
        raise unsupported(f"it is in the {name} format")
    return _READERS[name](content)


def _too_many() -> Iterator[ContainerEntry]:
    raise ContainerError(Cause.MEMBERS, f"It embeds over {_MOST_EMBEDDED:,} archives")


def _starts(name: str, content: Content) -> Iterator[int]:
    for found in content.find_all(SIGNATURES[name]):
        start = found - SIGNATURE_OFFSETS.get(name, 0)
        if start >= 0 and _begins(name, content, start):
            yield start


def _begins(name: str, content: Content, start: int) -> bool:
    """Programs that handle archives hold their signatures too, but with no header after them."""
    head = content.read(start, 512)

    def number(at: int, size: int) -> int:
        return int.from_bytes(head[at : at + size], "little")

    if name == "7zip":
        return zlib.crc32(head[12:32]) == number(8, 4)
    if name == "rar" and head[6]:
        return zlib.crc32(head[12 : 13 + number(12, 1)]) == number(8, 4)
    if name == "rar":
        return zlib.crc32(head[9 : 7 + number(12, 2)]) & 0xFFFF == number(7, 2)
    if name == "tar":
        return is_tar_header(head)
    return name != "ole" or (number(30, 2) in (9, 12) and number(44, 4) > 0)
