"""The import table."""

import struct
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import takewhile

import ordlookup
import pefile

from vendor_kit.features.shortcuts.layout import Image, Irregular

_FUNCTION_CHARACTERS = pefile.allowed_function_name + b"._?@$()<>"
_LIBRARY_CHARACTERS = pefile.allowed_filename + b"\\/"
# The limits at which pefile gives up on a table.
_MOST_REPEATS = 15
_WIDEST_SPREAD = 128 << 20


@dataclass(frozen=True)
class Imports:
    """Each library's functions, with pefile's count of entries and its warnings."""

    libraries: dict[str, list[str]]
    thunks_read: int
    warnings: list[str]


def ordinal_import(library: str, ordinal: int) -> str:
    """The name of a function that is imported by its number."""
    name = ordlookup.ordLookup(library.encode(), ordinal)
    return name.decode() if name else f"{library}:ordinal{ordinal}"


def read_imports(image: Image, address: int, is_64_bit: bool) -> Imports:
    """The import table at `address`."""
    libraries, every_function, thunks_read = {}, [], 0
    width = 8 if is_64_bit else 4
    by_ordinal = 1 << 8 * width - 1
    while any(descriptor := struct.unpack("<5I", image.view(address, 20))):
        lookup_table, _, _, name, address_table = descriptor
        address += 20
        reach = address - min(lookup_table, address_table)  # pefile's bound on both tables
        starts = filter(None, (lookup_table, address_table))
        tables = [_thunks(image, start, reach, width) for start in starts]
        thunks_read += sum(map(len, tables)) + len(tables)
        if not tables or thunks_read > pefile.MAX_IMPORT_SYMBOLS:
            raise Irregular
        [library] = image.names([name], _LIBRARY_CHARACTERS)
        named = [thunk for thunk in tables[0] if thunk < by_ordinal]
        functions = image.names(named, _FUNCTION_CHARACTERS, skip=2)
        if len(named) < len(tables[0]):
            names = iter(functions)
            functions = [
                next(names) if thunk < by_ordinal else ordinal_import(library, thunk & 0xFFFF)
                for thunk in tables[0]
            ]
        libraries[library] = functions
        every_function += functions
    return Imports(libraries, thunks_read, _packer_warnings(every_function))


def _thunks(image: Image, address: int, reach: int, width: int) -> list[int]:
    """A table's entries, up to the zero that ends it."""
    rest = image.view(address)
    room = min(len(rest) // width, pefile.MAX_IMPORT_SYMBOLS)
    words = rest[: room * width]
    thunks = list(takewhile(bool, words.cast("Q") if width == 8 else words.cast("I")))
    end = address + len(thunks) * width
    if len(thunks) in (0, room) or 0 < reach <= end - address:
        raise Irregular
    ordered = sorted(thunks)
    by_ordinal = 1 << 8 * width - 1
    split = bisect_left(ordered, by_ordinal)
    named, ordinals = ordered[:split], ordered[split:]
    if (
        bisect_left(ordered, address) < bisect_right(ordered, end)  # it points into itself
        or (named and named[-1] - named[0] > _WIDEST_SPREAD)
        or len(named) - len(set(named)) >= _MOST_REPEATS
        or (ordinals and (ordinals[0] == by_ordinal or ordinals[-1] > by_ordinal + 0xFFFF))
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
