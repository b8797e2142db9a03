"""Why a file cannot be judged, and never will be. Over clamd each follows `Heuristics.`."""

from collections.abc import Iterable
from enum import StrEnum


class Cause(StrEnum):
    """clamd's own name, wherever it has one."""

    BROKEN_PROGRAM = "Broken.Executable"
    BROKEN_CONTAINER = "Broken.Archive"
    UNSUPPORTED = "Unsupported.Archive"
    ENCRYPTED_ZIP = "Encrypted.Zip"
    ENCRYPTED_7Z = "Encrypted.7Zip"
    ENCRYPTED_RAR = "Encrypted.RAR"
    ENCRYPTED_ARCHIVE = "Encrypted.Archive"
    ENCRYPTED_OFFICE = "Encrypted.OLE2"
    ENCRYPTED_PDF = "Encrypted.PDF"
    ENCRYPTED_MAIL = "Encrypted.Mail"
    FILE_SIZE = "Limits.Exceeded.MaxFileSize"
    TOTAL_SIZE = "Limits.Exceeded.MaxScanSize"
    MEMBERS = "Limits.Exceeded.MaxFiles"
    DEPTH = "Limits.Exceeded.MaxRecursion"
    TIME = "Limits.Exceeded.MaxScanTime"
    MEMORY = "Limits.Exceeded.MaxMemory"

    def is_among(self, names: Iterable[str]) -> bool:
        """A name stands for every cause that begins with its words, as `Encrypted` does."""
        return any(
            f"{self.lower()}.".startswith(f"{name.lower().removeprefix('heuristics.')}.")
            for name in names
        )
