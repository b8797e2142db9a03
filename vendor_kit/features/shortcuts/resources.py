"""The resource tree."""

import re
import struct
from dataclasses import dataclass
from types import SimpleNamespace

import pefile

from vendor_kit.features.shortcuts.layout import Image, Irregular

_HIGH_BIT = 1 << 31
_VERSION = 16
_MOST_ENTRIES = 4096  # in one folder, for pefile
_VERSION_KEY = "VS_VERSION_INFO".encode("utf-16-le")
_STRINGS_KEY, _VARIABLES_KEY = (
    key.encode("utf-16-le") for key in ("StringFileInfo", "VarFileInfo")
)
_FIXED_INFO_BYTES = 52
_NODE = re.compile(rb"(..)....((?:[\x01-\x7f]\0){0,100})\0\0", re.DOTALL)  # length, key


def check_resources(image: Image, address: int, pe: pefile.PE) -> None:
    """A tree of types, names and languages gives no warning. Odd version blocks go to pefile."""
    tree = _Tree(image, image.view(address))
    try:
        versions = [block for kind, names in tree.folder(0) for block in tree.type(kind, names)]
        if tree.size > len(pe.__data__):
            raise Irregular
        for block, size in versions:
            try:
                _check_version(image, block, size)
            except Irregular:
                pe.parse_version_information(SimpleNamespace(OffsetToData=block, Size=size))
    except (struct.error, pefile.PEFormatError) as error:
        raise Irregular from error


def _check_version(image: Image, address: int, size: int) -> None:
    """Visit the nodes that pefile would. It warns only of one that it cannot read."""
    block = image.view(address, size)

    def node(start: int) -> tuple[bytes, int, int]:
        """Its key, and where its content and the next node begin."""
        if address % 4 or not (found := _NODE.match(block, start)) or found[1] == b"\0\0":
            raise Irregular
        return found[2], found.end() + 3 & ~3, start + int.from_bytes(found[1], "little") + 3 & ~3

    key, child, end = node(0)
    child += _FIXED_INFO_BYTES
    if key != _VERSION_KEY or child >= end:
        raise Irregular
    while child < end:
        key, table, child_end = node(child)
        if key.startswith(_VARIABLES_KEY):
            node(table)
        while key.startswith(_STRINGS_KEY):
            _, entry, table = node(table)
            while entry < table:
                entry = node(entry)[2]
            if table >= child_end - child:  # pefile compares this offset with a length
                break
        child = child_end


@dataclass
class _Tree:
    image: Image
    content: memoryview
    entries: int = 0
    size: int = 0

    def type(self, kind: int, offset: int) -> list[tuple[int, int]]:
        """Walk one type's branch, and give the version blocks that pefile would read there."""
        names = [
            [self.leaf(leaf) for _, leaf in self.folder(self.child(languages, offset))]
            for _, languages in self.folder(self.child(offset))
        ]
        return names[0] if names and kind & 0xFFFF == _VERSION else []

    @staticmethod
    def child(offset: int, parent: int = _HIGH_BIT) -> int:
        if offset <= _HIGH_BIT or offset == parent:  # not a folder, or a loop
            raise Irregular
        return offset - _HIGH_BIT

    def folder(self, offset: int) -> list[tuple[int, int]]:
        count = sum(struct.unpack_from("<12xHH", self.content, offset))
        self.entries += count
        if count > _MOST_ENTRIES or self.entries > pefile.MAX_RESOURCE_ENTRIES:
            raise Irregular
        fields = struct.unpack_from(f"<{2 * count}I", self.content, offset + 16)
        last_start = last_end = 0
        for name in fields[::2]:
            if (start := name - _HIGH_BIT) >= 0:
                [length] = struct.unpack_from("<H", self.content, start)
                if last_start < start <= last_end or start + 2 + 2 * length >= len(self.content):
                    raise Irregular
                last_start, last_end = start, start + length
                self.size += length
        return list(zip(fields[::2], fields[1::2], strict=True))

    def leaf(self, offset: int) -> tuple[int, int]:
        address, size = struct.unpack_from("<II8x", self.content, offset)
        if offset >= _HIGH_BIT or not self.image.holds(address):
            raise Irregular
        self.size += size
        return address, size
