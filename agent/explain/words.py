"""A column and its value, in an analyst's words."""

import re
from datetime import UTC, datetime, timedelta

from vendor_kit.features.columns import COLUMNS, MACHINES, STRING_PATTERNS, SUBSYSTEMS, WARNINGS

_KNOWN = frozenset(COLUMNS)
_PATTERNS = {pattern.column: pattern.raw_key for pattern in STRING_PATTERNS}
_GROUPS = {
    "general": "size and entropy",
    "histogram": "byte statistics",
    "byteentropy": "byte statistics",
    "strings": "strings",
    "header": "headers",
    "section": "sections",
    "imports": "imports",
    "exports": "exports",
    "datadirectories": "data directories",
    "richheader": "Rich header",
    "authenticode": "signature",
    "pefilewarnings": "parser warnings",
}
_HASHED = {
    "section.size": "raw sizes of sections",
    "section.vsize": "virtual sizes of sections",
    "section.entropy": "entropies of sections",
    "section.flags": "section flags",
    "section.entry": "entry point's section",
    "imports.library": "imported DLLs",
    "imports.function": "imported functions",
    "exports.name": "exported names",
    "richheader.tool": "build tools in the Rich header",
}
_SIZES = {
    "general.size": "file size",
    "header.sizeof_image": "size in memory",
    "section.overlay_size": "overlay (data after the last section)",
    "strings.printables": "total length of strings",
}
_NUMBERS = {
    "general.entropy": "entropy of the file, of 8 bits",
    "strings.count": "number of strings",
    "strings.mean_length": "mean length of strings",
    "strings.entropy": "entropy of strings",
    "header.number_of_rvas_and_sizes": "number of data directories",
    "header.number_of_sections": "number of sections in the header",
    "header.number_of_symbols": "number of COFF symbols",
    "section.count": "number of sections",
    "section.empty_count": "sections with no raw data",
    "section.unnamed_count": "sections without a name",
    "section.rx_count": "readable and executable sections",
    "section.writable_count": "writable sections",
    "section.max_entropy": "highest entropy of a section, of 8 bits",
    "section.max_size_ratio": "largest section's share of the file",
    "section.max_vsize_ratio": "highest ratio of a section's raw to virtual size",
    "section.overlay_size_ratio": "overlay's share of the file",
    "section.overlay_entropy": "entropy of the overlay, of 8 bits",
    "imports.function_count": "number of imported functions",
    "imports.library_count": "number of imported DLLs",
    "richheader.pair_count": "entries in the Rich header",
    "authenticode.signature_count": "Authenticode signatures (not verified)",
    "authenticode.chain_max_depth": "certificates in the longest chain",
    "authenticode.signing_time_diff": "seconds from linking to countersigning",
    "pefilewarnings.count": "kinds of parser warning",
}
_ANSWERS = {
    "general.is_pe": "parses as PE",
    "exports.present": "exports anything",
    "datadirectories.has_relocs": "has relocations",
    "datadirectories.has_dynamic_relocs": "has dynamic relocations",
    "authenticode.self_signed": "self-signed certificate",
    "authenticode.empty_program_name": "signature without a program name",
    "authenticode.no_countersigner": "signature without a countersigner",
    "authenticode.parse_error": "malformed signature",
}
_DATES = {"header.timestamp": "link date", "authenticode.latest_signing_time": "countersigned"}
_ADDRESSES = {
    "header.address_of_entrypoint": "entry point",
    "header.base_of_code": "base of code",
    "header.image_base": "preferred load address",
    "header.pointer_to_symbol_table": "offset of the COFF symbol table",
}
_LISTS = {"header.machine": ("processor", MACHINES), "header.subsystem": ("subsystem", SUBSYSTEMS)}
_FLAG_MEANINGS = {
    "dynamic_base": "ASLR",
    "high_entropy_va": "64-bit ASLR",
    "nx_compat": "DEP",
    "guard_cf": "Control Flow Guard",
    "no_seh": "no structured exception handlers",
    "force_integrity": "signature required to load",
}
_DIRECTORY_NAMES = {
    "security": "certificate",
    "basereloc": "relocation",
    "com_descriptor": ".NET",
    "iat": "import address",
    "tls": "TLS",
}


def group_of(column: str) -> str:
    """A table's own columns are grouped by how their names begin."""
    prefix = re.split(r"[._]", column, maxsplit=1)[0]
    return _GROUPS[prefix] if column in _KNOWN else prefix


def is_hashed(column: str) -> bool:
    """Whether the column is a bucket that many names share."""
    return column in _KNOWN and column.rpartition(".")[0] in _HASHED


def in_words(column: str, value: float) -> str:
    """A column and its value, as an analyst would say them."""
    if column not in _KNOWN:
        return f"{column}: {_number(value)}"
    family, _, last = column.rpartition(".")
    if family in _HASHED:
        return f"{_HASHED[family]}, hash bucket {last}: {'in use' if value else 'empty'}"
    if last.isdecimal():
        return _numbered(family, int(last), value)
    return _named(column, value) or _in_family(family, last, value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() or abs(value) >= 1000 else f"{value:.4g}"


def _answer(value: float) -> str:
    return "yes" if value else "no"


def _numbered(family: str, number: int, value: float) -> str:
    if family == "general.start_byte":
        return f"byte {number} of the file: {int(value):#04x}"
    if family == "histogram":
        return f"share of bytes that are {number:#04x}: {value:.3%}"
    if family == "strings.char":
        return f"share of {chr(0x20 + number)!r} in strings: {value:.3%}"
    if family == "byteentropy":
        level, high = divmod(number, 16)
        return (
            f"share of bytes 0x{high:x}0-0x{high:x}f in stretches of entropy"
            f" {level / 2:g}-{(level + 1) / 2:g}: {value:.3%}"
        )
    return f'parser warning "{WARNINGS[number]}": {_answer(value)}'


def _named(column: str, value: float) -> str | None:
    if column in _SIZES:
        return f"{_SIZES[column]}: {_number(value)} bytes"
    if column in _NUMBERS:
        return f"{_NUMBERS[column]}: {_number(value)}"
    if column in _ANSWERS:
        return f"{_ANSWERS[column]}: {_answer(value)}"
    if column in _ADDRESSES:
        return f"{_ADDRESSES[column]}: {int(value):#x}"
    if column in _PATTERNS:
        return f'strings like "{_PATTERNS[column]}": {_number(value)}'
    # A row from a table may hold anything in these two.
    if column in _DATES and 0 <= value < 2**36:
        date = datetime.fromtimestamp(0, UTC) + timedelta(seconds=value)
        return f"{_DATES[column]}: {f'{date:%F}' if value else 'none'}"
    if column in _LISTS and 0 <= value < len(_LISTS[column][1]):
        subject, names = _LISTS[column]
        return f"{subject}: {re.sub('^IMAGE_(FILE_MACHINE|SUBSYSTEM)_', '', names[int(value)])}"
    return None


def _in_family(family: str, last: str, value: float) -> str:
    group, _, member = family.partition(".")
    if member in ("flag", "dll_flag"):
        meaning = f" ({_FLAG_MEANINGS[last]})" if last in _FLAG_MEANINGS else ""
        return f"header flag {last.upper()}{meaning}: {'set' if value else 'not set'}"
    if member == "dos":
        return f"DOS header field {last}: {_number(value)}"
    if group == "datadirectories":
        shown = f"{int(value):#x}" if last == "address" else f"{_number(value)} bytes"
        name = _DIRECTORY_NAMES.get(member, member.replace("_", " "))
        return f"{last} of the {name} table: {shown if value else 'none'}"
    words = last.replace("sizeof", "size of").replace("_", " ")
    if last.startswith("sizeof"):
        return f"{words}: {_number(value)} bytes"
    return f"{words} ({_GROUPS[group]}): {_number(value)}"
