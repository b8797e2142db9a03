"""Parquet files and sheets as batches of Arrow columns, before any cell is judged."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import Row, Sheet, from_text, open_sheets, require_regular, shown

DESCRIPTIVE = ("label", "sha256", "seen", "family", "path")
# What `insitu score` adds: never features, and never labels.
RESERVED = ("score", "malicious", "certified")

BATCH_CELLS = 1 << 23
MAX_BATCH_ROWS = 1 << 16
MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class Block:
    """The columns that were asked for, text first, and the number of each row."""

    cells: pa.RecordBatch
    numbers: Sequence[int]
    decimal_comma: bool = False


@dataclass(frozen=True)
class TableSource:
    """`blocks` takes the positions in `header` of the text columns and the numeric ones."""

    name: str
    header: tuple[str, ...]
    blocks: Callable[[list[int], list[int]], Iterator[Block]]
    is_sheet: bool


def column_key(name: str) -> str:
    """The spelling by which column names are compared."""
    return name.strip().lower()


def batch_rows(width: int) -> int:
    """How many rows of this width to read at a time."""
    return min(MAX_BATCH_ROWS, max(1, BATCH_CELLS // max(1, width)))


def is_parquet(path: Path) -> bool:
    """Whether it begins as a Parquet file, whatever its name."""
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def open_source(path: Path) -> Iterator[TableSource]:
    """Open a table in whichever format its content has."""
    require_regular(path)
    try:
        if is_parquet(path):
            import pyarrow.parquet as pq

            with path.open("rb") as stream, pq.ParquetFile(stream, pre_buffer=False) as file:
                header = tuple(file.schema_arrow.names)
                yield TableSource(str(path), header, partial(_parquet_blocks, path, file), False)
        else:
            with open_sheets(path) as sheets:
                yield sheet_source(_table_sheet(path, sheets))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise InsituError(
            f"{path} is damaged or cut short: {str(error).strip()[:200]}",
            "Copy or export it again.",
        ) from error


def with_constants(source: TableSource, constants: Mapping[str, str]) -> TableSource:
    """Add columns that have one value in every row, unless the file has them already."""
    present, width = set(map(column_key, source.header)), len(source.header)
    added = {name: value for name, value in constants.items() if column_key(name) not in present}
    values = list(added.values())

    def blocks(text: list[int], numeric: list[int]) -> Iterator[Block]:
        own = ([place for place in places if place < width] for places in (text, numeric))
        for block in source.blocks(*own):
            cells, size = iter(block.cells.columns), len(block.numbers)
            arrays = [
                next(cells) if place < width else pa.repeat(values[place - width], size)
                for place in text + numeric
            ]
            yield replace(block, cells=pa.record_batch(arrays, list(map(str, text + numeric))))

    return replace(source, header=(*source.header, *added), blocks=blocks) if added else source


def _parquet_blocks(
    path: Path, file: pa.parquet.ParquetFile, text: list[int], numeric: list[int]
) -> Iterator[Block]:
    from vendor_kit.tables.parquet_limits import check_text_size

    header = file.schema_arrow.names
    names = [header[position] for position in text + numeric]
    check_text_size(path, file.metadata, names)
    first = 1
    for batch in file.iter_batches(batch_rows(len(names)), columns=names, use_threads=False):
        yield Block(batch.select(names), range(first, first + len(batch)))
        first += len(batch)


def _table_sheet(path: Path, sheets: list[Sheet]) -> Sheet:
    """Pass over sheets of notes: they are narrower than the table, and have no labels."""
    heads = [_head_keys(sheet) for sheet in sheets]
    widest = max(len(cells) for head in heads for cells in head)
    tables = [
        sheet
        for sheet, head in zip(sheets, heads, strict=True)
        if any(2 * len(cells) >= widest or _is_header(cells) for cells in head)
    ]
    if len(tables) > 1:
        titles = " and ".join(shown(sheet.worksheet) for sheet in tables[:2])
        raise InsituError(
            f"{path} has more than one sheet that may be a table: {titles}.",
            "Save each table that you want as a CSV file.",
        )
    return tables[0]


def _head_keys(sheet: Sheet) -> list[list[str]]:
    return [[column_key(cell) for cell in sheet.cells(row) if cell] for row in sheet.head]


def _is_header(keys: list[str]) -> bool:
    return "label" in keys or "sha256" in keys


def sheet_source(sheet: Sheet) -> TableSource:
    """Find a text table's header, and read what follows it in blocks."""
    position = _header_position(sheet)
    header = tuple(map(from_text, sheet.cells(sheet.head[position])))
    if len(header) > MAX_COLUMNS:
        raise InsituError(
            f"{sheet.name} has more than {MAX_COLUMNS:,} columns.", "Save it one row a line."
        )
    return TableSource(sheet.name, header, partial(_sheet_blocks, sheet, position, header), True)


def _header_position(sheet: Sheet) -> int:
    """Pass over titles and export details, which are narrower than the table."""
    rows = _head_keys(sheet)
    widest = max(map(len, rows))
    for position, cells in enumerate(rows):
        if 2 * len(cells) > widest and _is_header(cells):
            return position
    # The header lacks a cell where pandas or R wrote its index.
    full = (p for p, cells in enumerate(rows) if len(cells) >= max(widest - 1, min(widest, 2)))
    return next(full)


def _sheet_blocks(
    sheet: Sheet, position: int, header: tuple[str, ...], text: list[int], numeric: list[int]
) -> Iterator[Block]:
    from pyarrow import csv as arrow_csv

    names = [str(column) for column in range(len(header))]
    wanted = [names[column] for column in text + numeric]
    as_strings = dict.fromkeys(wanted, pa.string())
    as_numbers = as_strings | {names[column]: pa.float32() for column in numeric}
    decimal_comma = None

    def parse(content: bytes, types: dict[str, pa.DataType]) -> pa.RecordBatch:
        table = arrow_csv.read_csv(
            pa.py_buffer(content),
            arrow_csv.ReadOptions(column_names=names, block_size=len(content), use_threads=False),
            arrow_csv.ParseOptions(delimiter=sheet.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=wanted,
                null_values=[],
                decimal_point="," if decimal_comma else ".",
            ),
        )
        return table.combine_chunks().to_batches()[0]

    rows = sheet.rows_from(position + 1)
    while chunk := list(islice(rows, batch_rows(4 * len(header)))):
        lines = "".join(_regular(sheet, row, len(header)) for row in chunk)
        if decimal_comma is None:
            decimal_comma = _has_decimal_comma(lines, sheet.separator)
        content = lines.encode()
        try:
            cells = parse(content, as_numbers)
        except pa.ArrowInvalid:
            cells = parse(content, as_strings)  # So that the bad cell can be named.
        yield Block(cells, [number for number, _ in chunk], decimal_comma)


def _regular(sheet: Sheet, row: Row, width: int) -> str:
    """Give a row as Arrow needs it: as wide as the header, with no space before a quote."""
    number, line = row
    if line.count(sheet.separator) == width - 1 and ('"' not in line or ' "' not in line):
        return line
    cells = sheet.cells(row)
    if any(cells[width:]):
        raise InsituError(
            f"{sheet.name}, row {number}: {len(cells)} cells, but the header has {width}.",
            "Quote any cell that holds the separator, and name every column.",
        )
    text = io.StringIO()
    csv.writer(text, delimiter=sheet.separator).writerow((cells + [""] * width)[:width])
    return text.getvalue()


def _has_decimal_comma(lines: str, separator: str) -> bool:
    """Look for a number such as 6,5. One like 1,234 proves nothing: it may be a thousand."""
    if "," not in lines:
        return False
    if separator == ",":
        before, after = r'(?:^|[,\n])"', r'"(?:[,\r\n]|$)'
    else:
        edge = f'{re.escape(separator)}"\r\n'
        before, after = f"(?:^|[{edge}]) *", f" *(?:[{edge}]|$)"
    number = r"-?(?![1-9]\d{0,2},\d{3}(?![\deE]))\d+,\d+(?:[eE][+-]?\d+)?"
    return re.search(before + number + after, lines[: 1 << 19]) is not None
