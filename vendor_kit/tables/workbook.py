"""Excel workbooks, turned into the CSV text that every sheet is read from."""

import csv
import io
import marshal
import re
import resource
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.zip_damage import ZIP_DAMAGE

MAX_UNPACKED = 512 << 20
MAX_CELLS = 50_000_000
MAX_CELL_BYTES = 1 << 20  # Excel's own limit is 32,767 characters

_BASE_MEMORY = 384 << 20
_MEMORY_PER_BYTE = 10
_MEMORY_PER_CELL = 80
_UNREADABLE = 3
_HOLDS_CELLS = re.compile("worksheets/|sharedstrings", re.IGNORECASE)
# The start or end of a cell or a shared text. A slash in either group means that it is over.
_CELL_TAG = re.compile(rb"<(/?)(?:\w{1,20}:)?(?:c|si)(?:\s[^<>]*?)?(/?)>")
_CELL = re.compile(rb"""\br=["']([A-Za-z]+)(\d{1,10})["']""")
_REMEDY = "Save the rows that you need as CSV."


def is_workbook(path: Path) -> bool:
    """Whether it is an Excel workbook, whatever its name."""
    with path.open("rb") as stream:
        if stream.read(4) != b"PK\x03\x04":
            return False
    try:
        with zipfile.ZipFile(path) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InsituError(f"{path} is damaged or cut short: {error}.", "Copy it again.") from error


def worksheets(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the title and the CSV text of each visible worksheet.

    Calamine copies a shared text into every cell that shows it, and aborts when memory runs out,
    so it runs in a process of its own, under a cap that follows the workbook's size.
    """
    try:
        cap = _memory_needed(path)
    except ZIP_DAMAGE as error:
        raise InsituError(f"{path} is not a readable workbook: {error}.", _REMEDY) from error
    with path.open("rb") as stream:
        command = [sys.executable, "-P", "-m", __name__, str(cap)]
        done = subprocess.run(command, stdin=stream, capture_output=True)
    if done.returncode == _UNREADABLE:
        reason = done.stderr.decode(errors="replace").strip()
        raise InsituError(f"{path} is not a readable workbook: {reason}.", _REMEDY)
    if done.returncode:
        raise InsituError(f"{path} cannot be read in {cap >> 20:,} MiB of memory.", _REMEDY)
    yield from marshal.loads(done.stdout)


def _convert(cap: int) -> None:
    """From a workbook on the standard input to its sheets on the standard output."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the limit in force is lower
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    sheets = []
    try:
        workbook = CalamineWorkbook.from_filelike(sys.stdin.buffer)
        for sheet in workbook.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                text = io.StringIO()
                cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
                rows = cells.to_python(skip_empty_area=False)
                csv.writer(text).writerows(map(_plain, row) for row in rows)
                sheets.append((sheet.name, text.getvalue()))
    except (CalamineError, RuntimeError) as error:
        print(error, file=sys.stderr)
        sys.exit(_UNREADABLE)
    marshal.dump(sheets, sys.stdout.buffer)


def _plain(cell: object) -> object:
    return int(cell) if isinstance(cell, float) and abs(cell) < 1e15 and cell.is_integer() else cell


def _memory_needed(path: Path) -> int:
    """Also refuses what is over a limit. Calamine allocates the whole rectangle of a sheet."""
    with zipfile.ZipFile(path) as archive:
        unpacked, span = sum(member.file_size for member in archive.infolist()), 0
        if unpacked > MAX_UNPACKED:
            raise InsituError(f"{path} unpacks to more than {MAX_UNPACKED >> 20} MiB.", _REMEDY)
        for member in archive.infolist():
            if _HOLDS_CELLS.search(member.filename):
                with archive.open(member) as stream:
                    span = max(span, _span(path, stream))
    return _BASE_MEMORY + _MEMORY_PER_BYTE * unpacked + _MEMORY_PER_CELL * span


def _span(path: Path, stream: IO[bytes]) -> int:
    width = height = 0
    before = b""
    while block := stream.read(MAX_CELL_BYTES):
        if not _CELL_TAG.search(block) and _CELL_TAG.findall(before)[-1:] == [(b"", b"")]:
            raise InsituError(
                f"{path} has a cell of more than {MAX_CELL_BYTES >> 20} MiB.", _REMEDY
            )
        cells = _CELL.findall(before[-64:] + block)
        width = max([width, *map(_column_number, {letters for letters, _ in cells})])
        height = max([height, *(int(row) for _, row in cells)])
        if width * height > MAX_CELLS:
            raise InsituError(
                f"{path} has a sheet that spans more than {MAX_CELLS:,} cells.", _REMEDY
            )
        before = block
    return width * height


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters.upper()[:-9:-1]))


if __name__ == "__main__":
    _convert(int(sys.argv[1]))
