"""Find the vector to explain: a file's, a known hash's, or a table row's."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent.explain.trace import trace
from agent.labels.formats.claims import digest_in
from agent.labels.names import sha256_named
from agent.scanning.classifier import Classifier
from agent.store import files, members, vectors
from agent.store.database import Connection
from vendor_kit.common.arrays import Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.features.pool import ExtractorPool
from vendor_kit.features.samples import NotPE, UnreadableSample, read_sample

_BY_ROW = "For a row of a table, add --row N."
_BY_MEMBER = "For a program inside it, give the hash that `insitu scan --json` lists."


@dataclass(frozen=True)
class Subject:
    """The file or row to explain."""

    sha256: str
    path: str | None
    vector: Vectors  # in the model's columns
    cut: bool = False
    behind: dict[str, list[str]] | None = None  # None if the file is not at hand


def find_subject(
    connection: Connection, classifier: Classifier, target: str, pool: ExtractorPool
) -> Subject:
    """The file that a path or a hash names."""
    if os.path.lexists(target):
        return _from_file(classifier, Path(target), pool)
    digest = digest_in(target.strip()) or sha256_named(connection, target)
    return recorded_subject(connection, classifier, digest, pool)


def _behind(data: bytes, pool: ExtractorPool) -> dict[str, list[str]] | None:
    record = pool.describe(data)
    return trace(record) if record else None


def _from_file(classifier: Classifier, path: Path, pool: ExtractorPool) -> Subject:
    if classifier.column_indices is None:
        raise InsituError(
            "This site's kit is for vectors only, so it cannot read files.",
            f"Give the hash of a row that was corrected or recorded. {_BY_ROW}",
        )
    try:
        data = read_sample(path, pool.limits.max_file_bytes)
    except NotPE:
        raise InsituError(
            f"{path} does not begin with MZ and a PE header, so it has no score.",
            f"{_BY_MEMBER} {_BY_ROW}",
        ) from None
    except UnreadableSample as fault:
        raise InsituError(f"{path}: {fault.reason}.", "Give one readable PE file.") from None
    found = pool.extract(data)
    if found.vector is None:
        raise InsituError(f"{path}: {found.error}.", "It has no score to explain.")
    sha256 = hashlib.sha256(data).hexdigest()
    vector = found.vector[classifier.column_indices]
    return Subject(sha256, str(path), vector, found.cut, _behind(data, pool))


def recorded_subject(
    connection: Connection, classifier: Classifier, digest: str, pool: ExtractorPool | None = None
) -> Subject:
    """A file on record. With a `pool`, it is read again where it was last seen, if it is there."""
    names = files.named_by(connection, [digest]).get(digest, [])
    if len(names) > 1:
        raise InsituError(f"{len(names)} files have the hash {digest}.", "Give the SHA-256.")
    if not names:
        raise InsituError(f"No file with the hash {digest} is on record.", "Give the file itself.")
    (known,) = files.with_hash(connection, names[0])
    if known.vector_id is None and members.standing_of(connection, known.sha256)[0]:
        raise InsituError(f"The file {digest} is a container, so it has no score.", _BY_MEMBER)
    if known.vector_id is None:
        raise InsituError(f"The file {digest} could not be parsed.", "It has no score to explain.")
    loaded, usable = vectors.load(connection, [known.vector_id], classifier.model.columns)
    if not usable[0]:
        raise InsituError(
            f"The record of {digest} lacks columns that model {classifier.number} takes.",
            "Give the file itself, or an earlier model with --model.",
        )
    behind = None
    if pool and known.path and classifier.column_indices is not None:
        with suppress(NotPE, UnreadableSample):
            data = read_sample(Path(os.fsdecode(known.path)), pool.limits.max_file_bytes)
            if hashlib.sha256(data).hexdigest() == known.sha256:
                behind = _behind(data, pool)
    path = known.path.decode(errors="backslashreplace") if known.path else None
    return Subject(known.sha256, path, loaded[0], known.cut, behind)


def table_row(classifier: Classifier, table: Path, row: int) -> Subject:
    """Rows count from 1, not counting the header."""
    from vendor_kit.tables.read import read_batches, select_columns

    columns, before = classifier.model.columns, 0
    for batch in read_batches([table], labelled=False):
        if (place := row - 1 - before) < len(batch):
            name = files.named(batch, columns).sha256[place]
            return Subject(name, f"{table}, row {row}", select_columns(batch, columns)[place])
        before += len(batch)
    raise InsituError(f"{table} has only {before} rows.", "Rows count from 1.")
