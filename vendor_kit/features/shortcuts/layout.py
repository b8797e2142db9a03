"""Reading an image by address, with compiled loops for the tables that hold many entries."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pefile
from numpy.typing import NDArray

from vendor_kit.features.byte_counts import Bytes
from vendor_kit.features.kernels import kernel

Addresses = NDArray[np.int64]

_LONGEST_NAME = 0x200  # pefile cuts names here
_CHAINED = 4
_EPILOG = 6
_LARGE_ALLOCATION = 1
# How many slots each unwind operation fills; 0 for one that pefile does not know.
_SLOTS = (1, 2, 1, 1, 2, 3, 1, 0, 2, 3, 1, 0, 0, 0, 0, 0)
NOT_CHAINED, BAD_VERSION, BAD_OPERATION, UNREADABLE = -1, -2, -3, -4


class Irregular(Exception):  # noqa: N818
    """The table is not as a linker writes it, so only pefile can say what pefile makes of it."""


class Image:
    """The addresses that exactly one section backs with bytes of the file."""

    def __init__(self, pe: pefile.PE, data: bytes) -> None:
        self._data = data
        self._bytes = np.frombuffer(data, np.uint8)
        spans = []
        for section in pe.sections:
            section.contains_rva(0)  # this sets the section's bounds
            low, high = section.section_min_addr, section.section_max_addr
            offset = section.get_PointerToRawData_adj()
            stored = min(section.PointerToRawData + section.SizeOfRawData, len(data)) - offset
            if low < high:
                spans.append((low, high, offset, offset + min(stored, high - low)))
        if any(before[1] > after[0] for before, after in pairwise(spans)):
            spans = []  # where sections overlap, pefile's answer depends on what it read last
        self._spans = spans
        self._table = np.array(spans, np.int64).reshape(-1, 4)

    def view(self, address: int, size: int | None = None) -> memoryview:
        """`size` bytes, or all up to the section's end."""
        for low, high, offset, end in self._spans:
            if low <= address < high:
                start = offset + address - low
                stop = end if size is None else start + size
                if start < end and stop <= end:
                    return memoryview(self._data)[start:stop]
        raise Irregular

    def holds(self, address: int) -> bool:
        """Whether the address is in a section, even in a part that the file does not store."""
        return any(low <= address < high for low, high, _, _ in self._spans)

    def names(self, addresses: Sequence[int], allowed: bytes, skip: int = 0) -> list[str]:
        """The non-empty names that begin `skip` bytes after each address."""
        if not addresses:
            return []
        found = _names(self._bytes, self._table, np.array(addresses, np.int64), skip).tobytes()
        if len(found.translate(None, allowed)) != len(addresses):  # only the NULs may be left
            raise Irregular
        return found[:-1].decode().split("\0")

    def unwind_parents(self, addresses: Addresses) -> Addresses:
        """The function that each unwind record is chained to. Ends with the first bad record."""
        return _unwind_parents(self._bytes, self._table, addresses)


@kernel
def _bytes_at(spans: Addresses, address: int) -> tuple[int, int]:
    for span in range(len(spans)):
        if spans[span, 0] <= address < spans[span, 1]:
            return spans[span, 2] + address - spans[span, 0], spans[span, 3]
    return 0, 0


@kernel
def _names(data: Bytes, spans: Addresses, addresses: Addresses, skip: int) -> Bytes:
    """Each name with its NUL; nothing at all if one is empty or runs out of its section."""
    names, size = np.empty(len(addresses) * (_LONGEST_NAME + 1), np.uint8), 0
    for address in addresses:
        start, end = _bytes_at(spans, address)
        position = start = start + skip
        while position < min(end, start + _LONGEST_NAME) and data[position]:
            names[size] = data[position]
            size += 1
            position += 1
        if position == start or position >= end:
            return names[:0]
        names[size] = 0
        size += 1
    return names[:size]


@kernel
def _unwind_parents(data: Bytes, spans: Addresses, addresses: Addresses) -> Addresses:
    parents = np.full(len(addresses), NOT_CHAINED, np.int64)
    for index, address in enumerate(addresses):
        if address % 2 == 0:  # an odd address names another function, not a record
            start, end = _bytes_at(spans, address)
            parents[index] = _unwind_parent(data, start, end)
            if parents[index] < NOT_CHAINED:
                return parents[: index + 1]
    return parents


@kernel
def _unwind_parent(data: Bytes, start: int, end: int) -> int:
    if start + 4 > end:
        return UNREADABLE
    version, flags, slots = data[start] & 7, data[start] >> 3, int(data[start + 2])
    trailer = start + 4 + 2 * (slots + slots % 2)
    stop = trailer + (4 if flags else 0)
    if stop > end:
        return UNREADABLE
    if version != 1 and version != 2:
        return BAD_VERSION
    position, seen_epilog = start + 4, False
    while position < start + 4 + 2 * slots:
        operation, detail = data[position + 1] & 15, data[position + 1] >> 4
        filled = _SLOTS[operation]
        if not filled:
            return BAD_OPERATION
        if operation == _LARGE_ALLOCATION and detail:
            filled = 3
        elif operation == _EPILOG:
            filled = 1 if seen_epilog or detail & 1 else 2
            seen_epilog = True
        position += 2 * filled
    if position > stop:
        return UNREADABLE
    if not flags & _CHAINED:
        return NOT_CHAINED
    parent = 0
    for place in range(4):
        parent += int(data[trailer + place]) * (1 << 8 * place)
    return parent
