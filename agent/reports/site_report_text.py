"""A report for the admin to read. It walks the fields, so none can be left unshown."""

import textwrap
from collections.abc import Iterator

from vendor_kit.audit.report import Count, SiteReport
from vendor_kit.common.records import Record

_NAME_WIDTH = 30
_OVERLAP = (
    "'wrong rows' are the rows of the vendor's own holdout that this site's model gets wrong. They"
    " let the vendor compare sites. They also tell the vendor a little about this site's weak"
    " spots, and about what its corrections resemble. To keep them back, leave out --with-overlap."
)
_NO_OVERLAP = (
    "Without --with-overlap the vendor can compare this site with the base, but not with others."
)


def report_lines(report: SiteReport) -> Iterator[str]:
    """Every field, and then what the report does and does not give away."""
    yield from _fields(report, "  ")
    yield ""
    yield "It holds no file, file hash, path, vector, note, analyst's name, model or column name."
    if holdout := report.vendor_holdout:
        yield from textwrap.wrap(_NO_OVERLAP if holdout.wrong_rows is None else _OVERLAP, 96)


def _fields(record: Record, indent: str) -> Iterator[str]:
    for key, value in record:
        name = indent + key.replace("_", " ")
        if isinstance(value, Record) and not isinstance(value, Count):
            yield name
            yield from _fields(value, indent + "  ")
            continue
        for line in _values(value) or ["none"]:
            yield f"{name:<{_NAME_WIDTH}}{line}"
            name = ""


def _values(value: object) -> list[str]:
    if isinstance(value, bool):
        return ["yes" if value else "no"]
    if not isinstance(value, tuple):
        return [] if value in (None, "") else [str(value)]
    if all(isinstance(each, int) for each in value):
        return textwrap.wrap(" ".join(map(str, value)), 66)
    return list(map(str, value))
