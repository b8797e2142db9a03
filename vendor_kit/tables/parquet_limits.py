"""Refuse a Parquet file that unpacks out of all proportion, before it is unpacked.

A value that many rows share is stored once, so a tiny file can hold gigabytes of text.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from vendor_kit.common.errors import InsituError

MAX_TEXT_BYTES = 256 << 20  # in one batch; in the whole file, this and `_RATIO` times its size
_RATIO = 100
_BATCH_ROWS = 1 << 16


def check_text_size(path: Path, metadata: pq.FileMetaData, names: Sequence[str]) -> None:
    """Raise InsituError if the text or lists in these columns are too large to read."""
    left, wanted = MAX_TEXT_BYTES + _RATIO * path.stat().st_size, set(names)
    for position in range(metadata.num_columns):
        column = metadata.schema.column(position)
        name = column.path if column.path in wanted else column.path.partition(".")[0]
        if name in wanted and ("BYTE_ARRAY" in column.physical_type or column.max_repetition_level):
            for size in _sizes(path, metadata, position):
                if (left := left - size) < 0 or size > MAX_TEXT_BYTES:
                    raise InsituError(
                        f'{path}: the column "{name[:80]}" unpacks to more than'
                        f" {MAX_TEXT_BYTES >> 20} MiB.",
                        "Shorten its cells, or export the file without it.",
                    )


def _sizes(path: Path, metadata: pq.FileMetaData, position: int) -> Iterator[int]:
    """The unpacked bytes of a column, a batch at a time, found without unpacking shared values."""
    column = metadata.schema.column(position)
    for group in range(metadata.num_row_groups):
        chunk = metadata.row_group(group).column(position)
        stored, count = chunk.total_uncompressed_size, chunk.num_values
        if column.max_repetition_level or column.path != column.name:
            yield count * stored  # no cell is longer than all that is stored
        elif column.physical_type == "FIXED_LEN_BYTE_ARRAY":
            yield count * column.length
        elif stored > _RATIO * chunk.total_compressed_size and stored > MAX_TEXT_BYTES:
            yield stored
        elif any(e.startswith("DELTA") for e in chunk.encodings):
            # Arrow cannot keep these packed, so it reads as few at a time as surely fit.
            rows = min(max(MAX_TEXT_BYTES // max(stored, 1), 1), _BATCH_ROWS)
            yield from _measured(path, metadata, group, column.path, rows, [])
        elif any("DICTIONARY" in e for e in chunk.encodings):
            yield from _measured(path, metadata, group, column.path, _BATCH_ROWS, [column.path])
        else:
            yield min(stored, MAX_TEXT_BYTES)


def _measured(
    path: Path, metadata: pq.FileMetaData, group: int, name: str, rows: int, packed: list[str]
) -> Iterator[int]:
    size = count = 0
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=packed, pre_buffer=False)
        for batch in file.iter_batches(rows, [group], [name], use_threads=False):
            size, count = size + _length(batch[0]), count + len(batch)
            if count >= _BATCH_ROWS or size > MAX_TEXT_BYTES:
                yield size
                size = count = 0
    yield size


def _length(cells: pa.Array) -> int:
    if not pa.types.is_dictionary(cells.type):
        return int(cells.nbytes)
    return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
