"""The first step: from bytes to a raw record, in the form of the EMBER2024 data set."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pefile

from vendor_kit.features import headers
from vendor_kit.features.authenticode import describe_signatures
from vendor_kit.features.byte_counts import ByteCounts, entropy
from vendor_kit.features.columns import WARNINGS
from vendor_kit.features.directories import read_directories
from vendor_kit.features.headers import parsed_headers
from vendor_kit.features.strings import describe_strings

RawRecord = dict[str, Any]

# Where two entries match, thrember's choice depends on its hash seed. Ours is the shorter ending,
# as in the reference vectors, and the longer beginning.
_BY_LENGTH = sorted(WARNINGS, key=len)
_ENDINGS = tuple(entry[3:] for entry in _BY_LENGTH if entry.startswith("..."))
_BEGINNINGS = tuple(entry[:-3] for entry in reversed(_BY_LENGTH) if entry.endswith("..."))


@dataclass(frozen=True)
class ParsedFile:
    """A raw record, whether the file is cut short, and why pefile refused it if it did."""

    record: RawRecord
    cut: bool
    error: str | None


def raw_record(data: bytes) -> RawRecord:
    """If pefile cannot parse the file, the groups from `header` on are empty."""
    return parse_file(data).record


def parse_file(data: bytes) -> ParsedFile:
    """Parse any bytes. Only a lack of memory raises."""
    counts = ByteCounts(data)
    structure, cut, error = _unparsed(), False, None
    try:
        with parsed_headers(data) as pe:
            structure, cut = _structure(pe, data, counts), headers.is_cut(pe, data)
    except pefile.PEFormatError as rejection:
        error = f"Not a valid PE file: {str(rejection.value).rstrip('.')}"
    except MemoryError:
        raise
    except Exception as fault:  # pefile's own bugs raise anything
        error = f"The parser failed with {type(fault).__name__}: {fault}"
    record = {
        "general": {
            "size": len(data),
            "entropy": entropy(counts.histogram),
            "is_pe": int(error is None),
            "start_bytes": list(data[:4].ljust(4, b"\0")),
        },
        "histogram": counts.histogram.tolist(),
        "byteentropy": counts.byte_entropy.ravel().tolist(),
        "strings": describe_strings(data),
        **structure,
    }
    return ParsedFile(record, cut, error)


def _unparsed() -> RawRecord:
    return {
        **{group: {} for group in ("header", "section", "imports", "authenticode")},
        **{group: [] for group in ("exports", "datadirectories", "richheader", "pefilewarnings")},
    }


def _structure(pe: pefile.PE, data: bytes, counts: ByteCounts) -> RawRecord:
    directories = read_directories(pe, data)
    rich = pe.parse_rich_header()
    warnings = {*pe.get_warnings(), *directories.warnings}
    # pefile counts bytes only in a full load.
    if counts.histogram[0] / len(data) > 0.5 or counts.histogram[1:].max() / len(data) > 0.15:
        warnings.add("Byte 0x")
    return {
        "header": headers.describe_header(pe),
        "section": headers.describe_sections(pe, counts, len(data)),
        "imports": directories.imports,
        "exports": directories.exports,
        "datadirectories": headers.describe_directories(pe, directories.has_relocations),
        "richheader": rich["values"] if rich else [],
        "authenticode": describe_signatures(pe, data),
        "pefilewarnings": listed_warnings(warnings),
    }


def listed_warnings(warnings: Iterable[str]) -> list[str]:
    """The entries of the format's list that these warnings match."""
    entries = set()
    for warning in warnings:
        if warning.endswith(_ENDINGS):
            entries.add("..." + next(filter(warning.endswith, _ENDINGS)))
        elif warning.startswith(_BEGINNINGS):
            entries.add(next(filter(warning.startswith, _BEGINNINGS)) + "...")
    return sorted(entries)
