"""Tell containers by their content. A file can be of several formats at once."""

import re
import threading
from functools import cache

import hyperscan

from vendor_kit.features.content import PIECE_BYTES, Content

SEARCHED_BYTES = 32 << 20  # of a file that is no program; no tool looks further for an archive
_HEAD_BYTES = 1024
_PKCS7 = rb"\x30(\x80|\x81.|\x82..|\x83...|\x84....|[\x0b-\x7f])\x06.\x2a\x86\x48\x86\xf7\x0d\x01"
_ZIP_METHOD = rb"[\x00-\x06\x08\x09\x0c\x0e\x5d-\x63]\x00"

# How each format begins.
_BEGINNINGS = {
    name: re.compile(pattern, re.DOTALL)
    for name, pattern in {
        "zip": rb"PK(\x03\x04|\x05\x06|\x07\x08|00PK)",
        "7zip": rb"7z\xbc\xaf\x27\x1c",
        "rar": rb"Rar!\x1a\x07",
        "cab": rb"MSCF\0",
        "tar": rb".{257}ustar(\x0000|  \0)",
        "cpio": rb"07070[12][0-9A-Fa-f]{104}|070707[0-7]{70}",
        "ar": rb"!<arch>\ndebian-binary",
        "lha": rb"..-l[hz][0-7ds]-.{13}[\0-\x03]",
        "gzip": rb"\x1f\x8b\x08",
        "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
        "xz": rb"\xfd7zXZ\0",
        "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        "lz4": rb"\x04\x22\x4d\x18",
        "lzip": rb"LZIP[\0\x01]",
        "lzma": rb"[\x5d\x5e]\0\0..(\xff{8}|.{4}\0{4})\0[^\0]",
        "compress": rb"\x1f\x9d[\x89-\x90]",
        "ole": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
        "tnef": rb"\x78\x9f\x3e\x22",
        "pkcs7": _PKCS7 + rb"(\x07[\x02\x03]|\x09\x10\x01\x17)",
        "wim": rb"MSWIM\0\0\0",
        "vhd": rb"conectix\0",
        "vhdx": rb"vhdxfile",
        "fat": rb"[\xeb\xe9](.{53}FAT|.{81}FAT32).{400,460}\x55\xaa",
        "ntfs": rb"...NTFS    .{499}\x55\xaa",
        "gpt": rb".{510}\x55\xaaEFI PART",
        "mbr": rb".{446}[\0\x80]...[^\0\xee].{11}([\0\x80].{15}){3}\x55\xaa",
        "arj": rb"\x60\xea.[\0-\x0a][\x1e-\x40]...[\0-\xff].\x02",
        "ACE": rb".{7}\*\*ACE\*\*",
        "exFAT": rb"...EXFAT   .{499}\x55\xaa",
        "PST": rb"!BDN....S[MO]",
    }.items()
}
_TAR_CHECKSUM = re.compile(rb" *([0-7]+)[\0 ]*")
_FIRST_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*(From |[!-9;-~]{1,200}[ \t]*:)")
_MAIL_HEADER = re.compile(
    rb"(?im)^(\xef\xbb\xbf)?(from|to|subject|received|mime-version|content-(type|transfer-encoding))"
    rb"[ \t]*:"
)
_VOLUME_DESCRIPTORS = 0x8000, 0x10000  # of ISO 9660 and UDF, 2,048 bytes each

# What can stand anywhere in other data. Both `re` and Hyperscan read these.
SIGNATURES = {
    name: re.compile(pattern, re.DOTALL)
    for name, pattern in {
        "zip": rb"PK\x03\x04.{4}%b.{17}[\x00-\x03]..[^\x00-\x1f]" % _ZIP_METHOD,
        "zip directory": rb"PK\x01\x02.{6}%b" % _ZIP_METHOD,
        "7zip": rb"7z\xbc\xaf\x27\x1c\x00",
        "rar": rb"Rar!\x1a\x07(?:\x00..s|\x01\x00)",
        "cab": rb"MSCF\x00{4}.{16}\x03\x01",
        "ole": rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1.{18}[\x03\x04]\x00\xfe\xff",
        "tar": rb"[0-7]{11}[\x00 ][0-7]{11}[\x00 ][0-7]{6}[\x000-7][\x00 ]",  # size, time, checksum
        "iso": rb"\x01CD001\x01\x00",
        "mime part": rb"(?i:\ncontent-transfer-encoding[ \t]*:\s*\W?(?:base64|quoted-p))",
        "uuencode": rb"begin(?:-base64)? [0-7]{3,4} ",
        "rtf object": rb"\\objdata",
        "onenote file": rb"\xe7\x16\xe3\xbd\x65\x26\x11\x45\xa4\xc4\x8d\x4d\x0b\x7a\x9e\xac",
        "pdf file": rb"/EmbeddedFile|/FileAttachment",
    }.items()
}
SIGNATURE_OFFSETS = {"tar": 124, "iso": _VOLUME_DESCRIPTORS[0]}  # where not at the start
_ARCHIVES = ("zip", "zip directory", "7zip", "rar", "cab", "ole")
# How those begin. Plain strings are found three times as fast, and most programs have none.
_ARCHIVE_MARKS = (
    rb"PK\x03\x04",
    rb"PK\x01\x02",
    rb"7z\xbc\xaf",
    b"Rar!",
    b"MSCF",
    rb"\xd0\xcf\x11\xe0",
)
_own = threading.local()


def formats_of(content: Content) -> list[str]:
    """The formats that it begins as."""
    head = content.read(0, _HEAD_BYTES)
    found = [name for name, beginning in _BEGINNINGS.items() if beginning.match(head)]
    if "tar" not in found and is_tar_header(head):
        found.append("tar")
    if content.size > _VOLUME_DESCRIPTORS[0]:
        marks = {content.read(at + 1, 5) for at in range(*_VOLUME_DESCRIPTORS, 2048)}
        discs = ["iso"] * (b"CD001" in marks) + ["udf"] * bool(marks & {b"NSR02", b"NSR03"})
        if discs:  # a bootable disc also has a partition table, for the same files
            return discs + [name for name in found if name not in ("gpt", "mbr")]
    if {"fat", "ntfs", "exFAT"}.intersection(found):  # boot code can look like a partition table
        return [name for name in found if name != "mbr"]
    if _FIRST_HEADER.match(head) and _MAIL_HEADER.search(content.read(0, PIECE_BYTES)):
        found.append("mail")
    return found


def is_tar_header(head: bytes) -> bool:
    """By its checksum, which is the only mark that the oldest kind has."""
    stated = _TAR_CHECKSUM.fullmatch(head, 148, 156)
    return bool(stated and int(stated[1], 8) == sum(head[:148] + b" " * 8 + head[156:512]))


def signatures_in(content: Content, only_archives: bool) -> list[str]:
    """The keys of SIGNATURES that occur in it. Of a large file, at its start or its end."""
    names = _ARCHIVES if only_archives else tuple(SIGNATURES)
    parts = [content]
    if content.size > SEARCHED_BYTES and not (only_archives and isinstance(content.source, bytes)):
        parts = [content.part(0, SEARCHED_BYTES), content.part(content.size - PIECE_BYTES)]
    found: set[int] = set()
    for data in map(Content.read, parts):
        if not only_archives or _matching(_ARCHIVE_MARKS, data):
            found |= _matching(tuple(SIGNATURES[name].pattern for name in names), data)
    return [names[number] for number in sorted(found)]


def may_hold_files(content: Content, is_program: bool) -> bool:
    """Whether it is worth opening. This parses nothing, so it needs no worker."""
    return bool(formats_of(content) or signatures_in(content, is_program))


def _matching(patterns: tuple[bytes, ...], data: bytes) -> set[int]:
    database, scratches = _database(patterns), vars(_own).setdefault("scratches", {})
    if database not in scratches:  # a scratch space serves one thread, and one database
        scratches[database] = hyperscan.Scratch(database)
    found: set[int] = set()
    database.scan(data, lambda number, *_: found.add(number), scratch=scratches[database])
    return found


@cache
def _database(patterns: tuple[bytes, ...]) -> hyperscan.Database:
    database = hyperscan.Database()
    flags = hyperscan.HS_FLAG_DOTALL | hyperscan.HS_FLAG_SINGLEMATCH
    database.compile(list(patterns), ids=list(range(len(patterns))), flags=flags)
    return database
