"""A sheet as people save it: any separator or line end, empty rows, or an Excel workbook."""

import csv
import io
import re
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from math import inf
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.workbook import is_workbook, worksheets

HEAD_ROWS = 50
MAX_LINE = 16 << 20

_SEPARATORS = "\t;,|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_BLOCK_BYTES = 1024
_DIRECTIVE = re.compile(r'"?sep=(.)"?[,;\t]*$', re.IGNORECASE)
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_INNER_FORMULA = re.compile(r"""([;\t\r\n])('*+[ "]*+[=+\-@])""")
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# The row's number as a spreadsheet shows it, and its text.
Row = tuple[int, str]


@dataclass(frozen=True)
class Sheet:
    """`head` is the first rows that are not empty; `rest` goes on from there, once."""

    name: str
    worksheet: str
    separator: str
    head: list[Row]
    rest: Iterator[Row]

    def rows_from(self, position: int) -> Iterator[Row]:
        """The rows from this place in the head to the end of the file."""
        return chain(self.head[position:], self.rest)

    def cells(self, row: Row) -> list[str]:
        """A row's cells, without quotes or surrounding space."""
        number, text = row
        if '"' not in text:
            return [cell.strip() for cell in text.split(self.separator)]
        try:
            return [cell.strip() for cell in _parse(iter([text.rstrip(" \r\n")]), self.separator)]
        except csv.Error as error:
            raise _bad_quotes(self.name, number, error) from error


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running `cell` as a formula, or a terminal from obeying it.

    Where the separator is a semicolon, Excel splits a comma's file at each, even within quotes.
    """
    cell = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], cell)
    cell = _INNER_FORMULA.sub(r"\1'\2", cell)
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, but for control characters."""
    if "'" not in cell:
        return cell
    cell = cell[1:] if cell[0] == "'" and _FORMULA.match(cell) else cell
    return _INNER_FORMULA.sub(lambda found: found[1] + found[2].removeprefix("'"), cell)


def shown(value: object) -> str:
    """Quote a user's value in a message."""
    text = str(value)
    return f'"{text[:80]}..."' if len(text) > 80 else f'"{text}"'


def require_regular(path: Path) -> None:
    """Readers look at a file's start and then open it again, which would lose a pipe's rows."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise InsituError(f"{path} is a folder, a pipe or a device.", "Name the file itself.")


def open_text(path: Path) -> TextIO:
    """Open in the first of our encodings that the whole file is valid in."""
    with path.open("rb") as stream:
        blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
        # Blocks of ASCII are valid in any of them, so a large table need not be held.
        content = next(blocks, b"") + b"".join(b for b in blocks if not b.isascii())
    valid = from_bytes(content, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    match = min(valid, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or str(match).count("\0") > len(content) // 50:
        raise InsituError(
            f"{path} is not text, or not in UTF-8, UTF-16 or Windows-1252.",
            "Unpack it if it is compressed, or save it as CSV in UTF-8.",
        )
    return path.open(encoding=match.encoding, newline="")


def lines_of(stream: TextIO, name: str) -> Iterator[str]:
    """The stream's lines. One that is too long is refused before it fills memory."""
    while line := stream.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InsituError(
                f"{name} has a line of more than {MAX_LINE >> 20} MiB.", "Save it one row a line."
            )
        yield line.removeprefix("\ufeff")


@contextmanager
def open_sheets(path: Path) -> Iterator[list[Sheet]]:
    """Yield the file's sheets that are not empty: one, unless it is a workbook."""
    if is_workbook(path):
        sheets = [
            _sheet(io.StringIO(text, newline=""), f"{path}, sheet {shown(title)}", title, ",")
            for title, text in worksheets(path)
        ]
        yield _filled(path, sheets)
    else:
        with open_text(path) as stream:
            yield _filled(path, [_sheet(stream, str(path), "", None)])


def _filled(path: Path, sheets: list[Sheet]) -> list[Sheet]:
    if not any(sheet.head for sheet in sheets):
        raise InsituError(f"{path} is empty.", "Export it again.")
    return [sheet for sheet in sheets if sheet.head]


def _sheet(stream: TextIO, name: str, worksheet: str, separator: str | None) -> Sheet:
    lines = lines_of(stream, name)
    sample = list(islice(lines, HEAD_ROWS))
    separator = separator or _separator(sample)
    rows = _rows(chain(sample, lines), separator, name)
    return Sheet(name, worksheet, separator, list(islice(rows, HEAD_ROWS)), rows)


def _separator(sample: list[str]) -> str:
    """Choose the separator that gives the most rows of one width."""
    stated = _DIRECTIVE.match("".join(sample[:1]).rstrip("\r\n"))
    if stated and stated[1] in _SEPARATORS:
        return stated[1]
    unquoted = re.sub(r'"[^"]*"', "", "".join(sample)).splitlines()

    def agreement(separator: str) -> tuple[int, int]:
        widths = Counter(line.count(separator) for line in unquoted if separator in line)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    return max(_SEPARATORS, key=agreement)


def _rows(lines: Iterator[str], separator: str, name: str) -> Iterator[Row]:
    padding = f'{separator} \t\r\n"\xa0'
    for number, line in enumerate(lines, 1):
        if '"' in line and line.count('"') % 2 and not line.startswith("#"):
            try:
                line = _whole_row(line, lines, separator)
            except csv.Error as error:
                raise _bad_quotes(name, number, error) from error
        if not line.strip(padding) or line.startswith(("#TYPE ", "```")):
            continue
        if number > 1 or not _DIRECTIVE.match(line.rstrip("\r\n")):
            yield number, line


def _whole_row(first: str, lines: Iterator[str], separator: str) -> str:
    """Join the lines of a row in which a quoted cell has a line break."""
    taken = []

    def recorded() -> Iterator[str]:
        for line in chain([first], lines):
            taken.append(line)
            yield line

    _parse(recorded(), separator)
    return "".join(taken)


def _parse(lines: Iterator[str], separator: str) -> list[str]:
    # Without `strict`, one unclosed quote would swallow the rows below it.
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))


def _bad_quotes(name: str, number: int, error: csv.Error) -> InsituError:
    return InsituError(
        f"{name}, row {number}: a quoted cell does not end properly ({error}).",
        "Close the quote, and double any quote inside the cell.",
    )
