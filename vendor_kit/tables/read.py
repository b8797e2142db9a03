"""Read users' feature tables. Names are matched, and given back, in lower case."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.features.columns import COLUMNS
from vendor_kit.tables.cells import CellReader, Texts
from vendor_kit.tables.ember2024 import is_ember2024, read_ember2024
from vendor_kit.tables.parts import TablePart, parts_of
from vendor_kit.tables.sheet import shown
from vendor_kit.tables.sources import (
    DESCRIPTIVE,
    RESERVED,
    TableSource,
    column_key,
    open_source,
    with_constants,
)
from vendor_kit.tables.table import UNLABELLED, Table

# What pandas calls an index, or a column that had no name when it was read.
_UNNAMED = re.compile(r"|unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_UNROUNDED_ROWS = 5000


@dataclass(frozen=True)
class NumberedRows:
    """A batch, with each row's number in its file and the texts of the columns asked for."""

    table: Table
    numbers: Sequence[int]
    texts: dict[str, Texts]


@dataclass(frozen=True)
class SharedColumns:
    """The features that several tables all have. `only` is None if none has any other."""

    names: tuple[str, ...]
    only: tuple[str, ...] | None


def shared_columns(paths: Sequence[Path], note: Callable[[str], None]) -> SharedColumns:
    """They come in the narrowest table's order. `note` is told what each wider table loses."""
    headers = {path: _features(parts_of(path)[0]) for path in paths}
    common = set.intersection(*map(set, headers.values()))
    narrowest = min(headers, key=lambda path: len(headers[path]))
    names = tuple(name for name in headers[narrowest] if name in common)
    if not names and headers[narrowest]:
        raise InsituError(
            f"The tables have no feature in common; {narrowest} has {_listed(headers[narrowest])}.",
            "Give each feature the same name in every table.",
        )
    lost = {path: [name for name in own if name not in common] for path, own in headers.items()}
    if not names or not any(lost.values()):
        return SharedColumns(names, None)
    note(f"Using the {len(names):,} columns that all the tables share.")
    for path, others in lost.items():
        if others:
            note(f"Leaving out {len(others):,} of {path}: {_listed(others)}.")
    return SharedColumns(names, names)


def read_batches(
    paths: Iterable[Path], *, labelled: bool = True, columns: Sequence[str] | None = None
) -> Iterator[Table]:
    """Yield every row, in order, with the first file's columns.

    Given `columns`, read only those features and ignore any others. `labelled` refuses a row
    without a label, except in the EMBER2024 data set, where it comes as UNLABELLED.
    """
    first = None
    for path in paths:
        for part, table in _table_batches(path, labelled, columns):
            first = first or (part, table.columns)
            if table.columns != first[1]:
                _check_same_columns(part, table.columns, *first)
                table = replace(table, columns=first[1], vectors=select_columns(table, first[1]))
            yield table
    if first is None:
        raise InsituError(
            "There are no rows to read.", "Give a table with a row. Of EMBER2024, give PE files."
        )


def read_table(
    paths: Iterable[Path], *, labelled: bool = True, columns: Sequence[str] | None = None
) -> Table:
    """All rows of these tables, in memory at once."""
    vectors = np.empty((0, 0), np.float32)
    parts = []
    for batch in read_batches(paths, labelled=labelled, columns=columns):
        # Growing in place halves the peak that joining the batches would need.
        vectors.resize((len(vectors) + len(batch), len(batch.columns)), refcheck=False)
        vectors[len(vectors) - len(batch) :] = batch.vectors
        parts.append((batch.labels, batch.sha256, batch.seen, batch.family, batch.path))
    return Table(batch.columns, vectors, *map(np.concatenate, zip(*parts, strict=True)))


def unrounded_rows(path: Path, columns: Sequence[str]) -> Floats:
    """A table's first rows, at the precision that it stores. EMBER2024's records have no more."""
    for part in parts_of(path):
        if is_ember2024(part.path):
            break
        with _open_part(part) as source:
            reader = CellReader(source.name, source.is_sheet)
            for block in source.blocks(_positions(source.name, source.header, columns), []):
                cells = zip(block.cells.slice(0, _UNROUNDED_ROWS).columns, columns, strict=True)
                values = np.column_stack([reader.numbers(block, *c, np.float64) for c in cells])
                return values.compress(np.abs(values).max(axis=1) <= np.finfo(np.float32).max, 0)
    return np.empty((0, len(columns)))


def select_columns(table: Table, columns: Sequence[str]) -> Vectors:
    """Give the table's values for `columns`, in that order."""
    if tuple(columns) == table.columns:
        return table.vectors
    return table.vectors.take(_positions("The table", table.columns, columns), axis=1)


def feature_names(header: Iterable[str]) -> list[str]:
    """The columns of a header that hold features."""
    keys = map(column_key, header)
    return [
        key for key in keys if key not in DESCRIPTIVE + RESERVED and not _UNNAMED.fullmatch(key)
    ]


def read_rows(
    source: TableSource, labelled: bool, columns: Sequence[str] | None, texts: Sequence[str] = ()
) -> Iterator[NumberedRows]:
    """Read one file. `texts` names columns whose cells the caller wants as they are written."""
    rows = None
    for rows in _rows(source, labelled, columns, texts):
        yield rows
    if rows is None:
        raise _no_rows(source.name)


def _rows(
    source: TableSource, labelled: bool, columns: Sequence[str] | None, texts: Sequence[str]
) -> Iterator[NumberedRows]:
    keys = list(map(column_key, source.header))
    features = tuple(feature_names(keys) if columns is None else map(column_key, columns))
    _check_header(source.name, keys, features, labelled)
    numeric = _positions(source.name, keys, features)
    described = [name for name in dict.fromkeys((*DESCRIPTIVE, *texts)) if name in keys]
    nameless = [p for p, key in enumerate(keys) if p and not key and columns is None]
    text = [*map(keys.index, described), *nameless]
    reader = CellReader(source.name, source.is_sheet)
    for block in source.blocks(text, numeric):
        arrays = block.cells.columns
        for position, cells in zip(nameless, arrays[len(described) :], strict=False):
            if any(reader.distinct(cells, "")[0]):
                raise InsituError(
                    f"{source.name}: column {position + 1} has values but no name.",
                    "Name it in the header, or remove it.",
                )
        given = dict(zip(described, arrays, strict=False))
        size = len(block.numbers)
        labels = np.full(size, UNLABELLED, np.int8)
        seen = np.full(size, "NaT", "datetime64[s]")
        sha256, family, path = np.full((3, size), "", object)
        table = Table(
            labels=reader.labels(block, given["label"], labelled) if "label" in given else labels,
            columns=features,
            vectors=reader.vectors(block, arrays[len(text) :], features),
            sha256=reader.digests(block, given["sha256"]) if "sha256" in given else sha256,
            seen=reader.dates(block, given["seen"]) if "seen" in given else seen,
            family=reader.texts(given["family"], "family") if "family" in given else family,
            path=reader.texts(given["path"], "path") if "path" in given else path,
        )
        written = {name: reader.texts(given[name], name) for name in texts if name in given}
        yield NumberedRows(table, block.numbers, written)


@contextmanager
def _open_part(part: TablePart) -> Iterator[TableSource]:
    with open_source(part.path) as source:
        yield with_constants(source, part.partition)


def _features(part: TablePart) -> Sequence[str]:
    if is_ember2024(part.path):
        return COLUMNS
    with _open_part(part) as source:
        return feature_names(source.header)


def _table_batches(
    path: Path, labelled: bool, columns: Sequence[str] | None
) -> Iterator[tuple[Path, Table]]:
    """Some of a folder's parts may be empty, but not all."""
    empty, parts = True, parts_of(path)
    for part in parts:
        for table in _part_batches(part, labelled, columns):
            empty = False
            yield part.path, table
    # The data set's files of other types are passed over.
    if empty and not all(is_ember2024(part.path) for part in parts):
        raise _no_rows(str(path))


def _no_rows(name: str) -> InsituError:
    return InsituError(f"{name} has a header but no rows.", "Export it again.")


def _part_batches(
    part: TablePart, labelled: bool, columns: Sequence[str] | None
) -> Iterator[Table]:
    if not is_ember2024(part.path):
        with _open_part(part) as source:
            yield from (rows.table for rows in _rows(source, labelled, columns, ()))
        return
    for table in read_ember2024(part.path):
        wanted = table.columns if columns is None else tuple(map(column_key, columns))
        yield replace(table, columns=wanted, vectors=select_columns(table, wanted))


def _check_header(name: str, keys: list[str], features: Sequence[str], labelled: bool) -> None:
    counts = Counter(keys)
    if twice := [key for key in (*DESCRIPTIVE, *features) if counts[key] > 1]:
        raise InsituError(
            f"{name} has more than one column named {_listed(twice)}.",
            "Rename or remove one. Letter case does not tell names apart.",
        )
    if labelled and "label" not in keys:
        raise InsituError(
            f'{name} has no column named "label". Its header reads {_listed(keys)}.',
            "Add one, with 0 for benign and 1 for malicious.",
        )
    if not features:
        raise InsituError(
            f"{name} has no feature columns.",
            "Make a table from your files with `insitu-vendor extract`.",
        )


def _check_same_columns(
    path: Path, columns: Sequence[str], first: Path, expected: Sequence[str]
) -> None:
    for has, lacks, ours, theirs in (
        (first, path, expected, set(columns)),
        (path, first, columns, set(expected)),
    ):
        if odd := [name for name in ours if name not in theirs]:
            raise InsituError(
                f"{has} has columns that {lacks} lacks: {_listed(odd)}.",
                "Tables read together need the same features, in any order.",
            )


def _positions(name: str, present: Sequence[str], wanted: Sequence[str]) -> list[int]:
    positions = {column_key(column): position for position, column in enumerate(present)}
    if missing := [column for column in wanted if column_key(column) not in positions]:
        raise InsituError(
            f"{name} lacks {len(missing):,} of the {len(wanted):,} columns needed: "
            f"{_listed(missing)}.",
            "Use a table with the kit's features. `insitu-vendor extract` makes one from PE files.",
        )
    return [positions[column_key(column)] for column in wanted]


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - 5:,} more" if len(distinct) > 5 else ""
    return ", ".join(map(shown, distinct[:5])) + more
