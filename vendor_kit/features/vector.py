"""The second step: from a raw record to the vector. The format's oddities are kept on purpose."""

import struct
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.features import columns
from vendor_kit.features.hashing import NO_CHARACTER, NUL, add_hashed


def _span(prefix: str) -> slice:
    places = [place for place, name in enumerate(columns.COLUMNS) if name.startswith(f"{prefix}.")]
    return slice(places[0], places[-1] + 1)


def _places(names: tuple[str, ...]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


_MACHINES = _places(columns.MACHINES)
_SUBSYSTEMS = _places(columns.SUBSYSTEMS)
_DIRECTORIES = _places(columns.DIRECTORIES)
_WARNINGS = _places(columns.WARNINGS)
_PATTERNS = _places(tuple(pattern.raw_key for pattern in columns.STRING_PATTERNS))
_coff_values = itemgetter(*columns.COFF_FIELDS)
_optional_values = itemgetter(*columns.OPTIONAL_FIELDS)
_dos_values = itemgetter(*columns.DOS_FIELDS)
_signature_values = itemgetter(*columns.SIGNATURE_FIELDS)


def vectorize(record: Mapping[str, Any]) -> Vectors:
    """The 2,568 values of a raw record. An empty group gives zeros."""
    values = np.zeros(len(columns.COLUMNS))
    for group, span, fill in _GROUPS:
        if len(facts := record[group]):
            fill(values[span], facts)
    return values.astype(np.float32)


def _general(out: Floats, general: Mapping[str, Any]) -> None:
    out[:] = (general["size"], general["entropy"], general["is_pe"], *general["start_bytes"])


def _shares(out: Floats, counts: list[int]) -> None:
    struct.pack_into(f"{len(out)}d", out.data, 0, *counts)  # twice as fast as assigning a list
    out /= sum(counts) or 1


def _strings(out: Floats, strings: Mapping[str, Any]) -> None:
    out[:3] = strings["numstrings"], strings["avlength"], strings["printables"]
    _shares(out[3:99], strings["printabledist"])
    out[99] = strings["entropy"]
    for key, count in strings["string_counts"].items():
        out[100 + _PATTERNS[key]] = count


def _header(out: Floats, header: Mapping[str, Any]) -> None:
    coff, optional = header["coff"], header["optional"]
    out[:] = (
        *_coff_values(coff),
        _MACHINES.get(coff["machine"], 0),
        _SUBSYSTEMS.get(optional["subsystem"], 0),
        *_optional_values(optional),
        *map(coff["characteristics"].__contains__, columns.FILE_FLAGS),
        *map(optional["dll_characteristics"].__contains__, columns.DLL_FLAGS),
        *_dos_values(header["dos"]),
    )


def _sections(out: Floats, table: Mapping[str, Any]) -> None:
    sections, overlay = table["sections"], table["overlay"]
    names = [section["name"] for section in sections]
    sizes = [section["size"] for section in sections]
    entropies = [section["entropy"] for section in sections]
    flags = [section["props"] for section in sections]
    out[:5] = (
        len(sections),
        sizes.count(0),
        names.count(""),
        sum(["MEM_EXECUTE" in each and "MEM_READ" in each for each in flags]),
        sum(["MEM_WRITE" in each for each in flags]),
    )
    # The minima between these include 0, so they are always 0.
    out[5:11:2] = (
        max([overlay["entropy"], *entropies]),
        max([overlay["size_ratio"], *[section["size_ratio"] for section in sections]]),
        max([0, *[section["vsize_ratio"] for section in sections]]),
    )
    add_hashed(out[11:61], names, sizes)
    add_hashed(out[61:111], names, [section["vsize"] for section in sections])
    add_hashed(out[111:161], names, entropies)
    add_hashed(out[161:211], _qualified(names, flags, NO_CHARACTER))
    add_hashed(out[211:221], [table["entry"]])
    out[221:] = overlay["size"], overlay["size_ratio"], overlay["entropy"]


def _imports(out: Floats, imports: Mapping[str, list[str]]) -> None:
    libraries, functions = [library.lower() for library in imports], list(imports.values())
    distinct = list(set(libraries))
    out[:2] = sum(map(len, functions)), len(distinct)
    add_hashed(out[2:258], distinct, signed=False)
    add_hashed(out[258:], _qualified(libraries, functions, NUL), signed=False, separator=NUL)


def _qualified(owners: list[str], members: list[list[str]], separator: str) -> list[str]:
    """The tokens `owner:member`, already joined for each owner."""
    return [
        f"{owner}:" + f"{separator}{owner}:".join(each)
        for owner, each in zip(owners, members, strict=True)
        if each
    ]


def _exports(out: Floats, exports: list[str]) -> None:
    out[0] = 128  # the number of buckets, where the number of exports was meant
    add_hashed(out[1:], exports, separator=NUL)


def _directories(out: Floats, entries: list[Mapping[str, Any]]) -> None:
    for entry in entries[1:-1]:  # the last directory is left out
        place = 2 * _DIRECTORIES[entry["name"]]
        out[place], out[place + 1] = entry["size"], entry["virtual_address"]
    out[-2], out[-1] = entries[0]["has_relocs"], entries[0]["has_dynamic_relocs"]


def _rich_header(out: Floats, values: list[int]) -> None:
    out[0] = len(values) // 2
    add_hashed(out[1:], list(map(str, values[:-1:2])), values[1::2])


def _signatures(out: Floats, facts: Mapping[str, float]) -> None:
    out[:] = _signature_values(facts)


def _warnings(out: Floats, entries: list[str]) -> None:
    for entry in entries:
        out[_WARNINGS[entry]] = 1
    out[-1] = len(entries)


_FILLERS: dict[str, Any] = {
    "general": _general,
    "histogram": _shares,
    "byteentropy": _shares,
    "strings": _strings,
    "header": _header,
    "section": _sections,
    "imports": _imports,
    "exports": _exports,
    "datadirectories": _directories,
    "richheader": _rich_header,
    "authenticode": _signatures,
    "pefilewarnings": _warnings,
}
_GROUPS = [(group, _span(group), fill) for group, fill in _FILLERS.items()]
