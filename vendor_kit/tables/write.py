"""Write feature tables, and CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TextIO

import numpy as np
from numpy.typing import NDArray

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import atomic_writer
from vendor_kit.tables.sheet import as_text
from vendor_kit.tables.table import UNLABELLED, Table

if TYPE_CHECKING:
    import pyarrow as pa

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_OTHER_SEPARATORS = re.compile("[;\t|]")
_PARQUET = (".parquet", ".pq")
_GROUP_BYTES = 64 << 20

Extra = Mapping[str, NDArray[Any]]


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write rows in which no text can become a formula. Numbers stay numbers; None is empty."""
    plain, quoted = csv.writer(stream), csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    for row in chain([header], rows):
        cells = list(map(_safe, row))
        # A spreadsheet may split at these too, and find a formula after one.
        splits = any(isinstance(cell, str) and _OTHER_SEPARATORS.search(cell) for cell in cells)
        (quoted if splits else plain).writerow(cells)


def _safe(cell: object) -> object:
    return as_text(_encodable(str(cell))) if isinstance(cell, str | Path) else cell


def _encodable(text: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class TableWriter:
    """Writes batches to `path`, which appears only if the `with` block ends well."""

    def __init__(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix not in (*_SEPARATORS, *_PARQUET):
            raise InsituError(
                f"The name {path} does not say which format to write.",
                "End it in .parquet, .csv or .tsv.",
            )
        self._path = path
        self._separator = _SEPARATORS.get(suffix)
        self._stack = ExitStack()
        self._writer: Any = None
        self._pending: list[tuple[Table, Extra]] = []
        self._pending_bytes = 0

    def __enter__(self) -> Self:
        self._stream = self._stack.enter_context(atomic_writer(self._path))
        self._stack.push(self._finish)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self._stack.__exit__(kind, error, trace)

    def write(self, table: Table, extra: Extra | None = None) -> None:
        """Add rows. Every call must bring the same columns, and leave its arrays unchanged."""
        self._pending.append((table, extra or {}))
        # Small batches are gathered: each row group costs as much as its width.
        self._pending_bytes += table.vectors.nbytes + 256 * len(table)
        if self._pending_bytes >= _GROUP_BYTES:
            self._flush()

    def _finish(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and self._pending:
                self._flush()
        finally:
            if self._writer is not None:
                self._writer.close()
        if kind is None and self._writer is None:
            raise InsituError(f"There are no rows to write to {self._path}.", "Check the input.")

    def _flush(self) -> None:
        batch = _record_batch(self._pending, as_sheet=self._separator is not None)
        self._pending, self._pending_bytes = [], 0
        if self._writer is None:
            self._writer = self._open(batch.schema)
        self._writer.write_batch(batch)

    def _open(self, schema: pa.Schema) -> Any:
        if self._separator is None:
            from pyarrow.parquet import ParquetWriter

            # Dictionaries and statistics would double the time, and save no room.
            plain = {"use_dictionary": False, "write_statistics": False}
            return ParquetWriter(self._stream, schema, compression="zstd", **plain)
        from pyarrow.csv import CSVWriter, WriteOptions

        options = WriteOptions(delimiter=self._separator)
        return CSVWriter(self._stream, schema, write_options=options)


def _record_batch(parts: list[tuple[Table, Extra]], as_sheet: bool) -> pa.RecordBatch:
    import pyarrow as pa

    tables = [table for table, _ in parts]

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(table, field) for table in tables])

    def text(cells: Iterable[str]) -> pa.Array:
        clean = _safe if as_sheet else _encodable
        return pa.array([clean(cell) or None for cell in cells], pa.string())

    labels = joined("labels")
    columns = {
        "sha256": text(joined("sha256")),
        "label": pa.array(labels, pa.int8(), mask=labels == UNLABELLED),
        "seen": pa.array(joined("seen").astype("datetime64[s]")),
        "family": text(joined("family")),
        "path": text(joined("path")),
    }
    by_column = np.empty((len(tables[0].columns), len(labels)), np.float32)
    np.concatenate([table.vectors.T for table in tables], axis=1, out=by_column)
    columns.update(zip(tables[0].columns, map(pa.array, by_column), strict=True))
    for name in parts[0][1]:
        values = np.concatenate([extra[name] for _, extra in parts])
        columns[name] = text(values) if values.dtype.kind in "OU" else pa.array(values)
    names = list(map(as_text, columns) if as_sheet else columns)
    return pa.RecordBatch.from_arrays(list(columns.values()), names)
