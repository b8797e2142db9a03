"""What one row of an import says. `where` names the row, the member or the file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vendor_kit.common.errors import InsituError
from vendor_kit.tables.table import Table

MAX_ROWS = 2_000_000
HASH_KINDS = {32: "md5", 40: "sha1", 64: "sha256"}
HASH_PATTERN = r"[0-9a-fA-F]{64}|[0-9a-fA-F]{40}|[0-9a-fA-F]{32}"

_DIGEST = re.compile(rf"(?:(?i:md5|sha-?1|sha-?256) ?[:=] ?|0x)?({HASH_PATTERN})[\u200b-\u200f\0]*")


@dataclass(frozen=True, slots=True)
class HashClaim:
    """A label for the file that has this MD5, SHA-1 or SHA-256."""

    where: str
    digest: str
    label: int
    author: str = ""
    note: str = ""

    @property
    def kind(self) -> str:
        """The hash's algorithm."""
        return HASH_KINDS[len(self.digest)]


@dataclass(frozen=True, slots=True)
class FileClaim:
    """A label for a file that is at hand, on disk or in memory."""

    where: str
    content: bytes | Path
    label: int


@dataclass(frozen=True, slots=True)
class VectorClaims:
    """Labelled rows of a feature table. The sequences have one entry a row."""

    where: Sequence[str]
    table: Table
    kit_columns: Sequence[str]
    authors: Sequence[str]
    notes: Sequence[str]


@dataclass(frozen=True, slots=True)
class PassedOver:
    """A row that gives no correction, and why."""

    where: str
    reason: str


@dataclass(frozen=True, slots=True)
class ExportWarning:
    """Something that the user should know of the export as a whole."""

    message: str


Claim = HashClaim | FileClaim | VectorClaims | PassedOver | ExportWarning

NO_HASH = "no MD5, SHA-1 or SHA-256"
NO_LABEL = "no label; --as gives one"
NOT_PE = "not a PE file"


def digest_in(cell: str) -> str | None:
    """Give the hash that is the whole of `cell`, in lower case."""
    match = _DIGEST.fullmatch(cell)
    return match[1].lower() if match else None


def too_many_rows(name: object) -> InsituError:
    """The refusal of an import that is over `MAX_ROWS`."""
    return InsituError(f"{name} has more than {MAX_ROWS:,} rows.", "Import it in parts.")
