"""The base relocation table."""

import numpy as np

from vendor_kit.features.byte_counts import Bytes
from vendor_kit.features.kernels import kernel
from vendor_kit.features.shortcuts.layout import Image, Irregular


def check_relocations(image: Image, address: int, size: int, image_size: int) -> list[str]:
    """pefile's warnings about a table that has at least one block."""
    overlaps = _overlapping_blocks(np.frombuffer(image.view(address), np.uint8), size, image_size)
    if not size or overlaps < 0:
        raise Irregular
    return ["Overlapping offsets in relocation data"] * (overlaps > 0)


@kernel
def _overlapping_blocks(table: Bytes, size: int, image_size: int) -> int:
    """How many blocks repeat an entry; -1 if the blocks are not plain."""
    seen = np.zeros(1 << 16, np.bool_)
    start, overlaps = 0, 0
    while start < size:
        if start + 8 >= len(table):
            return -1
        page, length = _integer(table, start, 4), _integer(table, start + 4, 4)
        if max(page, length) > image_size or 0 < length < 8 or start + length > len(table):
            return -1
        if not length:
            break
        repeats = False
        for position in range(start + 8, start + length - 1, 2):
            entry = _integer(table, position, 2)
            repeats |= seen[entry]
            seen[entry] = True
        for position in range(start + 8, start + length - 1, 2):
            seen[_integer(table, position, 2)] = False
        overlaps += repeats
        start += length
    return overlaps


@kernel
def _integer(data: Bytes, start: int, size: int) -> int:
    value = 0
    for place in range(size):
        value += int(data[start + place]) * (1 << 8 * place)
    return value
