"""The verdict for a hash, from what the site remembers."""

import os
from dataclasses import replace

from sqlalchemy import Connection, bindparam, exists, select

from agent.scanning.judge import Judge
from agent.scanning.verdict import Verdict, final
from agent.store import corrections, files, schema, vectors
from vendor_kit.arrays import Vectors
from vendor_kit.errors import InsituError

# Built once, since building a query costs more than running it.
_FILES_BY_LENGTH = {
    length: select(schema.files).where(schema.files.c[kind] == bindparam("digest"))
    for length, kind in ((32, "md5"), (40, "sha1"), (64, "sha256"))
}
_CORRECTED = select(
    exists().where(
        (schema.corrections.c.sha256 == bindparam("sha256"))
        | (schema.corrections.c.digest == bindparam("digest"))
    )
)


def look_up(connection: Connection, judge: Judge, digest: str) -> Verdict | None:
    """None if the file was neither seen nor corrected. `digest` is an MD5, SHA-1 or SHA-256."""
    found = connection.execute(_FILES_BY_LENGTH[len(digest)], {"digest": digest}).all()
    if not found:
        labels = corrections.standing_labels(connection, digest)
        return final(judge.verdict(digest, None)[0], labels) if labels else None
    file, *others = found
    if others:
        raise InsituError(f"Several files have the hash {digest}.", "Give the SHA-256.")
    row = _row(connection, judge, file.sha256, file.vector_id)
    verdict = replace(
        judge.verdict(file.sha256, row)[0],
        path=file.path and os.fsdecode(file.path),
        size=file.size,
        cut=file.cut,
        reason="The site holds no usable vector of this file" if row is None else None,
    )
    return final(verdict, corrections.standing_labels(connection, file.sha256))


def was_ever_corrected(connection: Connection, sha256: str | None, digest: str) -> bool:
    return bool(connection.scalar(_CORRECTED, {"sha256": sha256, "digest": digest}))


def _row(
    connection: Connection, judge: Judge, sha256: str, vector_id: int | None
) -> Vectors | None:
    if vector_id is None:
        return None
    scanned = judge.places is not None and files.extracted(connection, sha256)
    if scanned and scanned.vector is not None:
        return scanned.vector[judge.places]
    rows, usable = vectors.load(connection, [vector_id], judge.model.columns)  # a table's row
    return rows[0] if usable[0] else None
