"""Read the EMBER2024 data set as published: JSON Lines of raw records, plain, gzipped or zipped."""

import gzip
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.table import UNLABELLED, Table, VectorRow, as_table
from vendor_kit.tables.zip_damage import ZIP_DAMAGE

_PE_TYPES = ("win32", "win64", "dot_net")
_SHA256 = re.compile("[0-9a-f]{64}")
_LONGEST_LINE = 64 << 20
_LAST_SECOND = 253_402_300_799  # of the year 9999
_BATCH_ROWS = 1024
_BUFFER = 1 << 20
_DAMAGE = (*ZIP_DAMAGE, gzip.BadGzipFile)


def is_ember2024(path: Path) -> bool:
    """Goes by the name, or by the names in a zip archive."""
    if path.suffix.lower() != ".zip":
        return path.name.lower().endswith((".jsonl", ".jsonl.gz"))
    if not path.is_file():
        return False
    damage = (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeError)
    with suppress(*damage), zipfile.ZipFile(path) as archive:
        return bool(members(archive))
    # An archive whose download was cut has no list of names, but its first one still shows.
    with suppress(OSError), path.open("rb") as stream:
        start = stream.read(512)
        return start.startswith(b"PK") and b".jsonl" in start
    return False


def is_other_content(path: Path) -> bool:
    """Whether a file with such a name plainly holds something else: a log, say, or a sample."""
    with suppress(OSError, *_DAMAGE):
        with path.open("rb") as stream:
            if stream.read(2) == b"MZ":
                return True
        for _, lines in _streams(path):
            return b'"byteentropy"' not in lines.read(_BUFFER)
    return False


def read_ember2024(path: Path, on_other: Callable[[], None] = lambda: None) -> Iterator[Table]:
    """Yield the PE rows in batches, and call `on_other` for each record of another file type.

    `first_submission_date` becomes `seen`.
    """
    rows = _rows(path, on_other)
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield as_table(batch)


def _rows(path: Path, on_other: Callable[[], None]) -> Iterator[VectorRow]:
    with unpacking(path):
        for name, stream in _streams(path):
            for number, line in numbered_lines(name, stream):
                if row := parse_line(name, number, line):
                    yield row
                else:
                    on_other()


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Name `path` if it turns out to be damaged."""
    try:
        yield
    except _DAMAGE as error:
        raise InsituError(
            f"{path} cannot be unpacked: {error}.",
            "Delete it and download it again, or unpack it yourself.",
        ) from error


def _streams(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            for member in members(archive):
                with archive.open(member) as packed:
                    yield f"{member} in {path}", buffered(packed)
    else:
        with gzip.open(path) if suffix == ".gz" else path.open("rb", 0) as stream:
            yield str(path), buffered(stream)


def buffered(stream: Any) -> IO[bytes]:
    """Lines come several times as fast from a large buffer."""
    return BufferedReader(stream, _BUFFER)


def members(archive: zipfile.ZipFile) -> list[str]:
    """The names of an archive's files of records."""
    return sorted(
        name
        for name in archive.namelist()
        if name.lower().endswith(".jsonl") and not name.startswith("__MACOSX/")
    )


def numbered_lines(name: str, stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank."""
    for number in count(1):
        if not (line := stream.readline(_LONGEST_LINE)):
            if number == 1:
                raise InsituError(f"{name} is empty.", "Download it again, or leave it out.")
            return
        if len(line) == _LONGEST_LINE:
            raise _not_a_record(name, number, f"it is longer than {_LONGEST_LINE >> 20} MiB")
        if not line.isspace():
            yield number, line


def parse_line(name: str, number: int, line: bytes) -> VectorRow | None:
    """None for the record of a file that is not PE."""
    from vendor_kit.features.vector import vectorize

    try:
        record = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
        if not _is_pe(record):
            return None
        if not np.isfinite(vector := vectorize(record)).all():
            raise ValueError("a number is null or too large")
        return VectorRow(vector, *_description(record))
    except (ValueError, TypeError, LookupError, AttributeError, struct.error) as error:
        fault = f"missing or unknown key {error}" if isinstance(error, KeyError) else error
        raise _not_a_record(name, number, fault) from error


def _not_a_record(name: str, number: int, fault: object) -> InsituError:
    return InsituError(
        f"{name}, line {number:,}, is not an EMBER2024 raw record: {fault}.",
        "Give whole files of that data set, in UTF-8. Older EMBER sets will not do.",
    )


def _is_pe(record: dict[str, Any]) -> bool:
    if kind := record.get("file_type"):
        return kind.lower() in _PE_TYPES
    return bool(record["general"]["is_pe"])


def _description(record: dict[str, Any]) -> tuple[int, str, int | None, str]:
    label, seen = record.get("label"), record.get("first_submission_date")
    sha256 = (record.get("sha256") or "").lower()
    if sha256 and not _SHA256.fullmatch(sha256):
        raise ValueError("sha256 is not 64 hex digits")
    if seen is not None and not (isinstance(seen, int | float) and 0 <= seen <= _LAST_SECOND):
        raise ValueError("first_submission_date is not in Unix seconds")
    return (
        int(label) if label in (0, 1) else UNLABELLED,
        sha256,
        None if seen is None else int(seen),
        str(record.get("family") or ""),
    )
