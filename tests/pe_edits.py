"""The edits that an attacker is assumed to make, done to harmless files. Nothing is run."""

import struct

import pefile

_IMPORTS, _SECURITY = 1, 4
_SECTION_HEADER, _DESCRIPTOR = 40, 20
_IGNORED_FLAGS = 0x0004 | 0x0008 | 0x0010 | 0x0080 | 0x0200 | 0x0400 | 0x0800 | 0x8000


def _parsed(data):
    return pefile.PE(data=data, fast_load=True)


def _aligned(size, unit):
    return -(-size // unit) * unit


def append_bytes(data, donor):
    return data + donor


def fill_slack(data, donor):
    edited = bytearray(data)
    for section in _parsed(data).sections:
        start = section.PointerToRawData + section.Misc_VirtualSize
        size = section.SizeOfRawData - section.Misc_VirtualSize
        if size > 0:
            edited[start : start + size] = donor[-size:].ljust(size, b"x")
    return bytes(edited)


def _next_address(pe):
    return _aligned(pe.OPTIONAL_HEADER.SizeOfImage, pe.OPTIONAL_HEADER.SectionAlignment)


def add_section(data, donor, flags=0x60000020):
    """None if the headers have no room for one more."""
    pe = _parsed(data)
    header, at = pe.OPTIONAL_HEADER, pe.sections[-1].get_file_offset() + _SECTION_HEADER
    if at + _SECTION_HEADER > header.SizeOfHeaders or any(data[at : at + _SECTION_HEADER]):
        return None
    start, stored = (_aligned(len(part), header.FileAlignment) for part in (data, donor))
    entry = struct.pack("<8s4I12xI", b".added", len(donor), _next_address(pe), stored, start, flags)
    header.SizeOfImage = _next_address(pe) + _aligned(len(donor), header.SectionAlignment)
    pe.FILE_HEADER.NumberOfSections += 1
    edited = pe.write()
    edited[at : at + _SECTION_HEADER] = entry
    return bytes(edited).ljust(start, b"\0") + donor.ljust(stored, b"\0")


def add_imports(data, donor, library=b"version.dll"):
    """A new section holds the old import table and one more library."""
    pe = _parsed(data)
    address, old = _next_address(pe), b""
    if table := pe.OPTIONAL_HEADER.DATA_DIRECTORY[_IMPORTS].VirtualAddress:
        while any(descriptor := pe.get_data(table + len(old), _DESCRIPTOR)):
            old += descriptor
    thunks = address + len(old) + 2 * _DESCRIPTOR
    function, name = thunks + 16, thunks + 48
    content = old + struct.pack("<5I20x", thunks, 0, 0, name, thunks)
    content += struct.pack("<Q8x2x30s", function, b"VerQueryValueW") + library + b"\0"
    if not (edited := add_section(data, content, 0xC0000040)):
        return None
    pe = _parsed(edited)
    directory = pe.OPTIONAL_HEADER.DATA_DIRECTORY[_IMPORTS]
    directory.VirtualAddress, directory.Size = address, len(old) + 2 * _DESCRIPTOR
    return bytes(pe.write())


def import_a_library_again(data, donor):
    (pe := _parsed(data)).parse_data_directories([_IMPORTS])
    imported = getattr(pe, "DIRECTORY_ENTRY_IMPORT", None)
    return add_imports(data, donor, imported[0].dll if imported else b"KERNEL32.dll")


def rename_sections(data, donor):
    edited = bytearray(data)
    for number, section in enumerate(_parsed(data).sections):
        at = section.get_file_offset()
        edited[at : at + 8] = (b"UPX%d" % number if number else b"").ljust(8, b"\0")
    return bytes(edited)


def rewrite_header_fields(data, donor):
    pe, other = _parsed(data), _parsed(donor)
    pe.FILE_HEADER.TimeDateStamp ^= 0x12345678
    pe.FILE_HEADER.Characteristics ^= _IGNORED_FLAGS
    pe.FILE_HEADER.PointerToSymbolTable = pe.FILE_HEADER.NumberOfSymbols = 7
    header = pe.OPTIONAL_HEADER
    header.DllCharacteristics ^= 0xC560
    header.Subsystem = 5 - header.Subsystem if header.Subsystem in (2, 3) else header.Subsystem
    for field, *_ in header.__keys__:
        if field.endswith(("Version", "Code", "edData", "Reserve", "Commit", "CheckSum")):
            setattr(header, field, getattr(other.OPTIONAL_HEADER, field) // 2)
    for field in ("e_cblp", "e_cp", "e_minalloc", "e_maxalloc", "e_csum", "e_oemid"):
        setattr(pe.DOS_HEADER, field, 3)
    header.DATA_DIRECTORY[6].VirtualAddress = header.DATA_DIRECTORY[6].Size = 0  # debug
    edited = pe.write()
    edited[0x40 : pe.DOS_HEADER.e_lfanew] = bytes(pe.DOS_HEADER.e_lfanew - 0x40)  # the Rich header
    return bytes(edited)


def signature_of(data):
    directory = _parsed(data).OPTIONAL_HEADER.DATA_DIRECTORY[_SECURITY]
    return data[directory.VirtualAddress :][: directory.Size]


def _with_signature(data, signature):
    pe = _parsed(data)
    directory = pe.OPTIONAL_HEADER.DATA_DIRECTORY[_SECURITY]
    end = directory.VirtualAddress if directory.Size else _aligned(len(data), 8)
    directory.VirtualAddress, directory.Size = end * bool(signature), len(signature)
    return bytes(pe.write()[:end]).ljust(end, b"\0") + signature


def strip_signature(data, donor):
    return _with_signature(data, b"") if signature_of(data) else None


def add_signature(data, donor):
    return _with_signature(data, signature_of(donor))


EDITS = (
    append_bytes,
    fill_slack,
    add_section,
    add_imports,
    import_a_library_again,
    rename_sections,
    rewrite_header_fields,
    strip_signature,
    add_signature,
)


def small_programs(corpus, most_bytes=300_000):
    """The corpus's smaller files, and a signed one to borrow from."""
    paths = sorted(p for p in corpus.rglob("*") if p.is_file() and p.stat().st_size < most_bytes)
    programs = [data for path in paths if (data := path.read_bytes())[:2] == b"MZ"]
    return programs, min(filter(signature_of, programs), key=len)
