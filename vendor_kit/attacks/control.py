"""Which columns an attacker can set, and which only raise.

For PE files the attacker appends bytes, fills slack space, adds sections and imports, renames
sections, rewrites the header fields that Windows does not need, and strips or adds a signature.
The tests make each of these edits to real files, and hold this table to what moves.
"""

from vendor_kit.model.guarantee import ControlRules

PE_RULES = ControlRules(
    free=(
        # Stripping a signature takes bytes and strings away, so not even their counts only grow.
        "general.size",
        "general.entropy",
        "general.start_byte.[23]",
        "histogram.*",
        "byteentropy.*",
        "strings.*",
        # Windows ignores these, or runs the program with other values in them.
        "header.timestamp",
        "header.checksum",
        "header.subsystem",
        "header.*_version",
        "header.*symbol*",
        "header.*_code",
        "header.sizeof_*_data",
        "header.sizeof_headers",
        "header.sizeof_stack_*",
        "header.sizeof_heap_*",
        "header.number_of_rvas_and_sizes",
        "header.flag.*_stripped",
        "header.flag.*_machine",
        "header.flag.*_swap",
        "header.flag.*system*",
        "header.flag.bytes_reversed_*",
        "header.flag.aggresive_ws_trim",
        "header.flag.large_address_aware",
        "header.dll_flag.*",
        "header.dos.e_[!m]*",
        "header.dos.e_m??alloc",
        "richheader.*",
        "authenticode.*",
        "pefilewarnings.*",
        # A new section can take the entry point and hold a moved directory.
        "header.address_of_entrypoint",
        "datadirectories.[!c]*",
        "datadirectories.copyright.*",
        "section.*.*",
        "section.*entropy",
        "section.*_ratio",
        "section.overlay_size",
        "section.unnamed_count",
        # The format keeps only the last list of a DLL that is named twice, which hides the first.
        "imports.function*",
        # Few programs need their exports.
        "exports.*",
    ),
    grow=(
        "header.number_of_sections",
        "header.sizeof_image",
        "header.sizeof_optional_header",
        "section.*count",
        "imports.library*",
    ),
)
BINARY_RULES = ControlRules(grow=("*",))
UNKNOWN_RULES = ControlRules(free=("*",))
