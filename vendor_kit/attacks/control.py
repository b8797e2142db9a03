"""Which columns an attacker can set, and which only raise."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from vendor_kit.common.arrays import Flags, Vectors
from vendor_kit.common.records import Record


class ControlRules(Record):
    """Shell patterns over column names. `free` wins; a column that matches neither is fixed."""

    free: tuple[str, ...] = ()
    grow: tuple[str, ...] = ()

    def over(self, columns: Sequence[str]) -> "Control":
        def matching(patterns: tuple[str, ...]) -> Flags:
            return np.array([any(fnmatchcase(c, p) for p in patterns) for c in columns])

        free = matching(self.free)
        return Control(free, matching(self.grow) & ~free)


PE_RULES = ControlRules(
    free=(
        "header.timestamp",
        "header.checksum",
        "header.m??or_*_version",
        "header.sizeof_stack_*",
        "header.sizeof_heap_*",
        "header.number_of_symbols",
        "header.pointer_to_symbol_table",
        "header.dll_flag.*",
        "header.flag.*_stripped",
        "header.dos.e_[!m]*",
        "header.dos.e_m??alloc",
        "richheader.*",
        "authenticode.*",
        "section.*.*",
        "*entropy*",
        "*_ratio",
        "histogram.*",
        "strings.char.*",
    ),
    grow=(
        "general.size",
        "header.sizeof_image",
        "header.sizeof_code",
        "header.sizeof_*_data",
        "header.sizeof_headers",
        "header.number_of_sections",
        "section.overlay_size",
        "section.*count",
        "strings.count",
        "strings.printables",
        "strings.match.*",
        "imports.*",
        "exports.*",
    ),
)
BINARY_RULES = ControlRules(grow=("*",))
UNKNOWN_RULES = ControlRules(free=("*",))


@dataclass(frozen=True)
class Control:
    free: Flags
    grow: Flags

    @property
    def controlled(self) -> Flags:
        return self.free | self.grow

    def graft(self, hosts: Vectors, donors: Vectors, chosen: Flags) -> Vectors:
        """The hosts, with the donors' values in the chosen cells as far as an attacker could."""
        return np.where(chosen & (self.free | self.grow & (donors > hosts)), donors, hosts)
