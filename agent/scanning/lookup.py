"""The verdict for a hash, from what the site remembers."""

import os
from dataclasses import replace

from sqlalchemy import Connection, select

from agent.scanning.judge import Judge
from agent.scanning.verdict import Verdict, final
from agent.store import corrections, files, schema, vectors
from vendor_kit.errors import InsituError


def look_up(connection: Connection, judge: Judge, digest: str) -> Verdict | None:
    """None if the file was neither seen nor corrected. `digest` is an MD5, SHA-1 or SHA-256."""
    sha256, *others = files.named_by(connection, [digest]).get(digest, [digest])
    if others:
        raise InsituError(f"Several files have the hash {digest}.", "Give the SHA-256.")
    labels = corrections.standing_labels(connection, sha256)
    file = connection.execute(select(schema.files).where(schema.files.c.sha256 == sha256)).first()
    if not file:
        return final(judge.verdict(sha256, None)[0], labels) if labels else None
    row = None
    if file.vector_id is not None:
        rows, usable = vectors.load(connection, [file.vector_id], judge.model.columns)
        row = rows[0] if usable[0] else None
    verdict = replace(
        judge.verdict(sha256, row)[0],
        path=file.path and os.fsdecode(file.path),
        size=file.size,
        cut=file.cut,
        reason="The site holds no usable vector of this file" if row is None else None,
    )
    return final(verdict, labels)
