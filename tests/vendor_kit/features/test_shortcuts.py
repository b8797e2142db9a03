"""The fast paths equal a plain, full pefile parse, on sound files and on damaged ones."""

import struct
from dataclasses import replace
from random import Random

import pefile
import pytest

from tests.vendor_kit.features.reference import (
    CHAINED,
    PLAIN,
    FullParse,
    assert_equal_to_full_parse,
    full_sample,
    mutated,
    table_regions,
)
from vendor_kit.features.builder import CODE, PeSpec, Section, build_pe
from vendor_kit.features.record import listed_warnings, raw_record

NAMES = [f"Function{number}" for number in range(8300)]
ORPHAN = b"\x21\x00\x00\x00" + struct.pack("<3I", 0x7777, 0, 0)


@pytest.mark.parametrize("is_64_bit", [True, False])
def test_mutated_synthetic_files(is_64_bit):
    data, random = full_sample(is_64_bit), Random(is_64_bit)
    regions = table_regions(data)
    for _ in range(1200):
        assert_equal_to_full_parse(mutated(data, regions, random))


def test_mutated_real_files(corpus):
    random = Random(3)
    small = [path for path in sorted(corpus.rglob("*.*")) if 5000 < path.stat().st_size < 20_000]
    for path in random.sample(small, 12):
        data = path.read_bytes()
        regions = table_regions(data)
        for _ in range(50):
            assert_equal_to_full_parse(mutated(data, regions, random))


def test_version_blocks_whole_and_mutated(corpus, monkeypatch):
    random, key = Random(4), "VS_VERSION_INFO".encode("utf-16-le")
    small = (p.read_bytes() for p in sorted(corpus.rglob("*.dll")) if p.stat().st_size < 60_000)
    for data in random.sample([data for data in small if key in data], 4):
        with monkeypatch.context() as patch:
            patch.delattr(pefile.PE, "parse_version_information")
            assert raw_record(data)["general"]["is_pe"]
        nodes = [s for s in FullParse(data=data).__structures__ if hasattr(s, "ValueLength")]
        for _ in range(100):
            regions = [[(node.get_file_offset(), 12) for node in nodes]]
            assert_equal_to_full_parse(mutated(data, regions, random))


def test_sound_tables_never_reach_pefile(monkeypatch):
    def refuse(*arguments):
        raise AssertionError

    for table in ("import", "export", "resources", "relocations", "exceptions"):
        monkeypatch.setattr(pefile.PE, f"parse_{table}_directory", refuse)
    assert raw_record(full_sample())["exports"] == [
        "Alpha",
        "Beta",
        "Gamma",
        "ordinal2",
        "ordinal5",
    ]


@pytest.mark.parametrize(
    ("parts", "warning"),
    [
        ({"unwind_records": [PLAIN, CHAINED, CHAINED]}, "Failed parsing FunctionEntry"),
        ({"unwind_records": [PLAIN, ORPHAN]}, "FunctionEntry of UNWIND_INFO"),
        ({"unwind_records": [PLAIN, b"\3\0\0\0", ORPHAN]}, "Unsupported version"),
        ({"unwind_records": [b"\1\0\1\0\0\7\0\0"]}, "Unknown UNWIND_CODE"),
        ({"unwind_records": [b"\1\0\2\0\0\0\0\5"]}, "Failed to process directory"),
        ({"relocations": [8, 16, 8]}, "Overlapping offsets"),
        ({"exports": NAMES[:8192]}, None),
        ({"exports": NAMES[:8193]}, "...Assuming corrupt."),
        ({"exports": [None] * 8192}, None),
        ({"exports": [None] * 8193}, "...Assuming corrupt."),
        ({"exports": ["x" * 600 + name for name in NAMES[:20]]}, None),
        ({"exports": ["a b"]}, "RVA AddressOfNames"),
        ({"imports": {"a.dll": NAMES[:4095]}}, None),
        ({"imports": {"a.dll": NAMES[:4097]}}, "Excessive number of imports"),
        ({"imports": {"a.dll": ["a-b", "x" * 600, 0, 5], "a b.dll": ["C"]}}, None),
        ({"imports": {"a.dll": []}}, "Damaged Import Table"),
        ({"imports": {"LoadLibrary.dll": [1, 2]}}, None),
        ({"imports": {"k.dll": ["LoadLibraryA", "GetProcAddress"]}}, "Imported symbols contain"),
    ],
)
def test_each_warning_and_limit(parts, warning):
    data = build_pe(PeSpec(**parts))
    assert_equal_to_full_parse(data)
    found = [entry for entry in raw_record(data)["pefilewarnings"] if entry != "Byte 0x..."]
    assert [entry[: len(warning or "")] for entry in found] == ([warning] if warning else [])


@pytest.mark.parametrize(("table", "count"), [("names", 10), ("names", 11), ("ordinals", 121)])
def test_repeated_exports(table, count):
    data = build_pe(PeSpec(exports=["Same" if table == "names" else None] * count))
    distinct = struct.pack(f"<{count}I", *range(0x1000, 0x1000 + count))
    data = data.replace(distinct, distinct[:4] * count)
    assert_equal_to_full_parse(data)
    assert ("...Assuming corrupt." in raw_record(data)["pefilewarnings"]) == (count > 10)


@pytest.mark.parametrize("count", range(18))
def test_a_header_with_fewer_directories(count):
    data = bytearray(build_pe(PeSpec(exports=["A"], relocations=[8], unwind_records=[ORPHAN])))
    header = FullParse(data=bytes(data)).OPTIONAL_HEADER
    data[header.get_field_absolute_offset("NumberOfRvaAndSizes")] = count
    assert_equal_to_full_parse(bytes(data))


def test_overlapping_sections():
    spec = PeSpec(sections=[Section(b"a", b"a" * 0x900, CODE)], imports={"a.dll": ["A"]})
    data = build_pe(replace(spec, exports=["B"]))
    pe = FullParse(data=data)
    pe.sections[0].VirtualAddress = pe.sections[1].VirtualAddress
    assert_equal_to_full_parse(bytes(pe.write()))


def test_a_warning_that_two_entries_match_and_one_that_none_does():
    assert listed_warnings(["Error parsing the Delay import directory at RVA: 0x1", "Other"]) == [
        "Error parsing the Delay import directory at RVA..."
    ]
