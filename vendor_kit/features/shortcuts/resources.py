"""The resource tree."""

import struct
from dataclasses import dataclass
from types import SimpleNamespace

import pefile

from vendor_kit.features.shortcuts.layout import Image, Irregular

_HIGH_BIT = 1 << 31
_VERSION = 16
_MOST_ENTRIES = 4096  # in one folder, for pefile


def check_resources(image: Image, address: int, pe: pefile.PE) -> None:
    """A tree of types, names and languages gives no warning; version blocks go to pefile."""
    tree = _Tree(image, image.view(address))
    try:
        versions = [block for kind, names in tree.folder(0) for block in tree.type(kind, names)]
        if tree.size > len(pe.__data__):
            raise Irregular
        for block, size in versions:
            pe.parse_version_information(SimpleNamespace(OffsetToData=block, Size=size))
    except (struct.error, pefile.PEFormatError) as error:
        raise Irregular from error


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
