"""Excel workbooks, turned into the CSV text that every sheet is read from."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from vendor_kit.errors import InsituError

MAX_UNPACKED = 512 << 20
MAX_CELLS = 50_000_000

_CELL = re.compile(rb"""\br=["']([A-Za-z]+)(\d{1,10})["']""")
_REMEDY = "Save the rows that you need as CSV."


def is_workbook(path: Path) -> bool:
    with path.open("rb") as stream:
        if stream.read(4) != b"PK\x03\x04":
            return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InsituError(f"{path} is damaged or cut short: {error}.", "Copy it again.") from error


def worksheets(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the title and the CSV text of each visible worksheet."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        _check_size(path)
        with path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        for sheet in workbook.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                text = io.StringIO()
                cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                rows = cells.to_python(skip_empty_area=False)
                csv.writer(text).writerows(map(_plain, row) for row in rows)
                yield sheet.name, text.getvalue()
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InsituError(f"{path} is not a readable workbook: {error}.", _REMEDY) from error


def _plain(cell: object) -> object:
    return int(cell) if isinstance(cell, float) and abs(cell) < 1e15 and cell.is_integer() else cell


def _check_size(path: Path) -> None:
    """Calamine allocates the whole rectangle, so one stray far cell would end the process."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise InsituError(f"{path} unpacks to more than {MAX_UNPACKED >> 20} MiB.", _REMEDY)
        for member in archive.infolist():
            if "worksheets/" not in member.filename:
                continue
            with archive.open(member) as stream:
                cells = _CELL.findall(stream.read(member.file_size))
            width = max(map(_column_number, {letters for letters, _ in cells}), default=0)
            height = max((int(row) for _, row in cells), default=0)
            if width * height > MAX_CELLS:
                raise InsituError(
                    f"{path} has a sheet that spans more than {MAX_CELLS:,} cells.", _REMEDY
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[:-9:-1]))
