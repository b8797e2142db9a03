"""The format's columns, in order, and the lists that they come from."""

import json
from dataclasses import dataclass
from pathlib import Path

# Raise this whenever any file's vector changes: kits and stored vectors are bound to it.
EXTRACTOR_VERSION = 1


@dataclass(frozen=True)
class StringPattern:
    """A regular expression whose matching strings one column counts."""

    column: str
    raw_key: str
    pattern: str
    ignore_case: bool


_constants = json.loads(Path(__file__).with_name("constants.json").read_bytes())
MACHINES: tuple[str, ...] = tuple(_constants["machine"])
SUBSYSTEMS: tuple[str, ...] = tuple(_constants["subsystem"])
WARNINGS: tuple[str, ...] = tuple(_constants["pefile_warnings"])
STRING_PATTERNS = tuple(StringPattern(**entry) for entry in _constants["string_patterns"])


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


COFF_FIELDS = _words(
    "timestamp number_of_sections number_of_symbols sizeof_optional_header pointer_to_symbol_table"
)
OPTIONAL_FIELDS = _words(
    """major_image_version minor_image_version major_linker_version minor_linker_version
    major_operating_system_version minor_operating_system_version major_subsystem_version
    minor_subsystem_version sizeof_code sizeof_headers sizeof_image sizeof_initialized_data
    sizeof_uninitialized_data sizeof_stack_reserve sizeof_stack_commit sizeof_heap_reserve
    sizeof_heap_commit address_of_entrypoint base_of_code image_base section_alignment checksum
    number_of_rvas_and_sizes"""
)
FILE_FLAGS = _words(
    """RELOCS_STRIPPED EXECUTABLE_IMAGE LINE_NUMS_STRIPPED LOCAL_SYMS_STRIPPED AGGRESIVE_WS_TRIM
    LARGE_ADDRESS_AWARE 16BIT_MACHINE BYTES_REVERSED_LO 32BIT_MACHINE DEBUG_STRIPPED
    REMOVABLE_RUN_FROM_SWAP NET_RUN_FROM_SWAP SYSTEM DLL UP_SYSTEM_ONLY BYTES_REVERSED_HI"""
)
DLL_FLAGS = _words(
    """HIGH_ENTROPY_VA DYNAMIC_BASE FORCE_INTEGRITY NX_COMPAT NO_ISOLATION NO_SEH NO_BIND
    APPCONTAINER WDM_DRIVER GUARD_CF TERMINAL_SERVER_AWARE"""
)
DOS_FIELDS = _words(
    """e_magic e_cblp e_cp e_crlc e_cparhdr e_minalloc e_maxalloc e_ss e_sp e_csum e_ip e_cs
    e_lfarlc e_ovno e_oemid e_oeminfo e_lfanew"""
)
DIRECTORIES = _words(
    """EXPORT IMPORT RESOURCE EXCEPTION SECURITY BASERELOC DEBUG COPYRIGHT GLOBALPTR TLS
    LOAD_CONFIG BOUND_IMPORT IAT DELAY_IMPORT COM_DESCRIPTOR RESERVED"""
)
# The raw record's keys. The first one counts signatures, whatever its name says.
SIGNATURE_FIELDS = _words(
    """num_certs self_signed empty_program_name no_countersigner parse_error chain_max_depth
    latest_signing_time signing_time_diff"""
)


def _named(group: str, *names: str) -> list[str]:
    return [f"{group}.{name.lower()}" for name in names]


def _numbered(group: str, count: int) -> list[str]:
    return [f"{group}.{number}" for number in range(count)]


COLUMNS: tuple[str, ...] = (
    *_named("general", "size", "entropy", "is_pe"),
    *_numbered("general.start_byte", 4),
    *_numbered("histogram", 256),
    *_numbered("byteentropy", 256),
    *_named("strings", "count", "mean_length", "printables"),
    *_numbered("strings.char", 96),
    "strings.entropy",
    *(pattern.column for pattern in STRING_PATTERNS),
    *_named("header", *COFF_FIELDS, "machine", "subsystem", *OPTIONAL_FIELDS),
    *_named("header.flag", *FILE_FLAGS),
    *_named("header.dll_flag", *DLL_FLAGS),
    *_named("header.dos", *DOS_FIELDS),
    *_named("section", "count", "empty_count", "unnamed_count", "rx_count", "writable_count"),
    *_named("section", "max_entropy", "min_entropy", "max_size_ratio", "min_size_ratio"),
    *_named("section", "max_vsize_ratio", "min_vsize_ratio"),
    *_numbered("section.size", 50),
    *_numbered("section.vsize", 50),
    *_numbered("section.entropy", 50),
    *_numbered("section.flags", 50),
    *_numbered("section.entry", 10),
    *_named("section", "overlay_size", "overlay_size_ratio", "overlay_entropy"),
    *_named("imports", "function_count", "library_count"),
    *_numbered("imports.library", 256),
    *_numbered("imports.function", 1024),
    "exports.present",
    *_numbered("exports.name", 128),
    *(f"datadirectories.{name.lower()}.{p}" for name in DIRECTORIES for p in ("size", "address")),
    *_named("datadirectories", "has_relocs", "has_dynamic_relocs"),
    "richheader.pair_count",
    *_numbered("richheader.tool", 32),
    *_named("authenticode", "signature_count", *SIGNATURE_FIELDS[1:]),
    *_numbered("pefilewarnings", len(WARNINGS)),
    "pefilewarnings.count",
)

CATEGORICAL: tuple[str, ...] = (
    "general.is_pe",
    *_numbered("general.start_byte", 4),
    *_named("header", "machine", "subsystem"),
)
