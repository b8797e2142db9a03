"""pefile's parse of the headers and the section table, and their parts of the raw record."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import pefile

from vendor_kit.features.byte_counts import ByteCounts
from vendor_kit.features.columns import (
    COFF_FIELDS,
    DIRECTORIES,
    DLL_FLAGS,
    DOS_FIELDS,
    FILE_FLAGS,
    OPTIONAL_FIELDS,
)

_COFF_SOURCES = (
    "TimeDateStamp NumberOfSections NumberOfSymbols SizeOfOptionalHeader PointerToSymbolTable"
)
_OPTIONAL_SOURCES = """MajorImageVersion MinorImageVersion MajorLinkerVersion MinorLinkerVersion
    MajorOperatingSystemVersion MinorOperatingSystemVersion MajorSubsystemVersion
    MinorSubsystemVersion SizeOfCode SizeOfHeaders SizeOfImage SizeOfInitializedData
    SizeOfUninitializedData SizeOfStackReserve SizeOfStackCommit SizeOfHeapReserve SizeOfHeapCommit
    AddressOfEntryPoint BaseOfCode ImageBase SectionAlignment CheckSum NumberOfRvaAndSizes"""
_COFF = dict(zip(COFF_FIELDS, _COFF_SOURCES.split(), strict=True))
_OPTIONAL = dict(zip(OPTIONAL_FIELDS, _OPTIONAL_SOURCES.split(), strict=True))
SECURITY = DIRECTORIES.index("SECURITY")
_SYMBOL_SIZE = 18
_SECTION_PLACE = struct.Struct("<16xII16x")  # size, offset
_list_flags = pefile.retrieve_flags
_flags: dict[tuple[int, str], Any] = {}


def _remembered_flags(table: dict[Any, Any], prefix: str) -> Any:
    if (key := (id(table), prefix)) not in _flags:
        _flags[key] = _list_flags(table, prefix)
    return _flags[key]


# pefile filters its constant tables of flags anew for every section, and watches each write to a
# section's fields, which only matters to those who edit files.
pefile.retrieve_flags = _remembered_flags
pefile.SectionStructure.__setattr__ = object.__setattr__


class _Parser(pefile.PE):  # type: ignore[misc]
    def close(self) -> None:
        """There is no file to close, and pefile would run a full garbage collection."""


@contextmanager
def parsed_headers(data: bytes) -> Iterator[pefile.PE]:
    """The file with only its headers and section table parsed, valid inside the block."""
    pe: Any = _Parser.__new__(_Parser)
    try:
        pe.__init__(data=data, fast_load=True)
        yield pe
    finally:
        vars(pe).clear()  # its reference cycles would keep the file in memory


def describe_header(pe: pefile.PE) -> dict[str, Any]:
    """The raw record's `header` group."""
    coff, optional = vars(pe.FILE_HEADER), vars(pe.OPTIONAL_HEADER)
    return {
        "coff": {
            **{key: coff[source] for key, source in _COFF.items()},
            "machine": pefile.MACHINE_TYPE.get(coff["Machine"], "IMAGE_FILE_MACHINE_UNKNOWN"),
            "characteristics": [flag for flag in FILE_FLAGS if coff[f"IMAGE_FILE_{flag}"]],
        },
        "optional": {
            **{key: optional[source] for key, source in _OPTIONAL.items()},
            "magic": optional["Magic"],
            "base_of_data": 0,  # the format never fills it in
            "subsystem": pefile.SUBSYSTEM_TYPE.get(
                optional["Subsystem"], "IMAGE_SUBSYSTEM_UNKNOWN"
            ),
            "dll_characteristics": [
                flag for flag in DLL_FLAGS if optional[f"IMAGE_DLLCHARACTERISTICS_{flag}"]
            ],
        },
        "dos": {key: getattr(pe.DOS_HEADER, key) for key in DOS_FIELDS},
    }


def describe_directories(pe: pefile.PE, has_relocations: bool) -> list[dict[str, Any]]:
    """The raw record's `datadirectories` group."""
    return [
        {"has_relocs": int(has_relocations), "has_dynamic_relocs": int(pe.has_dynamic_relocs())},
        *(
            {"name": name, "size": entry.Size, "virtual_address": entry.VirtualAddress}
            for name, entry in zip(DIRECTORIES, pe.OPTIONAL_HEADER.DATA_DIRECTORY, strict=False)
        ),
    ]


def describe_sections(pe: pefile.PE, counts: ByteCounts, file_size: int) -> dict[str, Any]:
    """The raw record's `section` group."""
    overlay_start = pe.get_overlay_data_start_offset()
    overlay_size = 0 if overlay_start is None else file_size - overlay_start
    return {
        "entry": _entry_section(pe),
        "sections": [_describe_section(section, counts, file_size) for section in pe.sections],
        "overlay": {
            "size": overlay_size,
            "size_ratio": overlay_size / file_size,
            "entropy": counts.entropy_between(file_size - overlay_size, file_size),
        },
    }


def _describe_section(
    section: pefile.SectionStructure, counts: ByteCounts, file_size: int
) -> dict[str, Any]:
    start, size = section.get_PointerToRawData_adj(), section.SizeOfRawData
    return {
        "name": _name(section),
        "size": size,
        "entropy": counts.entropy_between(start, start + size),
        "vsize": section.Misc_VirtualSize,
        "size_ratio": size / file_size,
        "vsize_ratio": size / max(section.Misc_VirtualSize, 1),
        "props": list(_flag_names(section.Characteristics)),
    }


def _entry_section(pe: pefile.PE) -> str:
    entry = pe.OPTIONAL_HEADER.AddressOfEntryPoint
    holders = [section for section in pe.sections if section.contains_rva(entry)]
    executable = [section for section in pe.sections if section.IMAGE_SCN_MEM_EXECUTE]
    return next(filter(None, map(_name, holders[-1:] + executable)), "")


def _name(section: pefile.SectionStructure) -> str:
    return str(section.Name.strip(b"\0").decode(errors="ignore").lower())


@lru_cache(maxsize=256)
def _flag_names(flags: int) -> tuple[str, ...]:
    return tuple(
        name.removeprefix("IMAGE_SCN_")
        for name, mask in pefile.section_characteristics
        if flags & mask
    )


def certificate_table(pe: pefile.PE) -> tuple[int, int]:
    """Its offset in the file and its size."""
    entries = pe.OPTIONAL_HEADER.DATA_DIRECTORY
    if len(entries) <= SECURITY:
        return 0, 0
    return entries[SECURITY].VirtualAddress, entries[SECURITY].Size


def is_cut(pe: pefile.PE, data: bytes) -> bool:
    """Whether the section table, a section, the certificates or the symbols run past the end."""
    # pefile drops the sections that it dislikes most, so read the table itself.
    start = pe.OPTIONAL_HEADER.get_file_offset() + pe.FILE_HEADER.SizeOfOptionalHeader
    stop = start + pe.FILE_HEADER.NumberOfSections * _SECTION_PLACE.size
    if stop > len(data):
        return True
    places = [*_SECTION_PLACE.iter_unpack(data[start:stop])]
    end = max((sum(place) for place in places if all(place)), default=stop)
    if end > len(data) or _cuts_certificates(data, end, *certificate_table(pe)):
        return True
    # Tools leave stale pointers to symbols, so trust only one to the first byte after the sections.
    symbols, count = pe.FILE_HEADER.PointerToSymbolTable, pe.FILE_HEADER.NumberOfSymbols
    if count and symbols < len(data) and symbols == end:
        names = symbols + _SYMBOL_SIZE * count
        return bool(names + max(int.from_bytes(data[names : names + 4], "little"), 4) > len(data))
    return False


def _cuts_certificates(data: bytes, sections_end: int, offset: int, size: int) -> bool:
    """Removing a signature often leaves its entry behind, and the program still runs."""
    if not offset or not size or offset + size <= len(data):
        return False
    if offset < len(data):  # either the start of a signature is there, or something else is
        return b"\0\2\2\0".startswith(data[offset + 4 : offset + 8])
    # A signature follows all else, aligned to eight bytes. So a gap is a piece of the overlay.
    return offset - len(data) >= 8 and len(data) - sections_end >= 8
