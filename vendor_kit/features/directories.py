"""What a full pefile parse finds in the data directories, by shortcuts wherever they hold."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import pefile

from vendor_kit.features.shortcuts.exceptions import check_exceptions
from vendor_kit.features.shortcuts.exports import read_exports
from vendor_kit.features.shortcuts.imports import ordinal_import, read_imports
from vendor_kit.features.shortcuts.layout import Image, Irregular
from vendor_kit.features.shortcuts.relocations import check_relocations
from vendor_kit.features.shortcuts.resources import check_resources

_EXPORT, _IMPORT, _RESOURCE, _EXCEPTION, _RELOCATION = 0, 1, 2, 3, 5
# pefile takes the directories in this order, and stops at the first that the header lacks.
_ORDER = (_IMPORT, _EXPORT, _RESOURCE, 6, _RELOCATION, 9, 10, 13, 11, _EXCEPTION)
_AMD64 = 0x8664


@dataclass(frozen=True)
class Directories:
    """What the vector needs from the data directories."""

    imports: dict[str, list[str]]
    exports: list[str]
    has_relocations: bool
    warnings: list[str]


def read_directories(pe: pefile.PE, data: bytes) -> Directories:
    """Finish the parse of a `pe` that has only its headers loaded."""
    image = Image(pe, data)
    entries = pe.OPTIONAL_HEADER.DATA_DIRECTORY
    left = {
        index: (entries[index].VirtualAddress, entries[index].Size)
        for index in takewhile(lambda index: index < len(entries), _ORDER)
        if entries[index].VirtualAddress
    }
    exports: list[str] = []
    imports, has_relocations, warnings = {}, False, []
    if _IMPORT in left:
        with suppress(Irregular):
            is_64_bit = pe.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS
            found = read_imports(image, left[_IMPORT][0], is_64_bit)
            imports = found.libraries
            warnings += found.warnings
            pe._PE__total_import_symbols += found.thunks_read  # delay imports share the limit
            del left[_IMPORT]
    if _EXPORT in left:
        with suppress(Irregular):
            exports, export_warnings = read_exports(image, *left[_EXPORT])
            warnings += export_warnings
            del left[_EXPORT]
    if _RESOURCE in left:
        with suppress(Irregular):
            check_resources(image, left[_RESOURCE][0], pe)
            del left[_RESOURCE]
    if _RELOCATION in left:
        with suppress(Irregular):
            image_size = pe.OPTIONAL_HEADER.SizeOfImage
            warnings += check_relocations(image, *left[_RELOCATION], image_size)
            has_relocations = True
            del left[_RELOCATION]
    if _EXCEPTION in left and pe.FILE_HEADER.Machine == _AMD64:
        with suppress(Irregular):
            warnings += check_exceptions(image, *left[_EXCEPTION])
            del left[_EXCEPTION]
    pe.parse_data_directories(list(left))
    return Directories(
        imports or _parsed_imports(pe),
        exports or _parsed_exports(pe),
        has_relocations or pe.has_relocs(),
        warnings,
    )


def _parsed_imports(pe: pefile.PE) -> dict[str, list[str]]:
    imports = {}
    for entry in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ()):
        library = entry.dll.decode()
        imports[library] = [
            symbol.name.decode() if symbol.name else ordinal_import(library, symbol.ordinal)
            for symbol in entry.imports
        ]
    return imports


def _parsed_exports(pe: pefile.PE) -> list[str]:
    symbols = pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else ()
    return [s.name.decode() if s.name else f"ordinal{s.ordinal}" for s in symbols]
