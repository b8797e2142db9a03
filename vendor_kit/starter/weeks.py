"""Find the test weeks' files, in their archives or unpacked, and refuse any others."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from vendor_kit.common.errors import InsituError
from vendor_kit.starter.published import FILE_TYPES, FIRST_TEST_DAY, MODEL, FileType
from vendor_kit.tables.ember2024 import buffered, members, unpacking

_NOT_FOR_TESTING = re.compile(r"(?<![a-z])(train|challenge)(?![a-z])[^/]*$", re.IGNORECASE)
_NOT_PE = re.compile(r"(?<![a-z])(APK|ELF|PDF)_[^/]*$", re.IGNORECASE)


@dataclass(frozen=True)
class WeekFile:
    """One week's records of one file type. `version` changes when they do."""

    kind: FileType
    path: Path
    member: str | None
    version: str

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its JSON Lines, straight from the archive if it is in one."""
        if self.member is None:
            with self.path.open("rb", 0) as stream:
                yield buffered(stream)
            return
        with (
            unpacking(self.path),
            zipfile.ZipFile(self.path) as archive,
            archive.open(self.member) as packed,
        ):
            yield buffered(packed)


def find_model(folder: Path) -> Path:
    """The published model, plain or compressed."""
    names = (MODEL.name + suffix for suffix in ("", ".xz", ".gz", ".bz2"))
    if found := next((path for name in names for path in _named(folder, name)), None):
        return found
    raise InsituError(f"{folder} lacks {MODEL.name}.", f"Copy it there from {MODEL.repo}.")


def find_weeks(folder: Path) -> list[WeekFile]:
    """Every week of every PE type. Files of other names, such as training archives, stay unread."""
    return [week for kind in FILE_TYPES for week in _weeks_of(kind, folder)]


def training_weeks(found: str) -> InsituError:
    """The refusal of rows that the model may have learnt."""
    return InsituError(
        f"{found}. The model learnt from the training weeks, so their rows would give too low a"
        " threshold and a gate that no site can pass.",
        f"Give the published test archives, whose weeks begin on {FIRST_TEST_DAY}.",
    )


def _named(folder: Path, pattern: str) -> list[Path]:
    """Files in the folder itself, or else in those below it."""
    found = sorted(folder.glob(pattern)) or sorted(folder.rglob(pattern))
    return [path for path in found if path.is_file()]


def _weeks_of(kind: FileType, folder: Path) -> list[WeekFile]:
    if archives := _named(folder, kind.archive.name):
        return _archived(kind, archives[0])
    # thrember's downloader unpacks the archives and deletes them.
    if unpacked := {path.name: path for path in _named(folder, f"*{kind.name}_test.jsonl")}:
        return [
            WeekFile(kind, path, None, f"{name} {path.stat().st_size} {path.stat().st_mtime_ns}")
            for name, path in unpacked.items()
        ]
    if training := _named(folder, f"*{kind.name}_train.*"):
        raise training_weeks(f"{folder} has {training[0].name}, but no {kind.archive.name}")
    raise InsituError(
        f"{folder} lacks {kind.archive.name}.", f"Copy it there from {kind.archive.repo}."
    )


def _archived(kind: FileType, path: Path) -> list[WeekFile]:
    with unpacking(path), zipfile.ZipFile(path) as archive:
        entries = [archive.getinfo(name) for name in members(archive) if not _NOT_PE.search(name)]
    if not entries:
        raise InsituError(f"{path} holds no .jsonl files of PE records.", "Download it again.")
    for entry in entries:
        if _NOT_FOR_TESTING.search(entry.filename):
            raise training_weeks(f"{path} holds {entry.filename}")
    return [
        WeekFile(kind, path, entry.filename, f"{path.name} {entry.filename} {entry.CRC}")
        for entry in entries
    ]
