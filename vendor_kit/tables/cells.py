"""Judge a table's cells: each becomes its value, or an error that names its row and column."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vendor_kit.common.arrays import Labels, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.dates import day_comes_first, unix_seconds
from vendor_kit.tables.sheet import from_text, shown
from vendor_kit.tables.sources import DESCRIPTIVE, Block
from vendor_kit.tables.table import UNLABELLED
from vendor_kit.tables.words import label_of

Texts = NDArray[np.object_]

_SHA256 = re.compile(r"(?:[0-9a-f]{64})?")
_TRUTH = {"true": "1", "false": "0"}
_SWAP_MARKS = str.maketrans(",.", ".,")
_NO_DATE = frozenset(("", "nat", "nan", "na", "n/a", "null", "none"))
_NAT = np.iinfo(np.int64).min


@dataclass
class CellReader:
    """Reads the blocks of one file, and remembers how that file spells its dates."""

    name: str
    is_sheet: bool
    day_first: bool | None = None

    def fault(self, block: Block, row: int, column: str, what: str, remedy: str) -> InsituError:
        """An error that names the cell's file, row and column."""
        place = f"{self.name}, row {block.numbers[row]}, column {shown(column)}"
        return InsituError(f"{place}: {what}.", remedy)

    def distinct(self, cells: pa.Array, column: str) -> tuple[list[str], NDArray[np.int32]]:
        """Give the column's distinct texts, in order of appearance, and each row's index."""
        if pa.types.is_binary(cells.type) or pa.types.is_fixed_size_binary(cells.type):
            cells = pa.array([_binary_text(cell) for cell in cells.to_pylist()], pa.string())
        try:
            encoded = cells.cast(pa.string()).fill_null("").dictionary_encode()
        except pa.ArrowException as error:
            raise InsituError(
                f"{self.name}, column {shown(column)} holds values of type {cells.type}.",
                "Give each feature a column of its own, with one number a row.",
            ) from error
        texts = encoded.dictionary.to_pylist()
        if self.is_sheet:
            texts = [from_text(text.strip()) for text in texts]
        return texts, encoded.indices.to_numpy()

    def each(
        self, block: Block, cells: pa.Array, column: str, read: Callable[[str], object], remedy: str
    ) -> Texts:
        """Apply `read`, which raises ValueError with its reason, once to each distinct text."""
        texts, indices = self.distinct(cells, column)
        values = np.empty(len(texts), object)
        for index, text in enumerate(texts):
            try:
                values[index] = read(text)
            except ValueError as error:
                what = f"{shown(text)} {error}" if text else "the cell is empty"
                row = int(np.argmax(indices == index))
                raise self.fault(block, row, column, what, remedy) from error
        return values[indices]

    def texts(self, cells: pa.Array, column: str) -> Texts:
        """A column as text, with one spelling for each family's name."""
        texts, indices = self.distinct(cells, column)
        if column == "family":
            texts = [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
        return np.array(texts, object)[indices]

    def labels(self, block: Block, cells: pa.Array, required: bool) -> Labels:
        """A column of label words, as numbers."""

        def read(word: str) -> int:
            label = label_of(_TRUTH.get(word.lower(), word))
            if label is None and required:
                raise ValueError("is not a label")
            return UNLABELLED if label is None else label

        remedy = "Write 0 or benign, 1 or malicious, or remove the row."
        return self.each(block, cells, "label", read, remedy).astype(np.int8)

    def digests(self, block: Block, cells: pa.Array) -> Texts:
        """A column of SHA-256 hashes, in lower case."""

        def read(text: str) -> str:
            if not _SHA256.fullmatch(digest := text.strip().lower()):
                raise ValueError("is not a SHA-256")
            return digest

        return self.each(block, cells, "sha256", read, "Write 64 hex digits, or leave it empty.")

    def dates(self, block: Block, cells: pa.Array) -> NDArray[np.datetime64]:
        """A column of dates, whether stored as dates or as text."""
        if pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type):
            dates: NDArray[np.datetime64] = cells.to_numpy(zero_copy_only=False)
            return dates.astype("datetime64[s]")
        if self.day_first is None:
            self.day_first = day_comes_first(self.distinct(cells, "seen")[0])

        def read(text: str) -> int:
            return _NAT if text.lower() in _NO_DATE else unix_seconds(text, self.day_first)

        remedy = "Write dates as 2024-01-31, or as Unix seconds."
        return self.each(block, cells, "seen", read, remedy).astype(np.int64).view("datetime64[s]")

    def vectors(self, block: Block, cells: Sequence[pa.Array], columns: Sequence[str]) -> Vectors:
        """The feature columns, as float32 rows."""
        kinds = {column.type for column in cells}
        if len(kinds) > 1 or not _is_plain(kinds.pop()) or any(c.null_count for c in cells):
            cells = [self.numbers(block, *pair) for pair in zip(cells, columns, strict=True)]
        tensor = pa.RecordBatch.from_arrays(cells, columns).to_tensor(row_major=False)
        values = tensor.to_numpy()
        vectors = np.empty(values.shape, np.float32)
        with np.errstate(over="ignore"):
            for start in range(0, len(columns), 128):  # In strips, which stay in the cache.
                vectors[:, start : start + 128] = values[:, start : start + 128]
        if values.dtype.kind == "f" and not np.isfinite(vectors).all():
            row, column = map(int, np.argwhere(~np.isfinite(vectors))[0])
            what = "has no value" if np.isnan(vectors[row, column]) else "is infinite or too large"
            raise self.fault(
                block,
                row,
                columns[column],
                f"the cell {what}",
                "Every feature needs a finite number: fill it in, or remove the row.",
            )
        return vectors

    def numbers(
        self, block: Block, cells: pa.Array, column: str, kind: type[np.floating] = np.float32
    ) -> pa.Array:
        """One column's values, with NaN for an empty cell."""
        if _is_plain(cells.type) or pa.types.is_boolean(cells.type):
            numbers = cells.cast(pa.from_numpy_dtype(kind), safe=False)
            return pc.fill_null(numbers, np.nan) if numbers.null_count else numbers

        def read(text: str) -> float:
            text = _TRUTH.get(text.lower(), text)
            try:
                return float(text.translate(_SWAP_MARKS) if block.decimal_comma else text)
            except ValueError:
                raise ValueError("is not a plain number") from None

        remedy = (
            "Write one number, without thousands separators, or remove the row or the column: "
            f"every column but {', '.join(DESCRIPTIVE)} is a feature."
        )
        with np.errstate(over="ignore"):
            return pa.array(self.each(block, cells, column, read, remedy).astype(kind))


def _is_plain(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()))


def _binary_text(cell: bytes | None) -> str:
    """Old writers store text as bytes; 32 of them that are not text are a raw SHA-256."""
    if cell and len(cell) == 32 and not cell.isascii():
        return cell.hex()
    return (cell or b"").decode(errors="replace")
