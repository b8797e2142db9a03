"""The format done plainly and slowly, to hold the fast paths against."""

import re
import struct

import numpy as np
import pefile
import pytest

from vendor_kit.features.builder import CODE, PeSpec, Section, build_pe
from vendor_kit.features.columns import STRING_PATTERNS
from vendor_kit.features.record import listed_warnings, raw_record

PLAIN = b"\x01\x04\x01\x00\x04\x42\x00\x00"
CHAINED = b"\x21\x00\x00\x00" + struct.pack("<3I", 0x1000, 0x1001, 0)
EVERY_OPERATION = bytes.fromhex(
    "0a101400" "0206000a" "0216" "0101aaaa" "0111bbbbbbbb" "0103" "0104cccc" "0105dddddddd"
    "0108eeee" "010a" "0100" "0142" "00100000"
)  # fmt: skip


def full_sample(is_64_bit=True):
    """A small file with every table that has a shortcut."""
    return build_pe(
        PeSpec(
            sections=[Section(b".text", b"\xc3" * 600, CODE), Section(b".data", b"hello\0" * 9)],
            imports={
                "KERNEL32.dll": ["LoadLibraryA", "GetProcAddress", "Sleep"],
                "WS2_32.dll": [23, "send", 999],
                "other.dll": [7],
            },
            exports=["Alpha", None, "Beta", "Gamma", None],
            resource=b"resource",
            unwind_records=[PLAIN, CHAINED, EVERY_OPERATION, PLAIN],
            relocations=[8, 16, 24, 32, 40],
            debug_path="a.pdb",
            rich=[(0x1010000, 3), (0x1020000, 9)],
            overlay=b"overlay",
            is_64_bit=is_64_bit,
        )
    )


class FullParse(pefile.PE):
    def close(self):
        """Spares a garbage collection for each rejected file."""


def assert_equal_to_full_parse(data):
    record = raw_record(data)
    try:
        pe = FullParse(data=data)
        overlay = pe.get_overlay() or b""
    except Exception:
        assert not record["general"]["is_pe"]
        return
    assert record["general"]["is_pe"]
    imports = {
        entry.dll.decode(): [
            (symbol.name or entry.dll + b":ordinal%d" % symbol.ordinal).decode()
            for symbol in entry.imports
        ]
        for entry in getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())
    }
    exports = getattr(getattr(pe, "DIRECTORY_ENTRY_EXPORT", None), "symbols", ())
    assert record["imports"] == imports
    assert record["exports"] == [(s.name or b"ordinal%d" % s.ordinal).decode() for s in exports]
    assert record["pefilewarnings"] == listed_warnings(pe.get_warnings())
    assert record["datadirectories"][0] == {
        "has_relocs": pe.has_relocs(),
        "has_dynamic_relocs": pe.has_dynamic_relocs(),
    }
    assert record["richheader"] == (pe.RICH_HEADER.values if pe.RICH_HEADER else [])
    assert record["section"]["overlay"]["size"] == len(overlay)
    entropies = [section["entropy"] for section in record["section"]["sections"]]
    assert entropies == pytest.approx([section.get_entropy() for section in pe.sections])


def string_facts(data):
    strings = re.findall(rb"[\x20-\x7f]{5,}", data)
    counts = {}
    for entry in STRING_PATTERNS:
        search = re.compile(entry.pattern, re.IGNORECASE * entry.ignore_case).search
        if found := sum(bool(search(string.decode())) for string in strings):
            counts[entry.raw_key] = found
    characters = np.bincount(np.frombuffer(b"".join(strings), np.uint8), minlength=128)[32:]
    return {
        "numstrings": len(strings),
        "printabledist": characters.tolist(),
        "string_counts": counts,
    }


def byte_entropy(data):
    nibbles = np.frombuffer(data, np.uint8) >> 4
    table = np.zeros((16, 16), int)
    for start in range(0, max(len(data) - 2047, 1), 1024):
        counts = np.bincount(nibbles[start : start + 2048], minlength=16)
        shares = counts[counts > 0].astype(np.float32) / 2048
        table[min(int(4 * np.sum(-shares * np.log2(shares))), 15)] += counts
    return table.ravel().tolist()


def table_regions(data):
    """Where a change is likely to matter: the headers, each directory and what it points to."""
    pe = FullParse(data=data)
    structures = [s for s in pe.__structures__ if s.get_file_offset() is not None]
    by_kind = {}
    for structure in structures:
        by_kind.setdefault(structure.name, []).append(
            (structure.get_file_offset(), structure.sizeof())
        )
    regions = list(by_kind.values())
    regions.append(
        [(entry.get_file_offset(), 8) for entry in pe.OPTIONAL_HEADER.DATA_DIRECTORY[:6]]
    )
    regions.append([(pe.OPTIONAL_HEADER.get_field_absolute_offset("NumberOfRvaAndSizes"), 1)])
    if exports := getattr(pe, "DIRECTORY_ENTRY_EXPORT", None):
        for table in ("AddressOfFunctions", "AddressOfNames", "AddressOfNameOrdinals"):
            regions.append([(pe.get_offset_from_rva(getattr(exports.struct, table)), 16)])
    last = pe.sections[-1]
    return [*regions, *[[(last.PointerToRawData, last.Misc_VirtualSize)]] * 4]


def mutated(data, regions, random):
    changed = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 4))):
        start, size = random.choice(random.choice(regions))
        place = min(start + random.randrange(size), len(data) - 8)
        word = place - place % 4
        kind = random.randrange(6)
        if kind == 0:
            changed[place] = random.randrange(256)
        elif kind == 1:
            changed[place] ^= 1 << random.randrange(8)
        elif kind == 2:
            changed[word : word + 4] = changed[word + 4 : word + 8]
        else:
            [old] = struct.unpack_from("<I", changed, word)
            edge = random.choice(
                (0, 0, 1, 8, 0x1000, 0x31FE, 0x7FFFFFFF, 0x80000000, -1, len(data))
            )
            near = old + random.choice((-0x200, -20, -8, -4, -2, -1, 1, 2, 4, 8, 12, 0x1F0, 0x1000))
            struct.pack_into("<I", changed, word, (edge if kind == 3 else near) & 0xFFFFFFFF)
    return bytes(changed[: random.randrange(len(data))] if random.random() < 0.05 else changed)
