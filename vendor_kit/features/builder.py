"""Write valid PE files from a description, for the demo and the tests. They hold no program."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

CODE = 0x60000020
READ_ONLY = 0x40000040
WRITABLE = 0xC0000040
WRITABLE_CODE = 0xE0000060

_FILE_ALIGNMENT = 0x200
_EXPORT, _IMPORT, _RESOURCE, _EXCEPTION, _SECURITY, _RELOCATION, _DEBUG = range(7)
_STUB = b"This program is synthetic and does nothing.\r\n$"


@dataclass(frozen=True)
class Section:
    """One section of a synthetic file."""

    name: bytes
    content: bytes
    flags: int = READ_ONLY
    extra_virtual_size: int = 0


@dataclass(frozen=True)
class PeSpec:
    """The entry point is the first section's start. The tables go into one more section."""

    sections: Sequence[Section] = (Section(b".text", b"\xc3", CODE),)
    imports: Mapping[str, Sequence[str | int]] = field(default_factory=dict)  # int: an ordinal
    exports: Sequence[str | None] = ()  # None: by ordinal only
    resource: bytes = b""
    unwind_records: Sequence[bytes] = ()
    relocations: Sequence[int] = ()  # offsets into the first section's first page
    debug_path: str = ""
    rich: Sequence[tuple[int, int]] = ()  # (tool, count)
    overlay: bytes = b""
    signature: bytes = b""  # a PKCS#7 blob
    tables_name: bytes = b".rdata"
    is_64_bit: bool = True
    file_flags: int = 0x0022
    dll_flags: int = 0x8160
    subsystem: int = 3
    timestamp: int = 1_700_000_000
    checksum: int = 0
    linker_version: tuple[int, int] = (14, 0)
    system_version: tuple[int, int] = (6, 0)
    image_version: tuple[int, int] = (0, 0)
    image_base: int = 0x400000
    section_alignment: int = 0x1000
    stack_reserve: int = 0x100000


class _Tables:
    """A section under construction, and the directories that point into it."""

    def __init__(self, address: int) -> None:
        self.address = address
        self.content = bytearray()
        self.directories = [(0, 0)] * 16

    @property
    def next_address(self) -> int:
        return self.address + len(self.content)

    def add(self, piece: bytes) -> int:
        address = self.next_address
        self.content += _padded(piece, 4)
        return address

    def add_text(self, text: str) -> int:
        return self.add(text.encode() + b"\0")

    def add_directory(self, index: int, piece: bytes) -> None:
        self.directories[index] = (self.add(piece), len(piece))


def build_pe(spec: PeSpec) -> bytes:
    """A harmless, well-formed PE file with the parts that `spec` names."""
    dos = _dos_header(spec.rich)
    header_size = _aligned(len(dos) + 264 + 40 * (len(spec.sections) + 1), _FILE_ALIGNMENT)
    address = entry = _aligned(header_size, spec.section_alignment)
    section_table, body = bytearray(), bytearray()

    def place(section: Section) -> int:
        stored = _padded(section.content, _FILE_ALIGNMENT)
        size = max(len(section.content) + section.extra_virtual_size, 1)
        offset = header_size + len(body) if stored else 0
        section_table.extend(
            struct.pack(
                "<8s4I12xI", section.name, size, address, len(stored), offset, section.flags
            )
        )
        body.extend(stored)
        return address + _aligned(size, spec.section_alignment)

    for section in spec.sections:
        address = place(section)
    tables = _tables(spec, address, header_size + len(body), entry)
    address = place(Section(spec.tables_name, bytes(tables.content)))
    body += spec.overlay
    if spec.signature:
        body += bytes(-len(body) % 8)
        certificate = struct.pack("<IHH", len(spec.signature) + 8, 0x200, 2) + spec.signature
        tables.directories[_SECURITY] = (header_size + len(body), _aligned(len(certificate), 8))
        body += _padded(certificate, 8)
    headers = dos + _nt_headers(spec, entry, address, header_size, tables) + section_table
    return headers.ljust(header_size, b"\0") + body


def _dos_header(rich: Sequence[tuple[int, int]]) -> bytes:
    stamp = b""
    if rich:
        key = sum(tool * count for tool, count in rich) & 0xFFFFFFFF
        words = [int.from_bytes(b"DanS", "little"), 0, 0, 0, *(n for pair in rich for n in pair)]
        stamp = _integers("I", [word ^ key for word in words]) + b"Rich" + _integers("I", [key])
    fields = (0x90, 3, 0, 4, 0, 0xFFFF, 0, 0xB8, 0, 0, 0, 0x40)
    header = struct.pack("<2s12H34xI", b"MZ", *fields, 0x80 + len(stamp))
    return (header + b"\xb8\x01\x4c\xcd!" + _STUB).ljust(0x80, b"\0") + stamp  # DOS: exit


def _nt_headers(
    spec: PeSpec, entry: int, image_size: int, header_size: int, tables: _Tables
) -> bytes:
    code_size = sum(len(s.content) for s in spec.sections if s.flags & 0x20)
    data_size = sum(len(s.content) for s in spec.sections if s.flags & 0x40) + len(tables.content)
    unset_size = sum(s.extra_virtual_size for s in spec.sections)
    machine, magic, word = (0x8664, 0x20B, "Q") if spec.is_64_bit else (0x14C, 0x10B, "I")
    versions = (*spec.system_version, *spec.image_version, *spec.system_version)
    optional = b"".join(
        (
            struct.pack("<HBB", magic, *spec.linker_version),
            _integers("I", [code_size, data_size, unset_size, entry, entry]),
            _integers(word, [spec.image_base] if spec.is_64_bit else [0, spec.image_base]),
            struct.pack("<II6H4x", spec.section_alignment, _FILE_ALIGNMENT, *versions),
            _integers("I", [image_size, header_size, spec.checksum]),
            _integers("H", [spec.subsystem, spec.dll_flags]),
            _integers(word, [spec.stack_reserve, 0x1000, 0x100000, 0x1000]),
            _integers("I", [0, 16, *(n for directory in tables.directories for n in directory)]),
        )
    )
    coff = (machine, len(spec.sections) + 1, spec.timestamp, len(optional), spec.file_flags)
    return struct.pack("<4sHHI8xHH", b"PE", *coff) + optional


def _tables(spec: PeSpec, address: int, offset: int, entry: int) -> _Tables:
    tables = _Tables(address)
    if spec.debug_path:
        record = b"RSDS" + bytes(20) + spec.debug_path.encode() + b"\0"
        fields = [0, spec.timestamp, 0, 2, len(record), tables.add(record), offset]
        tables.add_directory(_DEBUG, _integers("I", fields))
    if spec.imports:
        _add_imports(tables, spec.imports, "Q" if spec.is_64_bit else "I")
    if spec.exports:
        _add_exports(tables, spec.exports, entry)
    if spec.resource:
        levels = ((10, 0x80000018), (1, 0x80000030), (1033, 0x48))  # type, name, language
        tree = b"".join(struct.pack("<14xHII", 1, key, child) for key, child in levels)
        leaf = _integers("I", [tables.add(spec.resource), len(spec.resource), 0, 0])
        tables.add_directory(_RESOURCE, tree + leaf)
    if spec.unwind_records:
        stored = {record: tables.add(record) for record in dict.fromkeys(spec.unwind_records)}
        functions = (
            _integers("I", [entry + number, entry + number + 1, stored[record]])
            for number, record in enumerate(spec.unwind_records)
        )
        tables.add_directory(_EXCEPTION, b"".join(functions))
    if spec.relocations:
        kind = 0xA000 if spec.is_64_bit else 0x3000
        block = _padded(_integers("H", [kind | place for place in spec.relocations]), 4)
        tables.add_directory(_RELOCATION, _integers("I", [entry, len(block) + 8]) + block)
    return tables


def _add_imports(tables: _Tables, imports: Mapping[str, Sequence[str | int]], word: str) -> None:
    by_ordinal = 1 << 8 * struct.calcsize(word) - 1
    descriptors = b""
    for library, functions in imports.items():
        thunks = [
            by_ordinal | function
            if isinstance(function, int)
            else tables.add_text(f"\0\0{function}")
            for function in functions
        ]
        table = _integers(word, [*thunks, 0])
        fields = [tables.add(table), 0, 0, tables.add_text(library), tables.add(table)]
        descriptors += _integers("I", fields)
    tables.add_directory(_IMPORT, descriptors + bytes(20))


def _add_exports(tables: _Tables, exports: Sequence[str | None], entry: int) -> None:
    named = sorted((name, index) for index, name in enumerate(exports) if name)
    fields = [
        tables.add_text("synthetic.dll"),
        1,
        len(exports),
        len(named),
        tables.add(_integers("I", range(entry, entry + len(exports)))),
        tables.add(_integers("I", [tables.add_text(name) for name, _ in named])),
        tables.add(_integers("H", [index for _, index in named])),
    ]
    tables.add_directory(_EXPORT, bytes(12) + _integers("I", fields))


def _integers(kind: str, values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}{kind}", *values)


def _aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


def _padded(content: bytes, alignment: int) -> bytes:
    return content + bytes(-len(content) % alignment)
