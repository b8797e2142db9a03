"""Make one feature table from PE files and from the EMBER2024 data set."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from vendor_kit.common.errors import InsituError
from vendor_kit.common.progress import Progress, silent
from vendor_kit.features.bulk import FileResult, Results
from vendor_kit.features.samples import walk
from vendor_kit.tables.ember2024 import is_ember2024, is_other_content, read_ember2024
from vendor_kit.tables.table import UNLABELLED, Table, VectorRow, as_table
from vendor_kit.tables.write import TableWriter

Extractor = Callable[[Iterable[Path]], Results]

_BATCH_ROWS = 64


@dataclass(frozen=True)
class ExtractedTable:
    """What a table holds, and what was left out of it."""

    rows: int
    skipped: int  # files that are not Windows programs, and records of other file types
    cut: tuple[Path, ...]
    failed: tuple[tuple[Path, str], ...]  # each with its reason


@dataclass
class _Tally:
    rows: int = 0
    skipped: int = 0
    cut: list[Path] = field(default_factory=list)
    failed: list[tuple[Path, str]] = field(default_factory=list)

    def skip(self) -> None:
        self.skipped += 1


def write_features(
    paths: Sequence[Path],
    output: Path,
    extractor: Extractor,
    label: int = UNLABELLED,
    progress: Progress = silent,
) -> ExtractedTable:
    """Rows of PE files come first, then the data set's. `label` goes to rows that have none."""
    for path in paths:
        path.stat()  # a mistyped path must not cost a long run, or give half a table
    tally = _Tally()
    named = set(paths)
    data_set: list[Path] = []

    def samples() -> Iterator[Path]:
        for path in walk(paths):
            if is_ember2024(path) and (path in named or not is_other_content(path)):
                data_set.append(path)
            else:
                yield path

    def tables(results: Iterable[FileResult]) -> Iterator[Table]:
        rows = _usable_rows(results, tally)
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield as_table(batch)
        for path in data_set:
            yield from read_ember2024(path, tally.skip)

    with TableWriter(output) as writer, closing(extractor(samples())) as results:
        for table in tables(results):
            labels = np.where(table.labels == UNLABELLED, np.int8(label), table.labels)
            writer.write(replace(table, labels=labels))
            tally.rows += len(table)
            progress("Extracting", tally.rows, None)
        if not tally.rows:
            raise _nothing_found(tally)
    return ExtractedTable(tally.rows, tally.skipped, tuple(tally.cut), tuple(tally.failed))


def _usable_rows(results: Iterable[FileResult], tally: _Tally) -> Iterator[VectorRow]:
    for result in results:
        extraction = result.extraction
        if extraction is None:
            tally.skip()
        elif extraction.vector is None:
            tally.failed.append((result.path, str(extraction.error)))
        elif extraction.cut:
            tally.cut.append(result.path)
        else:
            yield VectorRow(extraction.vector, UNLABELLED, result.sha256, path=str(result.path))


def _nothing_found(tally: _Tally) -> InsituError:
    first = " The first failure, {}: {}.".format(*tally.failed[0]) if tally.failed else ""
    return InsituError(
        f"No rows were extracted: {tally.skipped:,} not PE, {len(tally.cut):,} cut short, "
        f"{len(tally.failed):,} failed.{first}",
        "Give whole PE files, folders of them, or the PE files of the EMBER2024 data set "
        "(.jsonl, .jsonl.gz, .zip). Unpack other archives first.",
    )
