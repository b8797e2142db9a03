"""What the site remembers of each file: digests and a vector, never its bytes."""

import hashlib
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, exists, func, select

from agent.store import corrections, sightings, vectors
from agent.store.dialects import among, upsert
from agent.store.schema import corrections as correction_rows
from agent.store.schema import files
from agent.store.schema import vectors as vector_rows
from vendor_kit.features.causes import Cause
from vendor_kit.features.columns import EXTRACTOR_VERSION
from vendor_kit.features.result import Extraction
from vendor_kit.model.rows import vector_digests
from vendor_kit.tables.table import Table

# Built once: these run for every scan.
_EXTRACTED = (
    select(files.c.cut, vector_rows.c.data)
    .join(vector_rows)
    .where(files.c.sha256 == bindparam("sha256"))
    .where(vector_rows.c.extractor_version == EXTRACTOR_VERSION)
)
_REMEMBERED = (
    select(*files.c["sha1", "md5", "cut", "cause", "reason", "parsed_under", "is_plain"])
    .add_columns(vector_rows.c.data)
    .outerjoin(
        vector_rows,
        (vector_rows.c.id == files.c.vector_id)
        & (vector_rows.c.extractor_version == EXTRACTOR_VERSION),
    )
    .where(files.c.sha256 == bindparam("sha256"))
)
_STANDS = correction_rows.c.state == corrections.State.STANDING
# A malicious MD5 or SHA-1 stands from the moment that its file is recorded, after the verdict.
_LABELS = select(correction_rows.c.label).where(
    ((correction_rows.c.sha256 == bindparam("sha256")) & _STANDS)
    | (
        correction_rows.c.digest.in_([bindparam("sha1"), bindparam("md5")])
        & (correction_rows.c.state == corrections.State.WAITING)
        & (correction_rows.c.label == 1)
    )
)
_TOUCH = files.update().where(files.c.sha256 == bindparam("key")).returning(files.c.id)
_ADD = files.insert()
_BLANK: dict[str, object] = dict.fromkeys(
    ("vector_id", "cause", "reason", "parsed_under", "is_plain")
)
_BLANK["cut"] = False
_BY_HASH_LENGTH = {
    length: select(files).where(files.c[kind] == bindparam("digest"))
    for length, kind in ((32, "md5"), (40, "sha1"), (64, "sha256"))
}
_WITH_VECTOR = select(files.c.sha256, files.c.vector_id).where(files.c.vector_id.is_not(None))


@dataclass(frozen=True)
class Digests:
    """A file's three hashes, in hex."""

    sha256: str
    sha1: str
    md5: str

    @classmethod
    def of(cls, data: bytes, sha256: str) -> Digests:
        """For a file whose SHA-256 is known already."""
        sha1, md5 = (hashlib.new(kind, data, usedforsecurity=False) for kind in ("sha1", "md5"))
        return cls(sha256, sha1.hexdigest(), md5.hexdigest())

    @classmethod
    def of_pieces(cls, pieces: Iterable[bytes]) -> Digests:
        """For a file that is too large to hold."""
        hashes = [hashlib.new(kind, usedforsecurity=False) for kind in ("sha256", "sha1", "md5")]
        for piece in pieces:
            for each in hashes:
                each.update(piece)
        return cls(*(each.hexdigest() for each in hashes))


@dataclass(frozen=True)
class NewFile:
    """A file to put on record."""

    digests: Digests
    size: int
    extraction: Extraction
    terms: str | None = None  # the extractor and the limits under which `extraction` was made
    is_plain: bool = False  # it embeds no archive


def extracted(connection: Connection, sha256: str) -> Extraction | None:
    """What this extractor made of the file before, if it gave a vector."""
    row = connection.execute(_EXTRACTED, {"sha256": sha256}).first()
    return Extraction(vectors.unpack(row.data), row.cut) if row else None


def remembered(
    connection: Connection, sha256: str, terms: str
) -> tuple[Digests, Extraction, bool] | None:
    """What need not be parsed again: a whole file, or one that failed under the same `terms`.

    The flag says that it embeds no archive.
    A cut file is parsed again, since earlier releases took some whole files for cut.
    """
    if not (row := connection.execute(_REMEMBERED, {"sha256": sha256}).first()):
        return None
    digests = Digests(sha256, row.sha1, row.md5)
    if row.data is not None:
        return None if row.cut else (digests, Extraction(vectors.unpack(row.data)), row.is_plain)
    if row.cause and row.parsed_under == terms:
        return digests, Extraction(None, error=row.reason, cause=Cause(row.cause)), row.is_plain
    return None


def labels_for(connection: Connection, digests: Digests) -> set[int]:
    """The corrections that decide a file, whether or not it is recorded yet."""
    return set(connection.scalars(_LABELS, vars(digests)))


def may_be_corrected(connection: Connection, size: int) -> bool:
    """False if every corrected file is known to have another size."""
    other = exists().where(files.c.sha256 == correction_rows.c.sha256, files.c.size != size)
    return bool(connection.scalar(select(exists().where(_STANDS, ~other))))


def has_corrected_one_of(connection: Connection, at_least: int) -> bool:
    """Whether a corrected file is known to have this many bytes."""
    corrected = exists().where(correction_rows.c.sha256 == files.c.sha256, _STANDS)
    return bool(connection.scalar(select(exists().where(files.c.size >= at_least, corrected))))


def add(connection: Connection, batch: Sequence[tuple[NewFile, float]]) -> None:
    """Put files on record, each with the time when it came. A vector already held stays."""
    if not batch:
        return
    known = last_paths(connection, {file.digests.sha256 for file, _ in batch})
    unknown: dict[str, tuple[NewFile, float]] = {}
    again = []
    for file, at in batch:
        if (name := file.digests.sha256) in known or name in unknown:
            again.append(file)
        else:
            unknown[name] = file, at
    if unknown:
        new, times = zip(*unknown.values(), strict=True)
        rows = zip(unknown, times, _facts(connection, new), strict=True)
        connection.execute(
            _ADD,
            [_BLANK | {"sha256": n, "first_seen": at, "last_seen": at} | f for n, at, f in rows],
        )
    for file in again:
        name, found = file.digests.sha256, file.extraction
        if not (held := extracted(connection, name)):
            connection.execute(_TOUCH, {"key": name} | _facts(connection, [file])[0]).all()
        elif found.vector is not None and found.cut != held.cut:
            connection.execute(_TOUCH, {"key": name, "cut": found.cut}).all()
    hashes = [(file.digests.sha256, file.digests.sha1, file.digests.md5) for file, _ in batch]
    corrections.bind_waiting(connection, hashes)


def _facts(connection: Connection, batch: Sequence[NewFile]) -> list[dict[str, object]]:
    """Store their vectors, and give the columns that each file sets."""
    found = [file.extraction.vector for file in batch if file.extraction.vector is not None]
    ids = iter(vectors.add_extracted(connection, found) if found else ())
    rows = []
    for file in batch:
        made = file.extraction
        row: dict[str, object] = {"sha1": file.digests.sha1, "md5": file.digests.md5}
        if made.vector is not None:
            row["vector_id"] = next(ids)
        if made.vector is not None or made.error:
            row |= {"cut": made.cut, "cause": made.cause, "reason": made.error}
            row |= {"parsed_under": file.terms if made.cause else None, "is_plain": file.is_plain}
        rows.append(row | {"size": file.size})
    return rows


def touch(connection: Connection, sha256: str, path: bytes | None, now: float) -> None:
    """Note where a file was when it was labelled."""
    changes = {"key": sha256, "last_seen": now} | ({"path": path} if path else {})
    connection.execute(_TOUCH, changes).all()
    sightings.add(connection, [sightings.Seen(sha256, "label", path, now, scans=0)])


def count(connection: Connection) -> int:
    """How many files are on record."""
    return connection.execute(select(func.count()).select_from(files)).scalar_one()


def with_hash(connection: Connection, digest: str) -> Sequence[Any]:
    """The whole record of each file that has this MD5, SHA-1 or SHA-256."""
    return connection.execute(_BY_HASH_LENGTH[len(digest)], {"digest": digest}).all()


def recent(connection: Connection, days: float, most: int) -> Sequence[Any]:
    """`sha256` and `vector_id` of whole files without a correction, the latest first."""
    latest = (
        _WITH_VECTOR.where(files.c.last_seen >= time.time() - days * 86400, ~files.c.cut)
        .where(
            ~corrections.CORRECTED_FILES.where(correction_rows.c.sha256 == files.c.sha256).exists()
        )
        .order_by(files.c.last_seen.desc(), files.c.id.desc())
    )
    return connection.execute(latest.limit(most)).all()


def sample(connection: Connection, most: int) -> Sequence[Any]:
    """`sha256` and `vector_id` of files that have a vector. The order of hashes is a random one."""
    return connection.execute(_WITH_VECTOR.order_by(files.c.sha256).limit(most)).all()


def named_by(connection: Connection, digests: Collection[str]) -> dict[str, list[str]]:
    """For each digest of any kind that is known, the SHA-256 of every file that has it."""
    found: dict[str, list[str]] = {}
    for length, column in ((64, files.c.sha256), (40, files.c.sha1), (32, files.c.md5)):
        if wanted := [digest for digest in digests if len(digest) == length]:
            query = select(column, files.c.sha256).where(among(column, wanted))
            for digest, sha256 in connection.execute(query).all():
                found.setdefault(digest, []).append(sha256)
    return found


def with_aliases(connection: Connection, digests: Collection[str]) -> set[str]:
    """The digests, and the SHA-256 of every known file that they name."""
    return set(digests).union(*named_by(connection, digests).values())


def last_paths(connection: Connection, names: Iterable[str]) -> dict[str, bytes | None]:
    """Has a key for each of these files that is known."""
    query = select(files.c.sha256, files.c.path).where(among(files.c.sha256, names))
    return dict(connection.execute(query).all())


def named(table: Table, columns: Sequence[str]) -> Table:
    """Give each row without a SHA-256 the digest of its values for the kit's `columns`."""
    nameless = table.sha256 == ""
    if not nameless.any():
        return table
    from vendor_kit.tables.read import select_columns

    names = table.sha256.copy()
    digests = vector_digests(select_columns(table, columns)[nameless]).tolist()
    names[nameless] = np.array([digest.hex() for digest in digests], object)
    return replace(table, sha256=names)


def add_table(connection: Connection, table: Table, now: float) -> list[str]:
    """Remember rows as files, and name each. A vector already held for a name stays."""
    names: list[str] = named(table, table.columns).sha256.tolist()
    rows = {name: row for row, name in enumerate(names)}
    held = select(files.c.sha256).where(among(files.c.sha256, rows), files.c.vector_id.is_not(None))
    for name in connection.scalars(held).all():
        del rows[name]
    if rows:
        ids = vectors.add_from_table(connection, table.columns, table.vectors[list(rows.values())])
        new = upsert(connection, files).values(cut=False, first_seen=now, last_seen=now)
        connection.execute(
            new.on_conflict_do_update(
                index_elements=["sha256"], set_={"vector_id": new.excluded.vector_id}
            ),
            [{"sha256": name, "vector_id": id_} for name, id_ in zip(rows, ids, strict=True)],
        )
        corrections.mark_files(connection, among(correction_rows.c.sha256, rows))
    return names
