"""A table that is stored as a folder of parts, as Spark, Dask and Polars write it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.ember2024 import is_ember2024
from vendor_kit.tables.sources import is_parquet

_SUFFIXES = (".parquet", ".pq", ".parq", ".csv", ".tsv")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# These formats keep the files of deleted and replaced rows beside the current ones.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class TablePart:
    """One file, and the columns that its folders' names hold, such as `label=1`."""

    path: Path
    partition: dict[str, str] = field(default_factory=dict)


def parts_of(path: Path) -> list[TablePart]:
    """A file is its own only part. A folder's parts come in the order of their numbers."""
    if not path.is_dir():
        return [TablePart(path)]
    for log, name in _LOGS.items():
        if any(path.glob(log)):
            raise InsituError(
                f"{path} is a table of {name}, whose files include deleted rows.",
                "Write its current rows as plain Parquet.",
            )
    if (path / "_temporary").is_dir() and not (path / "_SUCCESS").exists():
        raise InsituError(
            f"{path} has a _temporary folder and no _SUCCESS file, so parts may be missing.",
            "Wait for the job that writes it, or run that job again.",
        )
    if not (parts := list(_walk(path, {}, {path.resolve()}))):
        raise InsituError(
            f"{path} is a folder with no Parquet, CSV or EMBER2024 files.",
            "Name a table. `insitu-vendor extract` makes one from a folder of PE files.",
        )
    return parts


def _walk(folder: Path, partition: dict[str, str], entered: set[Path]) -> Iterator[TablePart]:
    for path in sorted(folder.iterdir(), key=_numbered):
        key, is_partition, value = path.name.partition("=")
        if path.name.startswith(".") or (path.name.startswith("_") and not is_partition):
            continue
        if not path.is_dir():
            if _is_table(path):
                yield TablePart(path, partition)
        elif (real := path.resolve()) not in entered:
            entered.add(real)
            own = {unquote(key): "" if value == _NO_VALUE else unquote(value)}
            yield from _walk(path, partition | own if is_partition else partition, entered)


def _is_table(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES or is_ember2024(path):
        return True
    return not path.suffix and path.is_file() and is_parquet(path)


def _numbered(path: Path) -> list[str]:
    return [word.zfill(20) for word in re.split(r"(\d+)", path.name)]
