"""What in a file stands behind a hashed column, or behind a count of strings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from agent.explain.words import is_hashed
from vendor_kit.features.columns import COLUMNS, STRING_PATTERNS
from vendor_kit.features.vector import vectorize

_NO_OVERLAY = {"size": 0, "size_ratio": 0, "entropy": 0}
# Far above real files, and about two seconds of tracing.
_MOST_PARTS = 100_000


def trace(record: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each part is put through the real vectoriser alone, to see where it lands."""
    behind: dict[str, list[str]] = defaultdict(list)
    nothing: dict[str, Any] = dict.fromkeys(record, ())
    for _, (family, name, alone) in zip(range(_MOST_PARTS), _parts(record), strict=False):
        for place in np.flatnonzero(vectorize(nothing | alone)):
            if is_hashed(column := COLUMNS[place]) and column.startswith(family):
                behind[column].append(name)
    for pattern in STRING_PATTERNS:
        if examples := record["string_examples"].get(pattern.raw_key):
            behind[pattern.column] = examples
    return dict(behind)


def _parts(record: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The columns that a part feeds, its name, and a record of nothing else."""
    yield from _sections(record["section"])
    rich = record["richheader"]
    for tool, count in zip(rich[::2], rich[1::2], strict=False):
        name = f"product {tool >> 16} build {tool & 0xFFFF}, used {count} times"
        yield "richheader.", name, {"richheader": [tool, count]}
    for library, functions in record["imports"].items():
        yield "imports.library.", library, {"imports": {library: []}}
        for function in functions:
            yield "imports.function.", f"{library}!{function}", {"imports": {library: [function]}}
    for name in record["exports"]:
        yield "exports.", name, {"exports": [name]}


def _sections(table: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    def only(*sections: Mapping[str, Any]) -> dict[str, Any]:
        return {"section": {**table, "sections": sections, "overlay": _NO_OVERLAY}}

    yield "section.entry.", table["entry"] or "(unnamed)", only()
    for section in table["sections"]:
        name = section["name"] or "(unnamed)"
        yield "section.size.", f"{name}, {section['size']:,} bytes", only(section)
        yield "section.vsize.", f"{name}, {section['vsize']:,} bytes", only(section)
        yield "section.entropy.", f"{name}, {section['entropy']:.2f} bits", only(section)
        for flag in section["props"]:
            yield "section.flags.", f"{name} {flag}", only({**section, "props": [flag]})
