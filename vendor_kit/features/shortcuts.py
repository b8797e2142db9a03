"""Fast readers for the four tables where pefile spends its time.

Each gives exactly what pefile would, or raises Irregular and leaves the table to pefile.
"""

import string
import struct
from dataclasses import dataclass

import numpy as np
import ordlookup
import pefile

from vendor_kit.features import layout
from vendor_kit.features.contents import Bytes
from vendor_kit.features.kernels import kernel
from vendor_kit.features.layout import Irregular, Layout

_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_IMPORT_CHARACTERS = _ALPHANUMERIC + b"._?@$()<>"
_EXPORT_CHARACTERS = _ALPHANUMERIC + b"!\"#$%&'()*+,-./:<>?[\\]^_`{|}~@"
_LIBRARY_CHARACTERS = pefile.allowed_filename + b"\\/"
# The limits at which pefile gives up on a table.
_MOST_REPEATED_IMPORTS = 15
_WIDEST_IMPORT_SPREAD = 128 << 20
_MOST_REPEATED_NAMES = 10
_MOST_REPEATED_ORDINALS = 120


@dataclass(frozen=True)
class Imports:
    libraries: dict[str, list[str]]
    thunks_read: int
    warnings: list[str]


def ordinal_import(library: str, ordinal: int) -> str:
    name = ordlookup.ordLookup(library.encode(), ordinal)
    return name.decode() if name else f"{library}:ordinal{ordinal}"


def read_imports(image: Layout, address: int, is_64_bit: bool) -> Imports:
    libraries, every_function, thunks_read = {}, [], 0
    by_ordinal = 1 << (63 if is_64_bit else 31)
    while any(descriptor := struct.unpack("<5I", image.view(address, 20))):
        lookup_table, _, _, name, address_table = descriptor
        address += 20
        reach = address - min(lookup_table, address_table)  # pefile's bound on both tables
        tables = [
            _thunks(image, table, reach, by_ordinal)
            for table in (lookup_table, address_table)
            if table
        ]
        thunks_read += sum(len(table) + 1 for table in tables)
        if not tables or thunks_read > pefile.MAX_IMPORT_SYMBOLS:
            raise Irregular
        [library] = image.names([name], _LIBRARY_CHARACTERS)
        named = [thunk for thunk in tables[0] if thunk < by_ordinal]
        functions = image.names(named, _IMPORT_CHARACTERS, skip=2)
        if len(named) < len(tables[0]):
            names = iter(functions)
            functions = [
                next(names) if thunk < by_ordinal else ordinal_import(library, thunk & 0xFFFF)
                for thunk in tables[0]
            ]
        libraries[library] = functions
        every_function += functions
    return Imports(libraries, thunks_read, _packer_warnings(every_function))


def _thunks(image: Layout, address: int, reach: int, by_ordinal: int) -> list[int]:
    """A table's entries, up to the zero that ends it."""
    rest = image.view(address)
    kind, width = ("I", 4) if by_ordinal < 1 << 32 else ("Q", 8)
    thunks = []
    for (thunk,) in struct.iter_unpack(f"<{kind}", rest[: min(len(rest) // width, 8192) * width]):
        if not thunk:
            break
        thunks.append(thunk)
    else:
        raise Irregular
    end = address + len(thunks) * width
    named = [thunk for thunk in thunks if thunk < by_ordinal]
    lowest, highest = (min(named), max(named)) if named else (0, 0)
    if (
        not thunks
        or 0 < reach <= end - address
        or len(named) - len(set(named)) >= _MOST_REPEATED_IMPORTS
        or highest - lowest > _WIDEST_IMPORT_SPREAD
        or (lowest <= end and any(address <= thunk <= end for thunk in thunks))
        or not all(0 < thunk - by_ordinal <= 0xFFFF for thunk in thunks if thunk >= by_ordinal)
    ):
        raise Irregular
    return thunks


def _packer_warnings(functions: list[str]) -> list[str]:
    if len(functions) >= 20:
        return []
    loaders = sum(
        f.startswith(("LoadLibrary", "GetProcAddress")) and ":" not in f for f in functions
    )
    return ["Imported symbols contain entries typical of packed executables."] * (loaders == 2)


def read_exports(image: Layout, address: int, size: int) -> tuple[list[str], list[str]]:
    """The exported names, and pefile's warnings."""
    base, count, named, *tables = struct.unpack("<16x6I", image.view(address, 40))
    if not count:
        raise Irregular
    functions = np.frombuffer(image.view(tables[0], 4 * count), "<u4")
    # pefile reads one name past its limit, and then takes the rest for unnamed functions.
    limit = pefile.MAX_SYMBOL_EXPORT_COUNT
    read = min(named, limit + 1)
    if not named and max(tables[1:]):
        raise Irregular
    name_addresses = np.frombuffer(image.view(tables[1], 4 * named) if named else b"", "<u4", read)
    indices = np.frombuffer(image.view(tables[2], 2 * named) if named else b"", "<u2", read)
    if named and (indices.max() >= count or not functions[indices].all()):
        raise Irregular
    forwarders = functions[(functions >= address) & (functions < min(address + size, 0xFFFFFFFF))]
    if len(forwarders):
        image.view(address, int(forwarders.max()) - address + 1)
    names = image.names(name_addresses.tolist(), _EXPORT_CHARACTERS)
    warnings = []
    if len(set(names)) < len(names):
        # Names that pefile cuts to the same text are told apart by their functions.
        distinct = len(set(zip(names, functions[indices].tolist(), strict=True)))
        if distinct < len(names) and (read > limit or read - distinct >= _MOST_REPEATED_NAMES):
            raise Irregular
    if read > limit:
        warnings.append(
            f"Export directory contains more than {limit} symbol entries. Assuming corrupt."
        )
    is_unnamed = functions != 0
    is_unnamed[indices[:limit]] = False
    unnamed = np.flatnonzero(is_unnamed)
    if len(unnamed) > _MOST_REPEATED_ORDINALS:
        kept, reason = _ordinals_kept(functions[unnamed].tolist())
        unnamed = unnamed[:kept]
        warnings += reason
    return names[:limit] + [f"ordinal{base + index}" for index in unnamed.tolist()], warnings


def _ordinals_kept(functions: list[int]) -> tuple[int, list[str]]:
    repeats: dict[int, int] = {}
    for kept, function in enumerate(functions):
        repeats[function] = repeats.get(function, 0) + 1
        if repeats[function] > _MOST_REPEATED_ORDINALS:
            return kept, ["Too many repeated entries. Assuming corrupt."]
        if len(repeats) > pefile.MAX_SYMBOL_EXPORT_COUNT:
            return kept, ["Too many ordinal entries. Assuming corrupt."]
    return len(functions), []


def check_relocations(image: Layout, address: int, size: int, image_size: int) -> list[str]:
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


def check_exceptions(image: Layout, address: int, size: int) -> list[str]:
    """pefile's warnings about an x64 function table."""
    functions = np.frombuffer(image.view(address, size // 12 * 12), "<u4").reshape(-1, 3)
    parents = image.unwind_parents(functions[:, 2].astype(np.int64))
    warnings = []
    if len(parents) and (fault := parents[-1]) < layout.NOT_CHAINED:
        if fault == layout.UNREADABLE:
            raise Irregular
        bad_version = fault == layout.BAD_VERSION
        warnings.append(
            "Unsupported version of UNWIND_INFO" if bad_version else "Unknown UNWIND_CODE at"
        )
        parents = parents[:-1]
    chained = np.flatnonzero(parents >= 0)
    if len(chained):
        starts = np.sort(functions[: len(parents), 0])
        wanted = parents[chained].astype(np.uint32)
        exists = starts.take(starts.searchsorted(wanted), mode="clip") == wanted
        records = functions[chained[exists], 2].tolist()
        if len(records) < len(chained):
            warnings.append("FunctionEntry of UNWIND_INFO at")
        if len(set(records)) < len(records):
            warnings.append("Failed parsing FunctionEntry of UNWIND_INFO at")
    return warnings
