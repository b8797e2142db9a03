"""Files that are cut, odd, or known to have tripped parsers."""

import gc
import sys

import numpy as np
import pytest

from tests.vendor_kit.features.reference import FullParse, full_sample
from vendor_kit.features.builder import CODE, WRITABLE_CODE, PeSpec, Section, build_pe
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.extract import extract, raw_record, vectorize


@pytest.mark.parametrize("signature", [b"", b"signed" * 9])
def test_a_file_cut_at_any_length_is_marked_or_rejected(signature):
    data = build_pe(PeSpec(imports={"a.dll": ["A"]}, signature=signature))
    assert (extract(data).cut, extract(data).error) == (False, None)
    unsigned = len(build_pe(PeSpec(imports={"a.dll": ["A"]})))
    for length in range(len(data)):
        result = extract(data[:length])
        assert bool(result.cut or result.error) == (length != unsigned), length
        assert (result.vector is None) == bool(result.error)


@pytest.mark.parametrize("overlay", [b"", b"payload" * 99])
def test_a_program_whose_signature_was_removed_is_whole(overlay):
    signed = build_pe(PeSpec(overlay=overlay, signature=b"signed" * 99))
    unsigned = signed[: len(build_pe(PeSpec(overlay=overlay)))]
    assert not extract(unsigned).cut
    assert not extract(unsigned + b"something else in its place").cut
    assert extract(unsigned[:-100]).cut


def test_real_files_cut_anywhere_are_marked(corpus):
    for path in sorted(corpus.rglob("*.exe"))[:12]:
        data = path.read_bytes()
        for share in (0.05, 0.5, 0.9):
            assert extract(data[: int(share * len(data))]).cut, (path, share)


def test_a_cut_in_the_symbol_table():
    whole = build_pe(PeSpec())
    pe = FullParse(data=whole)
    pe.FILE_HEADER.PointerToSymbolTable, pe.FILE_HEADER.NumberOfSymbols = len(whole), 2
    data = bytes(pe.write()) + bytes(36) + b"\x08\0\0\0abc\0"
    cut = [length for length in range(len(whole), len(data) + 1) if extract(data[:length]).cut]
    assert cut == list(range(len(whole) + 1, len(data)))


def test_a_section_without_bytes_is_not_a_cut():
    sections = [Section(b".text", b"\xc3", CODE), Section(b".bss", b"", extra_virtual_size=1 << 20)]
    assert not extract(build_pe(PeSpec(sections=sections))).cut


@pytest.mark.parametrize("data", [b"", b"MZ", b"MZ" + bytes(500), b"%PDF-1.7 plain text"])
def test_what_pefile_rejects_has_a_reason_and_a_record_without_structure(data):
    assert extract(data).error.startswith("Not a valid PE file: ")
    vector = vectorize(raw_record(data))
    assert np.isfinite(vector).all()
    assert vector[COLUMNS.index("general.size")] == len(data)
    assert not vector[COLUMNS.index("header.timestamp") :].any()


def test_a_bug_in_pefile_becomes_a_reason():
    driver = PeSpec(sections=[Section(b"PAGE", b"\xc3", WRITABLE_CODE)], imports={"hal.dll": ["A"]})
    with pytest.raises(AttributeError):
        FullParse(data=build_pe(driver))
    assert extract(build_pe(driver)).error.startswith("The parser failed with AttributeError")


def test_imports_by_ordinal_keep_their_names():
    data = build_pe(PeSpec(imports={"WS2_32.dll": [23, 4, 9999], "mfc.dll": [7]}))
    assert raw_record(data)["imports"] == {
        "WS2_32.dll": ["socket", "connect", "ord9999"],
        "mfc.dll": ["mfc.dll:ordinal7"],
    }


def test_a_repeated_library_replaces_the_earlier_one():
    data = build_pe(PeSpec(imports={"a.dll": ["One"], "b.dll": ["Two"]}))
    assert raw_record(data.replace(b"b.dll", b"a.dll"))["imports"] == {"a.dll": ["Two"]}


def test_section_names_and_the_entry_section():
    sections = [Section(b"", b"\xc3", CODE), Section(b"\0A\xff\0B", b"\xc3", CODE)]
    record = raw_record(build_pe(PeSpec(sections=sections)))["section"]
    assert [section["name"] for section in record["sections"]] == ["", "a\0b", ".rdata"]
    assert record["entry"] == "a\0b"


def test_thousands_of_sections():
    record = raw_record(build_pe(PeSpec(sections=[Section(b"s", b"x")] * 3000)))
    assert len(record["section"]["sections"]) == 2048
    assert "Too many sections..." in record["pefilewarnings"]


@pytest.mark.parametrize("length", [100, 1000, None])
def test_the_file_is_let_go_without_a_garbage_collection(length):
    data = full_sample()[:length]
    extract(full_sample())
    gc.disable()
    try:
        holders = sys.getrefcount(data)
        extract(data)
        assert sys.getrefcount(data) == holders
    finally:
        gc.enable()
